"""The arithmetic of `mix`: which row each draw is, and where it stands. The results are frozen."""

import itertools

import numpy as np

from chunkstore.arrays.noise import key_of, noise_below, permutation, permutations
from chunkstore.arrays.runs import bounds_of_equal, cut_runs, expand, offsets_of, runs_in, take_runs
from chunkstore.arrays.types import Ints
from chunkstore.tables.blocks import Blocks, by_part

_BLOCKS, _ROWS, _TURNS = range(3)
_SLAB_ROWS = 1 << 22
_CACHED = 1 << 14
_SPARE = 1.1  # whole blocks are staged if they hold at most this many times the rows that are drawn


class Draws(Blocks):
    """`count` draws from one source, from its draw `first` on, in blocks that each lie in one stored block.

    The source is gone through again and again. Each *round* takes its blocks in a new random order, and the rows of
    each block in a random order too. A *visit* is one block in one round.
    """

    def __init__(self, stored: Blocks, first: int, count: int, key: int) -> None:
        self._stored, self._key, self.rows = stored, key, count
        self._visits = self._blocks = np.zeros(0, np.int64)
        #: Where each visit starts among these draws, and then where the last ends. The first and last may reach outside
        #: them.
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
        blocks, offsets, places = self._placed(draws)
        # Scattered draws touch blocks with far more rows than are drawn, so the blocks are listed a few at a time.
        slabs, rows = bounds_of_equal(offsets[:-1] // _SLAB_ROWS), np.empty(len(draws), np.int64)
        for slab, mine, own in by_part(offsets[slabs], places):
            rows[mine] = self._stored.members(blocks[slabs[slab] : slabs[slab + 1]])[own]
        return rows

    def rows_to_stage(self, draws: Ints) -> tuple[Ints, Ints]:
        """Rows of the source, in stored order within each block, and the place among them of each of these draws."""
        blocks, offsets, places = self._placed(draws)
        if offsets[-1] <= len(draws) * _SPARE:
            return self._stored.members(blocks), places
        return np.unique(self.stored_rows(draws), return_inverse=True)

    def _placed(self, draws: Ints) -> tuple[Ints, Ints, Ints]:
        """The blocks that these draws visit, where each starts among all their rows, and each draw's row there."""
        found, starts, counts = cut_runs(*runs_in(draws), self._edges)
        visits, inverse = np.unique(found, return_inverse=True)
        sizes = self._edges[visits + 1] - self._edges[visits]
        # Blocks of one size share a permutation. Each visit starts at its own offset in it, and wraps around.
        distinct, which = np.unique(sizes, return_inverse=True)
        orders = [permutation(key_of(self._key, _ROWS), size) for size in distinct.tolist()]
        twice = np.concatenate([order for order in orders for _ in range(2)])
        turns = noise_below(key_of(self._key, _TURNS), self._visits[visits], sizes) - self._edges[visits]
        entries = 2 * offsets_of(distinct)[which][inverse] + (starts + turns[inverse]) % sizes[inverse]
        offsets, places = offsets_of(sizes), take_runs(twice, entries, counts)
        places += offsets[inverse].repeat(counts)
        return self._blocks[visits], offsets, places

    def _visits_of(self, draws: Ints) -> Ints:
        return self._edges.searchsorted(draws, "right") - 1


class MixSchedule:
    """Interleaves the draws of several sources evenly. Draws are numbered source after source.

    The sources are halved recursively, and rows are dealt to the halves as in Bresenham's line algorithm.
    """

    def __init__(self, counts: Ints, key: int) -> None:
        counts, self._total = counts[counts > 0], int(counts.sum())
        halves = itertools.pairwise([0, len(counts) // 2, len(counts)] if len(counts) > 1 else [])
        self._halves = [MixSchedule(counts[start:stop], key_of(key, start)) for start, stop in halves]
        self._phase = key % max(self._total, 1)

    def draws_at(self, rows: Ints) -> Ints:
        if not self._halves:
            return rows
        left, right = self._halves
        draws, is_left = np.empty(len(rows), np.int64), np.empty(len(rows), bool)
        for part in _cached_parts(len(rows)):
            before = _scaled(rows[part], left._total, self._phase, self._total)
            # The remainder of that division. Its products may wrap round, but their difference is small.
            is_left[part] = rows[part] * left._total - before * self._total >= right._total - self._phase
            draws[part] = np.where(is_left[part], before, rows[part] - before + left._total)
        for half, is_its, first in ((left, is_left, 0), (right, ~is_left, left._total)):
            if half._halves and is_its.any():
                draws[is_its] = half.draws_at(draws[is_its] - first) + first
        return draws

    def rows_of(self, draws: Ints) -> Ints:
        if not self._halves or not len(draws):
            return draws
        left, right = self._halves
        is_left, rows, total = draws < left._total, draws.copy(), self._total
        for half, is_its, first in ((left, is_left, 0), (right, ~is_left, left._total)):
            if half._halves:
                rows[is_its] = half.rows_of(draws[is_its] - first) + first
        for part in _cached_parts(len(draws)):
            own, on_left = rows[part], is_left[part]
            own[on_left] = _scaled(own[on_left], total, total - self._phase - 1, left._total)
            own[~on_left] = _scaled(own[~on_left] - left._total, total, self._phase, right._total)
        return rows


def _cached_parts(count: int) -> list[slice]:
    """Slices short enough to stay in the processor's cache through several passes."""
    return [slice(at, at + _CACHED) for at in range(0, count, _CACHED)]


def _scaled(numbers: Ints, factor: int, shift: int, divisor: int) -> Ints:
    """`(numbers * factor + shift) // divisor`, exactly, for numbers below `divisor`, even past 64 bits."""
    scaled = numbers * factor
    scaled += shift
    if divisor * factor + shift < 2**63:
        scaled //= divisor
        return scaled
    near = (numbers * (factor / divisor)).astype(np.int64)
    return near + (scaled - near * divisor) // divisor  # both products may wrap round, but their difference is small
