"""The order of an epoch, as pure arithmetic. It is part of the format: a change here needs a new VERSION.

An order maps each *position* of an epoch to a row. Positions are cut into *windows*, each staged as a whole.
docs/order.md explains the construction.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chunkstore.arrays.noise import key_of, noise, permutation, permutations
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.tables.blocks import Blocks

VERSION = 1
RUN = 16
#: A row counts as at least this much of the buffer, which leaves room for its place in the order.
LEAST_ROW_BYTES = 32
_LEAST_STRATA_OF_SINGLE_ROWS = 1024
_MOST_LANES = 1 << 16
_STEPS_SORTED_TOGETHER = 512
_SLAB = 1 << 16
# Above this many rows, staging up to a tenth too many costs less than working out which to leave out.
_MANY_ROWS, _SPARE = 4096, 1.1

_TURN, _SHIFT, _STRATA, _ROWS, _PHASE, _BUCKETS = range(6)


class Window(NamedTuple):
    """The rows to stage. Position `i` of the window is staged row `picks[i]`, or with no picks row `i`."""

    rows: Ints
    picks: Values | None = None

    @property
    def length(self) -> int:
        """The number of positions."""
        return len(self.rows if self.picks is None else self.picks)

    def in_order(self) -> Ints:
        return self.rows if self.picks is None else self.rows[self.picks]

    def only(self, places: Ints | slice) -> "Window":
        """The window for some of its positions, staging no row that they do not need."""
        if (picks := self.picks) is None:
            return Window(self.rows[places])
        picks = picks[places]
        needed = np.zeros(len(self.rows), bool)
        needed[picks] = True
        return Window(self.rows[needed], (needed.cumsum(dtype=picks.dtype) - 1)[picks])


def picks_at(picks: Values | None, places: range) -> Ints:
    """Translate positions in a window to staged rows, given the window's `picks`."""
    if picks is None:
        return np.arange(places.start, places.stop)
    return picks[places.start : places.stop].astype(np.int64, copy=False)


class Order(ABC):
    #: The first position of each window, and then the number of rows.
    starts: Ints
    #: The lane of each position, as a cycle. A step is sorted by lane before it is cut among the ranks.
    lanes: Values = np.zeros(1, np.uint16)
    #: If set, the window may be staged in parts of any multiple of this many positions, at no extra cost.
    grain: int | None = None

    @abstractmethod
    def window(self, number: int, places: Ints | None = None) -> Window:
        """One window, or with `places` just those of its positions, which rise and count from its start."""

    def rows_of(self, number: int) -> Ints:
        """The rows of one window in any order, which is cheaper than working out their positions."""
        return self.window(number).rows


