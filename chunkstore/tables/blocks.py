"""Blocks: groups of a source's rows that are stored together, and so are cheap to read together."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from chunkstore.arrays.runs import bounds_of_equal, cut_runs, expand, offsets_of, runs_in, take_runs
from chunkstore.arrays.types import Ints

_LONG_RUN = 8


class Blocks(ABC):
    """A partition of `rows` rows into `count` blocks, none empty, numbered in stored order."""

    rows: int
    count: int
    #: The size of every block but the first and the last, or None where they differ.
    even_size: int | None = None

    @abstractmethod
    def sizes(self, blocks: Ints) -> Ints: ...

    @abstractmethod
    def members(self, blocks: Ints) -> Ints:
        """The rows of those blocks, end to end, each block's in stored order."""

    @abstractmethod
    def find(self, rows: Ints) -> Ints:
        """The block of each row."""

    def subset(self, rows: range | Ints) -> "Blocks":
        """The blocks of a view whose row `i` is `rows[i]` here."""
        if isinstance(rows, range):
            rows = np.arange(rows.start, rows.stop, rows.step)
        found = self.find(rows)
        if (found[1:] >= found[:-1]).all() and (rows[1:] >= rows[:-1]).all():
            return ListedBlocks(bounds_of_equal(found))
        order = np.lexsort((rows, found))
        return ListedBlocks(bounds_of_equal(found[order]), order)


class EvenBlocks(Blocks):
    """Consecutive rows, `size` to a block, of which the first `skipped` are not there."""

    def __init__(self, rows: int, size: int, skipped: int = 0) -> None:
        self.rows, self.even_size, self._size, self._skipped = rows, size, size, skipped
        self.count = -(-(rows + skipped) // size) if rows else 0

    def _starts(self, blocks: Ints) -> Ints:
        return np.minimum(np.maximum(blocks * self._size - self._skipped, 0), self.rows)

    def sizes(self, blocks: Ints) -> Ints:
        return self._starts(blocks + 1) - self._starts(blocks)

    def members(self, blocks: Ints) -> Ints:
        starts, sizes = self._starts(blocks), self.sizes(blocks)
        if (sizes == self._size).all():
            return (starts[:, None] + np.arange(self._size * bool(len(blocks)))).reshape(-1)
        return expand(starts, sizes)

    def find(self, rows: Ints) -> Ints:
        return (rows + self._skipped) // self._size

    def subset(self, rows: range | Ints) -> Blocks:
        if isinstance(rows, range) and rows.step == 1:
            return EvenBlocks(len(rows), self._size, (self._skipped + rows.start) % self._size)
        return super().subset(rows)


class ListedBlocks(Blocks):
    """Block `b` holds `order[bounds[b]:bounds[b + 1]]`, or with no `order` the rows between those bounds."""

    def __init__(self, bounds: Ints, order: Ints | None = None) -> None:
        self.rows, self.count = int(bounds[-1]), len(bounds) - 1
        self._bounds, self._order = bounds, order

    def sizes(self, blocks: Ints) -> Ints:
        return self._bounds[blocks + 1] - self._bounds[blocks]

    def members(self, blocks: Ints) -> Ints:
        places = expand(self._bounds[blocks], self.sizes(blocks))
        return places if self._order is None else self._order[places]

    def find(self, rows: Ints) -> Ints:
        if self._order is not None:
            rows = places_in(self._order)[rows]
        return self._bounds.searchsorted(rows, side="right") - 1


class JoinedBlocks(Blocks):
    """The blocks of several sources, one after another."""

    def __init__(self, parts: Sequence[Blocks]) -> None:
        self._parts = parts
        self._first_rows = offsets_of(np.array([part.rows for part in parts]))
        self._first_blocks = offsets_of(np.array([part.count for part in parts]))
        self.rows, self.count = int(self._first_rows[-1]), int(self._first_blocks[-1])

    def sizes(self, blocks: Ints) -> Ints:
        sizes = np.empty(len(blocks), np.int64)
        for part, places, own in by_part(self._first_blocks, blocks):
            sizes[places] = self._parts[part].sizes(own)
        return sizes

    def members(self, blocks: Ints) -> Ints:
        found = [
            (places, self._parts[part].sizes(own), self._parts[part].members(own) + self._first_rows[part])
            for part, places, own in by_part(self._first_blocks, blocks)
        ]
        if not found:
            return blocks
        places, sizes, rows = map(np.concatenate, zip(*found, strict=True))
        order = places.argsort()
        return take_runs(rows, offsets_of(sizes)[order], sizes[order])

    def find(self, rows: Ints) -> Ints:
        blocks = np.empty(len(rows), np.int64)
        for part, places, own in by_part(self._first_rows, rows):
            blocks[places] = self._parts[part].find(own) + self._first_blocks[part]
        return blocks


def places_in(order: Ints) -> Ints:
    """Invert a permutation: where each number stands in it."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def by_part(offsets: Ints, numbers: Ints) -> Iterator[tuple[int, Ints, Ints]]:
    """Group numbers by the parts that start at `offsets`.

    Yield each part, its numbers' positions, and their offsets in it.
    """
    starts, counts = runs_in(numbers)
    if len(starts) * _LONG_RUN > len(numbers):
        parts = offsets.searchsorted(numbers, side="right") - 1
        places = parts.astype(np.min_scalar_type(len(offsets))).argsort(kind="stable")
        sizes = np.bincount(parts, minlength=len(offsets) - 1)
        own = numbers[places] - offsets[:-1].repeat(sizes)
    else:  # the same, sorting whole runs
        parts, starts, counts = cut_runs(starts, counts, offsets)
        order = parts.argsort(kind="stable")
        places = expand(offsets_of(counts)[order], counts[order])
        sizes = np.bincount(parts, counts, len(offsets) - 1).astype(np.int64)
        own = expand((starts - offsets[parts])[order], counts[order])
    found = sizes.nonzero()[0]
    for part, bounds in zip(found.tolist(), pairwise(offsets_of(sizes[found]).tolist()), strict=True):
        yield part, places[slice(*bounds)], own[slice(*bounds)]
