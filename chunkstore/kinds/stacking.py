"""Putting rows together into a column."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.types import Allocate
from chunkstore.columns.batches import Column, object_array
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field


def stack_rows(field: Field, values: Sequence[Any], allocate: Allocate | None = None) -> Column:
    """One column from rows that already have the field's shape and type."""
    if field.kind in ("str", "bytes"):
        return object_array(values)
    if field.sparse:
        counts = np.array([len(row.values) for row in values], np.int64)
        indices = np.concatenate([np.empty((0, len(field.shape)), np.int64), *(row.indices for row in values)])
        entries = np.concatenate([np.empty(0, field.dtype), *(row.values for row in values)])
        return Sparse.from_rows(counts, indices, entries, field.least_shape)
    if field.varies:
        shapes = np.array([row.shape for row in values], np.int64).reshape(len(values), len(field.shape))
        return Ragged(np.concatenate([np.empty(0, field.dtype), *(row.reshape(-1) for row in values)]), shapes=shapes)
    out = (allocate or np.empty)((len(values), *field.least_shape), field.dtype)
    if field.shape and values:
        return np.stack(values, out=out)
    out.reshape(-1)[:] = values
    return out
