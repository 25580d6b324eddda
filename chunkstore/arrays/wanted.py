"""The rows that a read asks for, and how they fall into chunks."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from chunkstore.arrays.runs import bounds_of_equal, distinct, expand, joined_runs, offsets_of, runs_in
from chunkstore.arrays.types import Ints

_MANY_ROWS = 4096
_LONG_RUN = 32


class Cuts(NamedTuple):
    """Runs of rows, split at chunk boundaries: each piece's chunk number, and its position in the result."""

    numbers: Ints
    starts: Ints
    counts: Ints
    targets: Ints

    def by_chunk(self) -> "Cuts":
        order = self.numbers.argsort(kind="stable")
        return Cuts(*(column[order] for column in self))


class Wanted:
    """The rows to read, in any order: `counts` consecutive rows from each of `starts`, or with no counts one each.

    The components of a table share one, so that those with equal chunk sizes plan their reads once.
    """

    def __init__(self, starts: Ints, counts: Ints | None = None) -> None:
        self.starts, self.counts = starts, counts
        self._chunks: dict[int, Ints] = {}

    @cached_property
    def offsets(self) -> Ints:
        """Where each run starts when all are laid end to end, and then where the last one ends."""
        return np.arange(len(self.starts) + 1) if self.counts is None else offsets_of(self.counts)

    @property
    def total(self) -> int:
        return len(self.starts) if self.counts is None else int(self.offsets[-1])

    @property
    def rows(self) -> Ints:
        return self.starts if self.counts is None else expand(self.starts, self.counts)

    @cached_property
    def _joined(self) -> tuple[Ints, Ints]:
        return runs_in(self.starts) if self.counts is None else joined_runs(self.starts, self.counts)

    @property
    def has_long_runs(self) -> bool:
        """Whether these are many single rows that mostly follow one another, as those of a window's blocks do."""
        is_many = self.counts is None and len(self.starts) >= _MANY_ROWS
        return is_many and len(self._joined[0]) * _LONG_RUN <= len(self.starts)

    def chunks(self, size: int) -> Ints:
        """The rising numbers of the chunks of `size` rows that hold any of these."""
        if size not in self._chunks:
            numbers = self.starts // size if self.counts is None and not self.has_long_runs else self._met(size)[1]
            self._chunks[size] = distinct(
                numbers[bounds_of_equal(numbers)[:-1]] if numbers.size > _MANY_ROWS else numbers
            )
        return self._chunks[size]

    def cuts(self, size: int) -> Cuts:
        """The runs, in their own order, cut at the ends of chunks of `size` rows."""
        starts, counts = self._joined
        met, numbers = self._met(size)
        lows = np.maximum(starts.repeat(met), numbers * size)
        counts = np.minimum((starts + counts).repeat(met), (numbers + 1) * size) - lows
        return Cuts(numbers, lows, counts, offsets_of(counts)[:-1])

    def _met(self, size: int) -> tuple[Ints, Ints]:
        """How many chunks of `size` rows each merged run touches, and the numbers of all those chunks."""
        starts, counts = self._joined
        firsts = starts // size
        met = (starts + counts - 1) // size - firsts + 1
        return met, expand(firsts, met)
