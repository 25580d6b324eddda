"""Working out a Field from values."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.codecs import IMAGE_CODECS, check_compress
from chunkstore.arrays.dtypes import as_array
from chunkstore.arrays.types import DType, Values
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.field import Field
from chunkstore.kinds.images import is_picture, pixels_of
from chunkstore.tables.packed import frame_rows, is_frame, is_sparse, length_of, picture_as_row

_PLAIN_MODES = ("1", "L", "RGB", "RGBA", "I;16", "I", "F")  # Pillow images that are arrays as they stand


def field_of_column(name: str, column: Any) -> Field:
    """The Field of a whole column. An array is not read; a list is looked through."""
    if isinstance(known := getattr(column, "field", None), Field):
        return known.replace(chunks=None, shards=None)
    length_of(name, column)
    if isinstance(column, Ragged):
        shapes = column.shapes
        same = [int(axis[0]) if len(axis) and (axis == axis[0]).all() else None for axis in shapes.T]
        return _field(name, same if None in same else [None, *same[1:]], column.dtype)
    if is_sparse(column):
        return _field(name, column.shape[1:], column.dtype, sparse=True)
    if is_frame(column):
        column = frame_rows(column)
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _field(name, column.shape[1:], dtype)
    if hasattr(column, "__array__") and hasattr(column, "shape") and len(column) and not hasattr(column, "iloc"):
        head = as_array(column[:1])  # a framework's tensor
        if head.dtype != object:
            return _field(name, head.shape[1:], head.dtype)
    return field_of_rows(name, list(column))


def field_of_rows(name: str, rows: Sequence[Any], first_row: int = 0) -> Field:
    """The Field that holds all of `rows`. Axes on which they differ vary. Pillow images of several modes are RGB."""
    if not rows:
        raise ValueError(f"The type of {name!r} cannot be told from no rows. Give it a Field, or an array.")
    if isinstance(rows[0], str | bytes | bytearray | memoryview):
        kind, types = (str, (str,)) if isinstance(rows[0], str) else (bytes, (bytes, bytearray, memoryview))
        for number, row in enumerate(rows, first_row):
            if not isinstance(row, types):
                raise ValueError(
                    f"Row {number} of {name!r} is {row!r:.60}, but the rows before it are {kind.__name__}."
                )
        return Field((), kind)
    if is_sparse(rows[0]):
        shape = rows[0].shape
        is_matrix_row = hasattr(rows[0], "tocoo") and len(shape) == 2 and shape[0] == 1
        dtype = np.result_type(*{row.dtype for row in rows if is_sparse(row)})
        return _field(name, shape[1:] if is_matrix_row else shape, dtype, sparse=True)
    if all(map(is_picture, rows)) and not any(all(row.mode == mode for row in rows) for mode in _PLAIN_MODES):
        return _field_of_numbers(name, (pixels_of(row, 3) for row in rows), first_row)
    return _field_of_numbers(name, rows, first_row)


def row_as_array(row: Any, field: Field | None = None) -> Values | None:
    """One row as an array of numbers or times, or None if it is no such thing."""
    if isinstance(row, datetime.date | datetime.timedelta):
        row = np.datetime64(row) if isinstance(row, datetime.date) else np.timedelta64(row)
    try:
        array = as_array(picture_as_row(row, field) if field else row)
        if isinstance(row, list | tuple) and array.dtype == float and (array >= 2**63).any():
            exact = np.array(row, object)  # NumPy rounds integers that only uint64 can hold
            array = exact.astype(np.uint64) if all(isinstance(n, int) for n in exact.flat) else array
    except (ValueError, OverflowError):  # lists of unequal lengths, or of integers that no type holds
        return None
    return None if array.dtype.kind in "OUST" else array


def common_shape(shapes: Iterable[Sequence[int | None]]) -> list[int | None]:
    """None for each axis on which the shapes differ."""
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]


def _field_of_numbers(name: str, rows: Iterable[Any], first_row: int) -> Field:
    shapes: dict[tuple[int | None, ...], int] = {}  # each with the first row that has it
    dtypes: dict[bool, set[DType]] = {True: set(), False: set()}  # of rows with values, and without
    has_empty_list = False
    for number, row in enumerate(rows, first_row):
        if isinstance(row, list | tuple) and not row:  # which fits any type and any number of axes
            has_empty_list = True
        elif (array := row_as_array(row)) is None:
            raise ValueError(
                f"Row {number} of {name!r} is {row!r:.60}, which a component of numbers cannot hold. A row is an "
                "array of numbers, one str or one bytes; store anything else as JSON text."
            )
        else:
            shapes.setdefault(array.shape, number)
            dtypes[array.size > 0].add(array.dtype)
    first = max(shapes, key=lambda shape: shape != (0,), default=(None,))
    if has_empty_list or ((0,) in shapes and len(first) > 1):
        shapes.pop((0,), None)
        shapes.setdefault((None, *first[1:]) if first else first, first_row)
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
    return _field(name, common_shape(shapes), dtype)


def compressed(fields: Mapping[str, Field], compress: Any, level: float | None = None) -> dict[str, Field]:
    """Apply one codec, or a dict of them by name. None changes nothing, and one image codec changes only images.

    A level alone is for the codecs that the fields have, but not those of images, which would lose detail.
    """
    if isinstance(compress, Mapping):
        if unknown := [name for name in compress if name not in fields]:
            raise ValueError(f"compress names {unknown}, but the components are {list(fields)}.")
        chosen = dict(compress)
    elif compress is None and level is None:
        chosen = {}
    elif compress is None:
        chosen = {name: one.compress for name, one in fields.items() if one.compress and one.kind != "image"}
        if not chosen:
            raise ValueError(f'compresslevel={level!r} needs a codec to apply to. Pass one, such as compress="zstd".')
    elif check_compress(compress) in IMAGE_CODECS:
        chosen = {name: compress for name, field in fields.items() if _could_be_images(field)}
        if not chosen:
            raise ValueError(f"compress={compress!r} needs uint8 images or their bytes, and {list(fields)} has none.")
    else:
        chosen = {name: compress for name, field in fields.items() if field.kind != "image"}
    return {
        name: _with_codec(name, field, chosen[name], level) if name in chosen else field
        for name, field in fields.items()
    }


def _could_be_images(field: Field) -> bool:
    has_pixels = len(field.shape) == 2 or (len(field.shape) == 3 and field.shape[2] in (1, 3, 4, None))
    return field.kind == "bytes" or (field.dtype == np.uint8 and has_pixels and not field.sparse)


def _with_codec(name: str, field: Field, codec: Any, level: float | None) -> Field:
    changes: dict[str, Any] = {"compress": codec, "compresslevel": field.compresslevel if level is None else level}
    try:
        if check_compress(codec) in IMAGE_CODECS:
            shape = (None, None, 3) if field.kind == "bytes" else field.shape
            dtype = np.uint8 if field.kind == "bytes" else field.dtype
            changes |= {"shape": shape, "dtype": dtype, "chunks": None, "shards": None, "fill": None}
        return field.replace(**changes)
    except ValueError as error:
        raise ValueError(f"Cannot store {name!r}: {error}") from None


def _field(name: str, shape: Sequence[int | None], dtype: Any, sparse: bool = False) -> Field:
    try:
        return Field(shape, dtype, sparse=sparse)
    except ValueError as error:
        raise ValueError(f"Cannot store {name!r}: {error}") from None
