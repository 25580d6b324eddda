"""Reading boxes out of large rows, and the shapes of those rows, through any views that only pick rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from chunkstore.arrays.chunks import Task
from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.columns.nulls import split_nulls
from chunkstore.support.threads import run_all, usable_cores
from chunkstore.tables.companions import VALID
from chunkstore.tables.component import FixedComponent, ReadOptions
from chunkstore.tables.source import Source
from chunkstore.tables.table import Table
from chunkstore.tables.tiled import TiledComponent
from chunkstore.tables.varying import VaryingComponent
from chunkstore.views.curating.join import Join
from chunkstore.views.regrouped import origins


class ReadsBoxes(ABC):
    """A view that can give part of a row from part of its parent's rows."""

    @abstractmethod
    def read_boxes(self, name: str, rows: Ints, lows: Ints, size: Shape, reading: ReadOptions) -> Values:
        """What the function `read_boxes` gives for this view."""


def holders(source: Source, name: str, rows: Ints) -> Iterator[tuple[Source, Ints, Ints]]:
    """What `origins` yields, with one component followed further: through joins that only add others beside it."""
    for origin, places, own in origins(source, rows):
        if isinstance(origin, Join) and name in origin.parent.fields:
            yield from ((found, places[inner], at) for found, inner, at in holders(origin.parent, name, own))
        else:
            yield origin, places, own


def run_tasks(tasks: Sequence[Task], reading: ReadOptions) -> None:
    (reading.spread or partial(run_all, threads=usable_cores()))(tasks)


def read_boxes(source: Source, name: str, rows: Ints, lows: Ints, size: Shape, reading: ReadOptions) -> Values:
    """A box of `size` from each of those rows, none of them null. `lows` has its start along every axis of the row.

    Any part of a box that lies past the end of its row is left unset.
    """
    found = [
        (places, _from_origin(origin, name, own, lows[places], size, reading))
        for origin, places, own in holders(source, name, rows)
    ]
    if len(found) == 1 and (np.diff(found[0][0]) > 0).all():
        return found[0][1]
    out = reading.allocate((len(rows), *size), source.fields[name].dtype)
    while found:
        places, boxes = found.pop()
        out[places] = boxes
    return out


def _from_origin(source: Source, name: str, rows: Ints, lows: Ints, size: Shape, reading: ReadOptions) -> Values:
    if isinstance(source, ReadsBoxes):
        return source.read_boxes(name, rows, lows, size, reading)
    if is_one_array(source, name):
        return boxes_across_rows(source, name, np.column_stack([rows, lows]), (1, *size), reading)[:, 0]
    if isinstance(source, Table) and source.fields[name].tile:
        return _from_tiles(source, name, rows, lows, size, reading)
    return boxes_by_index(source, name, rows, lows, size, reading)


def _from_tiles(table: Table, name: str, rows: Ints, lows: Ints, size: Shape, reading: ReadOptions) -> Values:
    with table.reading_from(name, rows) as component:
        assert isinstance(component, TiledComponent)
        out, (starts, shapes, _) = (
            reading.allocate((len(rows), *size), component.dtype),
            component.entries(rows, reading),
        )

        def read(at: int) -> None:
            box = component.read_box(rows[at], starts[at], shapes[at], lows[at], lows[at] + size)
            out[at][*map(slice, box.shape)] = box

        run_tasks([partial(read, at) for at in range(len(rows))], reading)
    return out


def is_one_array(source: Source, name: str) -> bool:
    return isinstance(source, Table) and isinstance(source.component(name), FixedComponent)


def boxes_across_rows(table: Source, name: str, lows: Ints, size: Shape, reading: ReadOptions) -> Values:
    """Boxes of a component that `is_one_array`. Here `lows` and `size` start with the axis of rows."""
    assert isinstance(table, Table)
    highs = np.minimum(lows + size, (len(table), *table.fields[name].least_shape))
    with table.reading_from(name, highs[:, 0] - 1) as component:
        out = reading.allocate((len(lows), *size), component.dtype)
        component.arrays[""].read_boxes(lows, highs, out, reading.spread)
    return out


def boxes_by_index(source: Source, name: str, rows: Ints, lows: Ints, size: Shape, reading: ReadOptions) -> Values:
    """A table reads only what an index needs. A view may well read the whole row, so it is asked once for each."""
    out = reading.allocate((len(rows), *size), source.fields[name].dtype)

    def read(places: Ints) -> None:
        low, high = lows[places].min(axis=0), lows[places].max(axis=0) + size
        around = source.index(name, (int(rows[places[0]]), *map(slice, low.tolist(), high.tolist())))
        for place, start in zip(places, lows[places] - low, strict=True):
            box = around[*map(slice, start, start + size)]
            out[place, *map(slice, box.shape)] = box

    by_row = rows.argsort(kind="stable")
    groups = by_row[:, None] if isinstance(source, Table) else np.split(by_row, bounds_of_equal(rows[by_row])[1:-1])
    run_tasks([partial(read, group) for group in groups], reading)
    return out


def shapes_of(source: Source, name: str, rows: Ints) -> tuple[Ints, Values]:
    """The shape of each of those rows, and whether it is not null. Tables answer from their index."""
    field = source.fields[name]
    shapes, valid = np.tile(np.array(field.least_shape, np.int64), (len(rows), 1)), np.ones(len(rows), bool)
    for origin, places, own in holders(source, name, rows) if field.varies else ():
        shapes[places], valid[places] = _shapes_in(origin, name, own)
    return shapes, valid


def _shapes_in(source: Source, name: str, rows: Ints) -> tuple[Ints | Shape, Values | bool]:
    field = source.fields[name]
    if isinstance(source, Table) and field.handler.is_array and not field.null_axes:
        valid = source.index(name + VALID, rows) if field.nullable else True
        with source.reading_from(name, rows) as component:
            if isinstance(component, VaryingComponent):
                return component.entries(rows, ReadOptions()).shapes, valid
        return field.least_shape, valid
    if not (field.varies or field.nullable):
        return field.least_shape, True
    shapes, flags = [], []
    # Decoded rows may be far larger than stored ones.
    for part in rows[:, None] if source.computes([name]) else source.parts(rows):
        column, own = split_nulls(source.read(part, [name])[name])
        shapes.append(column.shapes if field.varies else np.tile(field.least_shape, (len(part), 1)))
        flags.append(np.ones(len(part), bool) if own is None else own)
    return np.concatenate(shapes), np.concatenate(flags)
