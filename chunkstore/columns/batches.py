"""Batches: a column for each component, all of one length."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.columns.nulls import each_row, has_mask, is_masked, split_nulls, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse

Column: TypeAlias = Values | Ragged | Sparse
Batch: TypeAlias = dict[str, Any]
Row: TypeAlias = dict[str, Any]


def rows_of(batch: Mapping[str, Column]) -> Iterator[Row]:
    names = list(batch)
    return (dict(zip(names, values, strict=True)) for values in zip(*map(each_row, batch.values()), strict=True))


def join_columns(columns: Sequence[Any], allocate: Allocate | None = None) -> Column:
    if any(map(has_mask, columns)):
        return _join_masked(columns, allocate)
    first = columns[0]
    if isinstance(first, Ragged | Sparse):
        return (Ragged if isinstance(first, Ragged) else Sparse).concatenate(columns)
    shape = (sum(map(len, columns)), *first.shape[1:])
    return np.concatenate(columns, out=allocate(shape, first.dtype) if allocate and first.dtype != object else None)


def _join_masked(columns: Sequence[Any], allocate: Allocate | None) -> Column:
    """Some of the columns may be plain."""
    masked = next(filter(has_mask, columns))
    parts = [split_nulls(column, column.ndim - 1 if is_masked(column) else 0) for column in columns]
    rest = masked.shape[1:] if is_masked(masked) else ()
    valid = np.concatenate([np.ones((len(plain), *rest), bool) if own is None else own for plain, own in parts])
    plain = join_columns([plain for plain, _ in parts], allocate)
    joined: Column = with_nulls(plain, valid, masked.fill_value if is_masked(masked) else None)
    return joined


def join_batches(batches: Sequence[Batch], allocate: Allocate | None = None) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return {name: join_columns([batch[name] for batch in batches], allocate) for name in batches[0]}


def object_array(items: Sequence[Any]) -> Values:
    return np.fromiter(items, object, len(items))


def lengths_of(column: Column) -> Ints:
    """The length of each row: of its first axis, its text, or its sparse entries. A null has none."""
    if isinstance(column, Ragged):
        return column.lengths
    if isinstance(column, Sparse):
        return column.counts
    return np.fromiter(map(operator.length_hint, each_row(column)), np.int64, len(column))
