"""`max_side`: making large images smaller as they are converted, and their boxes with them."""

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.columns.batches import object_array
from chunkstore.columns.nulls import each_row
from chunkstore.importers.base import Batch, Contents, listed
from chunkstore.kinds.base import AsStored
from chunkstore.kinds.encoded import is_raw
from chunkstore.kinds.field import Field
from chunkstore.kinds.media import images
from chunkstore.kinds.media.image_headers import header_of
from chunkstore.kinds.media.image_rows import FittedImage, file_as_row
from chunkstore.support.threads import run_all, usable_cores

#: The attribute of a component of pixel boxes that names their images.
BOXES_OF = "boxes_of"
_JPEG_LEVEL = 0.9
_MOST_MASK_COLOURS = 256
_IN_PIXELS = re.compile(
    r"(?i)box|keypoint|landmark|polygon|segm|mask|depth|objects|annotation|width|height|\b[xy]_?m(in|ax)|json$"
)


class _Shrunk(NamedTuple):
    row: Any
    #: The new width and height over the old ones.
    scale: tuple[float, float] = (1, 1)


def with_max_side(source: Contents, max_side: int, has_level: Callable[[str, Field], bool]) -> Contents:
    """The source with no image higher or wider than `max_side`. `has_level` says if the user chose a quality."""
    if not source.images:
        raise ValueError(
            f"max_side shrinks images, but none of {listed(source.fields, 10)} holds any. If one holds image files as "
            'bytes, give it Field((None, None, 3), "uint8", compress="jpeg").'
        )
    fields = dict(source.fields)
    shrinkers = {}
    for name in source.images:
        field = fields[name] = _with_smaller_shape(source.fields[name], max_side)
        level = field.compresslevel if has_level(name, field) or field.compresslevel != Field().compresslevel else None
        shrinkers[name] = _Shrinker(name, field, max_side, level)
    owners = {name: attrs.get(BOXES_OF) for name, attrs in source.component_attrs.items()}
    boxes = {name: owner for name, owner in owners.items() if isinstance(owner, str) and owner in shrinkers}
    for name in boxes:
        if fields[name].shape[-1:] != (4,) or fields[name].dtype.kind != "f":
            raise ValueError(f'max_side cannot scale {name!r}, a {fields[name]}. Give it Field((None, 4), "float32").')
    notes = list(source.notes)
    others = (name for name in fields if name not in boxes and name not in shrinkers)
    if doubtful := [name for name in others if _IN_PIXELS.search(name) or fields[name].shape[:2] == (None, None)]:
        notes.append(
            f"max_side does not change {listed(doubtful, 10)}. Any positions, sizes or masks there fit the images as "
            "they were before they were shrunk."
        )
    parts = [replace(part, read=partial(_batches, part.read, shrinkers, boxes)) for part in source.parts]
    return replace(source, fields=fields, parts=parts, notes=notes)


def _with_smaller_shape(field: Field, max_side: int) -> Field:
    """Encoded images that all have one size still do."""
    if not field.has_image_codec:
        return field
    height, width, *channels = field.shape
    if height and width:
        return field.replace(shape=(*_smaller_size(height, width, max_side), *channels))
    return field.replace(shape=(None, None, *channels)) if height or width else field


def _smaller_size(height: int, width: int, max_side: int) -> tuple[int, int]:
    """The nearest size of the same proportions that fits, which for a small image is its own."""
    scale = min(max_side / max(height, width, 1), 1)
    return max(round(height * scale), min(height, 1)), max(round(width * scale), min(width, 1))


def _batches(
    read: Callable[[], Iterator[Batch]], shrinkers: Mapping[str, "_Shrinker"], boxes: Mapping[str, str]
) -> Iterator[Batch]:
    for batch in read():
        results = {
            name: run_all([partial(shrinker.shrink, row) for row in _rows(batch[name])], usable_cores())
            for name, shrinker in shrinkers.items()
        }
        changed = {name: object_array([one.row for one in shrunk]) for name, shrunk in results.items()}
        yield batch | changed | {name: _scaled(batch[name], results[owner]) for name, owner in boxes.items()}


def _rows(column: Any) -> list[Any]:
    """Image files or arrays, and None for a null."""
    column = column.rows if isinstance(column, AsStored) else column
    if is_raw(column):
        return [row if row is None else FittedImage(row.tobytes()) for row in column]
    return list(each_row(column))


def _scaled(boxes: Any, images: Sequence[_Shrunk]) -> Values:
    pairs = zip(each_row(boxes), images, strict=True)
    return object_array([row if row is None else (row * np.tile(one.scale, 2)).astype(row.dtype) for row, one in pairs])


