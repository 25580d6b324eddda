"""The Field of some image files, and the rows that each file gives."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.types import DType, Values
from chunkstore.importers.base import Request
from chunkstore.kinds.field import Field
from chunkstore.kinds.media import images
from chunkstore.kinds.media.image_headers import ImageHeader
from chunkstore.kinds.media.image_rows import CheckedImage, ImageFit, Loss


class PageForm(NamedTuple):
    """What one page needs of a Field."""

    channels: int
    dtype: DType
    is_plain: bool
    has_palette: bool
    is_jpeg: bool
    is_one_of_many: bool


def forms_in(data: bytes, header: ImageHeader) -> set[PageForm]:
    is_jpeg, has_pages = data.startswith(b"\xff\xd8"), len(header.pages) > 1
    return {PageForm(p.channels, p.dtype, p.is_plain, p.has_palette, is_jpeg, has_pages) for p in header.pages}


class ImageTarget(NamedTuple):
    """Where an importer puts its images."""

    #: The one that the files' names suggest.
    codec: str
    name: str = "image"
    #: The component for their palettes, if they need one.
    palette: str = "palette"
    #: Whether a file may give a row for each page. It cannot where a row holds other things too, such as boxes.
    splits_pages: bool = False


@dataclass(frozen=True)
class ImagePlan:
    """How the files are read."""

    target: ImageTarget
    image: Field
    exact: bool
    #: Whether the user gave the Field.
    is_given: bool = False
    #: Whether images are encoded again, in the Field's codec.
    recode: bool = False
    #: Whether each page is a row, numbered by the component `page`.
    has_pages: bool = False
    #: Whether images are places in their palettes, which a component beside them holds.
    has_palettes: bool = False

    @classmethod
    def of(cls, forms: Collection[PageForm], target: ImageTarget, request: Request) -> "ImagePlan":
        given, exact, codec = request.fields.get(target.name), request.exact, target.codec
        has_pages = exact and target.splits_pages and any(form.is_one_of_many for form in forms)
        if given and given.dtype.kind in "USO":  # the files themselves
            return cls(target, Field((None, None, 3), "uint8", compress=codec), False, is_given=True)
        if given:
            recode = given.handler.is_media and given.compress != codec and not exact
            return cls(target, given, exact, True, recode, has_pages and len(given.shape) < 4)
        if not exact or not forms:
            return cls(target, Field((None, None, 3), "uint8", compress=codec), exact)
        are_masks = all(form.has_palette or (form.channels == 1 and not form.is_jpeg) for form in forms)
        has_palettes = are_masks and any(form.has_palette for form in forms)
        counts = {1} if has_palettes else {form.channels for form in forms}
        are_colours = (
            all(form.is_plain or form.channels in (1, 3) for form in forms) or counts <= {3, 4} or len(counts) < 2
        )
        shape = (None, None) if counts == {1} else (None, None, max(counts) if are_colours else None)
        if all(form.is_plain for form in forms):
            image = Field(shape, "uint8", compress="png" if has_palettes or 4 in counts else codec)
        else:
            image = Field(shape, np.result_type(*(form.dtype for form in forms)), compress="lz4")
        return cls(target, image, exact, has_pages=has_pages, has_palettes=has_palettes)

    @property
    def fields(self) -> dict[str, Field]:
        palette = {self.target.palette: Field((None, 4), "uint8", compress="lz4")} if self.has_palettes else {}
        return {self.target.name: self.image} | palette | ({"page": Field((), "int64")} if self.has_pages else {})

    def losses(self, fit: ImageFit) -> Iterator[Loss]:
        yield from fit.losses(self.has_pages)
        page = fit.header.pages[0]
        if not (self.exact or self.is_given) and page.channels == 4 and (page.is_plain or not fit.header.is_tiff):
            yield Loss.ALPHA

    def rows(self, fit: ImageFit) -> Iterator[dict[str, Any]]:
        """Raises a ValueError if the file is damaged, or does not suit the Field."""
        all_pages = self.has_pages or (self.exact and fit.header.lacks_pages)
        for number, row in enumerate(fit.rows(all_pages, self.recode)):
            if isinstance(row, bytes):
                images.check_encoded(row, fit.header.jpeg if row == fit.data else None)
            values: dict[str, Any] = {self.target.name: CheckedImage(row) if isinstance(row, bytes) else row}
            if self.has_palettes:
                values[self.target.palette] = _palette(fit, number)
            yield values | ({"page": number} if self.has_pages else {})


def _palette(fit: ImageFit, number: int) -> Values:
    """Red, green, blue and alpha for each place."""
    page = fit.header.pages[number]
    if not page.has_palette:
        return np.zeros((0, 4), np.uint8)
    picture = images.opened(fit.data)
    with images.as_damage():
        picture.seek(page.place)
        picture.apply_transparency()
        return np.array(picture.getpalette("RGBA"), np.uint8).reshape(-1, 4)
