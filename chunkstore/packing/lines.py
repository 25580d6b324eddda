"""Cutting lists of ids into lines of one length, padded with -1."""

import numpy as np

from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.packing.shapes import COUNT
from chunkstore.views.pieces import Pieces, equal_runs


def lines_for(lengths: Ints, seq_len: int) -> Ints:
    return (lengths + (seq_len - 1)) // seq_len


class Lines:
    """Staged lists, of which batch `b` holds those from `firsts[b]` to `firsts[b + 1]` and so has `used[b]` lines."""

    def __init__(self, lists: Pieces, firsts: Ints, seq_len: int) -> None:
        self._items, self._firsts, self._width = lists.items, firsts, seq_len
        if len(self._items) < seq_len:
            self._items = np.pad(self._items, (0, seq_len))
        self.lengths, self._starts = lists.lengths, offsets_of(lists.lengths)
        self.used = np.diff(offsets_of(lines_for(self.lengths, seq_len))[firsts])
        # A line is copied whole and then masked, so those that start after `_safe` are copied from a padded tail.
        self._safe = len(self._items) - seq_len
        self._tail = np.concatenate([self._items[self._safe :]] * 2)
        self._masks = np.array([0, -1], self._items.dtype).repeat(seq_len)

    def batches(self, chosen: Ints, capacity: int) -> tuple[Values, Values]:
        """The lines of those batches, `capacity` for each, and the slot that owns each line."""
        width = self._width
        # Each batch ends with a spare list, which fills its unused lines.
        held = self._firsts[chosen + 1] - self._firsts[chosen] + 1
        edges = offsets_of(held)
        slots, spares = np.arange(edges[-1]) - edges[:-1].repeat(held), edges[1:] - 1
        members = self._firsts[chosen].repeat(held) + slots
        starts = self._starts.take(members)
        lengths = self._starts.take(members + 1, mode="clip") - starts
        slots[spares], lengths[spares] = -1, (capacity - self.used[chosen]) * width
        lines = lines_for(lengths, width)
        offsets = offsets_of(lines)
        begins = (starts - offsets[:-1] * width).repeat(lines)
        begins += np.arange(0, len(begins) * width, width)
        owners, out = slots.astype(COUNT).repeat(lines), self._copied(begins)
        gaps = lines * width - lengths
        short = np.flatnonzero(gaps > 0)
        self._mask(out, offsets[1:].take(short) - 1, gaps.take(short))
        out[np.flatnonzero(owners < 0)] = -1
        return out, owners

    def _copied(self, begins: Ints) -> Values:
        """A line's worth of items from each of `begins` on. What lies past the last item is arbitrary."""
        out = equal_runs(self._items, np.minimum(begins, self._safe), self._width)
        late = np.flatnonzero(begins > self._safe)
        late = late[begins[late] < len(self._items)]
        out[late] = equal_runs(self._tail, begins[late] - self._safe, self._width)
        return out

    def _mask(self, out: Values, lines: Ints, gaps: Ints) -> None:
        """Put -1, which has every bit set, over the last `gaps` items of those lines."""
        masked, line = equal_runs(self._masks, gaps, self._width), f"V{self._width * out.itemsize}"
        masked |= out.take(lines, axis=0)
        out.view(line).put(lines, masked.view(line))  # as single values, lines are copied several times faster
