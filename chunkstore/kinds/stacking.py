"""Putting rows together into a column."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.types import Allocate
from chunkstore.columns.batches import Column
from chunkstore.columns.nulls import is_masked, with_nulls
from chunkstore.kinds.field import Field


def stack_rows(field: Field, values: Sequence[Any], allocate: Allocate | None = None) -> Column:
    """One column from rows that already have the field's shape and type, or are None where it is nullable."""
    handler = field.handler
    if not field.nullable or handler.holds_objects:
        return handler.stack(field, values, allocate)
    valid = np.ones((len(values), *field.least_shape[: field.null_axes]), bool)
    rows, blank = list(values), handler.blank(field)
    for at, row in enumerate(values):
        if row is None:
            rows[at], valid[at] = blank, False
        elif is_masked(row):
            rows[at], valid[at] = row.data, ~np.ma.getmaskarray(row).reshape(*valid.shape[1:], -1)[..., 0]
    column: Column = with_nulls(handler.stack(field, rows, allocate), valid, field.fill)
    return column
