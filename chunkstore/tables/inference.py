"""Working out a Field from values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.codecs import IMAGE_CODECS, check_compress
from chunkstore.arrays.ragged import Ragged
from chunkstore.tables.field import Field
from chunkstore.tables.packed import is_sparse, length_of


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
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _field(name, column.shape[1:], dtype)
    if hasattr(column, "__array__") and hasattr(column, "shape") and len(column) and not hasattr(column, "iloc"):
        head = np.asarray(column[:1])  # a framework's tensor
        if head.dtype != object:
            return _field(name, head.shape[1:], head.dtype)
    return field_of_rows(name, list(column))


def field_of_rows(name: str, rows: Sequence[Any]) -> Field:
    """The Field that holds all of `rows`. Axes on which they differ vary."""
    if not rows:
        raise ValueError(f"The type of {name!r} cannot be told from no rows. Give it a Field, or an array.")
    if isinstance(rows[0], str | bytes | bytearray | memoryview):
        kind, types = (str, (str,)) if isinstance(rows[0], str) else (bytes, (bytes, bytearray, memoryview))
        for number, row in enumerate(rows):
            if not isinstance(row, types):
                raise ValueError(
                    f"Row {number} of {name!r} is {row!r:.60}, but the rows before it are {kind.__name__}."
                )
        return Field((), kind)
    if is_sparse(rows[0]):
        shape = rows[0].shape
        is_matrix_row = hasattr(rows[0], "tocoo") and len(shape) == 2 and shape[0] == 1
        return _field(name, shape[1:] if is_matrix_row else shape, rows[0].dtype, sparse=True)
    kinds = set()
    for number, row in enumerate(rows):
        try:
            array = np.asarray(row)
        except ValueError:
            array = np.empty((), object)
        if array.dtype.kind in "OUS" and not (array.dtype == object and hasattr(row, "isoformat")):
            raise ValueError(
                f"Row {number} of {name!r} is {row!r:.60}, which a component of numbers cannot hold. A row is an "
                "array of numbers, one str or one bytes; store anything else as JSON text."
            )
        if array.size or isinstance(row, np.ndarray):
            kinds.add((array.shape, np.datetime64(row).dtype if array.dtype == object else array.dtype))
        else:
            kinds.add(((0,), np.dtype(bool)))  # an empty list fits any type
    shapes = {shape for shape, _ in kinds}
    axes = max(map(len, shapes))
    has_empty = axes > 1 and (0,) in shapes
    shapes -= {(0,)} if has_empty else set()
    if any(len(shape) != axes for shape in shapes):
        raise ValueError(f"The rows of {name!r} differ in their number of axes: {sorted(shapes, key=len)[0]} and more.")
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    try:
        dtype = np.result_type(*{dtype for _, dtype in kinds})
    except TypeError as error:
        raise ValueError(f"The rows of {name!r} have no type in common: {error}") from None
    return _field(name, [None, *shape[1:]] if has_empty else shape, dtype)


def compressed(fields: Mapping[str, Field], compress: Any, level: float | None = None) -> dict[str, Field]:
    """Apply one codec, or a dict of them by name. None changes nothing, and one image codec changes only images."""
    if isinstance(compress, Mapping):
        if unknown := [name for name in compress if name not in fields]:
            raise ValueError(f"compress names {unknown}, but the components are {list(fields)}.")
        chosen = dict(compress)
    elif compress is None:
        chosen = {}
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
    changes = {"compress": codec, "compresslevel": field.compresslevel if level is None else level}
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
