"""Gathering rows from many memory maps in one call, with one copy and without the GIL."""

import math
from itertools import pairwise

import numpy as np

from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.runs import expand, offsets_of
from chunkstore.arrays.types import Allocate, DType, Ints, Shape, Values
from chunkstore.storage.mapping import memory_at
from chunkstore.support.threads import usable_cores

# Each Python step gives up the GIL. Two threads seldom meet there, but more queue for it unless their steps are long.
_IS_CROWDED = usable_cores() > 2
_PIECE_BYTES = 2 << 20 if _IS_CROWDED else 96 << 10
_LONG_ROW = 512 << 10 if _IS_CROWDED else 16 << 10  # from which on one copy, row by row, beats two in pieces
_LONG_SERIES = 16
_CACHED_BYTES = 512 << 10


class MappedRows:
    """Rows at known addresses inside `owners`."""

    def __init__(self, addresses: Ints, owners: list[Values], row_shape: Shape, dtype: DType) -> None:
        self._row_shape, self._dtype = row_shape, dtype
        self._row_bytes = size = math.prod(row_shape) * dtype.itemsize
        low, high = int(addresses.min()), int(addresses.max())
        self._offsets = addresses - low
        count = high - low + 1
        self._bytes = memory_at(low, (count + size - 1,), owners)
        self._rows: Values | None = None
        if count * size < 2**63:  # NumPy's limit on an array's nominal size
            shape, typestr = ((count,), f"|V{size}") if size <= 1024 else ((count, size), "|u1")
            self._rows = memory_at(low, shape, owners, typestr)

    def __call__(self, picks: Ints | slice, allocate: Allocate | None = None) -> Values:
        offsets, size = self._offsets[picks], self._row_bytes
        shape = (len(offsets), *self._row_shape)
        if self._rows is None or (allocate and size >= _LONG_ROW):
            out = (allocate or np.empty)(shape, self._dtype)
            for row, offset in zip(raw_bytes(out).reshape(-1, size), offsets.tolist(), strict=True):
                row[:] = self._bytes[offset : offset + size]
            return out
        if allocate is None:
            return raw_bytes(self._rows[offsets]).view(self._dtype).reshape(shape)
        out, step = allocate(shape, self._dtype), 1 + _PIECE_BYTES // max(size, 1)
        for at in range(0, len(out), step):  # indexing cannot write into `out`, so copy pieces that stay in the cache
            raw_bytes(out[at : at + step])[:] = raw_bytes(self._rows[offsets[at : at + step]])
        return out


def copy_chunks(addresses: Ints, owners: list[Values], size: int, out: Values, offsets: Ints) -> None:
    """Copy `size` bytes from each of two or more addresses to its offset in the bytes `out`."""
    chunk, stride = np.dtype((np.void, size)), int(addresses[1] - addresses[0])
    places = np.ndarray((len(out) - size + 1,), chunk, out, strides=(1,))
    breaks = np.flatnonzero((np.diff(addresses) != stride) | (np.diff(offsets) != size)) + 1
    if stride > 0 and (len(breaks) + 1) * _LONG_SERIES <= len(addresses):  # evenly spaced ones need only one copy
        for start, stop in pairwise([0, *breaks.tolist(), len(addresses)]):
            count = stop - start
            memory = memory_at(int(addresses[start]), ((count - 1) * stride + size,), owners)
            places[offsets[start] : offsets[stop - 1] + 1 : size] = np.ndarray(count, chunk, memory, 0, (stride,))
        return
    mapped = MappedRows(addresses, owners, (), chunk)
    for at in range(0, len(addresses), step := 1 + _CACHED_BYTES // size):
        places[offsets[at : at + step]] = mapped(slice(at, at + step))


class MappedRuns:
    """Runs of rows, of which each is the next `pieces[i]` of the stretches of `sizes` bytes at `addresses`."""

    def __init__(self, pieces: Ints, addresses: Ints, sizes: Ints, owners: list[Values]) -> None:
        low = int(addresses.min())
        self._pieces, self._firsts = pieces, offsets_of(pieces)
        self._starts, self._stops = addresses - low, addresses - low + sizes
        self._bytes = memory_at(low, (int(self._stops.max()),), owners)

    def __call__(self, picks: Ints) -> bytearray:
        """The bytes of those runs, end to end. Unlike NumPy, `join` does not queue for the GIL after each piece."""
        firsts, memory = self._firsts, self._bytes.data
        is_one = len(picks) == 1
        pieces = slice(firsts[picks[0]], firsts[picks[0] + 1]) if is_one else expand(firsts[picks], self._pieces[picks])
        spans = zip(self._starts[pieces].tolist(), self._stops[pieces].tolist(), strict=True)
        return bytearray().join([memory[start:stop] for start, stop in spans])
