"""The bytes of a shard: chunks with checksums, a stamp, 16 random bytes, then an index with its checksum."""

import math
import os
from collections.abc import Callable, Mapping, Sequence

import google_crc32c
import numpy as np

from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shards.stamp import STAMP_BYTES, Stamp
from chunkstore.arrays.types import Ints, Values
from chunkstore.kernel.checking import CHECKSUM_BYTES, check_and_decode
from chunkstore.storage import mapping
from chunkstore.storage.base import Bytes

EMPTY = -1
RANDOM_BYTES = 16  # equal bytes have equal ETags, which would let a stale conditional put through


def crc32c(data: Values) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(CHECKSUM_BYTES, "little")


def index_size(layout: Layout) -> int:
    return 16 * math.prod(layout.grid) + CHECKSUM_BYTES


def tail_size(layout: Layout) -> int:
    """How many bytes at a shard's end `parse_tail` needs."""
    return STAMP_BYTES + RANDOM_BYTES + index_size(layout)


def parse_tail(layout: Layout, tail: Values, shard_size: int) -> tuple[Ints, Stamp | None]:
    """A shard's index, and its stamp if it has one. Damage is a ValueError."""
    index, size = parse_index(layout, tail, shard_size), tail_size(layout)
    # A stamp fills the gap before the index exactly, so the end of a chunk is never mistaken for one.
    if not layout.indexed or shard_size - size != (index[:, 0] + index[:, 1]).max(initial=0):
        return index, None
    return index, Stamp.from_bytes(tail[-size:][:STAMP_BYTES].tobytes())


def parse_index(layout: Layout, tail: Values, shard_size: int) -> Ints:
    """Each chunk's offset and length, or EMPTY twice, from the end of a shard. Damage is a ValueError."""
    if not layout.indexed:
        return np.array([[0, shard_size]])
    size = index_size(layout)
    if len(tail) < size or crc32c(tail[-size:-CHECKSUM_BYTES]) != tail[-CHECKSUM_BYTES:].tobytes():
        raise ValueError("it is cut short, or its index fails its checksum")
    index: Ints = np.frombuffer(tail[-size:-CHECKSUM_BYTES].tobytes(), "<i8").reshape(-1, 2)
    offsets, lengths = index.T
    inside = (offsets >= 0) & (lengths >= 0) & (lengths <= shard_size - size - offsets)
    if not (inside | (offsets == EMPTY) & (lengths == EMPTY)).all():
        raise ValueError("it is cut short: its index points past its end")
    return index


def check_mapped(layout: Layout, data: Values, spans: Ints) -> None:
    """Check the chunks at those (offset, length) of a mapped file, which are read meanwhile. Damage is a ValueError."""
    for part in mapping.reading_ahead(data, spans[:, 0], spans[:, 1]) if len(spans) else ():
        check_and_decode(data, spans[part], layout.encoding)


def decode_chunk(layout: Layout, stored: Values) -> Values:
    """The checked values of one chunk: in new memory if it is compressed, and otherwise a view of `stored`."""
    values = np.empty(layout.chunk_bytes, np.uint8) if layout.compressor else stored[: layout.chunk_bytes]
    check_and_decode(stored, np.array([[0, len(stored)]]), layout.encoding, [values])
    return values.view(layout.dtype).reshape(layout.chunk)


def encode_chunks(layout: Layout, values: Values) -> list[list[Bytes]]:
    """The parts of each stored chunk, for whole chunks end to end. Uncompressed, they share memory with `values`."""
    chunks = list(raw_bytes(np.ascontiguousarray(values)).reshape(-1, layout.chunk_bytes))
    if layout.compressor:
        chunks = [np.frombuffer(layout.compressor.encode(data), np.uint8) for data in chunks]
    return [[data, crc32c(data)] for data in chunks]


def assemble_shard(layout: Layout, chunks: Mapping[int, Sequence[Bytes]]) -> Callable[[Stamp | None], list[Bytes]]:
    """Lay out a shard from each chunk's buffers, keyed by index entry.

    Return a function from a stamp to its buffers.
    """
    entries = sorted(chunks)
    lengths = np.array([sum(map(len, chunks[entry])) for entry in entries], np.int64)
    index = np.full((math.prod(layout.grid), 2), EMPTY, "<i8")
    index[entries] = np.stack([lengths.cumsum() - lengths, lengths], axis=1)
    parts = [part for entry in entries for part in chunks[entry]]
    end: list[Bytes] = [os.urandom(RANDOM_BYTES), raw_bytes(index), crc32c(raw_bytes(index))]
    return lambda stamp: [*parts, stamp.to_bytes() if stamp else b"", *end]
