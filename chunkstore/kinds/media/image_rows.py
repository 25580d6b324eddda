"""From image files and Pillow images to the rows of a Field, keeping their numbers or saying what is lost."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.kinds.field import Field
from chunkstore.kinds.media import images
from chunkstore.kinds.media.image_headers import ImageHeader, ImagePage, header_of
from chunkstore.kinds.media.image_pages import pages_of, with_channels, with_orientation
from chunkstore.support.warn import warn


class FittedImage(bytes):
    """An encoded image to store as it is. The user has already been warned of whatever its Field does not read."""


class CheckedImage(FittedImage):
    """A FittedImage that has also passed `check_encoded`, for a component of any height and width."""


class Loss(enum.Enum):
    """Something that reading as 8-bit pixels loses, and advice on how to keep it."""

    DEPTH = (
        "has 16-bit, signed or floating-point samples, which read as 8 bits: those of 16 are divided by 256",
        'use a Field of their type, such as Field((None, None), "uint16")',
    )
    BANDS = "has more bands than are read", "use a Field with as many channels, and no image codec"
    PAGES = (
        "has several pages or frames, of which only the first is read",
        "use a Field of (pages, height, width, channels)",
    )
    PALETTE = (
        "has a palette of colours, and reads as their shades of grey, not as its class numbers",
        "give the Field classes",
    )
    ORIENTATION = (
        "is a JPEG whose orientation is only in XMP, or far from its start, so it is not turned as other images are",
        "turn it first with PIL.ImageOps.exif_transpose",
    )
    ALPHA = "has an alpha channel or a transparent colour, which is not read", "use a Field with 4 channels"

    def told_of(self, image: str, in_folder: bool = False) -> str:
        fact, way_out = self.value
        return f"{image} {fact}. To keep that, {'pass exact=True (--exact), or ' if in_folder else ''}{way_out}."


@dataclass(frozen=True)
class ImageFit:
    """How one image file is read for a Field. Methods raise a ValueError if it cannot be."""

    data: bytes
    header: ImageHeader
    field: Field
    exact: bool = False

    @classmethod
    def of(cls, data: bytes, field: Field, exact: bool = False) -> "ImageFit":
        return cls(data, header_of(data), field, exact)

    @property
    def is_stack(self) -> bool:
        """Whether the first axis of a row is the pages."""
        shape, pages = self.field.shape, self.header.pages
        if len(shape) != 3 or not self.field.handler.is_array:
            return len(shape) == 4
        return (shape[2] or 0) > 4 and (pages[0].is_plain or pages[0].channels == 1)

    @property
    def channels(self) -> int | None:
        return 1 if len(self.field.shape) - self.is_stack == 2 else self.field.shape[-1]

    @property
    def _has_classes(self) -> bool:
        """Whether the Field wants one class number for each pixel."""
        is_single = all(page.channels == 1 or page.has_palette for page in self.header.pages)
        return self.field.classes is not None and (self.channels == 1 or (self.channels is None and is_single))

    def _keeps_numbers(self, page: ImagePage) -> bool:
        """Whether the page's own numbers are wanted, and differ from its 8-bit pixels."""
        if not page.is_plain:
            return self.exact or self.field.classes is not None or self.field.dtype != np.uint8 or self.is_stack
        if self._has_classes:
            return page.has_palette or page.top != 255 or page.channels > 1
        return page.has_palette and self.exact and self.channels == 1

    def losses(self, all_pages: bool = False) -> Iterator[Loss]:
        """What the first of `rows` leaves out, or with `all_pages` all of them."""
        header, page = self.header, self.header.pages[0]
        if (len(header.pages) > 1 or header.lacks_pages) and not (all_pages or self.is_stack):
            yield Loss.PAGES
        if header.ignored_turn and not self.exact:
            yield Loss.ORIENTATION
        is_kept = self._keeps_numbers(page)
        if not page.is_plain and page.dtype != np.uint8 and not is_kept:
            yield Loss.DEPTH
        elif not page.is_plain and header.is_tiff and (not is_kept or page.channels > (self.channels or page.channels)):
            yield Loss.BANDS
        if page.has_palette and self.channels == 1 and not is_kept and is_coloured(images.opened(self.data)):
            yield Loss.PALETTE

    def rows(self, all_pages: bool = False, recode: bool = False) -> Iterator[FittedImage | Values]:
        """The row of the first page or, with `all_pages`, of each. A stack is one row.

        For an image Field, a row is the file itself wherever that reads as it should, and otherwise a PNG. With
        `recode`, it is in the Field's own codec.
        """
        field, header, turn = self.field, self.header, self.header.ignored_turn
        if header.lacks_pages and (all_pages or self.is_stack):
            raise ValueError("it is cut short, or some pages have no header. If tifffile reads it, save it with that")
        is_plain = header.pages[0].is_plain
        if len(field.shape) not in (2, 3, 4) or (is_plain and self.channels not in (1, 3, 4, None)):
            raise ValueError(f"an image's height, width and channels do not fit the shape {field.shape}")
        data = with_orientation(self.data, turn) if turn and self.exact else self.data
        if self.is_stack:
            pages = [self._shaped(self._pixels(*one)) for one in pages_of(data, header)]
            if len({page.shape for page in pages}) > 1:
                raise ValueError("its pages differ in shape. With exact=True and no Field, each is a row")
            yield np.stack(pages)
        elif (all_pages and len(header.pages) > 1) or self._keeps_numbers(header.pages[0]):
            for page, decoded in pages_of(data, header if all_pages else header._replace(pages=header.pages[:1])):
                yield self._row(self._pixels(page, decoded), recode and not self._keeps_numbers(page))
        elif recode or not field.handler.is_media:
            yield self._row(images.decode(data, self.channels), recode)
        else:
            yield FittedImage(data)

    def _row(self, pixels: Values, recode: bool) -> FittedImage | Values:
        field = self.field
        if not field.handler.is_media:
            return self._shaped(pixels)
        if (strays := pixels[pixels != pixels.clip(0, 255).round()] if pixels.dtype != np.uint8 else pixels[:0]).size:
            raise ValueError(
                f"it holds {strays[0]}, which uint8 cannot. Use a Field of {pixels.dtype} and no image codec"
            )
        codec, level = (field.compress, field.compresslevel) if recode else ("png", 0.5)
        return FittedImage(images.encode(pixels.astype(np.uint8, copy=False), codec, level))

    def _shaped(self, pixels: Values) -> Values:
        return pixels[..., 0] if len(self.field.shape) - self.is_stack == 2 and pixels.shape[2] == 1 else pixels

    def _pixels(self, page: ImagePage, decoded: Any) -> Values:
        if page.is_plain and not self._keeps_numbers(page):
            return images.pixels_of(decoded, self.channels)
        if page.has_palette and decoded.mode in ("P", "PA"):
            return np.asarray(decoded.getchannel(0))[..., None]
        samples = images.pixels_of(decoded, None) if page.is_plain else decoded
        if self._has_classes:
            samples = _class_numbers(samples)
        if page.is_plain and page.top != 255:
            return np.asarray((samples * (page.top / 255)).round().astype(np.uint8))
        return with_channels(samples, self.channels)


