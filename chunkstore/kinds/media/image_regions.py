"""Decoding a part of an image, with as little work on the rest as its format allows."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from chunkstore.arrays.types import Shape, Values
from chunkstore.kinds.field import Field
from chunkstore.kinds.image import decode_row, undecodable
from chunkstore.kinds.media import images

# What sets each EXIF orientation upright: whether to reverse the rows, to reverse the columns, and then to transpose.
_TURNS = {2: (0, 1, 0), 3: (1, 1, 0), 4: (1, 0, 0), 5: (0, 0, 1), 6: (1, 0, 1), 7: (1, 1, 1), 8: (0, 1, 1)}
_SEQUENTIAL_FRAMES, _SCAN, _END = (b"\xff\xc0", b"\xff\xc1"), b"\xff\xda", b"\xff\xd9"
_CONTEXT_ROWS = 2  # smoothing the colour of a row looks at the pair of rows below it


class Region(NamedTuple):
    """A rectangle of whole pixels."""

    top: int
    left: int
    height: int
    width: int

    def cut(self, pixels: Values) -> Values:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]


class DecodedImage:
    """An image whose pixels are at hand. `size` is its height and width."""

    def __init__(self, pixels: Values) -> None:
        self._pixels = pixels
        self.size: Shape = pixels.shape[:2]

    def part(self, region: Region, least: tuple[int, int]) -> Values:
        return region.cut(self._pixels)


class UndecodedJpeg:
    """A grey or RGB JPEG of which only the header has been read. `size` is its height and width, when upright."""

    def __init__(self, name: str, field: Field, data: bytes, row: int, header: images.JpegHeader) -> None:
        self._name, self._field, self._data, self._row, self._header = name, field, data, row, header
        self._up, self._back, self._transposed = _TURNS.get(header.orientation, (0, 0, 0))
        self.size: Shape = header[1::-1] if self._transposed else header[:2]

    def part(self, region: Region, least: tuple[int, int]) -> Values:
        """A region of the upright image. It may come out smaller, down to the height and width `least`."""
        with suppress(ValueError):  # Pillow forgives more, and explains better
            part = self._stored_part(self._as_stored(region), (least[1], least[0]) if self._transposed else least)
            part = part[:: -1 if self._up else 1, :: -1 if self._back else 1]
            return part.swapaxes(0, 1) if self._transposed else part
        return region.cut(decode_row(self._name, self._field, self._data, self._row))

    def _as_stored(self, region: Region) -> Region:
        top, left, height, width = region
        if self._transposed:
            top, left, height, width = left, top, width, height
        top = self._header.height - top - height if self._up else top
        left = self._header.width - left - width if self._back else left
        return Region(top, left, height, width)

    def _stored_part(self, region: Region, least: tuple[int, int]) -> Values:
        divisor = images.reduction(region[2:], least)
        pixels = self._top_rows(region.top + region.height + _CONTEXT_ROWS * divisor, divisor)
        return region.cut(pixels) if divisor == 1 else _between_pixels(pixels, region, divisor, least)

    def _top_rows(self, count: int, divisor: int) -> Values:
        """simplejpeg cannot decode a region, but it stops after the last row that the header claims."""
        data, header, channels = self._data, self._header, _channels(self._field)
        if count < header.height and (at := _height_offset(data, header.channels)):
            shortened = data[:at] + count.to_bytes(2) + data[at + 2 :]
            # Not strict, since the bytes of the other rows are left over.
            return images.decode_jpeg(shortened, (count, header.width), channels, divisor, strict=False)
        return images.decode_jpeg(data, header[:2], channels, divisor)


def opened_row(name: str, field: Field, data: bytes, row: int) -> DecodedImage | UndecodedJpeg:
    """One row of an image component. It is decoded now unless a part of it can be decoded alone."""
    try:
        header = images.jpeg_header(data) if _channels(field) in (1, 3) else None
    except ValueError as error:
        raise undecodable(name, row, error) from None
    return UndecodedJpeg(name, field, data, row, header) if header else DecodedImage(decode_row(name, field, data, row))


def _channels(field: Field) -> int:
    return (*field.least_shape, 1)[2]


def _between_pixels(reduced: Values, region: Region, divisor: int, least: tuple[int, int]) -> Values:
    """A region of an image that has been made `divisor` times smaller. Rounding its edges would shift it off its masks.

    It is sampled straight to `least` where that skips no pixels.
    """
    cv2, sides = images.library("cv2"), zip(region[2:], least, strict=True)
    height, width = (target if side <= 2 * target * divisor else side // divisor for side, target in sides)
    down, across = region.height / height / divisor, region.width / width / divisor
    to_source = np.array(
        [[across, 0, region.left / divisor + (across - 1) / 2], [0, down, region.top / divisor + (down - 1) / 2]]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(reduced, to_source, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE))


def _height_offset(jpeg: bytes, channels: int) -> int | None:
    """Where the header gives the height, if the file is whole and one scan holds all of it, from the top down.

    With several scans, a decoder that is not strict might pass over damage to the later ones.
    """
    *segments, scan = images.jpeg_segments(jpeg)
    is_one_scan = jpeg.startswith(_SCAN, scan) and jpeg[scan + 4 : scan + 5] == bytes([channels])
    if not is_one_scan or jpeg.rfind(_END) < scan:
        return None
    return next((at + 5 for at in segments if jpeg.startswith(_SEQUENTIAL_FRAMES, at)), None)
