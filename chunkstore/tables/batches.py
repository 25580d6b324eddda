"""Batches: a column for each component, all of one length."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from chunkstore.arrays.ragged import Ragged
from chunkstore.arrays.sparse import Sparse
from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.tables.field import Field

Column: TypeAlias = Values | Ragged | Sparse
Batch: TypeAlias = dict[str, Any]
Row: TypeAlias = dict[str, Any]


def rows_of(batch: Mapping[str, Column]) -> Iterator[Row]:
    names = list(batch)
    return (dict(zip(names, values, strict=True)) for values in zip(*batch.values(), strict=True))


def join_columns(columns: Sequence[Any], allocate: Allocate | None = None) -> Column:
    first = columns[0]
    if isinstance(first, Ragged | Sparse):
        return type(first).concatenate(columns)
    shape = (sum(map(len, columns)), *first.shape[1:])
    return np.concatenate(columns, out=allocate(shape, first.dtype) if allocate and first.dtype != object else None)


def join_batches(batches: Sequence[Batch], allocate: Allocate | None = None) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return {name: join_columns([batch[name] for batch in batches], allocate) for name in batches[0]}


def object_array(items: Sequence[Any]) -> Values:
    return np.fromiter(items, object, len(items))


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


def lengths_of(column: Column) -> Ints:
    """The length of each row: of its first axis, its text, or its sparse entries."""
    if isinstance(column, Ragged):
        return column.lengths
    if isinstance(column, Sparse):
        return column.counts
    return np.fromiter(map(len, column), np.int64, len(column))
