"""Working out a Field from values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.codecs import IMAGE_CODECS, check_compress
from chunkstore.arrays.dtypes import BYTES, as_array
from chunkstore.columns.nulls import has_mask, is_masked
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.base import KINDS
from chunkstore.kinds.field import Field, inferred_field
from chunkstore.kinds.nulls import first_partly_masked, present_rows, valid_rows
from chunkstore.kinds.numbers import is_sparse
from chunkstore.tables.packed import frame_rows, is_frame, length_of


def field_of_column(name: str, column: Any) -> Field:
    """The Field of a whole column. An array is not read; a list is looked through."""
    if isinstance(known := getattr(column, "field", None), Field):
        return known.replace(chunks=None, shards=None)
    length_of(name, column)
    if has_mask(column) and column.dtype != object:
        return _field_of_masked(name, column)
    if isinstance(column, Ragged):
        shapes = column.shapes
        same = [int(axis[0]) if len(axis) and (axis == axis[0]).all() else None for axis in shapes.T]
        return inferred_field(name, same if None in same else [None, *same[1:]], column.dtype)
    if is_sparse(column):
        return inferred_field(name, column.shape[1:], column.dtype, sparse=True)
    if is_frame(column):
        column = frame_rows(column)
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "UT" and column.ndim > 1 and isinstance(column, np.ndarray):
        return Field((), "json")
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return inferred_field(name, column.shape[1:], dtype)
    if hasattr(column, "__array__") and hasattr(column, "shape") and len(column) and not hasattr(column, "iloc"):
        head = as_array(column[:1])  # a framework's tensor
        if head.dtype != object:
            return inferred_field(name, head.shape[1:], head.dtype)
    rows = list(column)
    try:
        return field_of_rows(name, rows)
    except ValueError:
        if (valid := valid_rows(column)) is None or not hasattr(column, "isna"):
            raise
    # pandas has NaN for the nulls among its text.
    return field_of_rows(name, [row if is_valid else None for row, is_valid in zip(rows, valid, strict=True)])


def _field_of_masked(name: str, column: Any) -> Field:
    """A masked array with nothing masked is not nullable."""
    if not is_masked(column):
        return field_of_column(name, present_rows(column, column.valid)).replace(nullable=True)
    field = field_of_column(name, column.data)
    if first_partly_masked(column) is not None:
        return _with_null_items(name, field)
    return field.replace(nullable=bool(np.ma.is_masked(column)))


def _with_null_items(name: str, field: Field) -> Field:
    if not field.handler.is_fixed:
        raise ValueError(
            f"Rows of {name!r} are partly masked, which only rows of numbers of one shape can be. "
            "Choose what to store with .filled(), or give them as lists with None, which are stored as JSON."
        )
    return field.replace(nullable=True, null_axes=len(field.shape))


def field_of_rows(name: str, rows: Sequence[Any], first_row: int = 0) -> Field:
    """The Field that holds all of `rows`, from the first kind that knows of one. Nulls alone are JSON."""
    if not rows:
        raise ValueError(f"The type of {name!r} cannot be told from no rows. Give it a Field, or an array.")
    numbers: Any = range(first_row, first_row + len(rows))
    if (valid := valid_rows(rows)) is not None:
        rows, numbers = present_rows(rows, valid), present_rows(list(numbers), valid)
    if not rows:
        return Field((), "json", nullable=True)
    kinds = sorted(KINDS.values(), key=lambda kind: kind.precedence)
    field = next(field for kind in kinds if (field := kind.infer(name, rows, numbers)))
    if field.handler.is_array and first_partly_masked(rows) is not None:
        return _with_null_items(name, field)
    return field if valid is None else field.replace(nullable=True)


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
        chosen = {name: one.compress for name, one in fields.items() if one.compress and not one.has_image_codec}
        if not chosen:
            raise ValueError(f'compresslevel={level!r} needs a codec to apply to. Pass one, such as compress="zstd".')
    elif check_compress(compress) in IMAGE_CODECS:
        chosen = {name: compress for name, field in fields.items() if _could_be_images(field)}
        if not chosen:
            raise ValueError(f"compress={compress!r} needs uint8 images or their bytes, and {list(fields)} has none.")
    else:
        chosen = {name: compress for name, field in fields.items() if not field.handler.is_media}
    return {
        name: _with_codec(name, field, chosen[name], level) if name in chosen else field
        for name, field in fields.items()
    }


def _could_be_images(field: Field) -> bool:
    has_pixels = len(field.shape) == 2 or (len(field.shape) == 3 and field.shape[2] in (1, 3, 4, None))
    return field.dtype == BYTES or (field.dtype == np.uint8 and has_pixels and not field.sparse)


def _with_codec(name: str, field: Field, codec: Any, level: float | None) -> Field:
    changes: dict[str, Any] = {"compress": codec, "compresslevel": field.compresslevel if level is None else level}
    try:
        if check_compress(codec) in IMAGE_CODECS:
            shape = (None, None, 3) if field.dtype == BYTES else field.shape
            dtype = np.uint8 if field.dtype == BYTES else field.dtype
            changes |= {"shape": shape, "dtype": dtype, "chunks": None, "shards": None, "fill": None}
        return field.replace(**changes)
    except ValueError as error:
        raise ValueError(f"Cannot store {name!r}: {error}") from None
