"""The order of `sort`."""

from typing import Any

import numpy as np

from chunkstore.arrays.types import Ints, Values
from chunkstore.support.arguments import flag
from chunkstore.tables.source import Source
from chunkstore.views.choosing import names_under
from chunkstore.views.curating.keys import check_one_value, key_names, nulls_last, ordinals, single_values, stable_order


def sorted_rows(source: Source, by: Any, descending: Any) -> Ints:
    """One stable sort for each component, from the last to the first, so that only one is in memory at a time."""
    order: Values = np.zeros(0, np.int64)
    for name, is_descending in reversed(_directions(source, by, descending).items()):
        read = _ranks if source.fields[name].handler.holds_objects else ordinals
        keys, valid = read(source, name, is_descending)
        if len(order):
            keys = keys[order]
        within = stable_order(keys)
        del keys
        order = nulls_last(order[within] if len(order) else within, valid)
        del within
    return order.astype(np.int64, copy=False)


def _directions(source: Source, by: Any, descending: Any) -> dict[str, bool]:
    for name in key_names(source, "by", by):
        check_one_value(source, "by", name)
        if source.fields[name].dtype.kind == "c":
            raise ValueError(f"{name!r} is complex, and so has no order. Add its abs() with map(), and sort by that.")
    given = [by] if isinstance(by, str) else by
    flags = descending if isinstance(descending, list | tuple) else [descending] * len(given)
    if len(flags) != len(given):
        raise ValueError(f"descending must be True or False, or one of those for each of {given}, not {descending}.")
    directions: dict[str, bool] = {}
    for group, one in zip(given, flags, strict=True):
        for name in names_under(source, [group]):
            directions.setdefault(name, flag("descending", one))
    return directions


def _ranks(source: Source, name: str, descending: bool) -> tuple[Ints, Values]:
    """As `ordinals`, for text, bytes and other objects, in Python's order."""
    values, valid = np.empty(len(source), object), np.empty(len(source), bool)
    for rows, own_values, own_valid in single_values(source, name):
        values[rows], valid[rows] = own_values, own_valid
    ranks = np.zeros(len(source), np.int64)
    try:
        ranks[valid] = np.unique(values[valid], return_inverse=True)[1]
    except TypeError as error:
        raise ValueError(
            f"The values of {name!r} have no order: {error}. Add a number or a text with map(), and sort by that."
        ) from None
    return -ranks if descending else ranks, valid
