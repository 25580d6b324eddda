"""Working out which rows `take`, `filter` and `split` keep."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.noise import key_of, permutation
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Ints, Values
from chunkstore.support.arguments import whole_number
from chunkstore.tables.source import Source
from chunkstore.views.mapped import call_on_row

_SPLIT = 0x5B117


def rows_taken(rows: Any, length: int) -> range | Ints:
    if isinstance(rows, int | np.integer):
        return range(min(whole_number("The number of rows", rows), length))
    if isinstance(rows, slice):
        return range(*rows.indices(length))
    selection = Selection((rows,), (length,))
    if len(selection.shape) != 1:
        raise IndexError("take() needs a number, a slice, a flat list of row numbers, or a mask.")
    return selection.along(0)


def rows_kept(source: Source, fn: Callable[[Any], Any], on: str | Sequence[str] | None, batched: bool) -> Ints:
    names = source.names if on is None else [on] if isinstance(on, str) else list(on)
    source.check_names(names)
    if not names:
        raise ValueError("on must name at least one component.")
    if not batched:
        verdicts = (bool(call_on_row(fn, number, row)) for number, row in enumerate(source.iterate(names)))
        return np.flatnonzero(np.fromiter(verdicts, bool, len(source)))
    kept = [np.zeros(0, np.int64)]
    for rows in source.parts():
        mask = np.asarray(fn(source.read(rows, names)))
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
        strata[unit_of[::-1]] = _codes(source, "stratify", stratify)[::-1]  # a group goes by its first row's class
        line = line[np.argsort(strata[line], kind="stable")]
    # Rounding the running totals, not each class, lets small classes make up each other's errors.
    bounds = offsets_of(np.bincount(strata, sizes, minlength=1).astype(np.int64))
    middles = offsets_of(sizes[line])[:-1] + sizes[line] / 2 - bounds[strata[line]]
    part_of = np.zeros(len(sizes), np.min_scalar_type(len(edges)))
    for edge in edges[:-1]:
        part_of[line] += middles > np.diff(np.rint(edge * bounds))[strata[line]]
    return {name: np.flatnonzero(part_of[unit_of] == part) for part, name in enumerate(fractions)}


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
    if source.fields[name].shape not in ((), (1,)):
        raise ValueError(
            f"{option} needs one value in each row, but {name!r} has the shape {source.fields[name].shape}."
        )
    values = np.concatenate([source.read(rows, [name])[name].reshape(-1) for rows in source.parts()] or [[]])
    _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[codes]
