"""Patches that cover their rows."""

from typing import Any

import numpy as np

from chunkstore.arrays.boxes import unravel
from chunkstore.arrays.types import Ints, Shape
from chunkstore.support.arguments import whole_number
from chunkstore.views.cutting.crops import axes_given


class PatchGrid:
    """Corners `stride` apart, in row-major order. The last along each axis is moved back, flush with the edge."""

    def __init__(self, sizes: Shape, stride: Any) -> None:
        given = [n for n in axes_given(stride)[0] if n is not None] if np.iterable(stride) else [stride] * len(sizes)
        if len(given) != len(sizes):
            raise ValueError(f"stride must be one number, or one for each of the cropped axes {sizes}, not {stride!r}.")
        self._sizes, self.stride = sizes, tuple(whole_number("stride", n, 1) for n in given)

    def counts(self, extents: Ints) -> Ints:
        """How many patches cover each row, given the lengths of its cropped axes."""
        return np.asarray(self._along_axes(extents).prod(axis=1))

    def corners(self, numbers: Ints, extents: Ints) -> Ints:
        """Those of the patches with these numbers in their rows."""
        steps = unravel(numbers, self._along_axes(extents))
        return np.asarray(np.minimum(steps * self.stride, self._last(extents)))

    def _last(self, extents: Ints) -> Ints:
        return np.asarray(np.maximum(extents - self._sizes, 0))

    def _along_axes(self, extents: Ints) -> Ints:
        return 1 - -self._last(extents) // self.stride
