"""Cutting lists of ids into lines of one length, padded with -1."""

import numpy as np

from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.packing.shapes import COUNT
from chunkstore.tables.design import rows_in
from chunkstore.views.pieces import Pieces, equal_runs

_SLAB_BYTES = 512 << 10  # which stays in the processor's cache between being copied and being masked


class Lines:
    """Staged lists, of which batch `b` holds those from `firsts[b]` to `firsts[b + 1]` and so has `used[b]` lines."""

    def __init__(self, lists: Pieces, firsts: Ints, seq_len: int) -> None:
        self._items, self._firsts, self._width = lists.items, firsts, seq_len
        if len(self._items) < seq_len:
            self._items = np.pad(self._items, (0, seq_len))
        self.lengths = np.append(lists.lengths, 0)
        self._starts, self._lines = offsets_of(lists.lengths), (self.lengths + (seq_len - 1)) // seq_len
        self.used = np.diff(offsets_of(self._lines)[firsts])
        # A line is copied whole and then masked, so those that start after `_safe` are copied from a padded tail.
        self._safe = len(self._items) - seq_len
        self._tail = np.pad(self._items[self._safe :], (0, seq_len))
        self._masks = np.array([0, -1], self._items.dtype).repeat(seq_len)

    def batches(self, chosen: Ints, capacity: int) -> tuple[Values, Values]:
        """The lines of those batches, `capacity` for each, and the slot that owns each line."""
        width, total = self._width, len(chosen) * capacity
        # Each batch ends with a spare list, of no items, that takes its unused lines.
        held = self._firsts[chosen + 1] - self._firsts[chosen] + 1
        edges = offsets_of(held)
        numbers, spares = np.arange(edges[-1]), edges[1:] - 1
        slots = (numbers - edges[:-1].repeat(held)).astype(COUNT)
        members = self._firsts[chosen].repeat(held) + slots
        lines, starts, lengths = (each.take(members) for each in (self._lines, self._starts, self.lengths))
        slots[spares], lines[spares], lengths[spares] = -1, capacity - self.used[chosen], 0
        owners = numbers.repeat(lines)
        begins = (starts - offsets_of(lines)[:-1] * width).take(owners)
        begins += np.arange(0, total * width, width)
        gaps = (begins - (starts + lengths - width).take(owners)).clip(0, width)
        return self._masked(begins, gaps), slots.take(owners)

    def _masked(self, begins: Ints, gaps: Ints) -> Values:
        """The lines from `begins` on, each with -1, which has every bit set, over its last `gaps` items."""
        width, near = self._width, np.minimum(begins, self._safe)
        out = np.empty((len(begins), width), self._items.dtype)
        step = rows_in(_SLAB_BYTES, width * out.itemsize)
        for part in (slice(at, at + step) for at in range(0, len(out), step)):
            lines, masks = equal_runs(self._items, near[part], width), equal_runs(self._masks, gaps[part], width)
            np.bitwise_or(lines, masks, out=out[part])
        late = np.flatnonzero((begins > self._safe) & (gaps < width))
        out[late] = equal_runs(self._tail, begins[late] - self._safe, width) | equal_runs(
            self._masks, gaps[late], width
        )
        return out
