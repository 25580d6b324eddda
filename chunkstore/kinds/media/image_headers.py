"""What an image file holds, told from its header: its pages, and the channels and type of each."""

import io
import operator
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.types import DType
from chunkstore.kinds.media import images

_UINT8, _UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_CHANNELS = {0: 1, 2: 3, 4: 4, 6: 4}  # by colour type; grey with alpha reads as RGBA
_SIMPLE_PNG = re.compile(rb"(?s)\x89PNG.{8}IHDR(?P<width>....)(?P<height>....)\x08(?P<colours>[\0\2\4\6])")
_PNG_EXTRAS = (b"acTL", b"tRNS")  # frames, and a transparent colour
_PNM_TOP = re.compile(rb"P[2356](?:(?:\s|#[^\n]*\n)+(\d+)){3}")
#: The channels of a TIFF's colours, by its photometric interpretation.
_TIFF_COLOURS = {0: 1, 1: 1, 2: 3, 3: 1, 5: 4, 6: 3, 8: 3}
_LEAST_FRAME_BYTES = 12


class ImagePage(NamedTuple):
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


class ImageHeader(NamedTuple):
    pages: tuple[ImagePage, ...]
    is_tiff: bool = False
    #: An orientation that `images.decode` does not apply, because the JPEG's EXIF is not near its start.
    ignored_turn: int | None = None
    #: Whether there are further pages, which cannot be reached.
    lacks_pages: bool = False
    jpeg: images.JpegHeader | None = None


def header_of(data: bytes) -> ImageHeader:
    """Raises a ValueError if the bytes are no image."""
    if jpeg := images.jpeg_header(data):
        metadata = b"" if jpeg.has_exif else data[: images.jpeg_segments(data)[-1]]
        is_hinted = b"tiff:Orientation" in metadata or b"Exif\0\0" in metadata
        turn = images.orientation_of(images.opened(data)) if is_hinted else None
        return ImageHeader((ImagePage(jpeg.height, jpeg.width, jpeg.channels),), ignored_turn=turn, jpeg=jpeg)
    if (png := _SIMPLE_PNG.match(data)) and all(data.find(name, 0, data.find(b"IDAT")) < 0 for name in _PNG_EXTRAS):
        # reading the header directly is far faster than Pillow
        height, width = int.from_bytes(png["height"]), int.from_bytes(png["width"])
        images.check_pixels(height, width)
        return ImageHeader((ImagePage(height, width, _PNG_CHANNELS[png["colours"][0]]),))
    if data.startswith(_TIFF):
        with suppress(_UnreadableTiffError):  # Pillow may still read it, and otherwise gives a better error
            return _tiff_header(data)
    picture = images.opened(data)
    with images.as_damage():
        # an MPO file's other frames are only previews
        frames = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)
    page = _first_page(picture, data)
    if frames > len(data) // _LEAST_FRAME_BYTES + 1:
        return ImageHeader((page,), lacks_pages=True)
    if frames > 1 and page.has_palette:  # each frame may have a palette of its own, and is drawn over the last
        page = page._replace(has_palette=False)
    return ImageHeader(tuple(page._replace(place=place) for place in range(frames)))


def _first_page(picture: Any, data: bytes) -> ImagePage:
    colours = 1 if picture.mode in ("1", "L", "I", "I;16", "F") else 3
    channels = 4 if picture.has_transparency_data else colours
    page = ImagePage(picture.height, picture.width, channels, has_palette=picture.mode == "P")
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


def _tiff_header(data: bytes) -> ImageHeader:
    with tiff_file(data) as tiff:
        found = [(place, page.aspage()) for place, page in enumerate(tiff.pages)]
        pages = [_tiff_page(page, place) for place, page in found if not place or not (page.is_reduced or page.is_mask)]
        if not pages:
            raise ValueError("it has no page")
        link = tiff.pages.next_page_offset
        is_cut = data[link : link + tiff.tiff.offsetsize] != bytes(tiff.tiff.offsetsize)
        # ImageJ writes the planes of a large stack end to end, and describes only the first.
        is_packed = len(found) == 1 and (tiff.is_imagej or tiff.is_shaped) and tiff.series[0].size > found[0][1].size
    for page in pages:
        images.check_pixels(page.height, page.width)
    return ImageHeader(tuple(pages), is_tiff=True, lacks_pages=is_cut or is_packed)


def _tiff_page(page: Any, place: int) -> ImagePage:
    height, width, samples = map(operator.index, (page.imagelength, page.imagewidth, page.samplesperpixel))
    colours = _TIFF_COLOURS.get(page.photometric, 0)
    has_alpha = samples == colours + 1 and tuple(page.extrasamples) != (0,)  # 0 is a band of some other kind
    bits = int(np.max(page.bitspersample))
    if bits > 8 or page.sampleformat != 1 or not (samples == colours or has_alpha):
        return ImagePage(height, width, samples, page.dtype.newbyteorder("="), False, place=place)
    has_palette = page.photometric == 3
    channels = 4 if has_alpha else 3 if has_palette or colours > 1 else 1
    return ImagePage(height, width, channels, _UINT8, True, has_palette, 2**bits - 1, place)
