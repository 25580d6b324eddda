"""What an image file holds, told from its header: its pages, and the channels and type of each."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.types import DType
from chunkstore.kinds import images

_UINT8, _UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_CHANNELS = {0: 1, 2: 3, 4: 4, 6: 4}  # by colour type; grey with alpha reads as RGBA
_PNM_TOP = re.compile(rb"P[2356](?:(?:\s|#[^\n]*\n)+(\d+)){3}")
#: The channels of a TIFF's colours, by its photometric interpretation.
_TIFF_COLOURS = {0: 1, 1: 1, 2: 3, 3: 1, 5: 4, 6: 3, 8: 3}
_HEAD = 1 << 20


class Page(NamedTuple):
    """A page or a frame. Its height and width are as stored, before any turn."""

    height: int
    width: int
    channels: int
    dtype: DType = _UINT8
    #: Whether it reads as 8-bit grey, RGB or RGBA with nothing lost.
    is_plain: bool = True
    #: Whether its samples are places in a palette. `channels` are then those of its colours.
    has_palette: bool = False
    #: The sample that reads as 255.
    top: int = 255
    #: Its place in the file, which may also hold thumbnails.
    place: int = 0

    @property
    def nbytes(self) -> int:
        return self.height * self.width * self.channels * self.dtype.itemsize


class Header(NamedTuple):
    pages: tuple[Page, ...]
    is_tiff: bool = False
    #: An orientation that `images.decode` does not apply: that of a JPEG with no EXIF near its start.
    ignored_turn: int | None = None
    #: Whether there are further pages, which cannot be reached.
    lacks_pages: bool = False


def header_of(data: bytes) -> Header:
    """Raises a ValueError if the bytes are no image."""
    if jpeg := images.jpeg_header(data):
        is_hinted = jpeg.orientation == 1 and any(data.find(mark, 0, _HEAD) >= 0 for mark in _marks(jpeg))
        turn = images.orientation_of(images.opened(data)) if is_hinted else None
        return Header((Page(jpeg.height, jpeg.width, jpeg.channels),), ignored_turn=turn)
    if data.startswith(_TIFF):
        with suppress(_UnreadableTiffError):  # Pillow may forgive it, and otherwise explains
            return _tiff_header(data)
    picture = images.opened(data)
    with images.as_damage():
        frames = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)  # a photograph and its previews
    page = _first_page(picture, data)
    if frames > 1 and page.has_palette:  # each frame may have a palette of its own, and is drawn over the last
        page = page._replace(has_palette=False)
    return Header(tuple(page._replace(place=place) for place in range(frames)))


def _marks(jpeg: images.JpegHeader) -> tuple[bytes, ...]:
    return () if jpeg.has_exif else (b"tiff:Orientation", b"Exif\0\0")


def _first_page(picture: Any, data: bytes) -> Page:
    colours = 1 if picture.mode in ("1", "L", "I", "I;16", "F") else 3
    channels = 4 if picture.has_transparency_data else colours
    page = Page(picture.height, picture.width, channels, has_palette=picture.mode == "P")
    if picture.format == "PNG" and data[24] == 16:
        return page._replace(channels=_PNG_CHANNELS[data[25]], dtype=_UINT16, is_plain=False)
    if picture.mode == "F":
        return page._replace(dtype=np.dtype(np.float32), is_plain=False)
    if top := _PNM_TOP.match(data):
        return page._replace(top=int(top[1])) if int(top[1]) < 256 else page._replace(dtype=_UINT16, is_plain=False)
    bits = 1 if picture.mode == "1" else data[24] if picture.format == "PNG" else 8
    return page._replace(top=2**bits - 1)


class _UnreadableTiffError(ValueError):
    pass


@contextmanager
def tiff_file(data: bytes) -> Iterator[Any]:
    try:
        with images.library("tifffile").TiffFile(io.BytesIO(data)) as tiff:
            yield tiff
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # tifffile and its codecs have errors of many kinds
        raise _UnreadableTiffError(f"the image is cut short or damaged ({error})") from None


def _tiff_header(data: bytes) -> Header:
    with tiff_file(data) as tiff:
        found = [(place, page.aspage()) for place, page in enumerate(tiff.pages)]
        pages = [_tiff_page(page, place) for place, page in found if not place or not (page.is_reduced or page.is_mask)]
        link = tiff.pages.next_page_offset
        is_cut = data[link : link + tiff.tiff.offsetsize] != bytes(tiff.tiff.offsetsize)
        # ImageJ writes the planes of a large stack end to end, and describes only the first.
        is_packed = len(found) == 1 and (tiff.is_imagej or tiff.is_shaped) and tiff.series[0].size > found[0][1].size
    for page in pages:
        images.check_pixels(page.height, page.width)
    return Header(tuple(pages), is_tiff=True, lacks_pages=is_cut or is_packed)


def _tiff_page(page: Any, place: int) -> Page:
    colours, samples = _TIFF_COLOURS.get(page.photometric, 0), page.samplesperpixel
    has_alpha = samples == colours + 1 and tuple(page.extrasamples) != (0,)  # 0 is a band of some other kind
    bits = int(np.max(page.bitspersample))
    if bits > 8 or page.sampleformat != 1 or not (samples == colours or has_alpha):
        return Page(page.imagelength, page.imagewidth, samples, page.dtype.newbyteorder("="), False, place=place)
    has_palette = page.photometric == 3
    channels = 4 if has_alpha else 3 if has_palette or colours > 1 else 1
    return Page(page.imagelength, page.imagewidth, channels, _UINT8, True, has_palette, 2**bits - 1, place)
