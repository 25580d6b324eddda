"""Components whose rows vary in shape and are each stored in tiles, so that a box can be read without the rest."""

import dataclasses
from typing import Any

import numpy as np

from chunkstore.arrays.selection import Selection
from chunkstore.arrays.tiles import from_tiles, runs_of_tiles
from chunkstore.arrays.types import Allocate, Ints, Shape, Values
from chunkstore.arrays.wanted import Wanted
from chunkstore.columns.batches import Column
from chunkstore.columns.ragged import Ragged
from chunkstore.tables.component import Gather, ReadOptions
from chunkstore.tables.varying import VaryingComponent, blamed_on


class TiledComponent(VaryingComponent):
    """Its index is that of any ragged component. Only the order of the values inside each row differs."""

    @property
    def chunk(self) -> Shape:
        return (1, *self.field.tile)

    def stage(self, wanted: Wanted, reading: ReadOptions) -> Gather:
        stored = super().stage(wanted, dataclasses.replace(reading, padded=frozenset()))

        def gather(picks: Ints, allocate: Allocate | None) -> Column:
            tiled = stored(picks, allocate)
            assert isinstance(tiled, Ragged)
            rows = Ragged.trusted(np.empty_like(tiled.values), tiled.offsets, tiled.shapes)
            for flat, row in zip(tiled, rows, strict=True):
                from_tiles(flat.reshape(-1), self.field.tile, row)
            return rows

        return gather

    def read_pieces(self, rows: Ints, cuts: tuple[Ints, Ints] | None, reading: ReadOptions) -> tuple[Values, Ints]:
        starts, shapes, _ = self.entries(rows, reading)
        lows, highs = np.zeros_like(shapes), shapes.copy()
        if cuts is not None:
            lows[:, 0], highs[:, 0] = cuts[0], cuts[0] + cuts[1]
        boxes = [self.read_box(*box).reshape(-1) for box in zip(rows, starts, shapes, lows, highs, strict=True)]
        return np.concatenate([np.empty(0, self.dtype), *boxes]), shapes[:, 0]

    def read_inside(self, row: int, key: tuple[Any, ...]) -> Any:
        """It reads the least box that holds all that the index picks."""
        (start,), (shape,), _ = self.entries(np.array([row]), ReadOptions())
        selection = Selection(key, tuple(shape.tolist()))
        if not all(selection.block_shape):
            return selection.to_result(np.empty(selection.block_shape, self.dtype))
        low, high = np.array([(along.min(), along.max() + 1) for along in map(selection.along, range(len(shape)))]).T
        selection.points = {axis: points - low[axis] for axis, points in selection.points.items()}
        selection.ranges = {
            axis: range(span.start - low[axis], span.stop - low[axis], span.step)
            for axis, span in selection.ranges.items()
        }
        return selection.to_result(selection.from_rows(self.read_box(row, start, shape, low, high).__getitem__))

    def read_box(self, row: int, start: int, shape: Ints, low: Ints, high: Ints) -> Values:
        """The part from `low` to `high` of a row that has that index entry. As a slice does, it stops at the edges."""
        tile, high = self.field.tile, np.minimum(high, shape)
        if (high <= low).any():
            return np.empty(np.maximum(high - low, 0), self.dtype)
        first, last = low // tile * tile, np.minimum(-(-high // tile) * tile, shape)
        starts, counts = runs_of_tiles(shape.tolist(), tile, first.tolist(), last.tolist())
        with blamed_on(np.full(len(starts), row), starts + start, counts):
            flat = self.arrays["values"].read_rows(Wanted(starts + start, counts))
        return from_tiles(flat, tile, np.empty(last - first, self.dtype))[*map(slice, low - first, high - first)]
