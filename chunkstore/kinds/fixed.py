"""The kind "fixed": arrays of numbers, all of one shape."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from chunkstore.arrays.types import DType, Shape
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.base import Packed
from chunkstore.kinds.field import Field, inferred_field
from chunkstore.kinds.media import images
from chunkstore.kinds.numbers import ArrayKind, cast_values, checked_row, common_shape, is_sparse, row_as_array

_PLAIN_MODES = ("1", "L", "RGB", "RGBA", "I;16", "I;16B", "I", "F")  # Pillow images that are arrays as they stand


class FixedKind(ArrayKind):
    name = "fixed"
    is_fixed = True
    precedence = 10

    def infer(self, name: str, rows: Sequence[Any], numbers: Sequence[int]) -> Field | None:
        """Axes on which rows differ vary, which makes them ragged. Pillow images of several modes are RGB."""
        if all(map(images.is_picture, rows)) and not any(all(row.mode == m for row in rows) for m in _PLAIN_MODES):
            return _field_of_numbers(name, (images.pixels_of(row, 3) for row in rows), numbers)
        return _field_of_numbers(name, rows, numbers)

    def parts(self, field: Field) -> dict[str, tuple[Shape, DType]]:
        return {"": (field.least_shape, field.dtype)}

    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        if is_sparse(column):
            column = Sparse.of(column).to_dense()
        with suppress(ValueError):  # row by row, the error can name the row
            values = cast_values(name, field, column)
            if values.shape == (len(numbers), *field.shape) and not _has_pictures(column):
                return Packed(values)
        rows = [checked_row(name, field, item, row) for item, row in zip(column, numbers, strict=True)]
        return Packed(np.asarray(self.stack(field, rows)))


def _has_pictures(column: Any) -> bool:
    return isinstance(column, list) and bool(column) and images.is_picture(column[0])


def _field_of_numbers(name: str, rows: Iterable[Any], numbers: Sequence[int]) -> Field:
    shapes: dict[tuple[int | None, ...], int] = {}  # each with the first row that has it
    dtypes: dict[bool, set[DType]] = {True: set(), False: set()}  # of rows with values, and without
    has_empty_list = False
    for number, row in zip(numbers, rows, strict=True):
        if isinstance(row, list | tuple) and not row:  # which fits any type and any number of axes
            has_empty_list = True
        elif (array := row_as_array(row)) is None:
            raise ValueError(
                f"Row {number} of {name!r} is {row!r:.60}, which a component of numbers cannot hold. A row is an "
                'array of numbers, one str or one bytes. For anything else that JSON holds, use Field((), "json"); '
                "for decimals and Arrow's arrays, from_arrow()."
            )
        else:
            shapes.setdefault(array.shape, number)
            dtypes[array.size > 0].add(array.dtype)
    first = max(shapes, key=lambda shape: shape != (0,), default=(None,))
    if has_empty_list or ((0,) in shapes and len(first) > 1):
        shapes.pop((0,), None)
        shapes.setdefault((None, *first[1:]) if first else first, numbers[0])
    for shape, number in shapes.items():
        if len(shape) != len(first):
            raise ValueError(
                f"Row {number} of {name!r} has shape {shape}, but a row before it has shape {first}. "
                "Give all rows the same number of axes."
            )
    try:
        dtype = np.result_type(*dtypes[True] or dtypes[False] or [float])
    except TypeError as error:
        raise ValueError(f"The rows of {name!r} have no type in common: {error}") from None
    if dtype.kind == "f" and {one.kind for one in dtypes[True]} == {"i", "u"}:
        dtype = np.dtype(np.uint64)
    return inferred_field(name, common_shape(shapes), dtype)
