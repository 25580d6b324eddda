"""The fold of each row, for cross-validation. The results are frozen."""

import heapq

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.tables.source import Source
from chunkstore.views.curating.keys import SLAB, stable_order
from chunkstore.views.curating.splits import Units


def fold_of_rows(source: Source, count: int, seed: int, stratify: str | None, group: str | None) -> Values:
    units = Units.of(source, seed, stratify, group)
    if len(units.line) < count:
        what = "rows" if group is None else f"values of {group!r}"
        raise ValueError(f"{count} folds need at least {count} {what}, but there are {len(units.line)}. Lower k.")
    fold_of = np.empty(len(units.line), np.min_scalar_type(count))
    if group is None:
        for fold in range(count):
            fold_of[units.line[fold::count]] = fold
    else:
        _deal_groups(units, count, fold_of)
    return units.for_each_row(fold_of)


def _deal_groups(units: Units, count: int, fold_of: Values) -> None:
    """Give each group to the fold with the fewest rows of its class, and on a tie the fewest in all.

    Large groups go first, so that small ones can even the folds out. Sizes within a power of two keep the seed's order.
    """
    sizes, line = units.sizes(), units.line
    line = line[stable_order(units.strata[line].astype(np.int64) * 64 - np.frexp(sizes[line])[1])]
    folds, current = [(0, 0, fold) for fold in range(count)], -1
    for start in range(0, len(line), SLAB):
        groups, chosen = line[start : start + SLAB], []
        for stratum, size in zip(units.strata[groups].tolist(), sizes[groups].tolist(), strict=True):
            if stratum != current:
                folds, current = sorted((0, total, fold) for _, total, fold in folds), stratum
            of_class, total, fold = folds[0]
            heapq.heapreplace(folds, (of_class + size, total + size, fold))
            chosen.append(fold)
        fold_of[groups] = chosen
