"""Images cropped, flipped and jittered in the reading threads, together with their masks and boxes."""

import numbers
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from chunkstore.arrays.noise import noise_below
from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.columns.batches import Batch
from chunkstore.columns.nulls import split_nulls, with_nulls
from chunkstore.kinds.field import Field
from chunkstore.kinds.media import images
from chunkstore.kinds.media.image_regions import DecodedImage, UndecodedJpeg, opened_row
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source, Stage
from chunkstore.views.imaging.annotations import Boxes, Framing, Masks
from chunkstore.views.imaging.jitter import Jitter
from chunkstore.views.imaging.resampling import CROP_DRAWS, checked_size, resample
from chunkstore.views.mapped import Seeded

# A row's random numbers are its crop's, one for the flip and three for the jitter, whichever of them are used.
_FLIP, _JITTER, _DRAWS = CROP_DRAWS, slice(CROP_DRAWS + 1, CROP_DRAWS + 4), CROP_DRAWS + 4
_RESOLUTION = 2**53


class Augmented(Seeded):
    """Each row has one draw for its image, masks and boxes, whichever of them are read."""

    def __init__(
        self,
        parent: Source,
        name: str,
        size: Sequence[int],
        crop: str | None,
        flip: Any,
        jitter: Sequence[float] | None,
        masks: str | Sequence[str],
        boxes: str | Sequence[str],
    ) -> None:
        self._size = checked_size(parent, name, size, crop)
        if isinstance(flip, bool) or not isinstance(flip, numbers.Real) or not 0 <= float(flip) <= 1:
            raise ValueError(f"flip is the chance of mirroring a row, from 0 to 1, such as 0.5, not {flip!r:.80}.")
        masks = _listed(parent, "masks", masks)
        boxes = _listed(parent, "boxes", boxes)
        if len({name, *masks, *boxes}) <= len(masks) + len(boxes):
            raise ValueError(f"Name each component once, not the image {name!r}, masks {masks} and boxes {boxes}.")
        super().__init__(parent)
        self._name, self._stored, self._crop, self._flip = name, parent.fields[name], crop, float(flip)
        self._jitter = None if jitter is None else Jitter(jitter)
        self._masks = masks
        self._annotations: dict[str, Masks | Boxes] = {one: Masks(one, parent.fields[one], self._size) for one in masks}
        self._annotations |= {one: Boxes(one, parent.fields[one], self._size) for one in boxes}
        self.is_random = crop == "random_resized" or 0 < self._flip < 1 or jitter is not None
        for mask in masks:
            sides = parent.fields[mask].shape[:2], self._stored.shape[:2]
            if any(None not in pair and pair[0] != pair[1] for pair in zip(*sides, strict=True)):
                raise ValueError(
                    f"The mask {mask!r} has the height and width {sides[0]}, but {name!r} has {sides[1]}. They must "
                    "agree, so move any channels of the mask last, or resize it, with map()."
                )

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        stored = self._stored
        image = Field((*self._size, *stored.shape[2:]), stored.dtype, dims=stored.dims, nullable=stored.nullable)
        return {**self.parent.fields, self._name: image} | {name: one.field for name, one in self._annotations.items()}

    def _changes(self, names: Sequence[str]) -> bool:
        return any(name == self._name or name in self._annotations for name in names)

    def computes(self, names: Sequence[str]) -> bool:
        return self._changes(names) or self.parent.computes(names)

    def lengths(self, name: str, rows: Ints) -> Ints:
        is_resized = name == self._name or name in self._masks
        return np.full(len(rows), self._size[0]) if is_resized else self.parent.lengths(name, rows)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        if not self._changes(names):
            return self.parent.stage(rows, names, reading)
        needed = list(dict.fromkeys([*names, self._name]))  # the image's size decides the crop
        files = {name for name in (self._name, *self._masks) if self.parent.fields[name].has_image_codec}
        reading = reading.with_encoded(reading.encoded | files.intersection(needed))
        return _AugmentedStage(self, self.parent.stage(rows, needed, reading), rows, names)

    def augment(self, batch: Batch, rows: Ints, names: Sequence[str], allocate: Allocate) -> Batch:
        """Those components of the parent's batch, which is of those rows and holds images as their files."""
        places = rows.astype(np.int64)[:, None] * _DRAWS + np.arange(_DRAWS)
        draws = (noise_below(self.key(), places, np.array(_RESOLUTION)) / _RESOLUTION).tolist()
        column, valid = split_nulls(batch[self._name])
        field, framings, changed = self.fields[self._name], [], {}
        out = allocate((len(rows), *field.least_shape), field.dtype) if self._name in names else None
        for at, (row, value, drawn) in enumerate(zip(rows.tolist(), column, draws, strict=True)):
            image = self._opened(value, row)
            framings.append(Framing(row, image.size, self._crop, drawn, drawn[_FLIP] < self._flip))
            if out is not None:
                self._write(image, framings[-1], out[at])
        if out is not None:
            # In a pass of its own: OpenCV's AVX-512 code slows some processors for a while, and with them the decoder.
            if self._jitter:
                for pixels, drawn in zip(out, draws, strict=True):
                    self._jitter.apply(pixels, drawn[_JITTER])
            changed[self._name] = out if valid is None else with_nulls(out, valid)
        for name in self._annotations.keys() & names:
            changed[name] = self._annotations[name].moved(batch[name], framings, allocate)
        return {name: changed.get(name, batch[name]) for name in names}

    def _opened(self, value: Values, row: int) -> DecodedImage | UndecodedJpeg:
        if self._stored.has_image_codec:
            return opened_row(self._name, self._stored, value.tobytes(), row)
        return DecodedImage(value)

    def _write(self, image: DecodedImage | UndecodedJpeg, framing: Framing, out: Values) -> None:
        if not all(image.size):
            out[...] = 0
            return
        resample(image.part(framing.region(image.size, self._size), self._size), out)
        if framing.mirrored:
            images.library("cv2").flip(out, 1, out)


class _AugmentedStage(Stage):
    def __init__(self, view: Augmented, inner: Stage, rows: Ints, names: Sequence[str]) -> None:
        self._view, self._inner, self._rows, self._names = view, inner, rows, names

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        return self._view.augment(self._inner.gather(picks), self._rows[picks], self._names, allocate or np.empty)


def _listed(source: Source, option: str, given: Any) -> list[str]:
    if not np.iterable(given):
        raise TypeError(f"{option} must be a component's name or a list of names, not {given!r:.80}.")
    names = [given] if isinstance(given, str) else list(given)
    source.check_names(names)
    return names
