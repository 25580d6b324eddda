"""Turning an assignment into writes to the stored components: the values, and then the null flags.

Assigning a null changes only the flag. If the value were overwritten too, a reader with the old flag would see `fill`.
"""

from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.selection import Selection
from chunkstore.columns.nulls import is_masked
from chunkstore.kinds.base import Packed
from chunkstore.kinds.field import Field
from chunkstore.kinds.nulls import NullError, is_null, valid_rows
from chunkstore.tables.companions import VALID
from chunkstore.tables.packed import length_of, lengths_beside, pack_present, pack_stored
from chunkstore.tables.row_index import split_key
from chunkstore.tables.table import Table


class Assignment(NamedTuple):
    """`value` may be `Packed` rows, which are checked already."""

    name: str
    key: Any
    value: Any


def stored_assignments(table: Table, name: str, key: Any, value: Any) -> list[Assignment]:
    field, length = table.component(name).field, table.info.rows[name]
    if not (field.nullable or field.handler.keeps_lengths):
        if is_null(value) and field.dtype.kind not in "mM":  # times take None for NaT
            _refuse(table, name, key)
        return [Assignment(name, key, value)]
    if field.null_axes and field.null_axes == len(field.shape):
        return _of_items(name, field, key, value, Selection(key, (length, *field.least_shape)))
    rows, is_single, inside = split_key(key, length, max(1, len(field.shape)))
    if inside:
        valid = table.index(name + VALID, rows) if field.nullable else np.True_
        if not valid.all() or is_null(value) or (is_masked(value) and value.mask.any()):
            raise ValueError(f"Only whole rows of {name!r} can become null, or stop being null. Assign whole rows.")
        return [Assignment(name, key, value)]
    if is_null(value) and field.nullable:
        return [Assignment(name + VALID, rows, False)]
    if field.handler.is_fixed and not is_single and _is_one_for_all(field, value):
        return [Assignment(name, rows, value), Assignment(name + VALID, rows, True)]
    column = column_for(name, value, len(rows), is_single)
    if field.handler.is_fixed and is_single and not is_masked(value) and np.ndim(value) < len(field.shape):
        return [Assignment(name, key, value), Assignment(name + VALID, rows, True)]
    if field.null_axes or not field.nullable:
        return [
            Assignment(one, rows, packed) for one, packed in pack_stored(name, field, column, rows.tolist()).items()
        ]
    packed, valid = pack_present(name, field, column, rows.tolist())
    present = {name: packed} | lengths_beside(name, field, packed)
    return [
        *(Assignment(one, rows[valid], part) for one, part in present.items()),
        Assignment(name + VALID, rows, valid),
    ]


def column_for(name: str, value: Any, rows: int, is_single: bool) -> Any:
    column = [value] * rows if is_single or isinstance(value, str | bytes) else value
    if (count := length_of(name, column)) != rows:
        raise ValueError(f"Cannot assign {count} rows to {rows} rows of {name!r}.")
    return column


def _is_one_for_all(field: Field, value: Any) -> bool:
    """Whether NumPy would broadcast the value over the rows."""
    if isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return True
    if is_masked(value) or valid_rows(value) is not None:
        return False
    return len(value) == 1 or (len(value) > 0 and np.ndim(value) <= len(field.shape))


def _of_items(name: str, field: Field, key: Any, value: Any, selection: Selection) -> list[Assignment]:
    """Each value has a flag, so the same key serves both."""
    if is_null(value):
        return [Assignment(name + VALID, key, False)]
    items = value if isinstance(value, np.ndarray) else np.array(value, object)
    flat = np.ma.ravel(items) if is_masked(items) else items.reshape(-1)
    scalars = Field((), field.dtype, classes=field.classes, fill=field.fill, nullable=True)
    first = int(next(iter(selection.along(0)), 0))
    stored = pack_stored(name, scalars, flat.tolist() if flat.dtype == object else flat, [first] * len(flat))
    return [Assignment(one, key, packed.values.reshape(items.shape)) for one, packed in stored.items()]


def _refuse(table: Table, name: str, key: Any) -> None:
    rows = Selection(key[:1] if isinstance(key, tuple) else key, (table.info.rows[name],)).along(0)
    raise NullError(name, int(next(iter(rows), 0)))


def unpacked(value: Any) -> Any:
    """The values for a component of a fixed shape."""
    return value.values if isinstance(value, Packed) else value
