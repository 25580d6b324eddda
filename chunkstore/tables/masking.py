"""Putting a stored component's null flags on its values.

The flags are always read first. A writer changes them last, so a row that is flagged valid has its value.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.columns.batches import Column
from chunkstore.columns.nulls import with_nulls
from chunkstore.kinds.field import Field
from chunkstore.tables.component import Gather, ReadOptions


def masked_gather(field: Field, flags: Gather, values: Gather, reading: ReadOptions, name: str) -> Gather:
    empty = None if name in reading.encoded else field.least_shape

    def gather(picks: Ints, allocate: Allocate | None) -> Column:
        valid = np.asarray(flags(picks, None))
        column: Column = with_nulls(values(picks, allocate), valid, field.fill, empty, read_only=reading.typed)
        return column

    return gather


def flags_at(field: Field, length: int, key: Any, index: Callable[[Any], Values]) -> Any:
    """A flag for each value that `key` picks from a component of a fixed shape. `index` indexes the stored flags."""
    if field.null_axes == len(field.shape):
        return index(key)

    def spread(rows: Ints) -> Values:
        valid = index(rows)
        ones = (1,) * (len(field.shape) - field.null_axes)
        return np.broadcast_to(valid.reshape(valid.shape + ones), (len(rows), *field.least_shape))

    selection = Selection(key, (length, *field.least_shape))
    return selection.to_result(selection.from_rows(spread))
