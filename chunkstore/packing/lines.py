"""Cutting lists of ids into lines of one length, padded with -1."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chunkstore.arrays.runs import equal_runs, offsets_of
from chunkstore.arrays.types import DType, Ints, Values
from chunkstore.packing.shapes import COUNT
from chunkstore.views.pieces import Pieces

_SHORT_LINE = 128  # items, up to which a table of all the masks is small, and twice as fast to pick from


def lines_for(lengths: Ints, seq_len: int) -> Ints:
    return (lengths + (seq_len - 1)) // seq_len


class _Grid(NamedTuple):
    """For each line of each batch: where it begins among the items, how much of it is padding, and whose it is.

    A line is copied whole and then masked. Those that would run past the last item are `late`, and are kept ready.
    """

    begins: Ints
    gaps: Values
    owners: Values
    late: tuple[Ints, Ints]
    late_lines: Values


class Lines:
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
        """Worked out for all batches at once, in few NumPy calls, by the first thread to gather while others stage."""
        width, shape, firsts = self._width, (len(self.used), self._capacity), self._firsts[:-1]
        lengths, held, total = self.lengths, np.diff(self._firsts), shape[0] * shape[1]
        # Each list's first line, counted through all the batches, and its slot in its own.
        places = self._line_offsets[:-1] + (np.arange(0, total, shape[1]) - self._line_offsets[firsts]).repeat(held)
        slots = np.arange(len(lengths)) - firsts.repeat(held)
        if not lengths.all():
            places, slots, lengths = (each[lengths > 0] for each in (places, slots, lengths))
        is_unused, lines = np.arange(shape[1]) >= self.used[:, None], lines_for(lengths, width)
        begins = _ramps(total, places, offsets_of(lengths)[:-1], width, np.dtype(np.int64)).reshape(shape)
        owners = _ramps(total, places, slots, 0, COUNT).reshape(shape)
        gaps = np.zeros(shape, np.min_scalar_type(width))
        gaps.reshape(-1)[places + lines - 1] = lines * width - lengths
        begins[is_unused], gaps[is_unused], owners[is_unused] = 0, width, -1
        safe = len(self._items) - width
        late = np.divmod(np.flatnonzero(begins > safe), shape[1])
        late_lines = equal_runs(np.tile(self._items[safe:], 2), begins[late] - safe, width)
        begins[late] = 0
        return _Grid(begins, gaps, owners, late, late_lines)


def _ramps(total: int, places: Ints, starts: Ints, step: int, dtype: DType) -> Values:
    """Numbers that go up by `step`, and start anew at each of the rising `places`. `repeat` would hold the GIL."""
    steps = np.full(total, step, dtype)
    if len(places):
        steps[: places[0]], steps[places[0]] = 0, starts[0]
        steps[places[1:]] = np.diff(starts - places * step) + step
    return steps.cumsum(dtype=dtype, out=steps)
