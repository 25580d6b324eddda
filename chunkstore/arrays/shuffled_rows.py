"""Shuffling short rows in two steps, each of which streams through main memory and permutes in the processor's cache.

A short row fetched at random from main memory costs several times what it does as part of a stream.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from chunkstore.arrays.chunks import Task
from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.types import Allocate, DType, Ints, Shape, Values

#: The rows of some chunks, from one place among them up to another, end to end.
Load: TypeAlias = Callable[[int, int], Values]

_SLAB_BYTES = 2 << 20
_STREAMS = 8  # slabs that are read side by side: with more, the processor fetches less of each ahead
_LEAST_ROUNDS = 64  # with fewer rows from each slab, one `take` of them all is faster
_LONGEST_CHUNK = _SLAB_BYTES // 8
_LEAST_ROW_BYTES = 32  # a row's indices share the cache with it
_LEAST_USE = 1 / 4  # of the chunks' rows, below which loading them whole does not pay


class Lanes(NamedTuple):
    """An order of `length` places. In each turn, the lanes give one place each, in the order of `visits`.

    Each line of `places` is a lane, and draws on a short stretch. Their number is a power of two.
    """

    places: Values
    visits: Ints
    length: int

    def dealt(self) -> Values:
        return self.places[self.visits].T.reshape(-1)[: self.length]


class InChunks(NamedTuple):
    """Chunks by number, and lanes of places among their rows, were they laid end to end."""

    numbers: Ints
    size: int
    lanes: Lanes


class ShuffledRows:
    """`rows`, in the order that `lanes` deals."""

    def __init__(self, rows: Ints, lanes: Lanes) -> None:
        self.rows, self.lanes = rows, lanes
        self._in_chunks: dict[int, InChunks | None] = {}

    @cached_property
    def places(self) -> Values:
        return self.lanes.dealt()

    def in_chunks(self, size: int) -> InChunks | None:
        """None if the rows are too few of those in their chunks. Components with chunks of one size share the work."""
        if size not in self._in_chunks:
            self._in_chunks[size] = self._whole_chunks(size) or self._parts_of_chunks(size)
        return self._in_chunks[size]

    def _whole_chunks(self, size: int) -> InChunks | None:
        firsts = self.rows[::size]
        if len(self.rows) % size or (firsts % size).any() or not _are_consecutive(self.rows.reshape(-1, size)):
            return None
        return InChunks(firsts // size, size, self.lanes)

    def _parts_of_chunks(self, size: int) -> InChunks | None:
        numbers = self.rows // size
        bounds = bounds_of_equal(numbers)
        numbers = numbers[bounds[:-1]]
        if len(self.rows) < _LEAST_USE * len(numbers) * size:
            return None
        places = np.repeat((np.arange(len(numbers)) - numbers) * size, np.diff(bounds))
        places += self.rows
        return InChunks(numbers, size, self.lanes._replace(places=places.take(self.lanes.places)))


class ShuffledPool:
    """Rows dealt in their order to a few slabs, one to each in turn. Gathering a stretch only interleaves the slabs.

    Lanes are visited in bit-reversed order, so those that one slab is dealt are neighbours, and share few chunks.
    """

    def __init__(self, lanes: Lanes, row_shape: Shape, dtype: DType, allocate: Allocate) -> None:
        count, turns = lanes.places.shape
        self._row_bytes = math.prod(row_shape) * dtype.itemsize
        fitting = _SLAB_BYTES // (turns * max(_LEAST_ROW_BYTES, self._row_bytes))
        width = min(count, 1 << max(1, fitting).bit_length() - 1)
        self._slabs = allocate((count // width, turns * width, *row_shape), dtype)

    def tasks(self, chunks: InChunks, load: Load) -> list[Task]:
        """Tasks that fill one slab each."""

        def fill(slab: int) -> None:
            places = chunks.lanes.places.take(chunks.lanes.visits[slab :: len(self._slabs)], axis=0)
            low, high = int(places.min()) // chunks.size, int(places.max()) // chunks.size + 1
            places -= low * chunks.size
            picks = places.T.astype(np.intp, order="C")
            load(low, high).take(picks.reshape(-1), axis=0, out=self._slabs[slab], mode="clip")

        return [partial(fill, slab) for slab in range(len(self._slabs))]

    def __call__(self, picks: Ints, allocate: Allocate | None) -> Values:
        count, row = len(self._slabs), np.dtype((np.void, self._row_bytes))
        out = (allocate or np.empty)((len(picks), *self._slabs.shape[2:]), self._slabs.dtype)
        if len(picks) < _LEAST_ROUNDS * count or not _are_consecutive(picks):
            return self._take(picks, out)
        first, head = -(-int(picks[0]) // count), -int(picks[0]) % count
        tail = len(picks) - (len(picks) - head) % count
        for end in (slice(0, head), slice(tail, len(picks))):
            if end.start < end.stop:
                self._take(picks[end], out[end])
        rounds = raw_bytes(out[head:tail]).view(row).reshape(-1, count)
        dealt = raw_bytes(self._slabs).view(row).reshape(count, -1)[:, first : first + len(rounds)].T
        for slab in range(0, count, _STREAMS):
            rounds[:, slab : slab + _STREAMS] = dealt[:, slab : slab + _STREAMS]
        return out

    def _take(self, picks: Ints, out: Values) -> Values:
        rounds, slabs = np.divmod(picks, len(self._slabs))
        rows = self._slabs.reshape(-1, *self._slabs.shape[2:])
        return rows.take(slabs * self._slabs.shape[1] + rounds, axis=0, out=out, mode="clip")


def suits_slabs(chunk_rows: int, row_bytes: int) -> bool:
    """A chunk is loaded whole for each slab that it meets, so a long one would be decoded many times."""
    return chunk_rows * max(row_bytes, _LEAST_ROW_BYTES) <= _LONGEST_CHUNK


def _are_consecutive(numbers: Ints) -> bool:
    """Along the last axis."""
    spans_fit = (numbers[..., -1] - numbers[..., 0] == numbers.shape[-1] - 1).all()
    return bool(spans_fit and (numbers[..., 1:] > numbers[..., :-1]).all())
