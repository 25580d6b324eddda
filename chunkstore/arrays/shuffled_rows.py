"""Reading short rows in an order that is shuffled only locally, so that the shuffling happens in the processor's cache.

A short row fetched at random from main memory costs several times what it does as part of a stream.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from chunkstore.arrays.chunks import Task
from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.types import Ints, Values

#: The rows of some chunks, from one place among them up to another, end to end.
Load: TypeAlias = Callable[[int, int], Values]

_SLAB_BYTES = 2 << 20
_MOST_SLAB_ROWS = 1 << 16
_LEAST_USE = 1 / 4  # of the chunks' rows, below which loading them whole does not pay


class InChunks(NamedTuple):
    """Chunks by number, and for each row of each lane its place among their rows, were they laid end to end."""

    numbers: Ints
    size: int
    lanes: Values

    def tasks(self, load: Load, out: Values) -> list[Task]:
        """Tasks that fill `out` with the lanes, each from a few megabytes of chunks."""
        count, length = self.lanes.shape
        step = max(1, min(_MOST_SLAB_ROWS, _SLAB_BYTES // out[:1].nbytes) // length)

        def fill(first: int) -> None:
            places = self.lanes[first : first + step].reshape(-1)
            low, high = int(places.min()) // self.size, int(places.max()) // self.size + 1
            picks = np.subtract(places, low * self.size, dtype=np.intp)
            load(low, high).take(picks, axis=0, out=out[first * length :][: len(picks)], mode="clip")

        return [partial(fill, first) for first in range(0, count, step)]


class ShuffledRows:
    """The rows `rows[lanes]`, flat. Each lane is a line of `lanes`, and draws on a short stretch of `rows`."""

    def __init__(self, rows: Ints, lanes: Values) -> None:
        self.rows, self.lanes = rows, lanes
        self._in_chunks: dict[int, InChunks | None] = {}

    def __len__(self) -> int:
        return self.lanes.size

    def places(self, picks: Ints) -> Ints:
        """Where those of the shuffled rows stand in `rows`."""
        return self.lanes.reshape(-1).take(picks).astype(np.int64)

    def in_chunks(self, size: int) -> InChunks | None:
        """None if the rows are too few of those in their chunks. Components with chunks of one size share the work."""
        if size not in self._in_chunks:
            self._in_chunks[size] = self._whole_chunks(size) or self._parts_of_chunks(size)
        return self._in_chunks[size]

    def _whole_chunks(self, size: int) -> InChunks | None:
        firsts = self.rows[::size]
        if len(self.rows) % size or (firsts % size).any():
            return None
        is_whole = (self.rows.reshape(-1, size) == firsts[:, None] + np.arange(size)).all()
        return InChunks(firsts // size, size, self.lanes) if is_whole else None

    def _parts_of_chunks(self, size: int) -> InChunks | None:
        numbers = self.rows // size
        bounds = bounds_of_equal(numbers)
        numbers = numbers[bounds[:-1]]
        if len(self.rows) < _LEAST_USE * len(numbers) * size:
            return None
        places = np.repeat((np.arange(len(numbers)) - numbers) * size, np.diff(bounds))
        places += self.rows
        return InChunks(numbers, size, places[self.lanes])
