"""Gather: from a table of chunk addresses to batches."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chunkstore.kernel import choice
from chunkstore.kernel.memory import Ints, Values, address_of
from chunkstore.kernel.reference import SOUND

_FIRST_ROW = np.zeros(1, np.int64)


class ChunkTable:
    """Where some of an array's rows lie in memory, which `owners` keep alive. Rows must not hold Python objects.

    Each line of `extents` is (start, stop, address): those rows lie end to end at that address. The lines rise and do
    not overlap. Asking for a row that is in none is an IndexError.
    """

    __slots__ = ("dtype", "extents", "owners", "row_bytes", "row_shape")

    def __init__(self, extents: Ints, owners: object, row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if dtype.hasobject:
            raise TypeError(f"Values of {dtype} cannot be copied as bytes.")
        self.extents, self.owners, self.row_shape, self.dtype = extents, owners, row_shape, dtype
        self.row_bytes = math.prod(row_shape) * dtype.itemsize

    @classmethod
    def of_chunks(
        cls, numbers: Ints, addresses: Ints, owners: object, chunk: tuple[int, ...], dtype: np.dtype[Any]
    ) -> "ChunkTable":
        """Chunks of whole rows, by their rising numbers."""
        extents = np.empty((len(numbers), 3), np.int64)
        extents[:, 0] = starts = numbers * chunk[0]
        extents[:, 1] = starts + chunk[0]
        extents[:, 2] = addresses
        return cls(extents, owners, chunk[1:], dtype)

    @classmethod
    def of_array(cls, values: Values) -> "ChunkTable":
        values = np.ascontiguousarray(values)
        return cls(np.array([[0, len(values), address_of(values)]], np.int64), values, values.shape[1:], values.dtype)

    @classmethod
    def joined(cls, tables: Sequence["ChunkTable"], offsets: Ints) -> "ChunkTable":
        """One table, whose rows from `offsets[i]` to `offsets[i + 1]` are the first rows of `tables[i]`."""
        extents = np.concatenate([table.extents for table in tables])
        parts = np.arange(len(tables)).repeat([len(table.extents) for table in tables])
        extents[:, :2] = np.minimum(extents[:, :2] + offsets[parts, None], offsets[parts + 1, None])
        return cls(extents[extents[:, 0] < extents[:, 1]], tables, tables[0].row_shape, tables[0].dtype)

    def end_to_end(self, starts: Ints, counts: Ints) -> "ChunkTable":
        """The table of those runs, numbered one after another. Each must lie inside one extent."""
        firsts, _, addresses = self.extents[self.extents[:, 1].searchsorted(starts, "right")].T
        stops = counts.cumsum()
        extents = np.column_stack([stops - counts, stops, addresses + (starts - firsts) * self.row_bytes])
        return ChunkTable(extents, self.owners, self.row_shape, self.dtype)

    def take(
        self, rows: Ints, picks: Ints | None = None, allocate: Callable[[Any, Any], Values] | None = None
    ) -> Values:
        """A copy of `rows[picks]`, or with no picks of all `rows`."""
        rows = np.ascontiguousarray(rows, np.int64)
        picks = None if picks is None else np.ascontiguousarray(picks, np.int64)
        out = (allocate or np.empty)((len(rows if picks is None else picks), *self.row_shape), self.dtype)
        if out.size and (wrong := choice.kernel.gather_rows(self.extents, self.row_bytes, rows, picks, out)) != SOUND:
            raise IndexError(f"The row at place {wrong} is not among those that were read.")
        return out

    def take_runs(self, starts: Ints, counts: Ints, allocate: Callable[[Any, Any], Values] | None = None) -> Values:
        """A copy of runs of consecutive rows, end to end."""
        stops = counts.cumsum()
        out = (allocate or np.empty)((int(stops[-1]) if len(stops) else 0, *self.row_shape), self.dtype)
        self.copy_runs(starts, counts, stops - counts, out)
        return out

    def take_padded(self, starts: Ints, counts: Ints, width: int, value: Any) -> Values:
        """A copy of runs of at most `width` rows, each filled up to that length with `value`."""
        out = np.empty((len(starts), width, *self.row_shape), self.dtype)
        padding = np.full(out.shape[1:], value, self.dtype)
        self.copy_runs(starts, counts, np.arange(len(starts)) * width, out, padding)
        return out

    def copy_runs(self, starts: Ints, counts: Any, targets: Ints, out: Values, padding: Values | None = None) -> None:
        """Copy each run to the row of `out` that its target names. `out` is contiguous."""
        runs = np.empty((len(starts), 3), np.int64)
        runs[:, 0], runs[:, 1], runs[:, 2] = starts, counts, targets
        if out.size and (wrong := choice.kernel.gather_runs(self.extents, self.row_bytes, runs, padding, out)) != SOUND:
            raise IndexError(f"The run at place {wrong} is not among the rows that were read.")


def row_at(address: int, row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """A copy of the values at an address: an array, or with no axes a scalar."""
    out = np.empty(row_shape, dtype)
    choice.kernel.gather_rows(np.array(((0, 1, address),)), out.nbytes, _FIRST_ROW, None, out)
    return out if row_shape else out[()]
