"""From what users write to what is stored. Everything is checked here, before anything is written."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.dtypes import as_array, cast_exactly
from chunkstore.arrays.types import DType, Ints, Values
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds import images
from chunkstore.kinds.field import Field
from chunkstore.kinds.stacking import stack_rows
from chunkstore.support.threads import run_all, usable_cores

_BYTES_LIKE = (bytes, bytearray, memoryview)


class CheckedImage(bytes):
    """An encoded image that has passed `check_encoded`, for a component of any height and width."""


class Packed(NamedTuple):
    """Rows of one component as they are stored: `values` alone for a fixed shape, and otherwise flat, with `shapes`."""

    values: Values
    shapes: Ints | None = None
    indices: Ints | None = None

    @property
    def rows(self) -> int:
        return len(self.values if self.shapes is None else self.shapes)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self if part is not None)

    @staticmethod
    def join(many: Sequence["Packed"]) -> "Packed":
        """The rows of all, in new memory."""
        values, *others = zip(*many, strict=True)
        return Packed(np.concatenate(values), *(None if part[0] is None else np.concatenate(part) for part in others))


def pack(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
    """Check and convert a column, whose rows errors will call `numbers`. The result may share its memory."""
    if field.kind == "fixed":
        return Packed(_fixed(name, field, column, numbers))
    if field.kind == "ragged":
        ragged = _ragged(name, field, column, numbers)
        return Packed(ragged.values, ragged.shapes)
    if field.kind == "sparse":
        sparse = _sparse(name, field, column, numbers)
        return Packed(sparse.values, sparse.counts[:, None], sparse.indices[:, 1:])
    is_raw = isinstance(column, Ragged) and column.dtype == np.uint8 and column.shapes.shape[1] == 1
    if field.kind == "image":
        # In stored form, no bytes at all are a row that was never written.
        blank = np.zeros(field.least_shape, np.uint8)
        items = [row.tobytes() or blank for row in column] if is_raw else _listed(column)
        tasks = [partial(_encoded_image, name, field, item, row) for item, row in zip(items, numbers, strict=True)]
        is_slow = len(items) > 8 and not isinstance(items[0], _BYTES_LIKE)
        encoded = run_all(tasks, usable_cores() if is_slow else 1)
    elif is_raw and (field.kind == "bytes" or _is_text(column)):
        return Packed(column.values, column.shapes)
    else:
        encoded = [_encoded_text(name, field, item, row) for item, row in zip(_listed(column), numbers, strict=True)]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return Packed(np.frombuffer(b"".join(encoded), np.uint8), lengths[:, None])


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
        value = Sparse.of(value).to_dense() if is_sparse(value) else picture_as_row(value, field)
    array = cast_values(name, field, value, f"row {row} of ")
    if array.shape == (0,) and len(field.shape) > 1 and field.shape[0] is None:
        return array.reshape(field.least_shape)
    if not fits(field, array.shape):
        raise _wrong_shape(name, field, array.shape, row)
    return array


def picture_as_row(value: Any, field: Field) -> Any:
    """A Pillow image as pixels with the field's channels, if it has any. Anything else is left as it is."""
    if images.is_picture(value) and field.dtype == np.uint8 and field.shape[2:] in ((1,), (3,), (4,), (None,)):
        return images.pixels_of(value, field.shape[2])
    return value


def fits(field: Field, shape: Sequence[int | None]) -> bool:
    return len(shape) == len(field.shape) and all(n in (None, m) for n, m in zip(field.shape, shape, strict=True))


def length_of(name: str, column: Any) -> int:
    """The number of rows in a column that a user gave."""
    shape = getattr(column, "shape", None)
    if shape:
        return int(shape[0])
    if shape is not None or isinstance(column, (str, dict, set, *_BYTES_LIKE)) or not hasattr(column, "__len__"):
        raise ValueError(
            f"The component {name!r} needs a column of rows (an array or a list), not one {type(column).__name__}. "
            "For a single row, use append()."
        )
    return len(column)


def rows_between(column: Any, start: int, stop: int, field: Field | None = None) -> Any:
    """Some of a column. An image component that is bound for a `field` just like its own stays encoded."""
    if field and field.kind == "image" and getattr(column, "field", None) == field:
        return Ragged.from_rows(np.frombuffer(data, np.uint8) for data in column.encoded[start:stop])
    if hasattr(column, "tocsr"):
        return (column.tocsr() if column.ndim == 2 else Sparse.of(column))[start:stop]
    part = getattr(column, "iloc", column)[start:stop]
    return frame_rows(part) if is_frame(part) else part


