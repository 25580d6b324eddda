"""The stamp in each shard: which dataset, component and commit it belongs to. Zarr readers never see it."""

import hashlib
import struct
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import google_crc32c

from chunkstore.arrays.types import Shape

if TYPE_CHECKING:
    from chunkstore.arrays.shard_file import ShardFile

#: The `until` of a shard that has not been replaced.
FOREVER = 2**63 - 1

_TAG = b"cst1"
_FIELDS = struct.Struct("<4s8s8s8s4q")
STAMP_BYTES = _FIELDS.size + 4


class Stamp(NamedTuple):
    """docs/format.md explains each field. The first three are digests."""

    dataset: bytes
    component: bytes
    place: bytes
    commit: int
    rows: int
    since: int = 0
    until: int = FOREVER

    def to_bytes(self) -> bytes:
        data = _FIELDS.pack(_TAG, *self)
        return data + int(google_crc32c.value(data)).to_bytes(4, "little")

    @classmethod
    def from_bytes(cls, data: bytes) -> "Stamp":
        """Damage is a ValueError."""
        stamp = cls(*_FIELDS.unpack_from(data)[1:])
        if stamp.to_bytes() != data:
            raise ValueError("its stamp fails its checksum")
        return stamp


def digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:8]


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

    def layers(self, shard: Shape, commit: Any) -> list["ShardFile"]:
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
