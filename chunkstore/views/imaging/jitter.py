"""Random changes of brightness, contrast and saturation."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.kinds.media import images

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in JPEG and Pillow


class Jitter:
    """Each strength `s` gives a factor between `1 - s`, or 0 if that is more, and `1 + s`."""

    def __init__(self, strengths: Any) -> None:
        given: list[Any] = list(strengths) if np.iterable(strengths) else []
        if len(given) != 3 or not all(isinstance(one, numbers.Real) and 0 <= float(one) < math.inf for one in given):
            raise ValueError(
                "jitter must be (brightness, contrast, saturation), each a number from 0 up, such as (0.4, 0.4, 0.4), "
                f"not {strengths!r:.80}."
            )
        self._ranges = [(max(0.0, 1 - float(one)), 1 + float(one)) for one in given]

    def apply(self, image: Values, draws: Sequence[float]) -> None:
        """Change an image in place, by three numbers from 0 to 1. Integers are clipped after each step.

        The last of two or four channels is alpha, and stays as it is.
        """
        cv2, channels = images.library("cv2"), math.prod(image.shape[2:])
        luma = _LUMA if channels > 2 else (1.0,)
        pairs = zip(self._ranges, draws, strict=True)
        brightness, contrast, saturation = (low + draw * (high - low) for (low, high), draw in pairs)
        if brightness != 1:
            cv2.transform(image, _blend(channels, brightness, [0.0] * len(luma), 0.0), image)
        if contrast != 1:
            grey = sum(weight * mean for weight, mean in zip(luma, cv2.mean(image), strict=False))
            cv2.transform(image, _blend(channels, contrast, [0.0] * len(luma), grey), image)
        if saturation != 1 and channels > 2:
            cv2.transform(image, _blend(channels, saturation, luma, 0.0), image)


def _blend(channels: int, factor: float, weights: Sequence[float], level: float) -> Values:
    """The affine map that multiplies by `factor` each colour's distance from a grey: `weights @ colours + level`."""
    rest = 1 - factor
    towards_grey = [rest * weight for weight in weights] + [0.0] * (channels - len(weights)) + [rest * level]
    rows = [towards_grey.copy() if at < len(weights) else [0.0] * (channels + 1) for at in range(channels)]
    for at, row in enumerate(rows):
        row[at] += factor if at < len(weights) else 1
    return np.array(rows)