def is_frame(value: Any) -> bool:
    return hasattr(value, "iloc") and value.ndim == 2


def frame_rows(frame: Any) -> Any:
    """The rows of a pandas DataFrame, which would iterate as the names of its columns."""
    values = np.asarray(frame)
    return values.tolist() if values.dtype == object else values


def is_sparse(value: Any) -> bool:
    return isinstance(value, Sparse) or hasattr(value, "tocoo")


def _has_pictures(column: Any) -> bool:
    return isinstance(column, list) and bool(column) and images.is_picture(column[0])


def _listed(column: Any) -> list[Any]:
    return column.tolist() if isinstance(column, np.ndarray) and column.ndim == 1 else list(column)


def _is_text(column: Ragged) -> bool:
    """Whether each row is whole UTF-8."""
    try:
        str(np.ascontiguousarray(column.values).data, "utf-8")
    except UnicodeDecodeError:
        return False
    firsts = column.values[column.offsets[column.offsets < len(column.values)]]
    return not (firsts >> 6 == 0b10).any()


def _wrong_shape(name: str, field: Field, shape: Sequence[int | None], row: int) -> ValueError:
    return ValueError(
        f"Row {row} of {name!r} has shape {tuple(shape)}, but that component holds rows of shape {field.shape}. "
        "Reshape the row, or give the component a Field with None for each axis that varies."
    )


def _fixed(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Values:
    if is_sparse(column):
        column = Sparse.of(column).to_dense()
    with suppress(ValueError):  # row by row, the error can name the row
        values = cast_values(name, field, column)
        if values.shape == (len(numbers), *field.shape) and not _has_pictures(column):
            return values
    rows = [checked_row(name, field, item, row) for item, row in zip(column, numbers, strict=True)]
    return np.asarray(stack_rows(field, rows))


def _ragged(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Any:
    if isinstance(column, np.ndarray) and column.dtype != object and column.ndim > 1:
        column = Ragged.from_array(column)
    if isinstance(column, Ragged) and column.shapes.shape[1] == len(field.shape):
        fixed = [axis for axis, n in enumerate(field.shape) if n is not None]
        if (column.shapes[:, fixed] == [field.shape[axis] for axis in fixed]).all():
            with suppress(ValueError):
                return Ragged(cast_values(name, field, column.values), shapes=column.shapes)
    return stack_rows(field, [checked_row(name, field, item, row) for item, row in zip(column, numbers, strict=True)])


def _sparse(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Any:
    if is_sparse(column):
        column = Sparse.of(column)
        if column.shape[1:] == field.shape:
            with suppress(ValueError):
                return Sparse.trusted(column.indices, cast_values(name, field, column.values), column.shape)
    return stack_rows(field, [sparse_row(name, field, item, row) for item, row in zip(column, numbers, strict=True)])


def sparse_row(name: str, field: Field, value: Any, row: int) -> Sparse:
    sparse = Sparse.of(value if is_sparse(value) else checked_row(name, field, value, row))
    if sparse.shape == (1, *field.shape):  # a row of a SciPy matrix
        sparse = sparse[0]
    if sparse.shape != field.shape:
        raise _wrong_shape(name, field, sparse.shape, row)
    return Sparse.trusted(sparse.indices, cast_values(name, field, sparse.values, f"row {row} of "), sparse.shape)


def _encoded_text(name: str, field: Field, item: Any, row: int) -> bytes:
    if field.kind == "bytes" and isinstance(item, _BYTES_LIKE):
        return bytes(item)
    if field.kind == "str" and isinstance(item, str):
        try:
            return item.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"Row {row} of {name!r} is not valid Unicode ({error.reason}). Store it as bytes."
            ) from None
    raise ValueError(f"Row {row} of {name!r} is {item!r:.60}, but that component holds {field.kind}.")


def _encoded_image(name: str, field: Field, item: Any, row: int) -> bytes:
    if isinstance(item, CheckedImage):
        return item
    data = bytes(item) if isinstance(item, _BYTES_LIKE) else checked_row(name, field, item, row)
    try:
        if not isinstance(data, bytes):
            pixels = data.reshape(*data.shape[:2], math.prod(data.shape[2:]))
            return images.encode(pixels, field.compress, field.compresslevel) if data.size else b""
        shape = (*images.check_encoded(data), *field.shape[2:])
    except ValueError as error:
        raise ValueError(f"Cannot store row {row} of {name!r}: {error}.") from None
    if not fits(field, shape):
        raise _wrong_shape(name, field, shape, row)
    return data
