"""Reading a bounded part of a component, spread over all its rows."""

from typing import Any

import numpy as np

from chunkstore.arrays.runs import expand
from chunkstore.arrays.types import Ints
from chunkstore.columns.batches import Column, join_columns
from chunkstore.tables.source import Source

#: Rows larger than this are not read for a summary.
LARGEST_ROW = 64 << 20

_BYTES = 8 << 20
_RUNS = 64
_ROWS = 1_000_000
_TEXT_ROWS = 20_000
_COMPUTED_ROWS = 256


def spread_rows(total: int, wanted: int) -> Ints:
    """Choose at most `wanted` rising row numbers, the same each time, as short runs spread evenly over the data.

    Runs are cheap to read, and spreading them shows every class of data that is sorted by class.
    """
    if total <= wanted:
        return np.arange(total)
    runs = min(wanted, _RUNS)
    length = wanted // runs
    bounds = np.arange(runs + 1) * total // runs
    starts = np.random.default_rng(0).integers(bounds[:-1], bounds[1:] - length + 1)
    return expand(starts, np.full(runs, length))


def sample(source: Source, name: str) -> Column:
    """All of a component that has rows, or a few megabytes of it."""
    field = source.fields[name]
    is_text = field.handler.holds_objects
    row_bytes = field.row_bytes if field.handler.is_fixed else _mean_bytes(source, name)
    most = _COMPUTED_ROWS if source.computes([name]) else _TEXT_ROWS if is_text else _ROWS
    # Labels are small, so read enough of them to count the classes exactly.
    budget, most = (8 * _BYTES, 8 * most) if field.classes and not field.shape else (_BYTES, most)
    rows = spread_rows(len(source), max(1, min(most, int(budget // max(row_bytes, 1)))))
    return join_columns([source.read(part, [name])[name] for part in source.parts(rows)])


def _mean_bytes(source: Source, name: str) -> float:
    """An estimate, from a few rows."""
    column = source.read(spread_rows(len(source), 4), [name])[name]
    return bytes_in(column) / len(column)


def bytes_in(column: Any) -> int:
    """A column's size, with a byte for each character of text."""
    if column.dtype != object:
        return int(column.nbytes)
    return sum(len(item if isinstance(item, str | bytes) else str(item)) for item in column.flat)
