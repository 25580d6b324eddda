"""Encoded images: checking, decoding and encoding. Everything here reads an image upright."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.support.extras import require

MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")  # none of which runs another program
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
ORIENTATION = 0x0112
# How Pillow sets an image of each EXIF orientation upright: those that keep its height and width, and the others.
_TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM"}
_QUARTER_TURNS = {5: "TRANSPOSE", 6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}
_PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error)
_PNG_ORIENTATIONS = (b"eXIf", b"XML:com.adobe.xmp", b"Raw profile type exif")  # a chunk's type, and keys of text
_OTHER_FORMATS = {
    "AVIF": rb"....ftypavi[fs]",
    "HEIC": rb"....ftyp(he[iv][cx]|m[is]f1)",
    "JPEG XL": rb"\xff\x0a|....JXL ",
    "JPEG 2000": rb"....jP  |\xff\x4f\xff\x51",
    "OpenEXR": rb"v/1\x01",
    "DICOM": rb".{128}DICM",
    "PDF": rb"%PDF-",
}


class JpegHeader(NamedTuple):
    """The height and width are as stored. The orientation is 1 unless there is EXIF near the start."""

    height: int
    width: int
    channels: int
    orientation: int
    has_exif: bool


@cache
def library(name: str) -> Any:
    return require(name, "images")


def check_encoded(data: bytes, known: JpegHeader | None = None) -> tuple[int, int]:
    """Return an image's height and width. Raises a ValueError if it is no image, cut short or too large."""
    if header := known or jpeg_header(data):
        if data.endswith(b"\xff\xd9") or 0 < data.rfind(b"\xff\xda") < data.rfind(b"\xff\xd9"):
            return (header.width, header.height) if header.orientation in _QUARTER_TURNS else header[:2]
    elif data.startswith(b"\x89PNG") and data.endswith(b"IEND\xaeB`\x82") and not _may_be_turned(data):
        width, height = opened(data).size
        return height, width
    height, width, _ = decode(data, 3).shape
    return height, width


def _may_be_turned(png: bytes) -> bool:
    at = 8
    while at < len(png):
        if png.startswith(_PNG_ORIENTATIONS[0], at + 4) or png.startswith(_PNG_ORIENTATIONS[1:], at + 8):
            return True
        at += 12 + int.from_bytes(png[at : at + 4])
    return False


def decode(data: bytes, channels: int | None, least: tuple[int, int] = (0, 0)) -> Values:
    """Return height x width x channels of uint8. With `channels` None, they are as stored: 1, 3 or 4.

    With `least`, a JPEG may be decoded at a smaller scale, but not to below that height and width.
    """
    if channels in (1, 3) and (header := jpeg_header(data)) and header.orientation == 1:
        with suppress(ValueError):  # Pillow accepts more files, and gives better errors
            return decode_jpeg(data, header[:2], channels, reduction(header[:2], least))
    return _decode_with_pillow(data, channels)


def reduction(size: tuple[int, int], least: tuple[int, int]) -> int:
    """By how much a JPEG's decoder may divide that height and width, and still give `least`."""
    # Scales such as 5/8 have no vectorised code, and take longer than the full size.
    return next((n for n in (8, 4, 2) if all(least) and size[0] >= n * least[0] and size[1] >= n * least[1]), 1)


