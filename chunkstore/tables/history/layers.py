"""Finding the files that together are one version of a shard."""

from dataclasses import dataclass

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.shards.shard_file import ShardFile
from chunkstore.arrays.shards.shard_reader import ShardReader
from chunkstore.arrays.shards.stamp import FOREVER, digest
from chunkstore.arrays.types import Shape
from chunkstore.errors import ChunkstoreError
from chunkstore.storage.base import join
from chunkstore.tables.history.files import kept_key, staged_key
from chunkstore.tables.history.state import History
from chunkstore.tables.history.viewpoints import Pinned, Viewpoint
from chunkstore.tables.info import Info
from chunkstore.tables.owner import ArrayOwner

_ATTEMPTS = 50


@dataclass(frozen=True)
class LayeredOwner(ArrayOwner):
    """Finds a shard's overlays.

    With no `viewpoint` it follows the newest commit, which has them only while it is pending.
    """

    viewpoint: Viewpoint | None = None

    def last_commit(self) -> Info | None:
        if (viewpoint := self.viewpoint) and viewpoint.applies:
            return viewpoint.current(self.folder)
        seen = self.folder.seen
        if seen and seen.history and seen.history.pending and not self.folder.storage.remote:
            return self.folder.current()  # staged files never change, so nothing else would show a later commit
        return seen

    def layering(self, commit: Info | None) -> str:
        if self.viewpoint and self.viewpoint.applies:
            return "viewpoint"
        return commit.history.pending.get("token", "") if commit and commit.history else ""

    def layers(self, shard: Shape, commit: Info) -> list[ShardFile]:
        """The files of one shard.

        Expiry may merge them during the read, so only a fault that occurs twice is damage.
        """
        faults = [""]
        while True:
            try:
                return self._layers(shard, commit)
            except _ChainError as fault:
                self.check_current()
                if str(fault) == faults[-1] or len(faults) > _ATTEMPTS:
                    raise ValueError(str(fault)) from None
                faults.append(str(fault))

    def inside(self, shard: Shape) -> str:
        return join(self.part, self.layout.shard_name(shard))

    def live_key(self, shard: Shape) -> str:
        return self.folder.key(self.path, self.inside(shard))

    def kept_key(self, shard: Shape, version: int | None = None) -> str:
        return kept_key(self.folder, self.identity, self.inside(shard), version)

    def staged_key(self, shard: Shape, token: str) -> str:
        return staged_key(self.folder, token, self.identity, self.inside(shard))

    def newest(self, shard: Shape, history: History) -> ShardFile:
        """The live shard, or the whole copy if another component has taken the folder. Damage is a ValueError."""
        try:
            live = self._read(self.live_key(shard))
            if live.stamp.component == digest(self.identity) if live.stamp else self._is_first(history):
                return self._checked(shard, live)
            raise _ChainError("it belongs to another component or dataset")
        except _ChainError as fault:
            try:
                return self._checked(shard, self._read(self.kept_key(shard)))
            except _MissingError:
                raise fault from None

    def replaced_by(self, shard: Shape, version: int) -> ShardFile:
        """The chunks that a version replaced. Damage is a ValueError."""
        file = self._checked(shard, self._read(self.kept_key(shard, version)))
        if not (file.stamp and file.stamp.since < file.stamp.until <= version):
            raise _ChainError(f"{self._named(file.key)} holds the chunks of other versions")
        return file

    def _layers(self, shard: Shape, commit: Info) -> list[ShardFile]:
        history, is_pinned = commit.history, isinstance(self.viewpoint, Pinned)
        if history is None or commit.ids.get(self.name) != self.identity:
            raise _ChainError("its component is gone")
        # Read this first, since it is deleted only after the live shard has taken in its chunks.
        staged = self._staged(shard, history)
        files = [] if staged and self.path in history.pending["replaces"] else [self.newest(shard, history)]
        while is_pinned and files and (stamp := files[-1].stamp) and stamp.since > history.version:
            files.append(self.replaced_by(shard, stamp.since))
        if files and history.version >= (files[-1].stamp.until if files[-1].stamp else FOREVER):
            raise _ChainError(f"{self._named(files[-1].key)} holds the chunks of other versions")
        files += staged
        if not files[0].stamp:
            self.check_current()  # with no stamp, it could be the shard of a dataset that has since replaced this one
        if not (self.viewpoint and self.viewpoint.applies) and not staged:
            self.check_read(shard, files[0].stamp, commit)
        elif is_pinned and (stamp := files[-1].stamp):
            self.check_rows(shard, stamp, commit, commit.count(self.name, self.part))
        return files

    def _staged(self, shard: Shape, history: History) -> list[ShardFile]:
        try:
            token = history.pending.get("token")
            return [self._checked(shard, self._read(self.staged_key(shard, token)))] if token else []
        except _MissingError:
            return []

    def _is_first(self, history: History) -> bool:
        """A shard with no stamp is older than the history, and so belongs to a component of version 0."""
        return bool(history.components[self.name]["since"] == 0)

    def _read(self, key: str) -> ShardFile:
        try:
            return ShardFile.read(self.folder.storage, self.layout, key)
        except FileNotFoundError:
            raise _MissingError(f"{self._named(key)} is missing") from None
        except ValueError as error:
            raise _ChainError(f"for {self._named(key)}, {error}") from None

    def _checked(self, shard: Shape, file: ShardFile) -> ShardFile:
        try:
            if file.stamp:
                self.check_place(shard, file.stamp)
        except ValueError as error:
            raise _ChainError(f"for {self._named(file.key)}, {error}") from None
        return file

    def _named(self, key: str) -> str:
        return f"this version's file {self.folder.storage.url(key)}"


class _ChainError(ValueError):
    """A shard's files do not add up to the version: it has expired, they are being merged, or one is damaged."""


class _MissingError(_ChainError):
    pass


def layers_of(array: ChunkedArray, shard: Shape) -> list[ShardFile]:
    """The files of one shard of a pinned array, read anew."""
    reader = array.reader
    assert isinstance(reader, ShardReader) and reader.owner
    try:
        return reader.owner.layers(shard, reader.owner.last_commit())
    except ChunkstoreError:
        raise
    except ValueError as error:
        raise reader.damage(shard, str(error)) from None
