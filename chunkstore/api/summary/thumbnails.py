"""Small pictures of the rows that look like images, and of audio and video."""

import base64
import io
from typing import Any

import numpy as np

from chunkstore.api.summary.overlays import Overlay, coloured
from chunkstore.arrays.dtypes import is_bfloat16
from chunkstore.arrays.types import Values
from chunkstore.kinds.field import Field
from chunkstore.kinds.media import images
from chunkstore.kinds.timed import TimedKind
from chunkstore.tables.source import Source

_SIDE = 192
_LEAST_SIDE = 8
_CHANNELS = (1, 3, 4)
_MASK_VALUES = 32  # greys below this all look black


def may_hold_images(field: Field) -> bool:
    """Numbers may be pixels where two axes are long enough."""
    if field.handler.is_encoded:
        return field.handler.is_timed or field.handler.may_be_pictured(field)
    is_real = field.dtype.kind in "biuf" or is_bfloat16(field.dtype)
    return is_real and not field.sparse and _axes(field.shape) is not None


def thumbnail(value: Any, field: Field, overlay: Overlay | None = None, is_mask: bool = False) -> str | None:
    """One row as a data URL, or None where it is no picture. Images come encoded, to be decoded at a small scale."""
    if value is None:
        return None
    if field.handler.is_encoded:
        try:
            pixels = field.handler.picture(field, bytes(value), _SIDE)
            shape = images.check_encoded(bytes(value)) if overlay else pixels.shape[:2]
        except ValueError:
            return None
    else:
        pixels = np.atleast_3d(np.asarray(value).transpose(_axes(field.shape) or range(value.ndim)))
        shape = pixels.shape[:2]
    if not pixels.size or pixels.shape[2] not in _CHANNELS:
        return None
    step = max(1, max(pixels.shape[:2]) // (4 * _SIDE))
    pixels = pixels[::step, ::step]
    is_dark = pixels.dtype == np.uint8 and pixels.shape[2] == 1 and pixels.max() < _MASK_VALUES
    if is_mask:
        pixels = coloured(pixels[..., :1])
    elif is_dark or pixels.dtype != np.uint8:
        pixels = _stretched(pixels)
    picture = images.library("PIL.Image").fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    kind = "jpeg" if max(picture.size) > _SIDE // 2 and picture.mode != "RGBA" and not is_mask else "png"
    picture.thumbnail((_SIDE, _SIDE))
    picture = overlay.drawn_on(picture, shape) if overlay else picture
    return _data_url(picture, kind)


def sketch(source: Source, name: str, row: int) -> str | None:
    """A row of audio or video as a data URL of its waveform or a few frames, or None where it is null or empty."""
    kind, length = source.fields[name].handler, source.lengths(name, np.array([row])).item()
    assert isinstance(kind, TimedKind)
    pillow = images.library("PIL.Image")
    try:
        pixels = kind.sketch(lambda part: source.index(name, (row, part)), length, _SIDE) if length else None
    except ValueError:  # even that part is past the limit for one read
        return None
    if pixels is None or not pixels.size:
        return None
    picture = pillow.fromarray(pixels)
    picture.thumbnail((3 * _SIDE, _SIDE))
    return _data_url(picture, "png" if picture.getcolors(2) else "jpeg")


def _data_url(picture: Any, kind: str) -> str:
    picture.save(file := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _axes(shape: tuple[int | None, ...]) -> tuple[int, ...] | None:
    """The order that puts a row's axes as height, width and channels, or None where they are not those."""
    long = [size is None or size >= _LEAST_SIDE for size in shape]
    if long == [True, True]:
        return 0, 1
    if len(shape) == 3 and long[0] and long[1] and shape[2] in _CHANNELS:
        return 0, 1, 2
    if len(shape) == 3 and long[1] and long[2] and shape[0] in _CHANNELS:
        return 1, 2, 0
    return None


def _stretched(pixels: Values) -> Values:
    halves = pixels.astype(np.float64) / 2  # so that no difference overflows
    finite = np.isfinite(halves)
    low, high = (halves[finite].min(), halves[finite].max()) if finite.any() else (0, 0)
    shares: Values = (np.where(finite, halves, low) - low) / ((high - low) or 1)
    return (shares * 255).round().astype(np.uint8)
