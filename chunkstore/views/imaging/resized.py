"""Images decoded and resized in the reading threads."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from chunkstore.arrays.noise import noise
from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Batch
from chunkstore.columns.nulls import split_nulls, with_nulls
from chunkstore.kinds.field import Field
from chunkstore.kinds.image import decode_row
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source, Stage
from chunkstore.views.imaging.resampling import CROP_DRAWS, LEAST_SIDE, checked_size, crop_region, resample
from chunkstore.views.mapped import Seeded


class Resized(Seeded):
    """With no `crop` the whole image is stretched. "center" takes the largest middle part of the right proportions."""

    def __init__(self, parent: Source, name: str, size: Sequence[int], crop: str | None) -> None:
        self._size = checked_size(parent, name, size, crop)
        super().__init__(parent)
        self._name, self._crop, self._stored = name, crop, parent.fields[name]
        self.is_random = crop == "random_resized"
        side = math.ceil(max(self._size) / LEAST_SIDE)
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
            if image.size:
                draws = (noise(self.key(number), CROP_DRAWS) / 2.0**64).tolist() if self.is_random else []
                resample(crop_region(self._crop, image.shape[:2], self._size, draws).cut(image), slot)
            else:
                slot[...] = 0
        return batch | {self._name: out if valid is None else with_nulls(out, valid)}


class _ResizedStage(Stage):
    def __init__(self, view: Resized, inner: Stage, rows: Ints) -> None:
        self._view, self._inner, self._rows = view, inner, rows

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        return self._view.resize(self._inner.gather(picks), self._rows[picks], allocate)
