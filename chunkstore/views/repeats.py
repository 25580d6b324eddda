"""The numbering of views that make several rows out of each of their parent's."""

import numpy as np

from chunkstore.arrays.runs import expand, offsets_of
from chunkstore.arrays.types import Ints
from chunkstore.tables.blocks import Blocks


class Repeats:
    """Each of `parents` rows gives `counts` consecutive rows: one number for all, or one for each, at least 1."""

    def __init__(self, parents: int, counts: int | Ints) -> None:
        self.even = counts if isinstance(counts, int) else None
        self._offsets = offsets_of(np.zeros(0, np.int64) if isinstance(counts, int) else counts)
        self.rows = parents * self.even if self.even else int(self._offsets[-1])
        self.mean = self.even or max(1, self.rows // max(parents, 1))

    def parent_rows(self, rows: Ints) -> Ints:
        return rows // self.even if self.even else self._offsets.searchsorted(rows, "right") - 1

    def firsts(self, parent_rows: Ints) -> Ints:
        """The first row that each of those gives."""
        return parent_rows * self.even if self.even else self._offsets[parent_rows]

    def counts(self, parent_rows: Ints) -> Ints:
        return self.firsts(parent_rows + 1) - self.firsts(parent_rows)

    def reach(self, rows: int) -> int:
        """How many of the parent's rows lie under the first `rows`."""
        return -(-rows // self.even) if self.even else int(self._offsets.searchsorted(rows))


class RepeatedBlocks(Blocks):
    """The parent's blocks, with each row in them replaced by the rows that it gives."""

    def __init__(self, inner: Blocks, repeats: Repeats) -> None:
        self._inner, self._repeats, self.rows, self.count = inner, repeats, repeats.rows, inner.count
        self.even_size = inner.even_size and repeats.even and inner.even_size * repeats.even

    def sizes(self, blocks: Ints) -> Ints:
        sizes = self._inner.sizes(blocks)
        if self._repeats.even:
            return sizes * self._repeats.even
        return np.diff(offsets_of(self._repeats.counts(self._inner.members(blocks)))[offsets_of(sizes)])

    def members(self, blocks: Ints) -> Ints:
        rows = self._inner.members(blocks)
        return expand(self._repeats.firsts(rows), self._repeats.counts(rows))

    def find(self, rows: Ints) -> Ints:
        return self._inner.find(self._repeats.parent_rows(rows))
