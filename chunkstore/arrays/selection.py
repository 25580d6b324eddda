"""A NumPy index, normalised once and then cut along chunk boundaries."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.types import Ints, Shape, Values


class ChunkSlice(NamedTuple):
    """The part of a selection in one chunk: `values.transpose(axes)[inside]` matches `block[outside]`."""

    chunk: Shape
    inside: tuple[Any, ...]
    outside: tuple[Any, ...]


class Selection:
    """Points along some axes, crossed with a range along each of the others.

    The selected values form a *block* of shape `(points, *ranges)`, which `to_result` arranges as NumPy would.
    `points` and `ranges` are keyed by axis.
    """

    def __init__(self, key: Any, shape: Shape) -> None:
        items = [_normalised(item) for item in (key if isinstance(key, tuple) else (key,))]
        used = sum(map(_axes_used, items))
        ellipses = sum(item is Ellipsis for item in items)
        if ellipses > 1:
            raise IndexError("An index can have only one ellipsis ('...').")
        if used > len(shape):
            raise IndexError(f"Too many indices: {used} were given for the shape {shape}.")
        self.ranges: dict[int, range] = {}
        self.points: dict[int, Ints] = {}
        self._kept: list[int] = []
        point_shapes: list[Shape] = []
        point_places: list[tuple[int, int]] = []
        axis = 0
        for place, item in enumerate(items if ellipses else [*items, Ellipsis]):
            if item is None:
                self._kept.append(1)
            elif item is Ellipsis or isinstance(item, slice):
                for part in [slice(None)] * (len(shape) - used) if item is Ellipsis else [item]:
                    self.ranges[axis] = range(*part.indices(shape[axis]))
                    self._kept.append(len(self.ranges[axis]))
                    axis += 1
            else:
                point_places.append((place, len(self._kept)))
                if isinstance(item, int):
                    _check_bounds(item, item, axis, shape[axis])
                    self.ranges[axis] = range(item % shape[axis], item % shape[axis] + 1)
                else:
                    point_shapes.append(self._add_points(item, axis, shape))
                axis += _axes_used(item)
        self._point_shape = _broadcast(point_shapes)
        for axis, points in self.points.items():
            fits = points.shape == self._point_shape
            self.points[axis] = (points if fits else np.broadcast_to(points, self._point_shape)).reshape(-1)
        # NumPy leaves the points' axes in place if their indices are adjacent, and otherwise puts them first.
        adjacent = point_places and point_places[-1][0] - point_places[0][0] == len(point_places) - 1
        self._at = point_places[0][1] if adjacent else 0
        self.shape = (*self._kept[: self._at], *self._point_shape, *self._kept[self._at :])
        self.block_shape = (math.prod(self._point_shape), *map(len, self.ranges.values()))
        self.axes = (*self.points, *self.ranges)
        self._is_scalar = not self.shape and not ellipses

    def _add_points(self, item: Values, axis: int, shape: Shape) -> Shape:
        if item.dtype != bool:
            self.points[axis] = points = item.astype(np.int64)
            if item.size:
                _check_bounds(low := int(item.min()), int(item.max()), axis, shape[axis])
                if low < 0:
                    points[points < 0] += shape[axis]
            return item.shape
        if item.shape != shape[axis : axis + item.ndim]:
            raise IndexError(f"A mask of shape {item.shape} does not match {shape} from axis {axis}.")
        if item.ndim:
            self.points.update(enumerate(item.nonzero(), axis))
        return (int(np.count_nonzero(item)),)

    def along(self, axis: int) -> Ints:
        """The coordinates selected along one axis."""
        if axis in self.points:
            return self.points[axis]
        return np.arange(self.ranges[axis].start, self.ranges[axis].stop, self.ranges[axis].step)

    def from_rows(self, read: Callable[[Ints], Values]) -> Values:
        """The block, cut from whole rows, which `read` is asked for once."""
        points, ranges = dict(self.points), dict(self.ranges)
        if 0 in points:
            rows, points[0] = np.unique(points[0], return_inverse=True)
        else:
            rows, ranges[0] = self.along(0), range(len(ranges[0]))
        slices = [slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges.values()]
        picked = read(rows).transpose(self.axes)[*points.values(), *slices]
        block = picked if points else picked[None][: self.block_shape[0]]
        return np.ascontiguousarray(block)

    def to_result(self, block: Values) -> Any:
        count = len(self._point_shape)
        result = block.reshape((*self._point_shape, *self._kept))
        if count and self._at:
            result = np.ascontiguousarray(np.moveaxis(result, range(count), range(self._at, self._at + count)))
        return result[()] if self._is_scalar else result

    def to_block(self, value: Values) -> Values:
        """Broadcast a value to be assigned, and arrange it as a block. Raises a ValueError if it does not fit."""
        extra = value.ndim - len(self.shape)
        if extra > 0 and value.shape[:extra] == (1,) * extra:
            value = value.reshape(value.shape[extra:])
        count = len(self._point_shape)
        spread = np.broadcast_to(value, self.shape)
        return np.moveaxis(spread, range(self._at, self._at + count), range(count)).reshape(self.block_shape)

    def pieces(self, chunk: Shape) -> Iterator[ChunkSlice]:
        if 0 in self.block_shape:
            return
        cuts = [_cut(span, chunk[axis]) for axis, span in self.ranges.items()]
        unsorted = sorted(range(len(chunk)), key=self.axes.__getitem__)
        for numbers, inside, outside in self._point_groups(chunk):
            for parts in itertools.product(*cuts):
                coordinates = (*numbers, *(part[0] for part in parts))
                yield ChunkSlice(
                    tuple(coordinates[i] for i in unsorted),
                    (*inside, *(part[1] for part in parts), ...),
                    (outside, *(part[2] for part in parts), ...),
                )

    def _point_groups(self, chunk: Shape) -> Iterator[tuple[list[int], list[Ints], Any]]:
        if not self.points:
            yield [], [], 0
            return
        numbers = np.stack([points // chunk[axis] for axis, points in self.points.items()])
        flat = np.ravel_multi_index(tuple(numbers), tuple(numbers.max(axis=1) + 1))
        order = np.argsort(flat, kind="stable")  # of two values for one point, the later is assigned last
        for start, stop in itertools.pairwise(bounds_of_equal(flat[order]).tolist()):
            group = order[start:stop]
            inside = [points[group] % chunk[axis] for axis, points in self.points.items()]
            yield numbers[:, group[0]].tolist(), inside, group


def _normalised(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
        return item
    if isinstance(item, np.ndarray) and hasattr(item, "mask") and np.ma.is_masked(item):
        if item.dtype != bool:
            raise IndexError("Some of these indices are masked. Leave them out with .compressed().")
        item = np.ma.filled(item, False)  # a comparison with a null holds for no row
    try:
        array = np.asarray(item)
    except ValueError:
        array = np.empty((), object)
    if not array.size and not isinstance(item, np.ndarray):
        return array.astype(np.int64)
    if array.dtype.kind in "iu":
        return array if array.ndim else int(array)
    if array.dtype == bool:
        return array
    if not array.ndim and hasattr(item, "__index__") and not isinstance(item, np.ndarray):
        return operator.index(item)
    raise IndexError(
        f"Cannot index with {item!r:.80}. Use integers, slices, '...', None, or arrays of integers or booleans."
    )


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, np.ndarray) and item.dtype == bool else 1


def _check_bounds(low: int, high: int, axis: int, size: int) -> None:
    if low < -size or high >= size:
        raise IndexError(f"Index {high if high >= size else low} is out of bounds for axis {axis} with size {size}.")


def _broadcast(shapes: list[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes) if shapes[1:] else next(iter(shapes), ())
    except ValueError:
        raise IndexError(f"Index arrays of the shapes {shapes} cannot be broadcast together.") from None


def _cut(span: range, size: int) -> list[tuple[int, slice, slice]]:
    """For each chunk that a range meets: its number, the slice inside it, and the matching slice of the range."""
    cuts, at = [], 0
    while at < len(span):
        number, first = divmod(span[at], size)
        room = size - 1 - first if span.step > 0 else first
        count = min(room // abs(span.step) + 1, len(span) - at)
        stop = first + count * span.step
        cuts.append((number, slice(first, stop if stop >= 0 else None, span.step), slice(at, at + count)))
        at += count
    return cuts
