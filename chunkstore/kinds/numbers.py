"""Shared by the kinds whose rows are arrays of numbers: checking a user's rows, and stacking them."""

import datetime
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.dtypes import as_array, cast_exactly, whole_time
from chunkstore.arrays.types import Allocate, DType, Values
from chunkstore.columns.batches import Column
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.base import Kind
from chunkstore.kinds.field import Field
from chunkstore.kinds.media import images
from chunkstore.kinds.media.image_rows import file_as_row, picture_as_pixels


class ArrayKind(Kind):
    """Dense arrays, stored as they are."""

    is_array = True

    def checked(self, name: str, field: Field, value: Any, row: int) -> Any:
        return own_row(name, field, value, row)

    def stack(self, field: Field, rows: Sequence[Any], allocate: Allocate | None = None) -> Column:
        return stack_arrays(field, rows, allocate)


def stack_arrays(field: Field, rows: Sequence[Any], allocate: Allocate | None = None) -> Values | Ragged:
    if field.varies:
        shapes = np.array([row.shape for row in rows], np.int64).reshape(len(rows), len(field.shape))
        return Ragged(np.concatenate([np.empty(0, field.dtype), *(row.reshape(-1) for row in rows)]), shapes=shapes)
    out = (allocate or np.empty)((len(rows), *field.least_shape), field.dtype)
    if field.shape and rows:
        return np.stack(rows, out=out)
    out.reshape(-1)[:] = rows
    return out


def own_row(name: str, field: Field, value: Any, row: int) -> Any:
    """`checked_row`'s result in memory of its own, or a NumPy scalar."""
    if not is_as_stored(field, value):
        value = checked_row(name, field, value, row)
    return np.array(value, order="C") if value.ndim else value[()]


def is_as_stored(field: Field, value: Any) -> bool:
    """Whether a row already has the field's type and shape."""
    return isinstance(value, np.ndarray | np.generic) and value.dtype == field.dtype and fits(field, value.shape)


def cast_values(name: str, field: Field, value: Any, where: str = "", dtype: DType | None = None) -> Values:
    """`value` in the field's type, with the names of its classes turned into their numbers."""
    what = f"{where}the component {name!r}"
    if field.classes is not None and not isinstance(value, int | np.integer):
        names = as_array(value, object) if not isinstance(value, np.ndarray) else value
        if names.dtype.kind in "OUT" and any(isinstance(item, str) for item in names.flat):
            numbers = {label: number for number, label in enumerate(field.classes)}
            try:
                found = [numbers[item] if isinstance(item, str) else item for item in names.flat]
            except KeyError as error:
                raise ValueError(f"{str(error.args[0])!r} is not a class of {what}: {field.classes!r:.300}.") from None
            value = np.reshape(found, names.shape)
    return cast_exactly(value, field.dtype if dtype is None else dtype, what)


def checked_row(name: str, field: Field, value: Any, row: int) -> Values:
    """One row as an array of the field's type and shape."""
    if type(value) is not np.ndarray:
        value = Sparse.of(value).to_dense() if is_sparse(value) else _image_as_row(name, field, value, row)
    array = cast_values(name, field, value, f"row {row} of ")
    if array.shape == (0,) and len(field.shape) > 1 and field.shape[0] is None:
        return array.reshape(field.least_shape)
    if not fits(field, array.shape):
        raise wrong_shape(name, field, array.shape, row)
    return array


def _image_as_row(name: str, field: Field, value: Any, row: int) -> Any:
    """A Pillow image or the bytes of an image file as pixels that suit the Field. Anything else is left as it is."""
    try:
        if images.is_picture(value):
            return picture_as_pixels(value, field, name)
        is_file = isinstance(value, bytes) and len(field.shape) > 1 and not field.handler.is_media
        return file_as_row(value, field, name) if is_file else value
    except ValueError as error:
        raise ValueError(f"Cannot store row {row} of {name!r}: {error}.") from None


def fits(field: Field, shape: Sequence[int | None]) -> bool:
    return len(shape) == len(field.shape) and all(n in (None, m) for n, m in zip(field.shape, shape, strict=True))


def is_sparse(value: Any) -> bool:
    return isinstance(value, Sparse) or hasattr(value, "tocoo")


def wrong_shape(name: str, field: Field, shape: Sequence[int | None], row: int) -> ValueError:
    return ValueError(
        f"Row {row} of {name!r} has shape {tuple(shape)}, but that component holds rows of shape {field.shape}. "
        "Reshape the row, or give the component a Field with None for each axis that varies."
    )


def row_as_array(row: Any, field: Field | None = None) -> Values | None:
    """One row as an array of numbers or times, or None if it is no such thing."""
    if isinstance(row, datetime.date | datetime.timedelta):
        row = whole_time(row)
        row = np.datetime64(row) if isinstance(row, datetime.date | np.datetime64) else np.timedelta64(row)
    try:
        array = as_array(picture_as_pixels(row, field, None) if field and images.is_picture(row) else row)
        if isinstance(row, list | tuple) and array.dtype == float and (array >= 2**63).any():
            exact = np.array(row, object)  # NumPy rounds integers that only uint64 can hold
            array = exact.astype(np.uint64) if all(isinstance(n, int) for n in exact.flat) else array
    except (ValueError, OverflowError):  # lists of unequal lengths, or of integers that no type holds
        return None
    return None if array.dtype.kind in "OUST" else array


def common_shape(shapes: Iterable[Sequence[int | None]]) -> list[int | None]:
    """None for each axis on which the shapes differ."""
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
