"""The rows of each part of a `split`. The results are frozen."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.noise import key_of, permutation
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.tables.source import Source
from chunkstore.views.curating.equality import value_codes
from chunkstore.views.curating.keys import SLAB, counts_of, row_dtype, stable_order

_SPLIT, _CLASSES = 0x5B117, 0xC1A55


class Units(NamedTuple):
    """The things that a split keeps whole: groups of rows, or with no `of_row` single rows."""

    of_row: Values | None
    #: The class number of each unit.
    strata: Values
    #: All of them, class by class.
    line: Values

    @classmethod
    def of(cls, source: Source, seed: int | None, stratify: str | None, group: str | None) -> "Units":
        """Find the units. With no seed, they and their classes are numbered in order of first appearance."""
        of_row = None if group is None else value_codes(source, "group", group)
        count = len(source) if of_row is None else int(of_row.max(initial=-1)) + 1
        strata = np.zeros(count, np.uint8) if stratify is None else _strata(source, stratify, of_row, seed)
        line = np.arange(count) if seed is None else permutation(key_of(seed, _SPLIT), count)
        line = line.astype(row_dtype(count))
        return cls(of_row, strata, line if stratify is None else line[stable_order(strata[line])])

    def sizes(self) -> Values:
        if self.of_row is None:
            return np.broadcast_to(np.int64(1), len(self.line))
        return counts_of(self.of_row, len(self.line))

    def for_each_row(self, values: Values) -> Values:
        """From a value for each unit, one for each row."""
        return values if self.of_row is None else values[self.of_row]


def rows_of_splits(
    source: Source, fractions: Mapping[str, float], shuffle: bool, seed: int, stratify: str | None, group: str | None
) -> dict[str, range | Ints]:
    edges = edges_of(fractions)
    if not shuffle and stratify is None and group is None:
        cuts = np.rint(edges * len(source)).astype(np.int64).tolist()
        return {name: range(start, stop) for name, start, stop in zip(fractions, [0, *cuts], cuts, strict=False)}
    part_of = _parts(Units.of(source, seed if shuffle else None, stratify, group), edges)
    return {name: np.flatnonzero(part_of == part) for part, name in enumerate(fractions)}


def edges_of(fractions: Any) -> Values:
    """Where each part ends, between 0 and 1."""
    try:
        shares = np.array(list(fractions.values()), float)
    except (AttributeError, TypeError, ValueError):
        shares = np.zeros(0)
    if shares.ndim != 1 or not (shares >= 0).all() or not math.isclose(shares.sum(), 1, abs_tol=1e-6):
        raise ValueError(f'The fractions must sum to 1, as in {{"train": 0.9, "test": 0.1}}, not {fractions!r:.200}.')
    return np.asarray(shares.cumsum() / shares.sum())


def _strata(source: Source, name: str, unit_of: Values | None, seed: int | None) -> Values:
    classes = value_codes(source, "stratify", name)
    count = int(classes.max(initial=-1)) + 1
    # a group takes the class of its first row, which is where the running maximum rises
    if unit_of is not None and len(unit_of):
        classes = classes[np.concatenate([[True], unit_of[1:] > np.maximum.accumulate(unit_of)[:-1]])]
    # The classes are shuffled too, or the seed would have no effect on those with a single row.
    numbers = np.arange(count) if seed is None else permutation(key_of(seed, _CLASSES), count)
    strata: Values = numbers.astype(np.min_scalar_type(count))[classes]
    return strata


def _parts(units: Units, edges: Values) -> Values:
    """Line the units up by class, and cut each class by the fractions.

    A unit goes to the part that holds its middle.
    """
    sizes, part_of = units.sizes(), np.zeros(len(units.line), np.min_scalar_type(len(edges)))
    class_sizes = counts_of(units.for_each_row(units.strata), int(units.strata.max(initial=0)) + 1)
    all_cuts, done = list(_cuts(class_sizes.astype(np.int64), edges[:-1])), 0
    for start in range(0, len(units.line), SLAB):
        line = units.line[start : start + SLAB]
        offsets, strata = done + offsets_of(sizes[line]), units.strata[line]
        middles, done = (offsets[:-1] + offsets[1:]) / 2, int(offsets[-1])
        part_of[line] = sum(middles > cuts[strata] for cuts in all_cuts)
    return units.for_each_row(part_of)


def _cuts(sizes: Ints, edges: Values) -> Iterator[Ints]:
    """For each edge, where to cut each of the stretches that have those sizes and lie end to end."""
    cuts, left = offsets_of(sizes)[:-1], sizes
    for edge in edges:
        wanted = np.rint(edge * sizes.sum()) - (sizes - left).sum()
        # Rounding the running totals, and not each class, lets small classes cancel each other's errors.
        taken = np.diff(np.rint(offsets_of(left) * (wanted / max(left.sum(), 1)))).astype(np.int64)
        cuts, left = cuts + taken, left - taken
        yield cuts
