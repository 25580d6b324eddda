"""From what users write to what is stored. Everything is checked here, before anything is written."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays import images
from chunkstore.arrays.dtypes import cast_exactly
from chunkstore.arrays.ragged import Ragged
from chunkstore.arrays.sparse import Sparse
from chunkstore.arrays.types import DType, Ints, Values
from chunkstore.support.threads import run_all, usable_cores
from chunkstore.tables.batches import stack_rows
from chunkstore.tables.field import Field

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
        return Packed(*(None if parts[0] is None else np.concatenate(parts) for parts in zip(*many, strict=True)))  # type: ignore[arg-type]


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
    elif is_raw:
        return Packed(column.values, column.shapes)
    else:
        encoded = [_encoded_text(name, field, item, row) for item, row in zip(_listed(column), numbers, strict=True)]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return Packed(np.frombuffer(b"".join(encoded), np.uint8), lengths[:, None])


def cast_values(name: str, field: Field, value: Any, where: str = "", dtype: DType | None = None) -> Values:
    """`value` in the field's type, with the names of its classes turned into their numbers."""
    what = f"{where}the component {name!r}"
    if field.classes is not None and not isinstance(value, int | np.integer):
        names = np.asarray(value, object) if not isinstance(value, np.ndarray) else value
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
    array = cast_values(name, field, value.to_dense() if isinstance(value, Sparse) else value, f"row {row} of ")
    if array.shape == (0,) and len(field.shape) > 1 and field.shape[0] is None:
        return array.reshape(field.least_shape)
    if not fits(field, array.shape):
        raise _wrong_shape(name, field, array.shape, row)
    return array


def fits(field: Field, shape: Sequence[int]) -> bool:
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


def rows_between(column: Any, start: int, stop: int) -> Any:
    if hasattr(column, "tocsr"):
        return column.tocsr()[start:stop]
    return getattr(column, "iloc", column)[start:stop]


def is_sparse(value: Any) -> bool:
    return isinstance(value, Sparse) or hasattr(value, "tocoo")


def _listed(column: Any) -> list[Any]:
    return column.tolist() if isinstance(column, np.ndarray) and column.ndim == 1 else list(column)


def _wrong_shape(name: str, field: Field, shape: Sequence[int], row: int) -> ValueError:
    return ValueError(
        f"Row {row} of {name!r} has shape {tuple(shape)}, but that component holds rows of shape {field.shape}. "
        "Reshape the row, or give the component a Field with None for each axis that varies."
    )


def _fixed(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Values:
    if is_sparse(column):
        column = Sparse.of(column).to_dense()
    try:
        values = cast_values(name, field, column)
        if values.shape == (len(numbers), *field.shape):
            return values
    except ValueError:
        pass  # row by row, the error can name the row
    rows = [checked_row(name, field, item, row) for item, row in zip(column, numbers, strict=True)]
    return np.asarray(stack_rows(field, rows))


def _ragged(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Any:
    if isinstance(column, np.ndarray) and column.dtype != object and column.ndim > 1:
        column = Ragged.from_array(column)
    if isinstance(column, Ragged) and column.shapes.shape[1] == len(field.shape):
        fixed = [axis for axis, n in enumerate(field.shape) if n is not None]
        if (column.shapes[:, fixed] == [field.shape[axis] for axis in fixed]).all():
            return Ragged(cast_values(name, field, column.values), shapes=column.shapes)
    return stack_rows(field, [checked_row(name, field, item, row) for item, row in zip(column, numbers, strict=True)])


def _sparse(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Any:
    if is_sparse(column):
        sparse = Sparse.of(column)
        if sparse.shape[1:] != field.shape and numbers:
            raise _wrong_shape(name, field, sparse.shape[1:], numbers[0])
        return Sparse.trusted(sparse.indices, cast_values(name, field, sparse.values), sparse.shape)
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
    raise ValueError(f"Row {row} of {name!r} is a {type(item).__name__}, but that component holds {field.kind}.")


def _encoded_image(name: str, field: Field, item: Any, row: int) -> bytes:
    if isinstance(item, CheckedImage):
        return item
    if not isinstance(item, _BYTES_LIKE):
        image = checked_row(name, field, item, row)
    try:
        if not isinstance(item, _BYTES_LIKE):
            pixels = image.reshape(*image.shape[:2], math.prod(image.shape[2:]))
            return images.encode(pixels, field.compress, field.compresslevel) if image.size else b""
        data = bytes(item)
        shape = (*images.check_encoded(data), *field.shape[2:])
    except ValueError as error:
        raise ValueError(f"Cannot store row {row} of {name!r}: {error}.") from None
    if not fits(field, shape):  # type: ignore[arg-type]
        raise _wrong_shape(name, field, shape, row)  # type: ignore[arg-type]
    return data
