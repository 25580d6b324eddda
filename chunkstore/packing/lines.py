"""Cutting lists of ids into lines of one length, padded with -1."""

import numpy as np

from chunkstore.arrays.runs import expand, offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.packing.shapes import COUNT
from chunkstore.views.pieces import Pieces, equal_runs


class Lines:
    """Staged lists, of which batch `b` holds those from `firsts[b]` to `firsts[b + 1]` and so has `used[b]` lines."""

    def __init__(self, lists: Pieces, firsts: Ints, seq_len: int) -> None:
        self._items, self.lengths, self._width = lists.items, lists.lengths, seq_len
        self._starts, self._lines = offsets_of(lists.lengths), (lists.lengths + (seq_len - 1)) // seq_len
        self.used = np.diff(offsets_of(self._lines)[firsts])
        # A line is copied whole and then masked, so the last ones are copied from a padded tail.
        self._safe = max(0, len(self._items) - seq_len)
        self._tail = np.pad(self._items[self._safe :], (0, seq_len))
        self._masks = np.array([0, -1], self._items.dtype).repeat(seq_len)

    def batches(self, chosen: Ints, members: Ints, held: Ints, capacity: int) -> tuple[Values, Values]:
        """The lines of the `chosen` batches, which hold `held` of the `members` each, and the slot that owns each."""
        width, total = self._width, len(chosen) * capacity
        # Each batch ends with one more list, of no items, that takes its unused lines.
        slots = expand(np.zeros(len(chosen), np.int64), held + 1)
        spares = offsets_of(held + 1)[1:] - 1
        is_real = np.ones(len(slots), bool)
        is_real[spares], slots[spares] = False, -1
        lines, starts, stops = np.zeros((3, len(slots)), np.int64)
        lines[is_real], lines[spares] = self._lines[members], capacity - self.used[chosen]
        starts[is_real], stops[is_real] = self._starts[members], self._starts[members + 1]
        owners = np.arange(len(slots)).repeat(lines)
        begins = (starts - offsets_of(lines)[:-1] * width).take(owners)
        begins += np.arange(0, total * width, width)
        gaps = (begins + width - stops.take(owners)).clip(0, width)
        batch = self._copied(begins, gaps)
        batch |= equal_runs(self._masks, gaps, width)  # -1 has every bit set
        return batch, slots.astype(COUNT).take(owners)

    def _copied(self, begins: Ints, gaps: Ints) -> Values:
        if not self._safe:
            return equal_runs(self._tail, begins.clip(0, len(self._items)), self._width)
        batch = equal_runs(self._items, np.minimum(begins, self._safe), self._width)
        late = np.flatnonzero(begins > self._safe)
        late = late[gaps[late] < self._width]
        batch[late] = equal_runs(self._tail, begins[late] - self._safe, self._width)
        return batch
