"""Working out which rows `take`, `filter` and `split` keep."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.noise import key_of, permutation
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.batches import Row, join_columns, object_array, rows_of
from chunkstore.columns.nulls import is_masked, split_nulls
from chunkstore.support.arguments import whole_number
from chunkstore.support.warn import warn
from chunkstore.tables.design import rows_in
from chunkstore.tables.source import Source
from chunkstore.views.mapped import call_on_row

_SPLIT, _CLASSES = 0x5B117, 0xC1A55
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
    """A filter's function, and the components that it read at its first call."""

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
    for rows in _parts(source, names):
        result = fn(source.read(rows, names))
        mask = np.asarray(result.filled(False) if is_masked(result) else result)
        if mask.dtype != bool or mask.shape != rows.shape:
            raise ValueError(
                f"A batched filter must return one bool for each of the {len(rows)} rows, "
                f"not {mask.dtype} of shape {mask.shape}."
            )
        kept.append(rows[mask])
    return np.concatenate(kept)


def rows_of_splits(
    source: Source, fractions: Mapping[str, float], shuffle: bool, seed: int, stratify: str | None, group: str | None
) -> dict[str, range | Ints]:
    """Lay the rows out in a line, with groups and classes kept together, and cut each class's stretch by fraction."""
    edges, count = _edges(fractions), len(source)
    if not shuffle and stratify is None and group is None:
        cuts = np.rint(edges * count).astype(np.int64).tolist()
        return {name: range(start, stop) for name, start, stop in zip(fractions, [0, *cuts], cuts, strict=False)}
    unit_of = np.arange(count) if group is None else _codes(source, "group", group)
    sizes = np.bincount(unit_of)
    line = permutation(key_of(seed, _SPLIT), len(sizes)) if shuffle else np.arange(len(sizes))
    strata = np.zeros(len(sizes), np.int64)
    if stratify is not None:
        classes = _codes(source, "stratify", stratify)
        strata = classes[np.unique(unit_of, return_index=True)[1]]  # a group goes by its first row's class
        if shuffle:  # or the seed would have no say over classes of one row
            strata = permutation(key_of(seed, _CLASSES), int(classes.max(initial=-1)) + 1)[strata]
        line = line[np.argsort(strata[line], kind="stable")]
    middles = offsets_of(sizes[line])[:-1] + sizes[line] / 2
    part_of = np.zeros(len(sizes), np.min_scalar_type(len(edges)))
    for cuts in _cuts(np.bincount(strata, sizes).astype(np.int64), edges[:-1]):
        part_of[line] += middles > cuts[strata[line]]
    return {name: np.flatnonzero(part_of[unit_of] == part) for part, name in enumerate(fractions)}


def _cuts(sizes: Ints, edges: Values) -> Iterator[Ints]:
    """For each edge, where to cut each of the stretches that have those sizes and lie end to end."""
    cuts, left = offsets_of(sizes)[:-1], sizes
    for edge in edges:
        wanted = np.rint(edge * sizes.sum()) - (sizes - left).sum()
        # Rounding the running totals, not each class, lets small classes make up each other's errors.
        taken = np.diff(np.rint(offsets_of(left) * (wanted / max(left.sum(), 1)))).astype(np.int64)
        cuts, left = cuts + taken, left - taken
        yield cuts


def _parts(source: Source, names: Sequence[str]) -> Iterator[Ints]:
    """Parts in which to read those components. Labels come many at a time, however wide the rest of a row is."""
    fields = [source.fields[name] for name in names]
    if source.computes(names) or any(not field.handler.is_fixed for field in fields):
        return source.parts()
    size = min(_PART_ROWS, rows_in(_PART_BYTES, sum(field.row_bytes for field in fields)))
    return (np.arange(start, min(start + size, len(source))) for start in range(0, len(source), size))


def _plain_rows(source: Source, names: Sequence[str]) -> Iterator[Row]:
    return (row for rows in _parts(source, names) for row in rows_of(source.read(rows, names)))


def _edges(fractions: Any) -> Values:
    try:
        shares = np.array(list(fractions.values()), float)
    except (AttributeError, TypeError, ValueError):
        shares = np.zeros(0)
    if shares.ndim != 1 or not (shares >= 0).all() or not math.isclose(shares.sum(), 1, abs_tol=1e-6):
        raise ValueError(f'The fractions must sum to 1, as in {{"train": 0.9, "test": 0.1}}, not {fractions!r:.200}.')
    return np.asarray(shares.cumsum() / shares.sum())


def _codes(source: Source, option: str, name: str) -> Ints:
    """A number for each row's value, counted in order of first appearance."""
    source.check_names([name])
    if source.fields[name].sparse or source.fields[name].shape not in ((), (1,)):
        raise ValueError(
            f"{option} needs one value in each row, but {name!r} has the shape {source.fields[name].shape}."
        )
    field = source.fields[name]
    columns = [source.read(rows, [name])[name].reshape(-1) for rows in _parts(source, [name])]
    values, valid = split_nulls(join_columns(columns or [np.zeros(0)]))
    if field.dtype == object:  # lists and dicts cannot be sorted, but their text can
        values = object_array([field.handler.as_text(field, value) for value in values])
    if valid is not None and not valid.all():  # the nulls are one more value
        numbers = np.full(len(values), -1)
        numbers[valid] = np.unique(values[valid], return_inverse=True)[1]
        values = numbers
    _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[codes]
