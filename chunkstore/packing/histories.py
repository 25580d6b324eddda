"""The components that matrix factorisation reads: an id, and lists of ids."""

from typing import NamedTuple

import numpy as np

from chunkstore.arrays.dtypes import cast_exactly
from chunkstore.arrays.types import DType, Ints, Values
from chunkstore.columns.nulls import split_nulls
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source
from chunkstore.views.cutting.pieces import Pieces, read_pieces


class Names(NamedTuple):
    row_id: str = "row_id"
    history: str = "history"
    ground_truth: str = "ground_truth"


def id_dtype(source: Source, name: str, is_list: bool) -> DType:
    """Check that a component holds ids, and return the narrowest type that holds them and -1."""
    source.check_names([name])
    field = source.fields[name]
    is_shaped = len(field.shape) <= 1 if is_list else field.shape in ((), (1,))
    if field.dtype.kind not in "iu" or field.sparse or not is_shaped:
        raise ValueError(
            f"{name!r} must hold {'a list of integers' if is_list else 'one integer'} in each row, but it is {field}. "
            "Name another component, or number its values with map()."
        )
    return np.dtype(np.int64) if field.dtype == np.uint64 else np.promote_types(field.dtype, np.int8)


def read_ids(source: Source, name: str, rows: Ints, reading: ReadOptions) -> Values:
    ids, valid = split_nulls(source.read(rows, [name], reading)[name])
    if valid is not None and not valid.all():
        raise ValueError(f"Row {rows[valid.argmin()]} of {name!r} is null, so it has no id. filter() such rows out.")
    return _signed(source, name, ids.reshape(-1))


def read_lists(source: Source, name: str, rows: Ints, reading: ReadOptions) -> Pieces:
    items, lengths = read_pieces(source, name, rows, reading)
    return Pieces(_signed(source, name, items), lengths)


def _signed(source: Source, name: str, ids: Values) -> Values:
    return ids if ids.dtype.kind == "i" else cast_exactly(ids, id_dtype(source, name, True), f"the ids in {name!r}")
