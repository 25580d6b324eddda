"""Cutting many boxes of one size along the chunks of an array, all at once."""

import math
from collections.abc import Iterator

import numpy as np

from chunkstore.arrays.chunks import Located
from chunkstore.arrays.runs import bounds_of_equal, expand
from chunkstore.arrays.types import Ints, Shape, Values

_MOST_PIECES = 1 << 18


class BoxPieces:
    """The part of each box in each chunk. Box `i` runs from `lows[i]` to `highs[i]`, and starts `out[places[i]]`.

    `chunks` has the coordinates of every chunk that they meet, once.
    """

    def __init__(self, lows: Ints, highs: Ints, places: Ints, chunk: Shape, out: Values) -> None:
        self._chunk, self._out = chunk, out
        firsts = lows // chunk
        met = np.where(highs > lows, (highs - 1) // chunk - firsts + 1, 0)
        counts = met.prod(axis=1)
        boxes = np.arange(len(lows)).repeat(counts)
        numbers = firsts[boxes] + unravel(expand(np.zeros_like(counts), counts), met[boxes])
        order = np.lexsort(numbers.T[::-1])
        boxes, numbers = boxes[order], numbers[order]
        is_new = np.ones(len(boxes), bool)
        is_new[1:] = (numbers[1:] != numbers[:-1]).any(axis=1)
        self._bounds = bounds_of_equal(is_new.cumsum())
        self.chunks: Ints = numbers[is_new]
        origins, lows = numbers * chunk, lows[boxes]
        starts, stops = np.maximum(lows, origins), np.minimum(highs[boxes], origins + chunk)
        self._places = places[boxes]
        self._edges = np.stack([starts - origins, stops - origins, starts - lows, stops - lows], axis=1)

    def copy(self, which: Ints, located: Located) -> None:
        """Copy the pieces out of those of `chunks`."""
        out, counts = self._out, self._bounds[which + 1] - self._bounds[which]
        mine = expand(self._bounds[which], counts)
        pieces = zip(self._places[mine].tolist(), self._edges[mine].tolist(), strict=True)
        for at, count in enumerate(counts.tolist()):
            values = located.values(at, self._chunk, out.dtype)
            for _, (place, (start, stop, low, high)) in zip(range(count), pieces, strict=False):
                out[place, *map(slice, low, high)] = values[*map(slice, start, stop)]


def pieces_of_boxes(lows: Ints, highs: Ints, chunk: Shape, out: Values) -> Iterator[BoxPieces]:
    """In lots of bounded size, with boxes from neighbouring rows together, since those share chunks."""
    most = math.prod((size + 2 * n - 2) // n for size, n in zip(out.shape[1:], chunk, strict=True))
    order, step = lows[:, 0].argsort(kind="stable"), max(1, _MOST_PIECES // max(most, 1))
    for at in range(0, len(order), step):
        places = order[at : at + step]
        yield BoxPieces(lows[places], highs[places], places, chunk, out)


def unravel(numbers: Ints, shapes: Ints) -> Ints:
    """As `np.unravel_index`, with a shape for each number, and a row of coordinates for each in the result."""
    coordinates = np.empty_like(shapes)
    for axis in reversed(range(shapes.shape[1])):
        numbers, coordinates[:, axis] = np.divmod(numbers, shapes[:, axis])
    return coordinates
