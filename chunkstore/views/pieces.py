"""Reading the items along the first axis of a component's rows, end to end."""

import math
from typing import NamedTuple

import numpy as np

from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.ragged import Ragged
from chunkstore.arrays.runs import offsets_of, take_runs
from chunkstore.arrays.types import Ints, Values
from chunkstore.errors import ConflictError
from chunkstore.tables.field import Field
from chunkstore.tables.source import Reading, Source
from chunkstore.tables.table import Table
from chunkstore.tables.varying import VaryingComponent
from chunkstore.views.regrouped import origins


class Pieces(NamedTuple):
    """`items` of all the pieces in one array, and the length of the whole row that each piece is from."""

    items: Values
    lengths: Ints


def item_field(source: Source, name: str) -> Field:
    """The Field of one item of a component that holds sequences."""
    source.check_names([name])
    field = source.fields[name]
    if field.kind not in ("fixed", "ragged") or not field.shape or None in field.shape[1:] or 0 in field.shape[1:]:
        raise ValueError(
            f"{name!r} must hold sequences: arrays whose first axis alone may vary, such as "
            f'Field((None,), "int32"). It is {field}; make arrays of it with map().'
        )
    return Field(field.shape[1:], field.dtype, classes=field.classes)


def sequence_lengths(source: Source, name: str, rows: Ints) -> Ints:
    """A single number counts as a sequence of one."""
    field = source.fields[name]
    return source.lengths(name, rows) if field.varies else np.full(len(rows), math.prod(field.least_shape[:1]))


def read_pieces(
    source: Source, name: str, rows: Ints, reading: Reading, cuts: tuple[Ints, Ints] | None = None
) -> Pieces:
    """Whole rows, or the `cuts` (starts and counts) of them. Of a stored ragged row, only the cut is read."""
    field = source.fields[name]
    found = [
        (places, _from_origin(origin, name, own, reading, cuts and (cuts[0][places], cuts[1][places])))
        for origin, places, own in origins(source, rows)
    ]
    if len(found) == 1:
        return found[0][1]
    items = np.concatenate([np.empty((0, *field.least_shape[1:]), field.dtype), *(one.items for _, one in found)])
    order = np.concatenate([np.zeros(0, np.int64), *(places for places, _ in found)]).argsort(kind="stable")
    lengths = np.concatenate([np.zeros(0, np.int64), *(one.lengths for _, one in found)])[order]
    if (order[1:] < order[:-1]).any():
        counts, stored = _counts(lengths, cuts), np.empty_like(lengths)
        stored[order] = counts
        items = take_runs(items, offsets_of(stored)[order], counts)
    return Pieces(items, lengths)


def changed_length(name: str, row: int) -> ConflictError:
    return ConflictError(
        f"The length of {name!r} in or near row {row} is not what it was when this view was laid out. Build the view "
        "again after replacing rows, and put any random_map that changes lengths after it."
    )


def equal_runs(values: Values, starts: Ints, length: int) -> Values:
    """A copy of the `length` items from each start on, with one block copy for each. `values` is contiguous."""
    shape, item = (len(starts), length, *values.shape[1:]), values[:1].nbytes
    if not math.prod(shape):
        return np.empty(shape, values.dtype)
    runs = np.ndarray((len(values) - length + 1,), f"V{length * item}", raw_bytes(values), strides=(item,))
    return raw_bytes(runs[starts]).view(values.dtype).reshape(shape)


def _counts(lengths: Ints, cuts: tuple[Ints, Ints] | None) -> Ints:
    return lengths if cuts is None else np.clip(lengths - cuts[0], 0, cuts[1])


def _from_origin(source: Source, name: str, rows: Ints, reading: Reading, cuts: tuple[Ints, Ints] | None) -> Pieces:
    shape = (-1, *source.fields[name].least_shape[1:])
    if isinstance(source, Table):
        with source.reading_from(name, rows) as component:
            if isinstance(component, VaryingComponent):
                values, lengths = component.read_pieces(rows, cuts, reading)
                return Pieces(values.reshape(shape), lengths)
    distinct, places = np.unique(rows, return_inverse=True)
    column = source.read(distinct, [name], reading)[name]
    if not isinstance(column, Ragged):
        column = Ragged.from_array(column if column.ndim > 1 else column[:, None])
    lengths = column.lengths
    starts = offsets_of(lengths)[places] + (0 if cuts is None else cuts[0])
    return Pieces(take_runs(column.values.reshape(shape), starts, _counts(lengths[places], cuts)), lengths[places])
