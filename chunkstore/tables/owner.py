"""Checking an array's shards against what info.json says of it."""

from collections.abc import Callable
from dataclasses import dataclass

from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shards.shard_owner import ShardOwner
from chunkstore.arrays.shards.stamp import Stamp, digest
from chunkstore.arrays.types import Shape
from chunkstore.tables.folder import Folder
from chunkstore.tables.info import FLAT_PARTS, Info


@dataclass(frozen=True)
class ArrayOwner(ShardOwner):
    """For the array `part` of a component. `check_current` reads info.json, and raises if the component is gone."""

    folder: Folder
    name: str
    identity: str
    path: str
    part: str
    layout: Layout
    check_current: Callable[[], None]

    def last_commit(self) -> Info | None:
        return self.folder.seen

    def check_read(self, shard: Shape, stamp: Stamp | None, commit: Info | None) -> None:
        seen = self.folder.seen
        # A shard that may be newer than any commit seen could hold other rows, which only info.json can tell.
        if not (self.folder.storage.remote and seen and stamp and stamp.commit <= seen.commit):
            self.check_current()
            seen = self.folder.seen
        if stamp is None:
            return
        self.check_place(shard, stamp)
        if seen and stamp.commit > seen.commit and stamp.dataset != digest(seen.id):
            raise ValueError("it is from after the dataset was shrunk, and info.json is from before")
        if commit and commit.ids.get(self.name) == self.identity:
            try:
                self.check_rows(shard, stamp, commit, commit.count(self.name, self.part))
            except ValueError:
                # otherwise it has been shrunk since, and the table reports that
                if self.folder.current().id == commit.id:
                    raise

    def check_kept(self, shard: Shape, stamp: Stamp, rows: int) -> None:
        self.check_place(shard, stamp)
        self.check_rows(shard, stamp, self._seen(), rows)

    def stamp(self, shard: Shape, rows: int) -> Stamp:
        info = self._seen()
        return Stamp(digest(info.id), digest(self.identity), self._place(shard), info.commit, rows)

    def _seen(self) -> Info:
        return self.folder.seen or self.folder.current()

    def _place(self, shard: Shape) -> bytes:
        return digest("/".join([self.part, *map(str, shard)]))

    def check_place(self, shard: Shape, stamp: Stamp) -> None:
        if stamp.component != digest(self.identity):
            raise ValueError("it belongs to another component or dataset")
        if stamp.place != self._place(shard):
            raise ValueError("it belongs elsewhere in this component, and was moved or swapped")

    def check_rows(self, shard: Shape, stamp: Stamp, info: Info, rows: int) -> None:
        held = stamp.rows
        if self.part not in FLAT_PARTS:
            held = min([held, *(shrink["rows"] for shrink in info.shrinks if shrink["commit"] > stamp.commit)])
        if (first := shard[0] * self.layout.shard[0]) < rows and held < min(rows, first + self.layout.shard[0]):
            raise ValueError(f"it is older than info.json: it is from when its array had {held} rows, not {rows}")
