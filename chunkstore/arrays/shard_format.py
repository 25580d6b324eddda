"""The bytes of a shard: chunks with checksums, a stamp, 16 random bytes, then an index with its checksum."""

import math
import os
from collections.abc import Callable, Mapping, Sequence

import google_crc32c
import numpy as np

from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.layout import Layout
from chunkstore.arrays.stamp import STAMP_BYTES, Stamp
from chunkstore.arrays.types import Ints, Values
from chunkstore.storage import mapping
from chunkstore.storage.base import Bytes

EMPTY = -1
_CHECKSUM_BYTES = 4
_RESIDUE = 0x48674BC7  # the crc32c of any bytes that end with their own
RANDOM_BYTES = 16  # equal bytes have equal ETags, which would let a stale conditional put through


def crc32c(data: Values) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(_CHECKSUM_BYTES, "little")


def index_size(layout: Layout) -> int:
    return 16 * math.prod(layout.grid) + _CHECKSUM_BYTES


def tail_size(layout: Layout) -> int:
    """How many bytes at a shard's end `parse_tail` needs."""
    return STAMP_BYTES + RANDOM_BYTES + index_size(layout)


def parse_tail(layout: Layout, tail: Values, shard_size: int) -> tuple[Ints, Stamp | None]:
    """A shard's index, and its stamp if it has one. Damage is a ValueError."""
    index, size = parse_index(layout, tail, shard_size), tail_size(layout)
    # Only a gap of just its size is a stamp, so a chunk whose last bytes look like one is never taken for it.
    if not layout.indexed or shard_size - size != (index[:, 0] + index[:, 1]).max(initial=0):
        return index, None
    return index, Stamp.from_bytes(tail[-size:][:STAMP_BYTES].tobytes())


def parse_index(layout: Layout, tail: Values, shard_size: int) -> Ints:
    """Each chunk's offset and length, or EMPTY twice, from the end of a shard. Damage is a ValueError."""
    if not layout.indexed:
        return np.array([[0, shard_size]])
    size = index_size(layout)
    if len(tail) < size or crc32c(tail[-size:-_CHECKSUM_BYTES]) != tail[-_CHECKSUM_BYTES:].tobytes():
        raise ValueError("it is cut short, or its index fails its checksum")
    index: Ints = np.frombuffer(tail[-size:-_CHECKSUM_BYTES].tobytes(), "<i8").reshape(-1, 2)
    offsets, lengths = index.T
    inside = (offsets >= 0) & (lengths >= 0) & (lengths <= shard_size - size - offsets)
    if not (inside | (offsets == EMPTY) & (lengths == EMPTY)).all():
        raise ValueError("it is cut short: its index points past its end")
    return index


def check_chunk(layout: Layout, stored: Values) -> None:
    """Raise a ValueError if a stored chunk is damaged, as far as can be told without decompressing it."""
    if layout.checksum and google_crc32c.value(stored) != _RESIDUE:
        raise ValueError("a chunk fails its checksum")
    if not layout.compressor and len(stored) != layout.chunk_bytes + layout.checksum * _CHECKSUM_BYTES:
        raise ValueError(f"a chunk does not have the {layout.chunk_bytes} bytes that it should")


def check_mapped(layout: Layout, data: Values, offsets: Ints, sizes: Ints) -> None:
    """The same for chunks of a mapped file, which are read meanwhile."""
    size = layout.chunk_bytes + _CHECKSUM_BYTES
    is_even = layout.checksum and not layout.compressor and (sizes == size).all() and (np.diff(offsets) == size).all()
    for part in mapping.as_read(offsets + data.ctypes.data, sizes) if len(offsets) else ():
        starts = offsets[part]
        if is_even:  # end to end, they are summed with no Python step for each, which costs more than a short sum
            chunks = data[starts[0] : starts[-1] + size].reshape(-1, size)
            if set(map(google_crc32c.value, chunks)) == {_RESIDUE}:
                continue
        for start, stop in zip(starts.tolist(), (starts + sizes[part]).tolist(), strict=True):
            check_chunk(layout, data[start:stop])


def decode_chunk(layout: Layout, stored: Values) -> Values:
    """The values of a checked chunk: in new memory if it is compressed, and otherwise a view of `stored`."""
    if layout.compressor is None:
        return stored[: layout.chunk_bytes].view(layout.dtype).reshape(layout.chunk)
    chunk = np.empty(layout.chunk, layout.dtype)
    decompressor(layout)(stored, raw_bytes(chunk))
    return chunk


def decompressor(layout: Layout) -> Callable[[Values, Values], None]:
    """The function that fills a chunk's bytes from its checked, compressed ones. Damage is a ValueError."""
    assert layout.compressor
    return layout.compressor.decoder(layout.chunk_bytes, layout.checksum * _CHECKSUM_BYTES)


def encode_chunks(layout: Layout, values: Values) -> list[list[Bytes]]:
    """The parts of each stored chunk, for whole chunks end to end. Uncompressed, they share memory with `values`."""
    chunks = list(raw_bytes(np.ascontiguousarray(values)).reshape(-1, layout.chunk_bytes))
    if layout.compressor:
        chunks = [np.frombuffer(layout.compressor.encode(data), np.uint8) for data in chunks]
    return [[data, crc32c(data)] for data in chunks]


def assemble_shard(layout: Layout, chunks: Mapping[int, Sequence[Bytes]]) -> Callable[[Stamp | None], list[Bytes]]:
    """Given the parts of each chunk by its place in the index, the function that gives the shard's for a stamp."""
    entries = sorted(chunks)
    lengths = np.array([sum(map(len, chunks[entry])) for entry in entries], np.int64)
    index = np.full((math.prod(layout.grid), 2), EMPTY, "<i8")
    index[entries] = np.stack([lengths.cumsum() - lengths, lengths], axis=1)
    parts = [part for entry in entries for part in chunks[entry]]
    end: list[Bytes] = [os.urandom(RANDOM_BYTES), raw_bytes(index), crc32c(raw_bytes(index))]
    return lambda stamp: [*parts, stamp.to_bytes() if stamp else b"", *end]
