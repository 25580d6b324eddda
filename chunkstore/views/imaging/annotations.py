"""Masks and boxes, moved as their images are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.types import Allocate, Shape, Values
from chunkstore.columns.batches import Column
from chunkstore.columns.nulls import split_nulls, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.field import Field
from chunkstore.kinds.image import decode_row
from chunkstore.kinds.media.image_regions import Region
from chunkstore.views.imaging.resampling import crop_region, nearest


class Framing(NamedTuple):
    """How one row is cropped and flipped. `shape` is the height and width of its image, and has a 0 if it has none."""

    row: int
    shape: Shape
    crop: str | None
    draws: Sequence[float]
    mirrored: bool

    def region(self, shape: Shape, size: tuple[int, int]) -> Region:
        """What is kept of an image or a mask of that height and width, on its way to `size`."""
        return crop_region(self.crop, shape, size, self.draws)


class Masks:
    """A component with a value for each pixel of the images. `field` describes it at its new `size`."""

    def __init__(self, name: str, stored: Field, size: tuple[int, int]) -> None:
        if not (stored.handler.is_array or stored.has_image_codec) or len(stored.shape) < 2 or None in stored.shape[2:]:
            raise ValueError(
                f"{name!r} cannot be a mask, since it is {stored}. A mask is an array or an image of shape "
                "(height, width), or (height, width, channels) with a fixed number of channels."
            )
        self._name, self._stored, self._size = name, stored, size
        self.field = Field(
            (*size, *stored.shape[2:]),
            stored.dtype,
            classes=stored.classes,
            dims=stored.dims,
            nullable=stored.nullable,
            null_axes=stored.null_axes and max(2, stored.null_axes),
            fill=stored.fill,
        )

    def moved(self, column: Any, framings: Sequence[Framing], allocate: Allocate) -> Column:
        """`column` holds files, if the masks are images."""
        field = self.field
        masks, valid = split_nulls(column, field.null_axes)
        out = allocate((len(framings), *field.least_shape), field.dtype)
        for slot, mask, framing in zip(out, masks, framings, strict=True):
            if self._stored.has_image_codec:
                mask = decode_row(self._name, self._stored, mask.tobytes(), framing.row)
            slot[...] = self._moved(mask, framing) if mask.size else 0
        if valid is not None and field.null_axes:
            flags, valid = valid, np.empty(out.shape[: valid.ndim], bool)
            for slot, given, framing in zip(valid, flags, framings, strict=True):
                slot[...] = self._moved(given, framing)
        return out if valid is None else with_nulls(out, valid, field.fill)

    def _moved(self, mask: Values, framing: Framing) -> Values:
        shape = mask.shape[:2]
        if shape != framing.shape and all(framing.shape):
            raise ValueError(
                f"Row {framing.row} of {self._name!r} has the height and width {shape}, but its image, read upright, "
                f"has {framing.shape}. Replace that mask with one of the image's size."
            )
        return nearest(framing.region(shape, self._size).cut(mask), self._size, framing.mirrored)


class Boxes:
    """A component with the corners x0, y0, x1, y1 of boxes in the images. `field` describes it once they are moved."""

    def __init__(self, name: str, stored: Field, size: tuple[int, int]) -> None:
        is_numbers = stored.handler.is_array and stored.dtype.kind in "iuf"
        if not is_numbers or len(stored.shape) > 2 or stored.shape[-1:] != (4,):
            raise ValueError(
                f"{name!r} cannot be boxes, since it is {stored}. Boxes are numbers of shape (n, 4) or (4,), with the "
                "corners x0, y0, x1, y1 in pixels."
            )
        if stored.null_axes == len(stored.shape):
            raise ValueError(f"Single corners of {name!r} may be null, so they cannot be moved. Fill them with map().")
        self._name, self._size = name, size
        dtype = np.float64 if stored.dtype == np.float64 else np.float32
        self.field = Field(stored.shape, dtype, dims=stored.dims, nullable=stored.nullable, null_axes=stored.null_axes)

    def moved(self, column: Any, framings: Sequence[Framing], allocate: Allocate) -> Column:
        plain, valid = split_nulls(column, self.field.null_axes)
        rows = plain if isinstance(plain, Ragged) else Ragged.from_array(plain)
        corners = self._moved(rows.values.reshape(-1, 4), np.diff(rows.offsets) // 4, framings)
        out: Column
        if isinstance(plain, Ragged):
            out = Ragged.trusted(corners.astype(self.field.dtype).reshape(-1), rows.offsets, rows.shapes)
        else:
            out = allocate(plain.shape, self.field.dtype)
            out[...] = corners.reshape(plain.shape)
        return out if valid is None else with_nulls(out, valid)

    def _moved(self, corners: Values, counts: Values, framings: Sequence[Framing]) -> Values:
        owners, (height, width) = np.repeat(np.arange(len(framings)), counts), self._size
        if (is_reversed := (corners[:, 2:] < corners[:, :2]).any(axis=1)).any():
            at = is_reversed.argmax()
            raise ValueError(
                f"Row {framings[owners[at]].row} of {self._name!r} has the box {corners[at].tolist()}, which ends "
                "before it starts. Boxes are x0, y0, x1, y1. If these are x, y, width, height, convert them with map()."
            )
        nothing = Region(0, 0, 0, 0)
        regions = [one.region(one.shape, self._size) if all(one.shape) else nothing for one in framings]
        kept = np.array(regions, np.float64).reshape(-1, 4)[owners]
        origins, extents = kept[:, [1, 0, 1, 0]], kept[:, [3, 2, 3, 2]]
        moved: Values = (corners - origins).clip(0, extents) * (width, height, width, height) / extents.clip(1)
        mirrored = np.array([one.mirrored for one in framings], bool)[owners]
        moved[mirrored, ::2] = width - moved[mirrored, 2::-2]
        return moved