@dataclass(frozen=True)
class _Shrinker:
    """What may be a mask takes the nearest pixel, since a blend of two class numbers is a third class."""

    name: str
    field: Field
    max_side: int
    level: float | None

    def shrink(self, row: Any) -> _Shrunk:
        if not isinstance(row, bytes | np.ndarray):
            return _Shrunk(row)
        if isinstance(row, bytes) and not row:  # a row that was never written
            return _Shrunk(np.zeros(self.field.least_shape, self.field.dtype))
        try:
            if isinstance(row, bytes) and not (isinstance(row, FittedImage) and self.field.has_image_codec):
                row = file_as_row(row, self.field, self.name)
            return self._file(row) if isinstance(row, bytes) else self._array(row)
        except ValueError as error:
            raise ValueError(f"Cannot shrink an image of {self.name!r}: {error}.") from None

    def _file(self, data: bytes) -> _Shrunk:
        header = header_of(data)
        if max(header.pages[0].height, header.pages[0].width) <= self.max_side:
            return _Shrunk(data)
        if header.jpeg and not self.field.classes:
            height, width = images.check_encoded(data, header.jpeg)
            size = _smaller_size(height, width, self.max_side)
            row = self._encoded(_averaged(images.decode(data, header.jpeg.channels, size), size))
        else:
            with images.as_damage():
                picture = images.upright(images.opened(data))
            height, width = picture.height, picture.width
            size = _smaller_size(height, width, self.max_side)
            row = self._picture(picture, size)
        return _Shrunk(FittedImage(row), (size[1] / width, size[0] / height))

    def _picture(self, picture: Any, size: tuple[int, int]) -> bytes:
        pillow = images.library("PIL.Image")
        if picture.mode in ("P", "I;16"):  # whose numbers would be lost as 8-bit colours
            rows, columns = map(_nearest, (picture.height, picture.width), size)
            small = pillow.fromarray(np.asarray(picture)[rows[:, None], columns])
            if picture.mode == "P":
                small.putpalette(picture.getpalette(None), picture.palette.mode)
            small.save(file := io.BytesIO(), "PNG", transparency=picture.info.get("transparency"))
            return file.getvalue()
        pixels = images.pixels_of(picture, None)
        if self._may_be_mask(pixels):
            return images.encode(_picked(pixels, size), "png", Field().compresslevel)
        return self._encoded(_averaged(pixels, size))

    def _encoded(self, pixels: Values) -> bytes:
        if self.field.compress == "png" or pixels.shape[2] == 4:
            return images.encode(pixels, "png", self.field.compresslevel)
        return images.encode(pixels, "jpeg", _JPEG_LEVEL if self.level is None else self.level)

    def _array(self, row: Values) -> _Shrunk:
        """A row is a stack of pages if it has four axes, or its Field is such as (None, 512, 512)."""
        shape = self.field.shape
        is_stack = row.ndim == 4 or (row.ndim == 3 and shape[0] is None and None not in shape[1:] and row.shape[2] > 4)
        pages = [np.atleast_3d(page) for page in (row if is_stack else [row])]
        height, width = pages[0].shape[:2] if pages else (0, 0)
        if (size := _smaller_size(height, width, self.max_side)) == (height, width):
            return _Shrunk(row)
        small = np.stack([(_picked if self._may_be_mask(page) else _averaged)(page, size) for page in pages])
        small = small.reshape(*row.shape[: int(is_stack)], *size, *row.shape[2 + is_stack :])
        return _Shrunk(small, (size[1] / width, size[0] / height))

    def _may_be_mask(self, pixels: Values) -> bool:
        if self.field.classes or pixels.shape[2] == 1:
            return True
        if pixels.dtype != np.uint8 or pixels.shape[2] > 4:
            return False
        return images.library("PIL.Image").fromarray(pixels).getcolors(_MOST_MASK_COLOURS) is not None


def _nearest(old: int, new: int) -> Values:
    """For each new pixel along an axis, the old one under its centre."""
    return (2 * np.arange(new) + 1) * old // (2 * new)


def _picked(pixels: Values, size: tuple[int, int]) -> Values:
    rows, columns = map(_nearest, pixels.shape[:2], size)
    return pixels[rows[:, None], columns]


def _averaged(pixels: Values, size: tuple[int, int]) -> Values:
    """Each new pixel is the mean of the area that it covers."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 4:  # Pillow keeps the colour of hidden pixels out of the mean
        pillow = images.library("PIL.Image")
        return np.asarray(pillow.fromarray(pixels).resize(size[::-1], pillow.Resampling.BOX))
    cv2 = images.library("cv2")
    is_native = pixels.dtype in (np.uint8, np.uint16, np.int16, np.float32, np.float64)
    # OpenCV averages at most four channels at once.
    groups = (pixels[..., at : at + 4] for at in range(0, pixels.shape[2], 4))
    small = np.dstack([
        cv2.resize(np.ascontiguousarray(group, None if is_native else float), size[::-1], interpolation=cv2.INTER_AREA)
        for group in groups
    ])  # fmt: skip
    return (small if is_native or pixels.dtype.kind == "f" else small.round()).astype(pixels.dtype, copy=False)
