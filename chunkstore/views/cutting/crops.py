"""Cutting boxes of one shape out of one component's rows."""

import math
from typing import Any

import numpy as np

from chunkstore.arrays.runs import equal_runs
from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.columns.nulls import has_mask, is_masked, split_nulls, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.field import Field
from chunkstore.kinds.numbers import cast_values
from chunkstore.support.arguments import whole_number
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source
from chunkstore.views.cutting.boxes import read_boxes


class Crop:
    """`shape` gives the first axes of the box, or after `...` the last. Any other axis, or one that is None, is whole.

    `axes` are the cropped axes and `sizes` their lengths. A *corner* has a start for each of them. With `pad`, that
    value fills the part of a box that lies past the end of its row.
    """

    def __init__(self, name: str, field: Field, shape: Any, pad: Any = None) -> None:
        given, is_trailing = axes_given(shape)
        given = [None if n is None else whole_number("Each axis of a patch", n, 1) for n in given]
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
        self._pad = None if pad is None else _pad_value(name, self.field, pad)

    def empty(self, count: int, allocate: Allocate = np.empty) -> Values:
        return allocate((count, *self.field.least_shape), self.field.dtype)

    def check_room(self, shapes: Ints, rows: Ints) -> None:
        """Unless they are padded, rows of those shapes must all hold a box."""
        if self._pad is None and (is_small := self._is_small(shapes)).any():
            at = is_small.argmax()
            raise ValueError(
                f"Row {rows[at]} of {self._name!r} has the shape {tuple(shapes[at].tolist())}, which is too small for "
                f"a patch of {self.field.shape}. Give pad a value for it, take smaller patches, or filter() such rows "
                "out."
            )

    def cut(self, column: Any, rows: Ints, corners: Ints) -> Values:
        """A box from each of those rows of a column. That of a null row is masked."""
        if not has_mask(column):
            return self._boxes(as_ragged(column), rows, corners, self._pad)
        if is_masked(column):
            mask = self._boxes(Ragged.from_array(np.ma.getmaskarray(column)), rows, corners, False)
            boxes, valid = self._boxes(Ragged.from_array(column.data), rows, corners, self._pad), ~mask
            if self._pad is not None:  # the padding of a null is null too
                valid = np.asarray(split_nulls(np.ma.MaskedArray(boxes, mask), self.field.null_axes)[1])
            masked: Values = with_nulls(boxes, valid, self.field.fill)
            return masked
        valid = column.valid[rows]
        return self._among_nulls(self._boxes(column, rows[valid], corners[valid], self._pad), valid)

    def read(
        self, source: Source, rows: Ints, corners: Ints, shapes: Ints, valid: Values, reading: ReadOptions
    ) -> Values:
        """A box from each of those stored rows, which have those `shapes`. Only the chunks under them are read."""
        lows, shapes = self._lows(corners)[valid], shapes[valid]
        boxes = read_boxes(source, self._name, rows[valid], lows, self.field.least_shape, reading)
        for at in np.flatnonzero(self._is_small(shapes)).tolist():
            for axis in self.axes:
                boxes[at].swapaxes(0, axis)[shapes[at, axis] :] = self._pad
        return self._among_nulls(boxes, valid) if self.field.nullable else boxes

    def _is_small(self, shapes: Ints) -> Values:
        return np.asarray((shapes[:, self.axes] < self.sizes).any(axis=1))

    def _lows(self, corners: Ints) -> Ints:
        """Where each box starts along every axis."""
        lows = np.zeros((len(corners), len(self.field.shape)), np.int64)
        lows[:, self.axes] = corners
        return lows

    def _among_nulls(self, present: Values, valid: Values) -> Values:
        boxes = present
        if not valid.all():
            boxes = np.zeros((len(valid), *self.field.least_shape), self.field.dtype)
            boxes[valid] = present
        masked: Values = with_nulls(boxes, valid, self.field.fill)
        return masked

    def _boxes(self, column: Ragged, rows: Ints, corners: Ints, pad: Any) -> Values:
        box, is_small = self.field.least_shape, self._is_small(column.shapes[rows])
        if len(rows) and not is_small.any():
            return self._inner_boxes(column, rows, corners)
        boxes, lows = np.empty((len(rows), *box), column.dtype), self._lows(corners)
        if not is_small.all():
            boxes[~is_small] = self._inner_boxes(column, rows[~is_small], corners[~is_small])
        for at in np.flatnonzero(is_small).tolist():
            part = column[rows[at]][*map(slice, lows[at], lows[at] + box)]
            boxes[at] = pad
            boxes[at][*map(slice, part.shape)] = part
        return boxes

    def _inner_boxes(self, column: Ragged, rows: Ints, corners: Ints) -> Values:
        """Boxes that lie wholly inside their rows are copied a line at a time."""
        box, last, shapes = self.field.least_shape, self.axes[-1], column.shapes[rows]
        strides = np.ones_like(shapes)
        strides[:, :-1] = shapes[:, :0:-1].cumprod(axis=1)[:, ::-1]
        starts = (column.offsets[rows] + (corners * strides[:, self.axes]).sum(axis=1))[:, None]
        for axis in range(last):
            starts = (starts[:, :, None] + strides[:, axis, None, None] * np.arange(box[axis])).reshape(len(rows), -1)
        return equal_runs(column.values, starts.reshape(-1), math.prod(box[last:])).reshape(len(rows), *box)


def axes_given(shape: Any) -> tuple[list[Any], bool]:
    """The entries of a patch's shape, and whether they are for the last axes."""
    given = list(shape) if np.iterable(shape) else [shape]
    is_trailing = bool(given) and given[0] is Ellipsis
    return given[is_trailing:], is_trailing


def as_ragged(column: Values | Ragged) -> Ragged:
    return column if isinstance(column, Ragged) else Ragged.from_array(column)


def shapes_in(column: Values | Ragged) -> tuple[Ints, Values]:
    """The shape of each row of a column, and whether it has one, which a null among rows that vary does not."""
    if not isinstance(column, Ragged):
        return np.tile(column.shape[1:], (len(column), 1)), np.ones(len(column), bool)
    valid = split_nulls(column)[1]
    return column.shapes, np.ones(len(column), bool) if valid is None else valid


def _pad_value(name: str, field: Field, pad: Any) -> Values:
    if np.ndim(pad) or (isinstance(pad, bool) and field.dtype != bool):
        raise ValueError(f"pad is the one value that fills {name!r}, such as 0, or a dict of those; not {pad!r:.80}.")
    return cast_values(name, field, pad, "padding ")
