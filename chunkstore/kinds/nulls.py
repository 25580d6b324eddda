"""Finding nulls in what users give, and filling them for batches that cannot hold them. It serves all kinds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.columns.nulls import NullableRagged, NullableSparse, is_masked, masked_in, split_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.field import Field
from chunkstore.kinds.numbers import cast_values

# By name, since pandas and numpy.ma may not be imported.
_NULL_TYPES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})


class NullError(ValueError):
    """A null for the component `name`, which is not nullable."""

    def __init__(self, name: str, row: int) -> None:
        super().__init__(name, row)
        self.name, self.row = name, row

    def __str__(self) -> str:
        return (
            f"Row {self.row} of {self.name!r} is null (None, missing or masked), but that component is not nullable. "
            "Give it a Field with nullable=True, or choose a value to store, as a masked array's .filled() does."
        )


def is_null(value: Any) -> bool:
    if type(value).__name__ in _NULL_TYPES:
        return True
    return is_masked(value) and bool(value.size and np.ma.getmaskarray(value).all())


def valid_rows(column: Any) -> Values | None:
    """For each row of a column that a user gave, whether it has a value. None if all have."""
    if isinstance(column, NullableRagged | NullableSparse):
        valid = column.valid
    elif is_masked(column):
        valid = ~masked_in(np.ma.getmaskarray(column))[0]
    elif hasattr(column, "isna") and column.ndim == 1 and _uses_nan_as_null(column):
        valid = ~np.asarray(column.isna())
    elif _is_arrow_column(column):
        valid = ~np.asarray(column.is_null())
    elif isinstance(column, list | tuple) or (getattr(column, "dtype", None) == np.dtype(object) and column.ndim == 1):
        if not any(one.__name__ in _NULL_TYPES or hasattr(one, "mask") for one in set(map(type, column))):
            return None
        valid = ~np.fromiter(map(is_null, column), bool, len(column))
    else:
        return None
    return None if valid.all() else valid


def present_rows(column: Any, valid: Values) -> Any:
    """The rows that are valid, as a column with no flags, unless some of them are partly masked."""
    if isinstance(column, NullableRagged):
        return Ragged(column.values, shapes=column.shapes[valid])
    if isinstance(column, NullableSparse):
        return split_nulls(column)[0][valid]
    if isinstance(column, list | tuple):
        return [row for row, is_valid in zip(column, valid.tolist(), strict=True) if is_valid]
    if _is_arrow_column(column):
        return column.filter(valid)
    return np.asarray(column[valid]) if hasattr(column, "isna") else column[valid]


def first_partly_masked(column: Any) -> int | None:
    """The place of the first row that has both masked values and others."""
    if is_masked(column):
        return next(iter(np.flatnonzero(masked_in(np.ma.getmaskarray(column))[1]).tolist()), None)
    if not isinstance(column, list | tuple) or not any(hasattr(one, "mask") for one in set(map(type, column))):
        return None
    return next((at for at, row in enumerate(column) if is_masked(row) and row.mask.any() > row.mask.all()), None)


def split_items(name: str, field: Field, column: Any, numbers: Sequence[int]) -> tuple[Any, Values]:
    """For a Field with `null_axes`: the rows with `fill` for their nulls, and the flags."""
    if not isinstance(column, np.ndarray) or column.shape[1:] != field.shape or column.dtype == object:
        pairs = [_split_row(name, field, row, number) for row, number in zip(column, numbers, strict=True)]
        rows: Any = [row for row, _ in pairs]
        mask = np.array([mask for _, mask in pairs], bool).reshape(len(pairs), *field.least_shape)
    else:
        rows, mask = np.ma.getdata(column), np.ma.getmaskarray(column)
        rows = _overwritten(name, field, rows, mask) if mask.any() else rows
    wholly, partly = masked_in(mask, field.null_axes)
    if partly.any():
        raise partly_null(name, field, numbers[np.argwhere(partly)[0, 0]])
    return rows, ~wholly


def partly_null(name: str, field: Field, row: int) -> ValueError:
    unit = f"each place along its first {field.null_axes} axes" if field.null_axes else "a row"
    return ValueError(
        f"Row {row} of {name!r} is partly masked, but in that component {unit} is null as a whole or not at all. "
        f"For nulls inside rows of one shape use Field(..., nullable=True, null_axes={len(field.shape)}), "
        "or choose what to store with .filled()."
    )


def filled(field: Field, column: Any) -> tuple[Any, Values]:
    """A column that was read, with `fill` or an empty row for each null, and the flags. It may change `column`."""
    plain, valid = split_nulls(column, field.null_axes)
    if valid is None:
        return plain, flags_for(field, plain)
    if isinstance(plain, np.ndarray):
        if plain.ndim > valid.ndim:
            plain[np.nonzero(~valid)] = _fill_of(field)
        elif plain.dtype.kind in "biu" and not field.fill:
            plain *= valid  # several times faster than np.where
        else:
            plain.put(np.flatnonzero(~valid), _fill_of(field))
    return plain, valid


def flags_for(field: Field, column: Any, valid: Values | None = None) -> Values:
    """`valid`, or else the flags that say that the column has no nulls."""
    return np.ones((len(column), *field.least_shape[: field.null_axes]), bool) if valid is None else valid


def _is_arrow_column(column: Any) -> bool:
    """Whether this is a pyarrow array or a Polars Series, whose nulls NumPy would turn into NaN."""
    return hasattr(column, "null_count") and hasattr(column, "is_null")


def _uses_nan_as_null(series: Any) -> bool:
    """NaN is a value among NumPy's floats and among objects that are numbers. For pandas' other types it is a null."""
    if series.dtype == object:
        return not all(isinstance(item, int | float | complex | np.number) for item in series)
    return not isinstance(series.dtype, np.dtype)


def _split_row(name: str, field: Field, row: Any, number: int) -> tuple[Any, Values]:
    if is_null(row):
        return field.handler.blank(field), np.ones(field.least_shape, bool)
    items = np.ma.getdata(row) if isinstance(row, np.ndarray) else np.array(row, object)
    if items.shape != field.shape:
        return field.handler.checked(name, field, row, number), np.zeros(field.least_shape, bool)
    mask = np.ma.getmaskarray(row) if isinstance(row, np.ndarray) else np.zeros(items.shape, bool)
    if items.dtype == object:
        mask = mask | np.fromiter(map(is_null, items.flat), bool, items.size).reshape(items.shape)
    return (_overwritten(name, field, items, mask) if mask.any() else row), mask


def _fill_of(field: Field) -> Any:
    if field.handler.holds_objects:
        return field.handler.blank(field)
    return np.zeros((), field.dtype) if field.fill is None else field.fill


def _overwritten(name: str, field: Field, items: Values, mask: Values) -> Values:
    """What lies under a mask need not fit the Field, so only the rest is cast."""
    out = np.full(items.shape, _fill_of(field), field.dtype)
    out[~mask] = cast_values(name, field, items[~mask])
    return out
