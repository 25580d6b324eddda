"""The kind "sparse": arrays that are mostly zero, stored as the places and values of the rest."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from chunkstore.arrays.types import Allocate, DType, Ints, Shape
from chunkstore.columns.batches import Column, lengths_of
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.base import INT64, Kind, Packed
from chunkstore.kinds.field import Field, inferred_field
from chunkstore.kinds.numbers import cast_values, checked_row, is_sparse, wrong_shape


class SparseKind(Kind):
    name = "sparse"
    is_sparse = True
    precedence = -1  # a SciPy DOK array is also a dict

    def check(self, field: Field) -> None:
        if field.varies or not field.shape:
            raise ValueError(f"A sparse component needs a fixed shape, such as (1000,), not {field.shape} or an image.")

    def infer(self, name: str, rows: Sequence[Any], numbers: Sequence[int]) -> Field | None:
        if not is_sparse(rows[0]):
            return None
        shape = rows[0].shape
        is_matrix_row = hasattr(rows[0], "tocoo") and len(shape) == 2 and shape[0] == 1
        dtype = np.result_type(*{row.dtype for row in rows if is_sparse(row)})
        return inferred_field(name, shape[1:] if is_matrix_row else shape, dtype, sparse=True)

    def parts(self, field: Field) -> dict[str, tuple[Shape, DType]]:
        return {"index": ((2,), INT64), "values": ((), field.dtype), "indices": ((len(field.shape),), INT64)}

    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        sparse = self._column(name, field, column, numbers)
        return Packed(sparse.values, sparse.counts[:, None], sparse.by_row().inside)

    def checked(self, name: str, field: Field, value: Any, row: int) -> Any:
        return copy.deepcopy(_sparse_row(name, field, value, row))

    def stack(self, field: Field, rows: Sequence[Any], allocate: Allocate | None = None) -> Sparse:
        counts = np.array([len(row.values) for row in rows], np.int64)
        indices = np.concatenate([np.empty((0, len(field.shape)), np.int64), *(row.indices for row in rows)])
        entries = np.concatenate([np.empty(0, field.dtype), *(row.values for row in rows)])
        return Sparse.from_rows(counts, indices, entries, field.least_shape)

    def blank(self, field: Field) -> Any:
        return Sparse.trusted(np.empty((0, len(field.shape)), np.int64), np.empty(0, field.dtype), field.least_shape)

    def type_text(self, field: Field) -> str:
        return f"{field.type_name}, sparse"

    def sizes(self, field: Field, column: Column) -> tuple[str, Ints]:
        return "entries", lengths_of(column)

    def _column(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Sparse:
        if is_sparse(column):
            column = Sparse.of(column)
            if column.shape[1:] == field.shape:
                with suppress(ValueError):
                    values = cast_values(name, field, column.values)
                    return Sparse.from_rows(column.counts, column.by_row().inside, values, field.least_shape)
        return self.stack(field, [_sparse_row(name, field, *pair) for pair in zip(column, numbers, strict=True)])


def _sparse_row(name: str, field: Field, value: Any, row: int) -> Sparse:
    if not is_sparse(value) and isinstance(value, Mapping) and value.keys() == {"indices", "values"}:
        value = _from_record(name, field, value, row)
    sparse = Sparse.of(value if is_sparse(value) else checked_row(name, field, value, row))
    if sparse.shape == (1, *field.shape):  # a row of a SciPy matrix
        sparse = sparse[0]
    if sparse.shape != field.shape:
        raise wrong_shape(name, field, sparse.shape, row)
    return Sparse.trusted(sparse.indices, cast_values(name, field, sparse.values, f"row {row} of "), sparse.shape)


def _from_record(name: str, field: Field, record: Mapping[str, Any], row: int) -> Sparse:
    """A row in the form that exports give it."""
    try:
        return Sparse(record["indices"], record["values"], field.least_shape)
    except ValueError as error:
        raise ValueError(f"Row {row} of {name!r} does not fit its Field. {error}") from None
