"""Decoding any page of an image file upright, with the file's own numbers."""

import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.kinds.media import images
from chunkstore.kinds.media.image_headers import ImageHeader, ImagePage, tiff_file

_LUMA = (0.299, 0.587, 0.114)


def pages_of(data: bytes, header: ImageHeader) -> Iterator[tuple[ImagePage, Any]]:
    """Each page: as a Pillow image if it is plain, and otherwise as height x width x channels."""
    picture, deep = None, _deep_pages(data, header)
    for page in header.pages:
        if page.is_plain:
            picture = picture or images.opened(data)
            with images.as_damage():
                picture.seek(page.place)
                upright = images.upright(picture)
            yield page, upright
        else:
            yield page, next(deep)


def _deep_pages(data: bytes, header: ImageHeader) -> Iterator[Values]:
    pages = [page for page in header.pages if not page.is_plain]
    if not header.is_tiff:
        with images.as_damage():
            orientation = images.orientation_of(images.opened(data))
        yield from (_turned(_by_opencv(data, page), orientation) for page in pages)
        return
    with tiff_file(data) as tiff:
        for page in pages:
            stored = tiff.pages[page.place].aspage()
            if (samples := _by_tifffile(stored)) is not None:
                yield _turned(samples, stored.tags.valueof("Orientation"))
            elif page.channels == 1 or (
                page.channels in (3, 4) and stored.photometric == 2 and stored.planarconfig == 1
            ):
                yield _by_opencv(data, page)  # which turns a TIFF itself
            else:
                raise ImportError("This TIFF's compression needs a further package. Run: pip install imagecodecs")


def _by_tifffile(page: Any) -> Values | None:
    """Decode a page with tifffile. None if it lacks the codec, as it does for LZW without imagecodecs."""
    if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(page.chunked):  # the rest would read as zeros
        raise ValueError("it lists too few strips or tiles for its size")
    try:
        samples = page.asarray(squeeze=False, maxworkers=1)
    except (ValueError, ImportError, NotImplementedError) as error:
        if "imagecodecs" in str(error):
            return None
        raise
    planes, depth, height, width, channels = samples.shape
    if depth > 1:
        raise ValueError("one of its pages is a volume")
    return np.asarray(np.moveaxis(samples[:, 0], 0, -1).reshape(height, width, channels * planes))


def _by_opencv(data: bytes, page: ImagePage) -> Values:
    """Decode with OpenCV, since Pillow reduces 16-bit colour to 8 bits and rescales a PGM's values."""
    cv2, found = images.library("cv2"), []
    with suppress(cv2.error):
        span = (page.place, page.place + 1)
        found = cv2.imdecodemulti(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED, None, span)[1]
    if not found or found[0].dtype != page.dtype or np.atleast_3d(found[0]).shape[2] < page.channels:
        raise ValueError("the image is cut short or damaged")
    return np.asarray(np.atleast_3d(found[0])[..., [2, 1, 0, 3][: page.channels] if page.channels > 1 else [0]])


def _turned(samples: Values, orientation: int | None) -> Values:
    """Upright, given an EXIF orientation."""
    samples = samples.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else samples
    return samples[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def with_channels(samples: Values, channels: int | None) -> Values:
    """Grey, grey and alpha, RGB or RGBA as 1, 3 or 4 channels, with their type and scale. Others are left alone."""
    own = samples.shape[2]
    if channels == own or channels not in (1, 3, 4) or own > 4:
        return samples
    colours = samples[..., : 3 if own > 2 else 1]
    if channels == 1:
        if (colours == colours[..., :1]).all():
            return colours[..., :1]
        grey = (colours @ _LUMA)[..., None]
        return np.asarray((grey if samples.dtype.kind == "f" else grey.round()).astype(samples.dtype))
    colours = np.broadcast_to(colours, (*samples.shape[:2], 3))
    opaque = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
    alpha = samples[..., 1:] if own == 2 else np.full_like(samples[..., :1], opaque)
    return np.concatenate([colours, alpha], axis=2) if channels == 4 else colours


def with_orientation(jpeg: bytes, orientation: int) -> bytes:
    """The same JPEG with an EXIF segment that gives its orientation, where every reader looks for it."""
    exif = images.library("PIL.Image").Exif()
    exif[images.ORIENTATION] = orientation
    segment = exif.tobytes()
    at = 4 + int.from_bytes(jpeg[4:6]) if jpeg[2:4] == b"\xff\xe0" else 2  # a JFIF segment must stay first
    return b"".join([jpeg[:at], struct.pack(">HH", 0xFFE1, len(segment) + 2), segment, jpeg[at:]])
