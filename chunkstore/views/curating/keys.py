"""Reading the components that rows are sorted, grouped or matched by, and ordering them in little memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.dtypes import is_bfloat16
from chunkstore.arrays.types import DType, Ints, Values
from chunkstore.columns.nulls import split_nulls
from chunkstore.kinds.field import Field
from chunkstore.tables.source import Source
from chunkstore.views.choosing import names_under, parts_to_scan

#: Rows that are worked on at a time, so that temporary arrays stay small.
SLAB = 1 << 16


def key_names(source: Source, option: str, given: Any) -> list[str]:
    """The components that an option names."""
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not names or not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"{option} takes the name of a component or a list of them, out of {source.names}, not {given!r:.80}. "
            "To use a value that is computed, add it with map() first."
        )
    names = names_under(source, names)
    source.check_names(names)
    return names


def has_one_value(field: Field) -> bool:
    return not field.sparse and field.shape in ((), (1,))


def has_one_number(field: Field) -> bool:
    """Whether each row is one bool, real number or time."""
    return has_one_value(field) and field.handler.is_array and field.dtype.kind != "c"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def check_one_value(source: Source, option: str, name: str) -> None:
    source.check_names([name])
    if not has_one_value(field := source.fields[name]):
        raise ValueError(
            f"{option} needs one value in each row, but {name!r} has the shape {field.shape}. "
            "Add one with map(), such as a length or a mean."
        )


def single_values(source: Source, name: str) -> Iterator[tuple[slice, Values, Values]]:
    """For each part of a component with one value a row: its rows, their values, and which are not null."""
    for rows in parts_to_scan(source, [name]):
        values, valid = split_nulls(source.read(rows, [name])[name].reshape(-1))
        yield slice(int(rows[0]), int(rows[-1]) + 1), values, np.ones(len(rows), bool) if valid is None else valid


def ordinals(source: Source, name: str, descending: bool = False) -> tuple[Ints, Values]:
    """An integer for each row that sorts as its number does, with NaN and NaT last, and which rows are not null."""
    keys, valid = np.empty(len(source), np.int64), np.empty(len(source), bool)
    for rows, values, own in single_values(source, name):
        keys[rows], valid[rows] = _ordinals(values, descending) * own, own
    return keys, valid


def _ordinals(values: Values, descending: bool) -> Values:
    keys: Values
    if values.dtype.kind in "mM":  # NaT is the least int64, which both of these turn into the greatest
        return ~values.view(np.int64) if descending else values.view(np.int64) - 1
    if not is_float(values.dtype):
        keys = values.astype(np.int64)
        keys = keys ^ np.iinfo(np.int64).min if values.dtype == np.uint64 else keys
        return ~keys if descending else keys
    size = max(4, values.itemsize)
    with np.errstate(invalid="ignore"):
        floats = values.astype(f"f{size}")
    bits, greatest = floats.view(f"i{size}"), np.iinfo(f"i{size}").max
    magnitudes = bits & greatest
    keys = np.where((bits < 0) != descending, -magnitudes, magnitudes)
    return np.where(np.isnan(floats), greatest, keys)


def row_dtype(count: int) -> DType:
    """A type that can number so many rows, in half the usual memory where that will do."""
    return np.dtype(np.int32 if count < 2**31 else np.int64)


def stable_order(keys: Values) -> Values:
    """The stable argsort of integers, as `row_dtype`."""
    count, bits = len(keys), (len(keys) - 1).bit_length()
    if not count or (int(keys.max()) - int(least := keys.min())) >> (63 - bits):
        return np.argsort(keys, kind="stable").astype(row_dtype(count), copy=False)
    # Each key is packed above its position in one integer. Sorting those is several times faster than an argsort.
    packed = keys.astype(np.int64)
    packed -= least.astype(np.int64)
    packed <<= bits
    for start in range(0, count, SLAB):
        packed[start : start + SLAB] |= np.arange(start, min(start + SLAB, count))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed.astype(row_dtype(count), copy=False)


def nulls_last(order: Values, valid: Values) -> Values:
    if valid.all():
        return order
    is_valid = valid[order]
    return np.concatenate([order[is_valid], order[~is_valid]])


def counts_of(codes: Values, length: int) -> Values:
    """`np.bincount`, without its 64-bit copy of the codes."""
    counts = np.zeros(length, row_dtype(len(codes)))
    for start in range(0, len(codes), SLAB):
        np.add.at(counts, codes[start : start + SLAB], counts.dtype.type(1))
    return counts
