"""Shuffling short rows in two steps, each of which streams through main memory and permutes in the processor's cache.

A short row fetched at random from main memory costs several times what it does as part of a stream.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from chunkstore.arrays.chunks import Task
from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.types import Allocate, DType, Ints, Shape, Values

#: The rows of some chunks, from one place among them up to another, end to end.
Load: TypeAlias = Callable[[int, int], Values]

_SLAB_BYTES = 2 << 20
_TILE_BYTES = 1 << 20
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
    """Rows in slabs of neighbouring lanes, each slab turn by turn. So a few turns are one stretch of each slab."""

    def __init__(self, lanes: Lanes, row_shape: Shape, dtype: DType, allocate: Allocate) -> None:
        count, turns = lanes.places.shape
        row_bytes = max(_LEAST_ROW_BYTES, int(np.prod(row_shape)) * dtype.itemsize)
        self._width = width = min(count, 1 << max(1, _SLAB_BYTES // (turns * row_bytes)).bit_length() - 1)
        self._tile_turns = max(1, _TILE_BYTES // (count * row_bytes))
        self._slabs = allocate((count // width, turns * width, *row_shape), dtype)
        self._slab_of_visit, self._place_of_visit = np.divmod(lanes.visits, width)

    def tasks(self, chunks: InChunks, load: Load) -> list[Task]:
        """Tasks that fill one slab each."""

        def fill(slab: int) -> None:
            places = chunks.lanes.places[slab * self._width :][: self._width]
            low, high = int(places.min()) // chunks.size, int(places.max()) // chunks.size + 1
            picks = (places - low * chunks.size).T.astype(np.intp, order="C")
            load(low, high).take(picks.reshape(-1), axis=0, out=self._slabs[slab], mode="clip")

        return [partial(fill, slab) for slab in range(len(self._slabs))]

    def __call__(self, picks: Ints, allocate: Allocate | None) -> Values:
        slabs, count, width = self._slabs, len(self._slab_of_visit), self._width
        out = (allocate or np.empty)((len(picks), *slabs.shape[2:]), slabs.dtype)
        if len(picks) < 2 * count or not _are_consecutive(picks):
            turns, visits = np.divmod(picks, count)
            places = self._slab_of_visit[visits] * slabs.shape[1] + turns * width + self._place_of_visit[visits]
            return slabs.reshape(-1, *slabs.shape[2:]).take(places, axis=0, out=out, mode="clip")
        first, stop = int(picks[0]), int(picks[-1]) + 1
        tile, places = np.empty((len(slabs), self._tile_turns * width, *slabs.shape[2:]), slabs.dtype), self._in_tile
        rows = tile.reshape(-1, *slabs.shape[2:])
        for start in range(first - first % count, stop, len(places)):
            low, high = max(start, first), min(start + len(places), stop)
            part = slabs[:, start // count * width : -(-high // count) * width]
            tile[:, : part.shape[1]] = part
            rows.take(places[low - start : high - start], axis=0, out=out[low - first : high - first], mode="clip")
        return out

    @cached_property
    def _in_tile(self) -> Ints:
        """Where the rows of a few whole turns lie, once those turns of each slab are copied side by side."""
        firsts = self._slab_of_visit * (self._tile_turns * self._width) + self._place_of_visit
        places: Ints = np.arange(self._tile_turns)[:, None] * self._width + firsts
        return places.reshape(-1)


def suits_slabs(chunk_rows: int, row_bytes: int) -> bool:
    """A chunk is loaded whole for each slab that it meets, so a long one would be decoded many times."""
    return chunk_rows * max(row_bytes, _LEAST_ROW_BYTES) <= _LONGEST_CHUNK


def _are_consecutive(numbers: Ints) -> bool:
    """Along the last axis."""
    spans_fit = (numbers[..., -1] - numbers[..., 0] == numbers.shape[-1] - 1).all()
    return bool(spans_fit and (numbers[..., 1:] > numbers[..., :-1]).all())
