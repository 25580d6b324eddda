"""Cutting boxes of one shape out of one component's rows."""

import math
from typing import Any

import numpy as np

from chunkstore.arrays.runs import equal_runs
from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.columns.nulls import has_mask, is_masked, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import whole_number
from chunkstore.tables.source import Source


class Crop:
    """`shape` gives the first axes of the box, or after `...` the last. Any other axis, or one that is None, is whole.

    `axes` are the cropped axes and `sizes` their lengths. A *corner* has a start for each of them.
    """

    def __init__(self, name: str, field: Field, shape: Any) -> None:
        given = list(shape) if np.iterable(shape) else [shape]
        is_trailing = bool(given) and given[0] is Ellipsis
        given = [None if n is None else whole_number("Each axis of a patch", n, 1) for n in given[is_trailing:]]
        spare = len(field.shape) - len(given)
        if not (field.handler.is_array or field.handler.is_media) or spare < 0 or not any(given):
            raise ValueError(f"Cannot cut patches of shape {shape!r} from {name!r}, which is {field}.")
        given = [None] * spare + given if is_trailing else given + [None] * spare
        box = [n or whole for n, whole in zip(given, field.shape, strict=True)]
        if None in box:
            raise ValueError(
                f"Axis {box.index(None)} of {name!r} varies in length, so the patch shape {shape!r} must give its size."
            )
        self._name, self.axes = name, [axis for axis, n in enumerate(given) if n]
        self.sizes = tuple(n for n in given if n)
        nulls = {"nullable": True, "null_axes": field.null_axes, "fill": field.fill} if field.nullable else {}
        self.field = Field(box, field.dtype, compress=field.decoded().compress, classes=field.classes, **nulls)

    def empty(self, count: int, allocate: Allocate = np.empty) -> Values:
        return allocate((count, *self.field.least_shape), self.field.dtype)

    def extents(self, shapes: Ints, rows: Ints) -> Ints:
        """The lengths of the cropped axes, for rows of those shapes, which must all hold a box."""
        extents = shapes[:, self.axes]
        if (is_small := (extents < self.sizes).any(axis=1)).any():
            at = is_small.argmax()
            raise ValueError(
                f"Row {rows[at]} of {self._name!r} has the shape {tuple(shapes[at].tolist())}, which is too small for "
                f"a patch of {self.field.shape}. Take smaller patches, or filter() such rows out."
            )
        return extents

    def cut(self, column: Any, rows: Ints, corners: Ints) -> Values:
        """A box from each of those rows of a column. That of a null row is masked."""
        if not has_mask(column):
            return self._boxes(as_ragged(column), rows, corners)
        if is_masked(column):
            mask = self._boxes(Ragged.from_array(np.ma.getmaskarray(column)), rows, corners)
            boxes, valid = self._boxes(Ragged.from_array(column.data), rows, corners), ~mask
        else:
            boxes, valid = np.zeros((len(rows), *self.field.least_shape), self.field.dtype), column.valid[rows]
            if valid.any():
                boxes[valid] = self._boxes(column, rows[valid], corners[valid])
        masked: Values = with_nulls(boxes, valid, self.field.fill)
        return masked

    def _boxes(self, column: Ragged, rows: Ints, corners: Ints) -> Values:
        """They are copied a line at a time."""
        box, last, shapes = self.field.least_shape, self.axes[-1], column.shapes[rows]
        strides = np.ones_like(shapes)
        strides[:, :-1] = shapes[:, :0:-1].cumprod(axis=1)[:, ::-1]
        starts = (column.offsets[rows] + (corners * strides[:, self.axes]).sum(axis=1))[:, None]
        for axis in range(last):
            starts = (starts[:, :, None] + strides[:, axis, None, None] * np.arange(box[axis])).reshape(len(rows), -1)
        return equal_runs(column.values, starts.reshape(-1), math.prod(box[last:])).reshape(len(rows), *box)

    def read(self, source: Source, out: Values, row: int, corners: Ints, places: Ints) -> None:
        """Put boxes from one row into `out[places]`, reading the least box that holds them all."""
        low = corners.min(axis=0)
        around = source.index(self._name, (row, *self._slices(low, corners.max(axis=0) + self.sizes)))
        for place, corner in zip(places, corners - low, strict=True):
            out[place] = around[self._slices(corner, corner + self.sizes)]

    def _slices(self, starts: Ints, stops: Ints) -> tuple[slice, ...]:
        cuts = dict(zip(self.axes, map(slice, starts.tolist(), stops.tolist()), strict=True))
        return tuple(cuts.get(axis, slice(None)) for axis in range(self.axes[-1] + 1))


def as_ragged(column: Values | Ragged) -> Ragged:
    return column if isinstance(column, Ragged) else Ragged.from_array(column)
