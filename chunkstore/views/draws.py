"""The arithmetic of `mix`: which row each draw is, and where it stands. The results are frozen."""

import itertools

import numpy as np

from chunkstore.arrays.noise import key_of, noise_below, permutation, permutations
from chunkstore.arrays.runs import bounds_of_equal, expand, offsets_of
from chunkstore.arrays.types import Ints
from chunkstore.tables.blocks import Blocks, by_part

_BLOCKS, _ROWS, _TURNS = range(3)
_SLAB_ROWS = 1 << 22


class Draws(Blocks):
    """`count` draws from one source, from its draw `first` on, in blocks that each lie in one stored block.

    The source is gone through again and again. Each *round* takes its blocks in a new random order, and the rows of
    each block in a random order too. A *visit* is one block in one round.
    """

    def __init__(self, stored: Blocks, first: int, count: int, key: int) -> None:
        self._stored, self._key, self.rows = stored, key, count
        self._visits = self._blocks = np.zeros(0, np.int64)
        #: Where each visit starts among these draws, and then where the last ends. Both ends may lie outside them.
        self._edges = np.zeros(1, np.int64)
        if count:
            done, skipped = divmod(first, stored.rows)
            rounds = np.zeros(-(-(skipped + count) // stored.rows), bool)
            blocks = permutations(key_of(key, _BLOCKS), stored.count, done, rounds).reshape(-1).astype(np.int64)
            edges = offsets_of(stored.sizes(blocks)) - skipped
            low, high = edges.searchsorted(0, "right") - 1, edges.searchsorted(count)
            self._blocks, self._edges = blocks[low:high].copy(), edges[low : high + 1].copy()
            self._visits = (done + np.arange(low, high) // stored.count) * stored.count + self._blocks
        self.count = len(self._blocks)
        self._bounds: Ints = self._edges.clip(0, count)
        self._in_stored_order = self._visits.argsort()

    def sizes(self, blocks: Ints) -> Ints:
        visits = self._in_stored_order[blocks]
        return self._bounds[visits + 1] - self._bounds[visits]

    def members(self, blocks: Ints) -> Ints:
        return expand(self._bounds[self._in_stored_order[blocks]], self.sizes(blocks))

    def find(self, rows: Ints) -> Ints:
        return self._visits.searchsorted(self._visits[self._visits_of(rows)], sorter=self._in_stored_order)

    def stored_rows(self, draws: Ints) -> Ints:
        """The source's row for each of these draws."""
        found = self._visits_of(draws)
        stretches = bounds_of_equal(found)
        visits, inverse = np.unique(found[stretches[:-1]], return_inverse=True)
        inverse = inverse.repeat(np.diff(stretches))
        sizes = self._edges[visits + 1] - self._edges[visits]
        # Blocks of one size share a permutation, which each visit enters at a place of its own.
        distinct, which = np.unique(sizes, return_inverse=True)
        shuffled = np.concatenate([permutation(key_of(self._key, _ROWS), size) for size in distinct.tolist()])
        turns = noise_below(key_of(self._key, _TURNS), self._visits[visits], sizes) - self._edges[visits]
        inside = shuffled[offsets_of(distinct)[which][inverse] + (draws + turns[inverse]) % sizes[inverse]]
        # Scattered draws touch far more rows than they are, so the blocks are listed a slab at a time.
        offsets, rows = offsets_of(sizes), np.empty(len(draws), np.int64)
        slabs = bounds_of_equal(offsets[:-1] // _SLAB_ROWS)
        for slab, places, own in by_part(offsets[slabs], offsets[inverse] + inside):
            rows[places] = self._stored.members(self._blocks[visits[slabs[slab] : slabs[slab + 1]]])[own]
        return rows

    def _visits_of(self, draws: Ints) -> Ints:
        return self._edges.searchsorted(draws, "right") - 1


class Interleaving:
    """Spreads the draws of several sources, numbered end to end, evenly over as many rows.

    The sources are halved again and again, and the rows are dealt to the halves as a line is drawn on a raster.
    """

    def __init__(self, counts: Ints, key: int) -> None:
        counts, self._total = counts[counts > 0], int(counts.sum())
        halves = itertools.pairwise([0, len(counts) // 2, len(counts)] if len(counts) > 1 else [])
        self._halves = [Interleaving(counts[start:stop], key_of(key, start)) for start, stop in halves]
        self._phase = key % max(self._total, 1)

    def draws_at(self, rows: Ints) -> Ints:
        if not self._halves:
            return rows
        left, right = self._halves
        before, rest = _scaled(rows, left._total, self._phase, self._total)
        is_left, draws = rest >= right._total, np.empty(len(rows), np.int64)
        draws[is_left] = left.draws_at(before[is_left])
        draws[~is_left] = right.draws_at((rows - before)[~is_left]) + left._total
        return draws

    def rows_of(self, draws: Ints) -> Ints:
        if not self._halves:
            return draws
        left, right = self._halves
        is_left, rows, total = draws < left._total, np.empty(len(draws), np.int64), self._total
        rows[is_left] = _scaled(left.rows_of(draws[is_left]), total, total - self._phase - 1, left._total)[0]
        rows[~is_left] = _scaled(right.rows_of(draws[~is_left] - left._total), total, self._phase, right._total)[0]
        return rows


def _scaled(numbers: Ints, factor: int, shift: int, divisor: int) -> tuple[Ints, Ints]:
    """`divmod(numbers * factor + shift, divisor)`, exactly, even where the product passes 64 bits."""
    near = (numbers * (factor / divisor)).astype(np.int64)
    error = numbers * factor + shift - near * divisor  # both products may wrap round, but their difference is small
    mended = error // divisor
    return near + mended, error - mended * divisor
