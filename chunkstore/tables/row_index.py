"""NumPy indexing for components that can only be read a whole row at a time."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.runs import distinct
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Ints
from chunkstore.columns.batches import object_array
from chunkstore.columns.nulls import is_masked, one_row_of, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.encoded import text_key
from chunkstore.kinds.field import Field


class RowKey(NamedTuple):
    """An index in two steps: the rows, then the same index into each."""

    rows: Ints
    is_single: bool
    inside: tuple[Any, ...]


def split_key(key: Any, length: int, row_axes: int) -> RowKey:
    first, *inside = key if isinstance(key, tuple) and key else (slice(None) if isinstance(key, tuple) else key,)
    if first is Ellipsis:
        if sum(item is not None for item in inside) > row_axes:
            return split_key(tuple(inside), length, row_axes)
        first, inside = slice(None), [..., *inside]
    selection = Selection((first,), (length,))
    if len(selection.shape) > 1:
        raise IndexError("Rows that vary in shape are picked by a number, a slice, a flat list of numbers or a mask.")
    return RowKey(selection.along(0), not selection.shape, () if all(i is Ellipsis for i in inside) else tuple(inside))


def one_row(key: Any, length: int) -> RowKey | None:
    """Split a key that indexes inside one row into the row and the rest, so that a view can pass it down. Else None."""
    if (
        not isinstance(key, tuple)
        or len(key) < 2
        or isinstance(key[0], bool)
        or not isinstance(key[0], int | np.integer)
    ):
        return None
    return RowKey(Selection(key[:1], (length,)).along(0), True, key[1:])


def index_rows(field: Field, length: int, key: Any, read: Callable[[Ints], Any]) -> Any:
    """Index a component of `length` rows, of which `read` gives any as a column."""
    if not (field.varies or field.sparse or field.handler.holds_objects):
        selection = Selection(key, (length, *field.least_shape))
        return _dense(field, key, selection, read)
    rows, is_single, inside = split_key(key, length, max(1, len(field.shape)))
    if not inside:
        return read(rows)[0] if is_single else read(rows)
    if field.sparse:
        return _inside_sparse(field, key, Selection(key, (length, *field.least_shape)), read)
    first = key[1] if key[0] is Ellipsis and inside[0] is not Ellipsis else key[0]
    rows, keys = _paired(rows, inside) if np.ndim(first) else (rows, [inside] * len(rows))
    parts = list(map(_inside, read(rows), keys))
    if is_single:
        return parts[0]
    if field.handler.holds_objects:
        return object_array(parts)
    valid = np.array([part is not None for part in parts], bool)
    model = next((part for part in parts if part is not None), np.zeros(0))
    blank = np.zeros((0, *np.shape(model)[1:]) if np.ndim(model) else (), field.dtype)
    parts = [blank if part is None else part for part in parts]
    column = np.array(parts, field.dtype) if not np.ndim(model) else Ragged.from_rows(parts, field.dtype)
    return with_nulls(column, valid) if field.nullable or not valid.all() else column


def _dense(field: Field, key: Any, selection: Selection, read: Callable[[Ints], Any]) -> Any:
    """Index a column of fixed shape. Its mask comes from the same read, and is indexed in the same way."""
    columns = []

    def values(rows: Ints) -> Any:
        columns.append(read(rows))
        return columns[-1].data if is_masked(columns[-1]) else columns[-1]

    result = selection.to_result(selection.from_rows(values))
    if not field.nullable and not any(map(is_masked, columns)):
        return result
    valid = selection.from_rows(lambda rows: ~np.ma.getmaskarray(columns[0]))
    return masked_part(field, key, result, selection.to_result(valid))


def masked_part(field: Field, key: Any, values: Any, valid: Any) -> Any:
    """What `key` picked, with a flag for each value. All or part of one row is as `each_row` gives it."""
    masked = with_nulls(np.asarray(values), np.asarray(valid), field.fill)
    first = key[0] if isinstance(key, tuple) and key else key
    is_one_row = isinstance(first, int | np.integer) and not isinstance(first, bool)
    return one_row_of(masked) if is_one_row or not masked.ndim else masked


def _inside(row: Any, key: tuple[Any, ...]) -> Any:
    if row is None:
        return None
    if isinstance(row, str | bytes):
        return row[text_key(key)]
    if not isinstance(row, np.ndarray):  # lists and dicts, with a key for each level
        return functools.reduce(operator.getitem, key, row)
    part = row[key]
    return part.copy() if isinstance(part, np.ndarray) else part


def _paired(rows: Ints, inside: tuple[Any, ...]) -> tuple[Ints, list[tuple[Any, ...]]]:
    """Pair each picked row with its own key, since in NumPy the arrays of an index are broadcast together."""
    items: list[Any] = []
    for item in inside:
        is_mask = np.asarray(item).dtype == bool
        if is_mask and not np.ndim(item):
            raise IndexError(f"{item} cannot be paired with a list of varying rows. For a new axis, use None.")
        items += np.nonzero(item) if is_mask else [item]
    shapes = [rows.shape, *map(np.shape, items)]
    if max(map(len, shapes)) > 1 or len(set(shapes) - {(), (1,)}) > 1:
        raise IndexError(
            f"Index arrays are paired item by item, which those of the shapes {list(filter(None, shapes))} cannot be. "
            "For the same part of each row, take() the rows and index with [:, ...]."
        )
    rows = np.broadcast_to(rows, np.broadcast_shapes(*shapes)).copy()
    columns = [np.broadcast_to(item, rows.shape) if np.ndim(item) else [item] * len(rows) for item in items]
    return rows, list(zip(*columns, strict=True))


def _inside_sparse(field: Field, key: Any, selection: Selection, read: Callable[[Ints], Any]) -> Any:
    """What the dense array would give, with one row dense at a time."""
    numbers = distinct(selection.along(0))
    rows = dict(zip(numbers.tolist(), read(numbers), strict=True))
    block, mask = np.zeros(selection.block_shape, field.dtype), np.zeros(selection.block_shape, bool)
    for chunk, inside, outside in selection.pieces((1, *field.least_shape)):
        if rows[chunk[0]] is None:
            mask[outside] = True
        else:
            block[outside] = rows[chunk[0]].to_dense()[None].transpose(selection.axes)[inside]
    if field.nullable or any(row is None for row in rows.values()):
        return masked_part(field, key, selection.to_result(block), selection.to_result(~mask))
    return selection.to_result(block)