def decode_jpeg(data: bytes, size: tuple[int, int], channels: int, divisor: int, **options: bool) -> Values:
    """A grey or RGB JPEG of that height and width, as it is stored and `divisor` times smaller."""
    height, width = (-(-n // divisor) if divisor > 1 else 0 for n in size)
    space = "RGB" if channels == 3 else "GRAY"
    image: Values = library("simplejpeg").decode_jpeg(data, space, min_height=height, min_width=width, **options)
    return image


def encode(image: Values, codec: str, level: float) -> bytes:
    """Encode height x width x channels of uint8 as "jpeg" or "png"."""
    height, width, channels = image.shape
    check_pixels(height, width)
    if channels not in ((1, 3) if codec == "jpeg" else _MODES) or not image.size:
        raise ValueError(f"{codec} cannot hold an image of shape {image.shape}")
    if codec == "jpeg":
        space, sampling = ("RGB", "420" if level < 0.9 else "444") if channels == 3 else ("GRAY", "Gray")
        quality = max(1, round(100 * level))
        return bytes(library("simplejpeg").encode_jpeg(np.ascontiguousarray(image), quality, space, sampling))
    file = io.BytesIO()
    picture = library("PIL.Image").fromarray(image[..., 0] if channels == 1 else image)
    picture.save(file, "PNG", compress_level=round(9 * level))
    return file.getvalue()


def is_picture(value: Any) -> bool:
    """Whether this is a Pillow image."""
    return hasattr(value, "getbands")


def pixels_of(picture: Any, channels: int | None) -> Values:
    """A Pillow image as height x width x channels of uint8. With `channels` None, they are its own: 1, 3 or 4."""
    if picture.mode.startswith("I"):  # Pillow would clip 16 bits to 255 rather than scale them
        picture = library("PIL.Image").fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
    channels = channels or {"1": 1, "L": 1, "RGBA": 4}.get(picture.mode, 3)
    return np.array(picture.convert(_MODES[channels])).reshape(picture.height, picture.width, channels)


def jpeg_header(data: bytes) -> JpegHeader | None:
    """None for anything but a grey or RGB JPEG."""
    if not data.startswith(b"\xff\xd8"):
        return None
    try:
        height, width, space, _ = library("simplejpeg").decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    check_pixels(height, width)
    if space in ("CMYK", "YCCK"):
        return None
    has_exif = data.rfind(b"Exif\0\0", 0, 1 << 17) >= 0  # in half the time of find()
    orientation = opened(data).getexif().get(ORIENTATION, 1) if has_exif else 1
    return JpegHeader(height, width, 1 if space == "Gray" else 3, orientation, has_exif)


def jpeg_segments(data: bytes) -> list[int]:
    """Where each segment of a JPEG's header starts, and lastly where they end: at the first scan, if they are sound."""
    starts = [at := 2]
    while data[at : at + 1] == b"\xff" and data[at + 1 : at + 2] != b"\xda":
        starts.append(at := at + 2 + int.from_bytes(data[at + 2 : at + 4]))
    return starts


def opened(data: bytes) -> Any:
    """A Pillow image of which only the header has been read."""
    pillow = library("PIL.Image")
    try:
        image = pillow.open(io.BytesIO(data), formats=_FORMATS)
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        raise ValueError(f"the image is past the limit of {MAX_PIXELS:,} pixels") from None
    except _PILLOW_ERRORS:
        raise ValueError(_why_unreadable(data)) from None
    check_pixels(image.height, image.width)
    return image


def _why_unreadable(data: bytes) -> str:
    for name, signature in _OTHER_FORMATS.items():
        if re.match(signature, data, re.DOTALL):
            return f"it is in the format {name}, which is not read. Save it as one of {', '.join(_FORMATS)}"
    if data.startswith((b"II*\0", b"MM\0*")):
        return "it is a TIFF that is damaged, or whose bands or type make no 8-bit picture, which exact=True converts"
    return f"the bytes are not an image in any of {', '.join(_FORMATS)}"


@contextmanager
def as_damage() -> Iterator[None]:
    try:
        yield
    except (*_PILLOW_ERRORS, TypeError, KeyError) as error:
        raise ValueError(f"the image is cut short or damaged ({error})") from None


def orientation_of(picture: Any) -> int | None:
    """By its EXIF or else its XMP. None if it is upright."""
    orientation = picture.getexif().get(ORIENTATION)
    return int(orientation) if orientation in _TURNS | _QUARTER_TURNS else None


def upright(picture: Any) -> Any:
    """Decode a Pillow image, and turn it. exif_transpose would also write the other tags, and fail on some."""
    check_pixels(picture.height, picture.width)
    picture.load()
    turn = (_TURNS | _QUARTER_TURNS).get(orientation_of(picture) or 1)
    return picture.transpose(library("PIL.Image").Transpose[turn]) if turn else picture


def _decode_with_pillow(data: bytes, channels: int | None) -> Values:
    picture = opened(data)
    with as_damage():
        return pixels_of(upright(picture), channels)


def check_pixels(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"an image of {height} x {width} is past the limit of {MAX_PIXELS:,} pixels")
