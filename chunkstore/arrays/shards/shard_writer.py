"""Replacing shards without losing anyone's write: read, guard, then put if unchanged."""

import itertools
import math
from functools import partial

from chunkstore.arrays.chunks import ChunkWriter, Patch, Task
from chunkstore.arrays.shards import shard_format
from chunkstore.arrays.shards.shard_file import ShardFile
from chunkstore.arrays.shards.shard_owner import ShardOwner
from chunkstore.arrays.shards.shard_reader import ShardReader
from chunkstore.arrays.shards.stamp import Stamp
from chunkstore.arrays.types import Shape, Values
from chunkstore.storage.base import Bytes, Expect, VersionMismatchError
from chunkstore.storage.retries import PutRetries
from chunkstore.support.threads import run_all, usable_cores

_ENCODED_TOGETHER = 4 << 20


class ShardWriter(ChunkWriter):
    def __init__(self, reader: ShardReader) -> None:
        self._reader, self._layout, self._storage = reader, reader.layout, reader.storage

    def patch(self, shard: Shape, patches: dict[Shape, Patch], guard: Task, appended: range | None = None) -> None:
        layout, key, owner = self._layout, self._reader.key(shard), self._reader.owner
        whole, masked = self._sorted(patches)
        kept = self.entries_before(shard, appended.start) if appended else math.prod(layout.grid)
        kept = kept if sum(entry < kept for entry in whole) < kept else 0
        retries, end = PutRetries(self._storage, key), (shard[0] + 1) * layout.shard[0]
        while True:
            expect, old, stamp = self._read_old(shard, kept)
            chunks = {entry: [stored] for entry, stored in old.items()} | whole | self._merged(shard, masked, old)
            stamped = shard_format.assemble_shard(layout, chunks)
            guard()
            if owner and stamp:
                self._check_kept(shard, owner, stamp, appended.start if appended else 0)
            # An assignment to a part of a shard cannot tell how many rows it holds, and leaves the stamp as it is.
            if owner and (appended or not kept):
                stamp = self._restamped(owner.stamp(shard, min(appended.stop, end) if appended else end), stamp, kept)
            try:
                self._storage.put(key, stamped(stamp), expect=expect)
                return
            except VersionMismatchError:
                retries.refused(expect)
            finally:
                self._reader.forget()

    def entries_before(self, shard: Shape, row: int) -> int:
        """How many of a shard's entries are for chunks that start before that row of the array."""
        layout = self._layout
        chunks = -(-(row - shard[0] * layout.shard[0]) // layout.chunk[0])
        return min(max(0, chunks), layout.grid[0]) * math.prod(layout.grid[1:])

    def _sorted(self, patches: dict[Shape, Patch]) -> tuple[dict[int, list[Bytes]], dict[int, Patch]]:
        """Split patches, by index entry, into whole chunks, which are encoded now, and partial ones."""
        by_entry = {self._layout.place_of(chunk)[1]: patch for chunk, patch in patches.items()}
        whole = self._encode({entry: patch.values for entry, patch in by_entry.items() if patch.mask is None})
        return whole, {entry: patch for entry, patch in by_entry.items() if patch.mask is not None}

    def _merged(self, shard: Shape, masked: dict[int, Patch], old: dict[int, Values]) -> dict[int, list[Bytes]]:
        return self._encode({entry: patch.over(self._decode(shard, old.get(entry))) for entry, patch in masked.items()})

    def _restamped(self, stamp: Stamp, old: Stamp | None, kept: int) -> Stamp:
        """The stamp that takes the place of `old`, on a shard that keeps its first `kept` entries."""
        return stamp

    def _check_kept(self, shard: Shape, owner: ShardOwner, stamp: Stamp, rows: int) -> None:
        try:
            owner.check_kept(shard, stamp, rows)
        except ValueError as error:
            raise self._reader.damage(shard, str(error)) from None

    def _read_old(self, shard: Shape, kept: int) -> tuple[str | Expect, dict[int, Values], Stamp | None]:
        """The shard's version, the stored bytes of its first `kept` entries, checksums and all, and its stamp."""
        storage, key = self._storage, self._reader.key(shard)
        try:
            if not kept:
                return storage.stat(key).version, {}, None
            file = ShardFile.read_whole(storage, self._layout, key)
        except FileNotFoundError:
            if kept:
                raise self._reader.damage(shard, "it is missing") from None
            return Expect.ABSENT, {}, None
        except ValueError as error:
            raise self._reader.damage(shard, str(error)) from None
        return file.version, file.chunks(storage, range(kept)), file.stamp

    def _decode(self, shard: Shape, stored: Values | None) -> Values:
        if stored is None:
            return self._layout.fill
        try:
            return shard_format.decode_chunk(self._layout, stored)
        except ValueError as error:
            raise self._reader.damage(shard, str(error)) from None

    def _encode(self, runs: dict[int, Values]) -> dict[int, list[Bytes]]:
        """Encode runs of chunks. A run is one chunk, or several consecutive ones along the first axis."""
        layout, stride = self._layout, math.prod(self._layout.grid[1:])

        def encode(firsts: list[int]) -> dict[int, list[Bytes]]:
            chunks: dict[int, list[Bytes]] = {}
            for first in firsts:
                chunks.update(zip(itertools.count(first, stride), shard_format.encode_chunks(layout, runs[first])))
            return chunks

        firsts, largest = list(runs), max((values.nbytes for values in runs.values()), default=1)
        most = max(1, _ENCODED_TOGETHER // largest)
        tasks = [partial(encode, firsts[at : at + most]) for at in range(0, len(firsts), most)]
        groups = run_all(tasks, min(usable_cores(), 8) if layout.compressor else 1)
        return {entry: parts for group in groups for entry, parts in group.items()}