class StoredOrder(Order):
    def __init__(self, rows: int, block_rows: int, row_bytes: int, buffer: int) -> None:
        size = max(1, buffer // 2 // max(row_bytes, LEAST_ROW_BYTES) // block_rows) * block_rows
        self.starts, self.grain = np.append(np.arange(0, rows, size), rows), block_rows

    def window(self, number: int, places: Ints | None = None) -> Window:
        start, stop = self.starts[number : number + 2]
        return Window(np.arange(start, stop) if places is None else start + places)


class UniformOrder(Order):
    """One window, in which every permutation is as likely as any other."""

    def __init__(self, blocks: Blocks, key: int) -> None:
        self._blocks, self._key = blocks, key
        self.starts, self.grain = np.array([0, blocks.rows]), 1 if blocks.count == blocks.rows else None

    def window(self, number: int, places: Ints | None = None) -> Window:
        picks = permutation(key_of(self._key, _ROWS, 0), self._blocks.rows)
        picks = picks.astype(np.int32) if len(picks) < 2**31 else picks
        window = Window(self._blocks.members(np.arange(self._blocks.count)), picks)
        return window if places is None else window.only(places)


class WindowedOrder(Order):
    """The blocks are cut into consecutive strata, and each window takes one block from every stratum.

    For `run` windows in a row, a stratum gives neighbouring blocks to the same lane.
    """

    def __init__(self, blocks: Blocks, most_strata: int, key: int) -> None:
        self._blocks, self._key = blocks, key
        least = -(-blocks.count // most_strata)
        self._turns = permutation(key_of(key, _TURN), -(-least // RUN))
        self.run = -(-least // len(self._turns))
        self._windows = self.run * len(self._turns)
        self._strata = -(-blocks.count // self._windows)
        self._shifts = (noise(key_of(key, _SHIFT), self._strata) % np.uint64(self._windows)).astype(np.int64)
        self.starts = offsets_of(self._window_sizes())
        self.grain = 1 if blocks.count == blocks.rows else None
        # Two to four lanes for each block. With fewer, too much of what a rank reads is in lanes that it shares.
        pairs = max(1, blocks.rows // self._windows // 2)
        bits = min((2 * self._strata - 1).bit_length(), pairs.bit_length() - 1, _MOST_LANES.bit_length() - 1)
        visits = np.zeros(1, np.int64)
        for _ in range(bits):  # bit reversal: any stretch of positions is spread evenly over the lanes
            visits = np.concatenate([2 * visits, 2 * visits + 1])
        self.lanes = np.roll(visits, -(key_of(key, _PHASE) % len(visits))).astype(np.uint16)

    def blocks_of(self, number: int) -> Ints:
        """The blocks of one window, in the order in which they are cut into lanes."""
        blocks = self._pick(permutation(key_of(self._key, _STRATA, number // self.run), self._strata), number)
        return blocks[blocks < self._blocks.count]

    def window(self, number: int, places: Ints | None = None) -> Window:
        start, stop = self.starts[number : number + 2].tolist()
        count = len(self.lanes)
        visits = np.roll(self.lanes, -(start % count)).astype(np.int64)
        longest = -(-(stop - start) // count)
        sizes = np.empty(count, np.int64)
        sizes[visits] = (stop - start - np.arange(count) + count - 1) // count
        firsts, blocks = offsets_of(sizes), self.blocks_of(number)
        if places is None:
            slots = self._slots(number, sizes, firsts, longest, 0, count)
            # Positions take one row from each lane in turn. A short lane's last slot falls past the end.
            return Window(self._blocks.members(blocks), slots[visits].T.reshape(-1)[: stop - start])
        # A rank needs a few neighbouring lanes, and only those are worked out.
        lanes = visits.take(places & count - 1)
        low, high = int(lanes.min()), int(lanes.max()) + 1
        edges = offsets_of(self._blocks.sizes(blocks))
        first, last = edges.searchsorted(firsts[low], "right") - 1, edges.searchsorted(firsts[high])
        slots = self._slots(number, sizes, firsts - edges[first], longest, low, high)
        picks = slots.reshape(-1).take((lanes - low) * longest + places // count)
        window = Window(self._blocks.members(blocks[first:last]), picks)
        return window if _MANY_ROWS <= len(window.rows) <= len(picks) * _SPARE else window.only(slice(None))

    def rows_of(self, number: int) -> Ints:
        return self._blocks.members(self.blocks_of(number))

    def _slots(self, number: int, sizes: Ints, firsts: Ints, longest: int, low: int, high: int) -> Values:
        """For each lane from `low` to `high`, the places of its rows in the window, permuted."""
        key, step = key_of(self._key, _ROWS, number), max(1, _SLAB // longest)
        slots = np.empty((high - low, longest), np.int32 if firsts[high] < 2**31 else np.int64)
        for at in range(low, high, step):
            lanes = slice(at, min(at + step, high))
            shuffled = permutations(key, longest, at, sizes[lanes] < longest)
            np.add(
                shuffled,
                firsts[lanes, None].astype(slots.dtype),
                out=slots[at - low : lanes.stop - low],
                casting="unsafe",
            )
        return slots

    def _pick(self, stratum: Ints, window: Ints | int) -> Ints:
        shift = self._shifts[stratum]
        extent = self._turns[(window // self.run + shift // self.run) % len(self._turns)]
        return stratum * self._windows + extent * self.run + (window + shift) % self.run

    def _window_sizes(self) -> Ints:
        blocks, strata = self._blocks, np.arange(self._strata)
        sizes = np.zeros(self._windows, np.int64)
        if blocks.even_size and self._strata > 2:
            strata, sizes = strata[[0, -1]], sizes + (self._strata - 2) * blocks.even_size
        step = max(1, _SLAB // len(strata))
        for at in range(0, self._windows, step):
            picked = self._pick(strata[:, None], np.arange(at, min(at + step, self._windows)))
            found = blocks.sizes(np.minimum(picked, blocks.count - 1).reshape(-1)).reshape(picked.shape)
            sizes[at : at + step] += (found * (picked < blocks.count)).sum(axis=0)
        return sizes


class BucketedOrder(Order):
    """Another order, rearranged inside each window so that each step of `step_rows` holds rows of like length."""

    def __init__(self, inner: Order, lengths: Callable[[Ints], Ints], step_rows: int, key: int | None) -> None:
        self.inner, self._lengths, self._step, self._key = inner, lengths, step_rows, key
        self.starts = inner.starts

    def window(self, number: int, places: Ints | None = None) -> Window:
        rows, picks = self.inner.window(number)
        lengths, step = self._lengths(rows), self._step
        picks = np.arange(len(rows)) if picks is None else picks.copy()
        head, size = min(-int(self.starts[number]) % step, len(rows)), _STEPS_SORTED_TOGETHER * step
        cuts = [0, *range(head + size, len(rows) - size // 2, size), len(rows)]
        for start, stop in itertools.pairwise(cuts):
            ranked = picks[start:stop][np.argsort(lengths[picks[start:stop]], kind="stable")]
            # Steps that span two windows get the shortest rows, which waste the least padding.
            before = head if start == 0 else 0
            after = (len(ranked) - before) % step
            steps = ranked[before + after :].reshape(-1, step)
            if self._key is not None:
                steps = steps[permutation(key_of(self._key, _BUCKETS, number, start), len(steps))]
            picks[start:stop] = np.concatenate([ranked[:before], steps.reshape(-1), ranked[before : before + after]])
        return Window(rows, picks) if places is None else Window(rows, picks).only(places)


def shuffled_order(blocks: Blocks, row_bytes: int, buffer: int, key: int) -> Order:
    fitting = buffer // max(row_bytes, LEAST_ROW_BYTES)
    most_strata = max(1, fitting // 2 * blocks.count // max(blocks.rows, 1))
    if blocks.count == blocks.rows:  # such rows are staged a few at a time, so the buffer does not limit the mix
        most_strata = max(most_strata, _LEAST_STRATA_OF_SINGLE_ROWS)
    if blocks.rows <= fitting or blocks.count <= most_strata:
        return UniformOrder(blocks, key)
    return WindowedOrder(blocks, most_strata, key)
