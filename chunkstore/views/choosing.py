"""Working out which rows `take` and `filter` keep."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.batches import Row, rows_of
from chunkstore.columns.nulls import is_masked
from chunkstore.kinds.nulls import valid_rows
from chunkstore.support.arguments import whole_number
from chunkstore.support.warn import warn
from chunkstore.tables.design import rows_in
from chunkstore.tables.source import Source
from chunkstore.views.mapped import call_on_row

_PART_BYTES = 8 << 20
_PART_ROWS = 1 << 16


def rows_taken(rows: Any, length: int) -> range | Ints:
    if isinstance(rows, int | np.integer):
        return range(min(whole_number("The number of rows", rows), length))
    if isinstance(rows, range) and rows and 0 <= min(rows[0], rows[-1]) <= max(rows[0], rows[-1]) < length:
        return rows
    if isinstance(rows, slice):
        return range(*rows.indices(length))
    selection = Selection((rows,), (length,))
    if len(selection.shape) != 1:
        raise IndexError("take() needs a number, a slice, a flat list of row numbers, or a mask.")
    return selection.along(0).copy()


def rows_kept(source: Source, fn: Callable[[Any], Any], on: str | Sequence[str] | None, batched: bool) -> Ints:
    names = source.names if on is None else names_under(source, [on] if isinstance(on, str) else list(on))
    source.check_names(names)
    if not names:
        raise ValueError("on must name at least one component.")
    if not callable(fn):
        raise TypeError(f"Expected a function, not {fn!r:.80}.")
    labels = [name for name in names if source.fields[name].classes]
    watched = _Watched(fn) if labels else None
    kept = _kept(source, watched or fn, names, batched)
    if watched and not len(kept) and (read := [name for name in labels if name in watched.read]):
        warn(
            f"The filter kept no rows. {read[0]!r} has classes, which read as their numbers, not as their names. "
            f"To find a name's number, use ds[{read[0]!r}].classes.index(name)."
        )
    return kept


def names_under(source: Source, names: Sequence[str]) -> list[str]:
    """Those names, with each `a` that is no component standing for all that are called `a.*`."""
    known = source.names
    exact = set(known)
    groups = ([one for one in known if one.startswith(f"{name}.")] if name not in exact else [] for name in names)
    return list(dict.fromkeys(one for name, group in zip(names, groups, strict=True) for one in group or [name]))


class _Watched:
    """Wraps a filter's function, and records which components it read on its first call."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn, self._is_first = fn, True
        self.read: set[str] = set()

    def __call__(self, given: Row) -> Any:
        if self._is_first:
            given, self._is_first = _NotingDict(given, self.read), False
        return self._fn(given)


class _NotingDict(dict[str, Any]):
    def __init__(self, given: Row, read: set[str]) -> None:
        super().__init__(given)
        self.read = read

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)


def _kept(source: Source, fn: Callable[[Any], Any], names: Sequence[str], batched: bool) -> Ints:
    if not batched:
        each = source.iterate(names) if source.computes(names) else _plain_rows(source, names)
        verdicts = (call_on_row(lambda row: bool(fn(row)), number, row) for number, row in enumerate(each))
        return np.flatnonzero(np.fromiter(verdicts, bool, len(source)))
    kept = [np.zeros(0, np.int64)]
    for rows in parts_to_scan(source, names):
        mask = _verdicts(fn(source.read(rows, names)))
        if mask.dtype != bool or mask.shape != rows.shape:
            raise ValueError(
                f"A batched filter must return one bool for each of the {len(rows)} rows, "
                f"not {mask.dtype} of shape {mask.shape}."
            )
        kept.append(rows[mask])
    return np.concatenate(kept)


def _verdicts(result: Any) -> Values:
    """A null counts as false."""
    if is_masked(result):
        return np.asarray(result.filled(False))
    if (valid := valid_rows(result)) is not None:
        result = [is_valid and verdict for verdict, is_valid in zip(result, valid.tolist(), strict=True)]
    return np.asarray(result)


def parts_to_scan(source: Source, names: Sequence[str]) -> Iterator[Ints]:
    """Parts in which to read those components. Labels come many at a time, however wide the rest of a row is."""
    fields = [source.fields[name] for name in names]
    if source.computes(names) or any(not field.handler.is_fixed for field in fields):
        return source.parts()
    size = min(_PART_ROWS, rows_in(_PART_BYTES, sum(field.row_bytes for field in fields)))
    return (np.arange(start, min(start + size, len(source))) for start in range(0, len(source), size))


def _plain_rows(source: Source, names: Sequence[str]) -> Iterator[Row]:
    return (row for rows in parts_to_scan(source, names) for row in rows_of(source.read(rows, names)))
