"""Rows for PyTorch's own DataLoader, which asks a dataset for the rows of a sampler and stacks them again."""

import operator
from typing import Any

import numpy as np
import torch

# Despite the module's name, this table is the documented way to extend `default_collate`.
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from chunkstore.arrays.dtypes import is_bfloat16
from chunkstore.columns.batches import Batch, Row


class _FirstRow(dict[str, Any]):
    """A row that knows the batch it was cut from, and that batch's rows. Its copies are plain dicts."""

    batch: Batch
    values_by_name: dict[str, list[Any]]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def linked_rows(batch: Batch, values_by_name: dict[str, list[Any]], rows: list[Row]) -> list[Row]:
    """The same rows, from which `default_collate` takes the batch's arrays as they are, with no second copy."""
    if rows:
        rows[0] = first = _FirstRow(rows[0])
        first.batch, first.values_by_name = batch, values_by_name
    return rows


def _collated(rows: list[Any], *, collate_fn_map: Any = None) -> dict[str, Any]:
    first, collated = rows[0], {}
    for name in first:
        values = list(map(operator.itemgetter(name), rows))
        column, original = first.batch.get(name), first.values_by_name.get(name, ())
        is_numbers = type(column) is np.ndarray and column.dtype.kind in "biufc" and not is_bfloat16(column.dtype)
        # A user's collate_fn may have replaced, dropped or moved some before it called the default.
        if is_numbers and len(values) == len(original) and all(map(operator.is_, values, original)):
            collated[name] = torch.from_numpy(column)
        else:
            collated[name] = collate(values, collate_fn_map=collate_fn_map)
    return collated


default_collate_fn_map[_FirstRow] = _collated
