"""The order of the values of an array that is stored in tiles.

Tiles follow one another in row-major order, and so do the values in each. Those at the far edges are cut short, not
padded, so an array has as many values in tiles as it has otherwise. The tiles that cover a box, laid end to end, are
that box in tiles.
"""

import math
from collections.abc import Iterator

import numpy as np

from chunkstore.arrays.types import Ints, Shape, Values

_PIECE_BYTES = 4 << 20


def in_tiles(array: Values, tile: Shape, axis: int = 0) -> Iterator[Values]:
    """The array's flat values in tiles, a few megabytes at a time. Along the axes before `axis` it is one tile long."""
    if array.nbytes <= _PIECE_BYTES or axis == array.ndim:
        flat = np.empty(array.size, array.dtype)
        for tiles, part in _matching_views(flat, array, tile):
            tiles[...] = part
        yield flat
        return
    step = max(1, _PIECE_BYTES * array.shape[axis] // (array.nbytes * tile[axis])) * tile[axis]
    for start in range(0, array.shape[axis], step):
        yield from in_tiles(_along(array, axis, start, start + step), tile, axis + 1)


def from_tiles(flat: Values, tile: Shape, out: Values) -> Values:
    """Fill `out` from its values in tiles, and return it."""
    for tiles, part in _matching_views(flat, out, tile):
        part[...] = tiles
    return out


def runs_of_tiles(shape: Shape, tile: Shape, low: Shape, high: Shape) -> tuple[Ints, Ints]:
    """The starts and counts of the values of a box, whose edges are those of tiles, in an array of that shape."""
    starts, depths = np.zeros(1, np.int64), np.ones(1, np.int64)
    for axis in range(len(shape) - 1):
        origins = np.arange(low[axis], high[axis], tile[axis])
        starts = (starts[:, None] + depths[:, None] * origins * math.prod(shape[axis + 1 :])).reshape(-1)
        depths = (depths[:, None] * np.minimum(tile[axis], shape[axis] - origins)).reshape(-1)
    return starts + depths * low[-1], depths * (high[-1] - low[-1])


def _matching_views(flat: Values, array: Values, tile: Shape, axis: int = 0) -> Iterator[tuple[Values, Values]]:
    """Views of the same values in both, one pair for each shape of tile. Their axes count tiles, and then values.

    On the way, the axes before `axis` have been split so already: `flat` has their counts and then one flat axis.
    """
    if axis == len(tile):
        tiles = flat.reshape(array.shape)
        if array.strides[-1] == array.itemsize:  # NumPy copies a short line far faster as one item
            line = np.dtype((np.void, array.shape[-1] * array.itemsize))
            tiles, array = tiles.view(line), array.view(line)
        yield tiles, array
        return
    length, at = array.shape[2 * axis], 2 * axis
    if not array.size:
        return
    unit, whole = flat.shape[-1] // length, length - length % tile[axis]
    for start, stop in (0, whole), (whole, length):
        if size := min(tile[axis], stop - start):
            count, part = (stop - start) // size, _along(array, at, start, stop)
            part = part.reshape(*part.shape[:at], count, size, *part.shape[at + 1 :])  # splitting an axis never copies
            tiles = flat[..., start * unit : stop * unit].reshape(*flat.shape[:-1], count, size * unit)
            order = [*range(axis), at, *range(axis, at), *range(at + 1, part.ndim)]
            yield from _matching_views(tiles, part.transpose(order), tile, axis + 1)


def _along(array: Values, axis: int, start: int, stop: int) -> Values:
    return array[(slice(None),) * axis + (slice(start, stop),)]
