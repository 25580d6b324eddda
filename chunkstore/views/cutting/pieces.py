"""Reading the items along the first axis of a component's rows, end to end."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from chunkstore.arrays.runs import bounds_of_equal, offsets_of, take_runs
from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.nulls import ragged_of
from chunkstore.columns.ragged import Ragged
from chunkstore.errors import ConflictError
from chunkstore.kinds.field import Field
from chunkstore.kinds.nulls import filled
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source
from chunkstore.tables.table import Table
from chunkstore.tables.varying import VaryingComponent
from chunkstore.views.regrouped import origins

#: A start and a count along the first axis of each row, or None for whole rows.
ItemRanges: TypeAlias = tuple[Ints, Ints] | None

_LONG_ROW_BYTES = 1 << 20


class Pieces(NamedTuple):
    """`items` of all the pieces in one array, and the length of the whole row that each piece is from."""

    items: Values
    lengths: Ints


def item_field(source: Source, name: str) -> Field:
    """The Field of one item of a component that holds sequences."""
    source.check_names([name])
    field = source.fields[name]
    if not field.handler.is_array or not field.shape or None in field.shape[1:] or 0 in field.shape[1:]:
        raise ValueError(
            f"{name!r} must hold sequences: arrays whose first axis alone may vary, such as "
            f'Field((None,), "int32"). It is {field}; make arrays of it with map().'
        )
    if field.null_axes:
        raise ValueError(f"Single items of {name!r} may be null, which a stream cannot hold. Fill them with map().")
    return Field(field.shape[1:], field.dtype, classes=field.classes)


def sequence_lengths(source: Source, name: str, rows: Ints) -> Ints:
    """A single number counts as a sequence of one, and a null as an empty one."""
    field = source.fields[name]
    if field.varies:
        return source.lengths(name, rows)
    lengths = np.full(len(rows), math.prod(field.least_shape[:1]))
    if field.nullable:
        lengths *= np.concatenate([np.zeros(0, bool), *(_valid(source, name, part) for part in source.parts(rows))])
    return lengths


def _valid(source: Source, name: str, rows: Ints) -> Values:
    return filled(source.fields[name], source.read(rows, [name])[name])[1]


def read_pieces(source: Source, name: str, rows: Ints, reading: ReadOptions, cuts: ItemRanges = None) -> Pieces:
    """Whole rows, or the `cuts` of them. Of a long stored row, only the chunks under the cut are read."""
    field = source.fields[name]
    found = [
        (places[inner], pieces)
        for origin, places, own in origins(source, rows)
        for inner, pieces in _from_origin(origin, name, own, reading, _among(cuts, places))
    ]
    if len(found) == 1 and (np.diff(found[0][0]) > 0).all():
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


def _counts(lengths: Ints, cuts: ItemRanges) -> Ints:
    return lengths if cuts is None else np.clip(lengths - cuts[0], 0, cuts[1])


def _among(cuts: ItemRanges, places: Ints) -> ItemRanges:
    return cuts and (cuts[0][places], cuts[1][places])


def _from_origin(
    source: Source, name: str, rows: Ints, reading: ReadOptions, cuts: ItemRanges
) -> Iterator[tuple[Ints, Pieces]]:
    """The pieces, in one or several lots, each with its places in `rows`."""
    field, everything = source.fields[name], np.arange(len(rows))
    shape = (-1, *field.least_shape[1:])
    is_direct = isinstance(source, Table) and not field.nullable
    if isinstance(source, Table) and is_direct and field.varies:
        with source.reading_from(name, rows) as component:
            values, lengths = cast(VaryingComponent, component).read_pieces(rows, cuts, reading)
        yield everything, Pieces(values.reshape(shape), lengths)
    elif is_direct and cuts and field.row_bytes >= _LONG_ROW_BYTES:
        spans = zip(rows.tolist(), cuts[0].tolist(), (cuts[0] + cuts[1]).tolist(), strict=True)
        parts = [source.index(name, (row, slice(start, stop))) for row, start, stop in spans]
        yield everything, Pieces(np.concatenate(parts), sequence_lengths(source, name, rows))
    else:
        order = rows.argsort(kind="stable")
        rising = rows[order]
        for part in source.parts(rising[bounds_of_equal(rising)[:-1]]):
            places = order[rising.searchsorted(part[0]) : rising.searchsorted(part[-1], "right")]
            column = source.read(part, [name], reading)[name]
            if not isinstance(column, Ragged):
                column = ragged_of(column if column.ndim > 1 else column[:, None])
            picks, own = part.searchsorted(rows[places]), _among(cuts, places)
            starts, lengths = offsets_of(column.lengths)[picks] + (own[0] if own else 0), column.lengths[picks]
            yield places, Pieces(take_runs(column.values.reshape(shape), starts, _counts(lengths, own)), lengths)
