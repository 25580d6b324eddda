"""Cutting lists of ids into lines of one length, padded with -1."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chunkstore.arrays.runs import equal_runs, expand, offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.packing.shapes import COUNT
from chunkstore.views.cutting.pieces import Pieces

_SHORT_LINE = 128  # items, up to which a table of all the masks is small, and twice as fast to pick from


def lines_for(lengths: Ints, seq_len: int) -> Ints:
    return (lengths + (seq_len - 1)) // seq_len


class _Grid(NamedTuple):
    """For each line of each batch: where it starts among the items, how much is padding, and which list it is from.

    A line is copied whole and then masked. `late` lines would run past the last item, so they are prepared apart.
    """

    begins: Ints
    gaps: Values
    owners: Values
    late: tuple[Ints, Ints]
    late_lines: Values


class PackedLines:
    """Staged lists, of which batch `b` holds those from `firsts[b]` to `firsts[b + 1]` and so has `used[b]` lines."""

    def __init__(self, lists: Pieces, firsts: Ints, capacity: int, seq_len: int) -> None:
        self._items = lists.items if len(lists.items) >= seq_len else np.pad(lists.items, (0, seq_len))
        self._firsts, self._capacity, self._width = firsts, capacity, seq_len
        self.lengths, self._line_offsets = lists.lengths, offsets_of(lines_for(lists.lengths, seq_len))
        self.used = np.diff(self._line_offsets[firsts])
        # Mask `n` has -1, which has every bit set, in its last `n` items.
        masks = sliding_window_view(np.array([0, -1], self._items.dtype).repeat(seq_len), seq_len)
        self._masks = masks.copy() if seq_len <= _SHORT_LINE else masks

    def batches(self, chosen: Ints) -> tuple[Values, Values]:
        """The lines of those batches, and the slot that owns each line."""
        grid, masks = self._grid, self._masks
        out = equal_runs(self._items, grid.begins[chosen].reshape(-1), self._width)
        out = out.reshape(len(chosen), self._capacity, self._width)
        places, which = np.nonzero(chosen[:, None] == grid.late[0])
        out[places, grid.late[1][which]] = grid.late_lines[which]
        out |= masks.take(grid.gaps[chosen], axis=0) if masks.flags.c_contiguous else masks[grid.gaps[chosen]]
        return out, grid.owners[chosen]

    @cached_property
    def _grid(self) -> _Grid:
        """Compute the grid for all batches at once. The first thread to gather does it, while others are staging."""
        width, capacity, firsts, held = self._width, self._capacity, self._firsts[:-1], np.diff(self._firsts)
        corners, shape = np.arange(len(held)) * capacity, (len(held), capacity)
        # Lines are counted through all the batches here. `places` are the lists' first ones.
        places = self._line_offsets[:-1] + (corners - self._line_offsets[firsts]).repeat(held)
        unused = expand(corners + self.used, capacity - self.used)
        slots, lines, lengths = expand(np.zeros_like(held), held), np.diff(self._line_offsets), self.lengths
        if not lengths.all():
            places, slots, lines, lengths = (each[lengths > 0] for each in (places, slots, lines, lengths))
        gaps, owners = np.zeros(math.prod(shape), np.min_scalar_type(width)), np.zeros(math.prod(shape), COUNT)
        gaps[places + lines - 1], gaps[unused] = lines * width - lengths, width
        owners[places] = np.diff(slots, prepend=0)
        owners.cumsum(dtype=COUNT, out=owners)  # `repeat` would hold the GIL
        owners[unused] = -1
        begins, safe = offsets_of(width - gaps)[:-1], len(self._items) - width
        first_late = begins.searchsorted(safe, "right")
        late = first_late + np.flatnonzero(gaps[first_late:] < width)
        late_lines = equal_runs(np.tile(self._items[safe:], 2), begins[late] - safe, width)
        begins[first_late:] = 0
        where = np.divmod(late, capacity)
        return _Grid(begins.reshape(shape), gaps.reshape(shape), owners.reshape(shape), where, late_lines)
