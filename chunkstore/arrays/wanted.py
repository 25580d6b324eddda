"""The rows that a read asks for, and how they fall into chunks."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from chunkstore.arrays.runs import bounds_of_equal, distinct, expand, joined_runs, offsets_of
from chunkstore.arrays.types import Ints


class Cuts(NamedTuple):
    """Runs that each lie in one chunk, sorted by that chunk's number, with their places in the result."""

    numbers: Ints
    starts: Ints
    counts: Ints
    targets: Ints


class Wanted:
    """Runs of `counts` consecutive rows from each of `starts`, or with no counts single rows, in any order.

    The components of a table share one, so that those with chunks of one size share the work.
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
        if self.counts is not None:
            return joined_runs(self.starts, self.counts)
        is_edge = np.ones(len(self.starts) + 1, bool)
        np.not_equal(self.starts[1:] - self.starts[:-1], 1, out=is_edge[1:-1])
        edges = is_edge.nonzero()[0]
        return self.starts[edges[:-1]], edges[1:] - edges[:-1]

    def chunks(self, size: int) -> Ints:
        """The rising numbers of the chunks of `size` rows that hold any of these."""
        if size not in self._chunks:
            numbers = self.starts // size if self.counts is None else self._met(size)[1]
            self._chunks[size] = distinct(numbers[bounds_of_equal(numbers)[:-1]])
        return self._chunks[size]

    def cuts(self, size: int) -> Cuts:
        starts, counts = self._joined
        met, numbers = self._met(size)
        lows = np.maximum(starts.repeat(met), numbers * size)
        counts = np.minimum((starts + counts).repeat(met), (numbers + 1) * size) - lows
        cuts = Cuts(numbers, lows, counts, offsets_of(counts)[:-1])
        order = numbers.argsort(kind="stable")
        return Cuts(*(column[order] for column in cuts))

    def _met(self, size: int) -> tuple[Ints, Ints]:
        """How many chunks each joined run meets, and the numbers of them all."""
        starts, counts = self._joined
        firsts = starts // size
        met = (starts + counts - 1) // size - firsts + 1
        return met, expand(firsts, met)
