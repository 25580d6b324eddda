"""Masks and boxes, drawn over the thumbnails of their images."""

import colorsys
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.api.summary.overview import Overview
from chunkstore.arrays.types import Shape, Values
from chunkstore.kinds.field import Field
from chunkstore.kinds.media import images
from chunkstore.views.imaging.resampling import nearest

_MASK_NAME = re.compile(r"mask|(?<![a-z])seg", re.IGNORECASE)
_MOST_BOXES = 500
# Hues a golden angle apart, so that classes with near numbers look least alike.
_COLOURS = (255 * np.array([colorsys.hsv_to_rgb((n - 1) * 0.618034 % 1, 0.85, 1) for n in range(256)])).astype(np.uint8)


def is_mask(name: str, field: Field) -> bool:
    """A whole number for each pixel, with classes or a name that says so."""
    is_plane = len(field.shape) >= 2 and field.shape[2:] in ((), (1,)) and field.dtype.kind in "biu"
    is_dense = field.handler.is_array or field.has_image_codec
    return is_plane and is_dense and bool(field.classes or _MASK_NAME.search(name))


def _is_boxes(name: str, field: Field) -> bool:
    is_numbers = field.handler.is_array and field.dtype.kind in "iuf"
    return is_numbers and "box" in name.lower() and len(field.shape) <= 2 and field.shape[-1:] == (4,)


def _is_labels(name: str, field: Field) -> bool:
    is_list = field.handler.is_array and len(field.shape) == 1 and field.dtype.kind in "iu"
    return is_list and bool(field.classes or "label" in name.lower())


def overlay_names(fields: Mapping[str, Field]) -> dict[str, str]:
    """The first component that looks like each of a "mask", "boxes" and the boxes' "labels"."""
    tests = {"mask": is_mask, "boxes": _is_boxes, "labels": _is_labels}
    found = {role: name for role, test in tests.items() for name in reversed(list(fields)) if test(name, fields[name])}
    return {role: name for role, name in found.items() if role != "labels" or "boxes" in found}


def coloured(mask: Values) -> Values:
    """A mask of one channel as RGB, with a colour for each class and black for 0."""
    return np.where(mask != 0, _COLOURS[mask[..., 0].astype(np.uint8)], np.uint8(0))


@dataclass(frozen=True)
class Overlay:
    """What belongs to one row's image. Each is None where the row has none."""

    mask: Values | None = None
    boxes: Values | None = None
    labels: Values | None = None

    @classmethod
    def of(cls, overview: Overview, names: Mapping[str, str], row: int) -> "Overlay":
        return cls(**{role: overview.values(name, np.array([row]))[0] for role, name in names.items()})

    def drawn_on(self, picture: Any, shape: Shape) -> Any:
        """A Pillow thumbnail, with what fits its image, whose height and width are `shape`."""
        if self.mask is not None and self.mask.shape[:2] == shape:
            mask = np.atleast_3d(nearest(np.ma.filled(self.mask, 0), (picture.height, picture.width), False))
            pixels = np.asarray(picture.convert("RGB"))
            picture = images.library("PIL.Image").fromarray(
                np.where(mask != 0, pixels // 2 + coloured(mask) // 2, pixels)
            )
        if self.boxes is None:
            return picture
        picture, boxes = picture.convert("RGB"), np.ma.filled(self.boxes, 0).reshape(-1, 4)
        has_labels = self.labels is not None and len(self.labels) == len(boxes)
        numbers = (
            np.ma.filled(np.ma.asarray(self.labels), 0).astype(np.uint8) if has_labels else np.ones(len(boxes), int)
        )
        height, width = shape
        scaled = boxes.clip(0, [width, height] * 2) * np.array([picture.width / width, picture.height / height] * 2)
        pen = images.library("PIL.ImageDraw").Draw(picture)
        for (x0, y0, x1, y1), colour in zip(scaled[:_MOST_BOXES].tolist(), _COLOURS[numbers].tolist(), strict=False):
            if x0 < x1 and y0 < y1:
                corners = round(x0), round(y0), max(round(x0), round(x1) - 1), max(round(y0), round(y1) - 1)
                pen.rectangle(corners, outline=tuple(colour), width=1 + (max(picture.size) > 96))
        return picture
