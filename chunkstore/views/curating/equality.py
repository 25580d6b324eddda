"""Finding the rows that have equal values. It is exact: a hash only proposes which rows to compare."""

import numpy as np

from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.types import Values
from chunkstore.tables.source import Source
from chunkstore.views.curating.keys import (
    SLAB,
    check_one_value,
    has_one_number,
    nulls_last,
    ordinals,
    row_dtype,
    stable_order,
)
from chunkstore.views.curating.row_bytes import rows_as_bytes

_LONGEST_KEPT = 128  # bytes; a longer value is remembered by its hash, and read again if another has the same
_hash = hash


def first_equals(source: Source, name: str) -> tuple[Values, Values]:
    """For each row, the first row that has its value, and whether it is not null. Nulls are equal to each other."""
    if not has_one_number(source.fields[name]):
        return _by_bytes(source, name)
    keys, valid = ordinals(source, name)
    return _by_sorting(keys, valid), valid


def equal_in_both(firsts: Values, others: Values) -> Values:
    """From two results of `first_equals`, the first row that has both of each row's values."""
    pairs = firsts.astype(np.uint64)
    pairs *= np.uint64(len(firsts))
    np.add(pairs, others, out=pairs, dtype=np.uint64, casting="unsafe")
    del others
    return _by_sorting(pairs, np.ones(len(pairs), bool))


def are_first(firsts: Values) -> Values:
    is_first: Values = firsts == np.arange(len(firsts), dtype=firsts.dtype)
    return is_first


def value_codes(source: Source, option: str, name: str) -> Values:
    """A number for each row's one value, counted in order of first appearance."""
    check_one_value(source, option, name)
    firsts = first_equals(source, name)[0]
    numbers = are_first(firsts).cumsum(dtype=firsts.dtype)
    numbers -= 1
    codes: Values = numbers[firsts]
    return codes


def _by_sorting(keys: Values, valid: Values) -> Values:
    order = nulls_last(stable_order(keys), valid)[: np.count_nonzero(valid)]
    firsts = np.full(len(keys), valid.argmin() if len(keys) else 0, order.dtype)
    for start in range(0, len(order), SLAB):
        rows = order[start : start + SLAB]
        bounds = bounds_of_equal(keys[rows])
        leaders = rows[bounds[:-1]]
        if start and keys[rows[0]] == keys[order[start - 1]]:
            leaders[0] = firsts[order[start - 1]]
        firsts[rows] = leaders.repeat(np.diff(bounds))
    return firsts


def _by_bytes(source: Source, name: str) -> tuple[Values, Values]:
    seen: dict[bytes | int | None, int] = {}
    firsts, is_hashed = np.empty(len(source), row_dtype(len(source))), np.zeros(len(source), bool)
    for row, data in enumerate(rows_as_bytes(source, name)):
        if data is not None and len(data) > _LONGEST_KEPT:
            firsts[row], is_hashed[row] = seen.setdefault(_hash(data), row), True
        else:
            firsts[row] = seen.setdefault(data, row)
    valid, collided = firsts != seen.get(None, -1), dict[bytes | None, int]()
    seen.clear()
    rows = np.flatnonzero(is_hashed & ~are_first(firsts))
    ours, theirs = (rows_as_bytes(source, name, some) for some in (rows, firsts[rows].astype(np.int64)))
    for row, data, first in zip(rows.tolist(), ours, theirs, strict=True):
        if data != first:
            firsts[row] = collided.setdefault(data, row)
    return firsts, valid
