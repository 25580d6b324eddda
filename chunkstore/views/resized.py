"""Images decoded and resized in the reading threads."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from chunkstore.arrays.noise import noise
from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.columns.batches import Batch
from chunkstore.columns.nulls import split_nulls, with_nulls
from chunkstore.kinds import images
from chunkstore.kinds.field import Field
from chunkstore.kinds.image import decode_row
from chunkstore.support.arguments import whole_number
from chunkstore.tables.source import ReadOptions, Source, Stage
from chunkstore.views.mapped import Seeded

_CROPS = (None, "center", "random_resized")
_AREAS = (0.08, 1.0)
_RATIOS = (3 / 4, 4 / 3)
_TRIES = 10
_LEAST_SIDE = math.sqrt(_AREAS[0] * _RATIOS[0])  # of a random crop, as a share of the shorter side
_TYPES = (np.uint8, np.uint16, np.float32)
_CHANNELS = ((), (1,), (2,), (3,), (4,))


class Resized(Seeded):
    """With no `crop` the whole image is stretched. "center" takes the largest middle part of the right proportions."""

    def __init__(self, parent: Source, name: str, size: Sequence[int], crop: str | None) -> None:
        parent.check_names([name])
        field = parent.fields[name]
        if crop not in _CROPS:
            raise ValueError(f"crop must be one of {_CROPS}, not {crop!r}.")
        if np.shape(size) != (2,):
            raise ValueError(f"The size must be (height, width), not {size!r}.")
        if field.dtype not in _TYPES or field.sparse or len(field.shape) < 2 or field.shape[2:] not in _CHANNELS:
            raise ValueError(
                f"Cannot resize {name!r}, which is {field}. Images are uint8, uint16 or float32, of shape "
                '(height, width) or (height, width, 1 to 4 channels). Store encoded ones with compress="jpeg".'
            )
        if field.null_axes:
            raise ValueError(f"Single pixels of {name!r} may be null, so it cannot be resized. Fill them with map().")
        images.library("cv2")
        super().__init__(parent)
        self._name, self._crop, self._stored = name, crop, field
        self._size = whole_number("height", size[0], 1), whole_number("width", size[1], 1)
        self.is_random = crop == "random_resized"
        side = math.ceil(max(self._size) / _LEAST_SIDE)
        self._least = (side, side) if self.is_random else self._size

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        stored = self._stored
        resized = Field((*self._size, *stored.shape[2:]), stored.dtype, nullable=stored.nullable)
        return {**self.parent.fields, self._name: resized}

    def computes(self, names: Sequence[str]) -> bool:
        return self._name in names or self.parent.computes(names)

    def lengths(self, name: str, rows: Ints) -> Ints:
        return np.full(len(rows), self._size[0]) if name == self._name else self.parent.lengths(name, rows)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        if self._name not in names:
            return self.parent.stage(rows, names, reading)
        if self._stored.has_image_codec:
            reading = reading.with_encoded(reading.encoded | {self._name})
        return _ResizedStage(self, self.parent.stage(rows, names, reading), rows)

    def resize(self, batch: Batch, numbers: Ints, allocate: Allocate | None) -> Batch:
        field = self.fields[self._name]
        out = (allocate or np.empty)((len(numbers), *field.least_shape), field.dtype)
        column, valid = split_nulls(batch[self._name])
        for slot, image, number in zip(out, column, numbers.tolist(), strict=True):
            if self._stored.has_image_codec:
                image = decode_row(self._name, self._stored, image.tobytes(), number, self._least)
            slot[...] = self._resized(image, number).reshape(slot.shape) if image.size else 0
        return batch | {self._name: out if valid is None else with_nulls(out, valid)}

    def _resized(self, image: Values, number: int) -> Values:
        top, left, height, width = self._box(image.shape[0], image.shape[1], number)
        resize, part = images.library("cv2").resize, image[top : top + height, left : left + width]
        # Bilinear sampling skips pixels past a factor of two, which shows as aliasing. Halving first averages them,
        # in a fifth of the time of INTER_AREA.
        while True:
            sides = zip(part.shape[:2], self._size, strict=True)
            step = tuple(-(-side // 2) if side > 2 * target else target for side, target in sides)
            part = resize(part, step[::-1])
            if step == self._size:
                return np.asarray(part)

    def _box(self, height: int, width: int, number: int) -> tuple[int, int, int, int]:
        if self._crop is None:
            return 0, 0, height, width
        if self.is_random:
            draws = (noise(self.key(number), 4 * _TRIES) / 2.0**64).reshape(_TRIES, 4).tolist()
            for area, ratio, down, across in draws:
                pixels = height * width * (_AREAS[0] + area * (_AREAS[1] - _AREAS[0]))
                ratio = _RATIOS[0] * (_RATIOS[1] / _RATIOS[0]) ** ratio
                tall, wide = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
                if 0 < tall <= height and 0 < wide <= width:
                    return round(down * (height - tall)), round(across * (width - wide)), tall, wide
        scale = min(height / self._size[0], width / self._size[1])
        tall, wide = (max(1, round(scale * n)) for n in self._size)
        return (height - tall) // 2, (width - wide) // 2, tall, wide


class _ResizedStage(Stage):
    def __init__(self, view: Resized, inner: Stage, rows: Ints) -> None:
        self._view, self._inner, self._rows = view, inner, rows

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        return self._view.resize(self._inner.gather(picks), self._rows[picks], allocate)