def _class_numbers(samples: Values) -> Values:
    if samples.shape[2] > 2 and (samples[..., 1:3] != samples[..., :1]).any():
        raise ValueError("it holds colours and has no palette, so it has no class numbers. Map its colours to classes")
    return samples[..., :1]


def is_coloured(picture: Any) -> bool:
    """Whether a Pillow image uses a colour of its palette that is not grey."""
    with images.as_damage():
        palette = np.reshape(picture.getpalette() or [], (-1, 3))
        used = palette[np.flatnonzero(picture.getchannel(0).histogram()[: len(palette)])]
    return bool((used != used[:, :1]).any())


def file_as_row(
    data: bytes, field: Field, name: str, exact: bool = False, recode: bool = False
) -> FittedImage | Values:
    """An image file as one row, with a warning for whatever that leaves out."""
    fit = ImageFit.of(data, field, exact)
    row = next(fit.rows(recode=recode))
    if not isinstance(data, FittedImage):
        name_losses(fit, name, is_whole=isinstance(row, bytes) and row == data)
    return row


def name_losses(fit: ImageFit, name: str, is_whole: bool) -> None:
    """Warn of what the component `name` does not read. `is_whole` is whether it stores the file itself."""
    for loss in fit.losses():
        if not (loss is Loss.DEPTH and is_whole and _fills_16_bits(fit)):
            warn(loss.told_of(f"An image for {name!r}"))


def _fills_16_bits(fit: ImageFit) -> bool:
    """Whether an image uses its 16-bit range, and so looks the same in 8 bits. A mask or a scan would turn black."""
    return fit.header.pages[0].dtype == np.uint16 and bool(images.decode(fit.data, 3).max() >= 128)


def picture_as_pixels(picture: Any, field: Field, name: str | None) -> Any:
    """A Pillow image with the Field's channels, if it has any. With no `name`, nothing is warned of."""
    if name:
        note_pages(picture)
    channels, bands = field.shape[-1] if len(field.shape) == 3 else 0, len(picture.getbands())
    if channels not in (1, 3, 4, None) or (field.dtype != np.uint8 and bands > 1 and channels in (bands, None)):
        return picture
    has_classes, is_deep = field.classes is not None, picture.mode[0] in "IF"
    if has_classes and (channels == 1 or (channels is None and bands == 1)):
        is_numbered = bands == 1 or picture.mode == "PA"
        return _class_numbers(np.atleast_3d(picture) if is_numbered else images.pixels_of(picture, 3))
    if is_deep and (has_classes or field.dtype != np.uint8):
        return with_channels(np.atleast_3d(picture), channels)
    if name and (is_deep or (channels == 1 and picture.mode in ("P", "PA") and is_coloured(picture))):
        warn((Loss.DEPTH if is_deep else Loss.PALETTE).told_of(f"An image for {name!r}"))
    return images.pixels_of(picture, channels)


def note_pages(picture: Any) -> None:
    """Warn of a Pillow image that is still at the first of several pages."""
    if picture.format != "MPO" and getattr(picture, "is_animated", False) and not picture.tell():
        warn(
            "A Pillow image has several pages or frames, of which only the first is stored. Give a copy() of each "
            "page that you want, or the file's bytes and a Field of (pages, height, width, channels)."
        )
