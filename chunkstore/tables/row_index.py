"""Indexing whatever can only be read a whole row at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.runs import distinct
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Ints
from chunkstore.columns.batches import object_array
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
    """The key in two steps if it leads inside one row, which a view can then leave to whatever stores that row."""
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
        return selection.to_result(selection.from_rows(read))
    rows, is_single, inside = split_key(key, length, max(1, len(field.shape)))
    if not inside:
        return read(rows)[0] if is_single else read(rows)
    if field.sparse:
        return _inside_sparse(field, Selection(key, (length, *field.least_shape)), read)
    first = key[1] if key[0] is Ellipsis and inside[0] is not Ellipsis else key[0]
    rows, keys = _paired(rows, inside) if np.ndim(first) else (rows, [inside] * len(rows))
    parts = list(map(_inside, read(rows), keys))
    if is_single:
        return parts[0]
    if field.handler.holds_objects:
        return object_array(parts)
    if parts and not np.ndim(parts[0]):
        return np.array(parts, field.dtype)
    return Ragged.from_rows(parts, field.dtype)


def _inside(row: Any, key: tuple[Any, ...]) -> Any:
    if isinstance(row, str | bytes):
        return row[text_key(key)]
    part = row[key]
    return part.copy() if isinstance(part, np.ndarray) else part


def _paired(rows: Ints, inside: tuple[Any, ...]) -> tuple[Ints, list[tuple[Any, ...]]]:
    """Rows that were picked by an array, and a key for each. As in NumPy, all arrays of an index move together."""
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


def _inside_sparse(field: Field, selection: Selection, read: Callable[[Ints], Any]) -> Any:
    """What the dense array would give, with one row dense at a time."""
    numbers = distinct(selection.along(0))
    rows = dict(zip(numbers.tolist(), read(numbers), strict=True))
    block = np.zeros(selection.block_shape, field.dtype)
    for chunk, inside, outside in selection.pieces((1, *field.least_shape)):
        block[outside] = rows[chunk[0]].to_dense()[None].transpose(selection.axes)[inside]
    return selection.to_result(block)
