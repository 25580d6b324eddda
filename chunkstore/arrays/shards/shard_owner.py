"""What an array's shards need from the dataset that they belong to."""

from abc import ABC, abstractmethod
from typing import Any

from chunkstore.arrays.shards.shard_file import ShardFile
from chunkstore.arrays.shards.stamp import Stamp
from chunkstore.arrays.types import Shape


class ShardOwner(ABC):
    """The dataset that an array belongs to, which stamps its shards and checks them. Damage is a ValueError."""

    @abstractmethod
    def last_commit(self) -> Any:
        """The newest commit that is known without I/O.

        A shard that is read after this call must hold that commit's rows.
        """

    def layering(self, commit: Any) -> str:
        """A key that changes whenever `layers` would give other chunks. It is empty if shards have no overlays."""
        return ""

    def layers(self, shard: Shape, commit: Any) -> list[ShardFile]:
        """The checked files that make up a shard. Chunks in later ones replace those in earlier ones."""
        raise NotImplementedError

    @abstractmethod
    def check_read(self, shard: Shape, stamp: Stamp | None, commit: Any) -> None:
        """Check a shard that was read after `last_commit` gave `commit`."""

    @abstractmethod
    def check_kept(self, shard: Shape, stamp: Stamp, rows: int) -> None:
        """Check a shard that is about to be rewritten, and must hold its share of the array's first `rows` rows."""

    @abstractmethod
    def stamp(self, shard: Shape, rows: int) -> Stamp:
        """The stamp of a shard that is being put with its share of the array's first `rows` rows."""
