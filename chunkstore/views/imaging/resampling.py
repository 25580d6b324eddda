"""Choosing the part of an image to keep, and bringing it to a size. The results are frozen."""

import math
from collections.abc import Sequence

import numpy as np

from chunkstore.arrays.types import Shape, Values
from chunkstore.kinds.media import images
from chunkstore.kinds.media.image_regions import Region
from chunkstore.support.arguments import whole_number
from chunkstore.tables.source import Source

_CROPS = (None, "center", "random_resized")
_AREAS = (0.08, 1.0)
_RATIOS = (3 / 4, 4 / 3)
_TYPES = (np.uint8, np.uint16, np.float32)
_CHANNELS = ((), (1,), (2,), (3,), (4,))
#: How many random numbers a crop takes: ten tries, each with an area, a ratio and a corner.
CROP_DRAWS = 40
#: The shortest side of a random crop, as a share of the image's shorter side.
LEAST_SIDE = math.sqrt(_AREAS[0] * _RATIOS[0])


def checked_size(source: Source, name: str, size: Sequence[int], crop: str | None) -> tuple[int, int]:
    """Return the height and width, having checked that the component can be cropped and resized to them."""
    source.check_names([name])
    field = source.fields[name]
    if crop not in _CROPS:
        raise ValueError(f"crop must be one of {_CROPS}, not {crop!r}.")
    if np.shape(size) != (2,):
        raise ValueError(f"The size must be (height, width), not {size!r}.")
    if field.dtype not in _TYPES or field.sparse or len(field.shape) < 2 or field.shape[2:] not in _CHANNELS:
        raise ValueError(
            f"Cannot resize {name!r}, which is {field}. Images are uint8, uint16 or float32, of shape "
            '(height, width) or (height, width, 1 to 4 channels). Store encoded ones with compress="jpeg".'
        )
    if field.null_axes:
        raise ValueError(f"Single pixels of {name!r} may be null, so it cannot be resized. Fill them with map().")
    images.library("cv2")
    return whole_number("height", size[0], 1), whole_number("width", size[1], 1)


def crop_region(crop: str | None, shape: Shape, size: tuple[int, int], draws: Sequence[float]) -> Region:
    """What `crop` keeps of an image of that height and width. A random one uses `CROP_DRAWS` numbers from 0 to 1."""
    height, width = shape
    if crop is None:
        return Region(0, 0, height, width)
    for at in range(0, CROP_DRAWS if crop == "random_resized" else 0, 4):
        area, ratio, down, across = draws[at : at + 4]
        pixels = height * width * (_AREAS[0] + area * (_AREAS[1] - _AREAS[0]))
        ratio = _RATIOS[0] * (_RATIOS[1] / _RATIOS[0]) ** ratio
        tall, wide = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < tall <= height and 0 < wide <= width:
            return Region(round(down * (height - tall)), round(across * (width - wide)), tall, wide)
    scale = min(height / size[0], width / size[1])
    tall, wide = (max(1, round(scale * n)) for n in size)
    return Region((height - tall) // 2, (width - wide) // 2, tall, wide)


def resample(pixels: Values, out: Values) -> None:
    """Stretch an image bilinearly over `out`, which is contiguous and has its type and channels."""
    resize, (height, width) = images.library("cv2").resize, out.shape[:2]
    # Bilinear sampling skips pixels past a factor of two, which shows as aliasing. Halving first averages them,
    # in a fifth of the time of INTER_AREA.
    while pixels.shape[0] > 2 * height or pixels.shape[1] > 2 * width:
        sides = zip(pixels.shape[1::-1], (width, height), strict=True)
        pixels = resize(pixels, tuple(-(-side // 2) if side > 2 * target else target for side, target in sides))
    resize(pixels, (width, height), out)


def nearest(values: Values, size: tuple[int, int], mirrored: bool) -> Values:
    """Stretch the first two axes to `size`. Each new pixel is the old one under its centre, so none is blended."""
    rows, columns = (np.arange(1, 2 * new, 2) * old // (2 * new) for old, new in zip(values.shape, size, strict=False))
    return np.asarray(values[rows].take(columns[::-1] if mirrored else columns, axis=1))
