"""Writing one array's changes for a version that is not yet committed."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from chunkstore.arrays.chunks import Patch, Task
from chunkstore.arrays.shards import shard_format
from chunkstore.arrays.shards.shard_file import BLANK, ShardFile, overlaid, overlaid_chunks
from chunkstore.arrays.shards.shard_reader import ShardReader
from chunkstore.arrays.shards.shard_writer import ShardWriter
from chunkstore.arrays.shards.stamp import Stamp, digest
from chunkstore.arrays.types import Shape, Values
from chunkstore.storage.base import Bytes, Expect, VersionMismatchError
from chunkstore.storage.retries import PutRetries
from chunkstore.tables.history.files import history_of
from chunkstore.tables.history.layers import LayeredOwner
from chunkstore.tables.history.state import History
from chunkstore.tables.history.viewpoints import Uncommitted

#: A function from a shard's current files to the chunks to stage: each one's buffers, by index entry.
ChunksToStage: TypeAlias = Callable[[list[ShardFile]], Mapping[int, Sequence[Bytes]]]


class StagingWriter(ShardWriter):
    """Writes appends in place, past the committed rows, and stages other changes.

    Appends to a staged shard are staged too.
    """

    def __init__(self, reader: ShardReader, owner: LayeredOwner, draft: Uncommitted) -> None:
        super().__init__(reader)
        self.owner, self._draft = owner, draft

    def patch(self, shard: Shape, patches: dict[Shape, Patch], guard: Task, appended: range | None = None) -> None:
        if appended and not self._is_whole() and self._key(shard) not in self._draft.staged:
            super().patch(shard, patches, guard, appended)
            return
        whole, masked = self._sorted(patches)
        kept = self.entries_before(shard, appended.start) if appended else math.prod(self._layout.grid)

        def change(files: list[ShardFile]) -> dict[int, list[Bytes]]:
            if appended and files and (stamp := files[-1].stamp):
                self._check_kept(shard, self.owner, stamp, appended.start)
            old = overlaid_chunks(self._storage, files, [entry for entry in masked if entry < kept])
            left = kept + np.flatnonzero(overlaid(files)[0][kept:, 1] > 0) if files else BLANK
            merged = self._merged(shard, masked, {entry: stored for entry, stored in old.items() if len(stored)})
            return {entry: [] for entry in left.tolist()} | whole | merged

        if appended:
            self._put_staged(shard, change, guard, appended.stop)
        else:
            self.stage(shard, change, guard)

    def cut(self, shard: Shape, rows: range, guard: Task) -> None:
        """Stage every chunk with any of those rows, so that each is kept before a later append can reset it."""
        first, end = (self.entries_before(shard, row) for row in (rows.start, rows.stop))
        shared = range(self.entries_before(shard, rows.start - rows.start % self._layout.chunk[0]), first)

        def change(files: list[ShardFile]) -> dict[int, list[Bytes]]:
            stay = overlaid_chunks(self._storage, files, shared)
            return {entry: [] for entry in range(first, end)} | {entry: [stored] for entry, stored in stay.items()}

        self.stage(shard, change, guard, rows.start)

    def stage(self, shard: Shape, change: ChunksToStage, guard: Task, rows: int | None = None) -> None:
        """Add to the shard's staged file. `rows` is the array's new length, if that changes."""
        self._draft.edits += 1
        self._put_staged(shard, change, guard, rows)

    def _put_staged(self, shard: Shape, change: ChunksToStage, guard: Task, rows: int | None) -> None:
        key, end = self._key(shard), (shard[0] + 1) * self._layout.shard[0]
        retries = PutRetries(self._storage, key)
        self._draft.staged.add(key)
        while True:
            files = self.files(shard, guard)
            staged = files[-1] if files and files[-1].key == key else None
            expect = staged.version if staged else Expect.ABSENT
            try:
                chunks = dict(change(files))
                earlier = staged.chunks(self._storage, set(staged.entries).difference(chunks)) if staged else {}
                chunks |= {entry: [stored] for entry, stored in earlier.items()}
                stamped = shard_format.assemble_shard(self._layout, chunks)
                guard()
                old = files[-1].stamp if files else None
                stamp = self.owner.stamp(shard, min(rows, end) if rows is not None else old.rows if old else end)
                self._storage.put(key, stamped(stamp._replace(since=self._history.version + 1)), expect=expect)
                return
            except VersionMismatchError:
                guard()
                retries.refused(expect)
            finally:
                self._reader.forget()

    def files(self, shard: Shape, guard: Task) -> list[ShardFile]:
        """The live shard, unless the component is wholly staged, and then its staged file if it has one."""
        try:
            files = [] if self._is_whole() else [self.owner.newest(shard, self._history)]
            with suppress(FileNotFoundError):
                files.append(ShardFile.read(self._storage, self._layout, self._key(shard)))
            return files
        except ValueError as error:
            guard()
            raise self._reader.damage(shard, str(error)) from None

    @property
    def _history(self) -> History:
        return history_of(self._draft.info, self.owner.folder)

    def _key(self, shard: Shape) -> str:
        return self.owner.staged_key(shard, self._history.pending["token"])

    def _is_whole(self) -> bool:
        return self.owner.path in self._history.pending["replaces"]

    def _read_old(self, shard: Shape, kept: int) -> tuple[str | Expect, dict[int, Values], Stamp | None]:
        """Read the old shard.

        Even one past the committed rows may head a chain of kept files, so its stamp is needed.
        """
        expect, chunks, stamp = super()._read_old(shard, kept)
        if not kept and expect is not Expect.ABSENT:
            with suppress(FileNotFoundError, ValueError):
                stamp = ShardFile.read(self._storage, self._layout, self._reader.key(shard)).stamp
                return expect, chunks, stamp if stamp and stamp.component == digest(self.owner.identity) else None
        return expect, chunks, stamp

    def _restamped(self, stamp: Stamp, old: Stamp | None, kept: int) -> Stamp:
        """Stamp a new shard as serving no earlier version, so that readers of one find out that it has expired."""
        return stamp._replace(since=old.since if old else 0 if kept else self._history.version)
