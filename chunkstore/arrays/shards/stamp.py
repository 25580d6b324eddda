"""The stamp in each shard: which dataset, component and commit it belongs to. Zarr readers never see it."""

import hashlib
import struct
from typing import NamedTuple

import google_crc32c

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
