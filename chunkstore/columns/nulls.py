"""Columns with nulls: masked arrays of numbers, None among objects, and a Ragged or a Sparse with a flag a row."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from chunkstore.arrays.runs import take_runs
from chunkstore.arrays.types import Shape, Values
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse


class NullableRagged(Ragged):
    """A row for which `valid` is False reads as None, and is empty in `values`."""

    __slots__ = ("valid",)
    valid: Values

    def __iter__(self) -> Iterator[Any]:
        return _or_none(super().__iter__(), self.valid)

    def __getitem__(self, key: Any) -> Any:
        return _picked(super().__getitem__(key), self.valid[key])

    def tolist(self) -> list[Any]:
        return [None if row is None else row.tolist() for row in self]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        if not self.valid.all():
            raise ValueError("Some of these rows are null, so they are not one array. Use .pad() and .valid.")
        return super().__array__(dtype, copy)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, {np.count_nonzero(~self.valid)} null)"


class NullableSparse(Sparse):
    """A row for which `valid` is False reads as None, and has no entries."""

    __slots__ = ("valid",)
    valid: Values

    def __iter__(self) -> Iterator[Any]:
        return _or_none(super().__iter__(), self.valid)

    def __getitem__(self, key: Any) -> Any:
        return _picked(super().__getitem__(key), self.valid[key])

    def to_dense(self) -> Values:
        """A masked array."""
        dense: Values = with_nulls(super().to_dense(), self.valid)
        return dense

    def to_scipy(self) -> Any:
        if not self.valid.all():
            raise ValueError("Some of these rows are null, which SciPy cannot hold. Index them with .valid first.")
        return super().to_scipy()

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, {np.count_nonzero(~self.valid)} rows null)"


def is_masked(value: Any) -> bool:
    """Whether this is a masked array. Asking NumPy would import `numpy.ma`, which is slow."""
    return type(value) is not np.ndarray and isinstance(value, np.ndarray) and hasattr(value, "mask")


def has_mask(column: Any) -> bool:
    """Whether a column keeps null flags beside its values. A column of objects uses None instead."""
    return is_masked(column) or isinstance(column, NullableRagged | NullableSparse)


def with_nulls(
    column: Any, valid: Values, fill: Any = None, empty: Shape | None = None, read_only: bool = False
) -> Any:
    """`column` with nulls where `valid` is False, in the same memory where it can be.

    `valid` has a flag for each row, or for an array, for each place along its first few axes. `fill` is what a masked
    array's `filled()` gives, and `empty` the shape of a ragged row that is null. A `read_only` mask takes no memory.
    """
    if isinstance(column, Ragged):
        return _flagged(_emptied(column, valid, empty), valid)
    if isinstance(column, Sparse):
        kept = valid[column.indices[:, 0]]
        return _flagged(Sparse.trusted(column.indices[kept], column.values[kept], column.shape), valid)
    if not isinstance(column, np.ndarray):
        column = np.fromiter(column, object, len(valid))
    if column.dtype == object:
        return np.where(valid.reshape(valid.shape + (1,) * (column.ndim - valid.ndim)), column, np.array(None))
    if valid.ndim == column.ndim:
        mask = ~valid
    elif read_only:
        mask = np.broadcast_to(~valid.reshape(valid.shape + (1,) * (column.ndim - valid.ndim)), column.shape)
    else:
        mask = np.zeros(column.shape, bool)  # zeroed pages cost nothing until a null is written to them
        mask[~valid] = True
    return np.ma.MaskedArray(column, mask, fill_value=np.zeros(1, column.dtype)[0] if fill is None else fill)


def split_nulls(column: Any, axes: int = 0) -> tuple[Any, Values | None]:
    """The column without its flags, in the same memory, and `valid`, or None for a column that cannot hold nulls.

    `valid` covers the rows and that many of an array's other axes. Objects that are None stay None.
    """
    if isinstance(column, NullableRagged):
        return Ragged.trusted(column.values, column.offsets, column.shapes), column.valid
    if isinstance(column, NullableSparse):
        return Sparse.trusted(column.indices, column.values, column.shape), column.valid
    if is_masked(column):
        return column.data, ~np.ma.getmaskarray(column)[_leading(column, axes)]
    if isinstance(column, np.ndarray) and column.dtype == object:
        items = column[_leading(column, axes)]
        return column, np.array([item is not None for item in items.reshape(-1).tolist()], bool).reshape(items.shape)
    return column, None


def ragged_of(array: Values, empty: Shape | None = None) -> Ragged:
    """The rows of an array, which may be masked, as rows that vary."""
    plain, valid = split_nulls(array)
    ragged = Ragged.from_array(plain)
    return ragged if valid is None else with_nulls(ragged, valid, empty=empty or (0, *array.shape[2:]))


def masked_in(mask: Values, axes: int = 0) -> tuple[Values, Values]:
    """Which rows are wholly masked, and which only partly. With `axes`, which places along that many more."""
    inner = tuple(range(1 + axes, mask.ndim))
    wholly, some = np.asarray(mask.all(inner)), np.asarray(mask.any(inner))
    return wholly & some, some > wholly


def each_row(column: Any) -> Iterable[Any]:
    """A row that is wholly null is None, and only one that is partly null is a masked array."""
    if not is_masked(column):
        return column  # type: ignore[no-any-return]
    wholly, partly = masked_in(np.ma.getmaskarray(column))
    rows = list(_or_none(column.data, ~wholly))
    for at in np.flatnonzero(partly).tolist():
        rows[at] = column[at]
    return rows


def one_row_of(value: Any) -> Any:
    """Turn a row, or part of one, from a masked array into what `each_row` gives: None if it is all null."""
    if not is_masked(value):
        return value
    mask = np.ma.getmaskarray(value)
    return value.data[()] if not mask.any() else None if mask.all() else value


def _leading(column: Values, axes: int) -> tuple[Any, ...]:
    return (slice(None),) * (1 + axes) + (0,) * (column.ndim - 1 - axes)


def _or_none(rows: Iterable[Any], valid: Values) -> Iterator[Any]:
    return (row if is_valid else None for row, is_valid in zip(rows, valid.tolist(), strict=True))


def _picked(part: Any, valid: Any) -> Any:
    if np.ndim(valid):
        return _flagged(part, valid)
    return part if valid else None


def _flagged(column: Ragged | Sparse, valid: Values) -> Any:
    flagged: Any
    if isinstance(column, Ragged):
        flagged = NullableRagged.trusted(column.values, column.offsets, column.shapes)
    else:
        flagged = NullableSparse.trusted(column.indices, column.values, column.shape)
    flagged.valid = valid
    return flagged


def _emptied(column: Ragged, valid: Values, empty: Shape | None) -> Ragged:
    counts, nulls = np.diff(column.offsets), ~valid
    if not counts[nulls].any():
        return column
    shapes = column.shapes.copy()
    shapes[nulls] = empty or 0
    return Ragged(take_runs(column.values, column.offsets[:-1], counts * valid), shapes=shapes)
