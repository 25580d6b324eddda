"""Random stretches along the first axis of audio, video or any other sequence."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from chunkstore.arrays.dtypes import cast_exactly
from chunkstore.arrays.noise import noise_below
from chunkstore.arrays.runs import bounds_of_equal, offsets_of
from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Batch
from chunkstore.columns.nulls import each_row, with_nulls
from chunkstore.kinds.field import Field
from chunkstore.kinds.media import images
from chunkstore.kinds.timed import MAX_DECODED_BYTES, Runs, TimedKind
from chunkstore.support.arguments import whole_number
from chunkstore.tables.blocks import Blocks, EvenBlocks, by_part
from chunkstore.tables.companions import SEEK, VALID
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import BlockRows, Source, Stage
from chunkstore.tables.table import Table
from chunkstore.views.concat import Concat
from chunkstore.views.curating.join import Join
from chunkstore.views.cutting.pieces import read_pieces, sequence_lengths
from chunkstore.views.derived import Select, Take, WithIndex, digest
from chunkstore.views.imaging.resampling import resample
from chunkstore.views.mapped import Seeded
from chunkstore.views.repeats import RepeatedBlocks, Repeats
from chunkstore.views.sampling.mixed import Mix
from chunkstore.views.sampling.sampled import Sample

# Frozen, since they set the starts.
_STARTS, _DRAWS = 0xC11B5, 1 << 62
_CHECKED_ROWS = 1 << 20

#: Decodes some of the clips that were staged together, given their places. A null row gives None.
Cutter: TypeAlias = Callable[[list[int]], Iterator[Runs | None]]


class Clips(Seeded):
    """Rows `i * per_row` and on are clips of the parent's row `i`, with its other components whole.

    Of a stored row, only what lies under the clip is read. A computed row is made whole, and then cut.
    """

    def __init__(
        self, parent: Source, name: str, length: int, per_row: int, step: int, size: Sequence[int] | None, pad: Any
    ) -> None:
        parent.check_names([name])
        super().__init__(parent)
        self._name, self._length, self._step = name, whole_number("length", length, 1), whole_number("step", step, 1)
        self._span = (self._length - 1) * self._step + 1
        self._repeats = Repeats(len(parent), whole_number("per_row", per_row, 1))
        self._field, self._resizes = _clip_field(name, parent.fields[name], self._length, size), size is not None
        self._pad = None if pad is None else cast_exactly(pad, self._field.dtype, f"padding {name!r}")
        if self._pad is not None and self._pad.shape not in ((), self._field.shape[1:][-1:]):
            raise ValueError(f"pad must be one number, or one for each channel, not {pad!r:.80}.")
        holders = list(self._holders(parent, np.arange(len(parent)), every_draw=True))
        self._in_place = all(isinstance(holder, Table) for holder, _, _ in holders)
        self._mean_length = self._checked_lengths(holders) if pad is None or self._in_place else 0.0
        # Small rows are fetched a block at a time in any case.
        self._is_apart = self._in_place and parent.block_span(max(one.block_rows for one in self.tables())) == 1

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        return {**self.parent.fields, self._name: self._field}

    def __len__(self) -> int:
        return self._repeats.rows

    @cached_property
    def _stored_bytes(self) -> float:
        """The size of the clipped component in a staged row of the parent."""
        tables = [table for table in self.tables() if self._name in table.names]
        return self.parent.row_bytes * min(
            (table.share_of([self._name, self._name + SEEK]) for table in tables), default=0
        )

    @property
    def row_bytes(self) -> float:
        if not self._in_place:
            return self.parent.row_bytes / self._repeats.mean
        kind = self.parent.fields[self._name].handler
        read = self._span + (kind.run_up if isinstance(kind, TimedKind) else 0)
        return self.parent.row_bytes - self._stored_bytes * max(0, 1 - read / max(self._mean_length, 1))

    @property
    def gathered_bytes(self) -> float:
        return self._field.row_bytes + max(0, self.parent.gathered_bytes - self._stored_bytes)

    def block_span(self, block_rows: int) -> int:
        return 1 if self._is_apart else self.parent.block_span(block_rows) * self._repeats.mean

    def blocks(self, block_rows: BlockRows) -> Blocks:
        if self._is_apart:
            return EvenBlocks(len(self), 1)
        return RepeatedBlocks(self.parent.blocks(block_rows), self._repeats)

    def fingerprint(self, rows: int) -> str:
        below = self.parent.fingerprint(self._repeats.reach(rows))
        return digest("clips", below, self._repeats.mean, self._length, self._step, self._is_apart)

    def computes(self, names: Sequence[str]) -> bool:
        return self._name in names or self.parent.computes(names)

    def lengths(self, name: str, rows: Ints) -> Ints:
        if name == self._name:
            return np.full(len(rows), self._length)
        return self.parent.lengths(name, self._repeats.parent_rows(rows))

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        parent_rows = self._repeats.parent_rows(rows)
        others = self.parent.stage(parent_rows, [name for name in names if name != self._name], reading)
        if self._name not in names:
            return others
        reading = reading.with_encoded(reading.encoded - {self._name})
        if reading.note:
            self._note(parent_rows, reading)
            return others
        draws = noise_below(self.key(_STARTS), rows, np.full(len(rows), _DRAWS))
        cutters: list[Cutter] = []
        where = np.empty((len(rows), 2), np.int64)
        for holder, places, own in self._holders(self.parent, parent_rows):
            where[places, 0], where[places, 1] = len(cutters), np.arange(len(places))
            choose = partial(self._items, draws[places].tolist(), parent_rows[places])
            cutters.append(self._cutter(holder, own, choose, reading))
        return _ClipStage(self, others, names, cutters, where)

    def column(self, clips: Iterator[tuple[int, Runs | None]], count: int, allocate: Allocate | None) -> Batch:
        """Decode clips into their places in a batch."""
        out, valid = (allocate or np.empty)((count, *self._field.least_shape), self._field.dtype), np.ones(count, bool)
        for slot, runs in clips:
            clip, filled, valid[slot] = out[slot], 0, runs is not None
            for place, run in runs or ():
                if self._resizes:
                    for frame, target in zip(run, clip[place:], strict=False):
                        resample(frame, target)
                elif len(run):
                    clip[place : place + len(run)] = run
                filled += len(run)
            if filled < self._length:
                clip[filled:] = 0 if runs is None else self._pad
        return {self._name: with_nulls(out, valid) if self._field.nullable else out}

    def _note(self, parent_rows: Ints, reading: ReadOptions) -> None:
        """Name what is worth fetching ahead: the seek tables, and the rows themselves only if they are small."""
        for holder, _, own in self._holders(self.parent, parent_rows):
            is_timed = holder.fields[self._name].handler.is_timed
            if reading.note and is_timed and isinstance(holder, Table) and holder.folder.storage.cache:
                reading.note(holder.component(self._name + SEEK), own)
            if not self._is_apart:
                holder.stage(own, [self._name], reading)

    def _items(self, draws: list[int], rows: Ints, place: int, length: int) -> range:
        """The clip at that place, from a row of that length."""
        if length < self._span and self._pad is None:
            raise self._too_short(f"Row {rows[place]}", length, " It was long enough when this view was made.")
        start = draws[place] % max(1, length - self._span + 1)
        return range(start, min(start + self._span, length), self._step)

    def _cutter(self, holder: Source, rows: Ints, choose: Callable[[int, int], range], reading: ReadOptions) -> Cutter:
        name, field = self._name, holder.fields[self._name]
        if isinstance(holder, Table) and field.handler.is_timed:
            valid = _valid(holder, name, rows) if field.nullable else [True] * len(rows)
            staged = holder.excerpts(name, rows, lambda at, n: choose(at, n) if valid[at] else range(0), reading)
            return lambda places: (staged.runs(at) if valid[at] else None for at in places)
        if isinstance(holder, Table) and not field.nullable:
            chosen = [choose(at, n) for at, n in enumerate(sequence_lengths(holder, name, rows).tolist())]
            starts, stops = np.array([(items.start, items.stop) for items in chosen], np.int64).T
            items = read_pieces(holder, name, rows, reading, (starts, stops - starts)).items
            edges = offsets_of(stops - starts).tolist()
            return lambda places: (iter([(0, items[edges[at] : edges[at + 1] : self._step])]) for at in places)
        distinct, inverse = np.unique(rows, return_inverse=True)
        return partial(self._cut_whole, holder.stage(distinct, [name], reading.decoded()), inverse, choose)

    def _cut_whole(
        self, stage: Stage, picks: Ints, choose: Callable[[int, int], range], places: list[int]
    ) -> Iterator[Runs | None]:
        """A row is computed once for consecutive clips of it."""
        bounds = bounds_of_equal(picks[places]).tolist()
        for low, high in pairwise(bounds):
            (whole,) = each_row(stage.gather(picks[places[low : low + 1]])[self._name])
            for place in places[low:high]:
                items = None if whole is None else choose(place, len(whole))
                yield None if items is None else iter([(0, whole[items.start : items.stop : items.step])])

    def _holders(self, source: Source, rows: Ints, every_draw: bool = False) -> Iterator[tuple[Source, Ints, Ints]]:
        """Follow rows down to the tables that store the component, or the views that compute it.

        Yields each of those, the places in `rows` that it serves, and its own numbers for them. With `every_draw`, a
        view that draws its rows stands for all that it may draw in any epoch, and the places mean nothing.
        """
        if isinstance(source, Mix | Sample) and every_draw:
            yield from self._holders(source.parent, np.arange(len(source.parent)), every_draw)
        elif isinstance(source, Take | Mix | Sample):
            yield from self._holders(source.parent, source.parent_rows(rows), every_draw)
        elif isinstance(source, Clips) and source._name != self._name:
            yield from self._holders(source.parent, source._repeats.parent_rows(rows), every_draw)
        elif isinstance(source, Select | WithIndex | Join) and self._name in source.parent.fields:
            yield from self._holders(source.parent, rows, every_draw)
        elif isinstance(source, Concat):
            for part, places, own in by_part(source.offsets, rows):
                below = self._holders(source.sources[part], own, every_draw)
                yield from ((found, inner if every_draw else places[inner], at) for found, inner, at in below)
        elif len(rows):
            yield source, np.arange(len(rows)), rows

    def _checked_lengths(self, holders: list[tuple[Source, Ints, Ints]]) -> float:
        """Refuse a row that is too short, unless it is null or can be padded. Return the mean length."""
        total = 0
        for holder, _, rows in holders:
            for part in np.split(rows, range(_CHECKED_ROWS, len(rows), _CHECKED_ROWS)):
                lengths = sequence_lengths(holder, self._name, part)
                total += int(lengths.sum())
                is_short = (lengths < self._span) & (self._pad is None)
                if holder.fields[self._name].nullable and (is_empty := is_short & (lengths == 0)).any():
                    is_short[is_empty] = _valid(holder, self._name, part[is_empty])
                if is_short.any():
                    at, place = is_short.argmax(), holder.folder.url if isinstance(holder, Table) else "a view"
                    where = "" if holder is self.parent else f" (as numbered in {place})"
                    raise self._too_short(f"Row {part[at]}{where}", lengths[at])
        return total / max(1, sum(len(rows) for _, _, rows in holders))

    def _too_short(self, row: str, length: int, remark: str = "") -> ValueError:
        kind = self.parent.fields[self._name].handler
        unit = kind.unit if isinstance(kind, TimedKind) else "items"
        return ValueError(
            f"{row} of {self._name!r} has {length:,} {unit}, which is too short for a clip that spans {self._span:,}."
            f"{remark} Pass pad=0 to fill such clips up, take shorter clips, or leave such rows out."
        )


class _ClipStage(Stage):
    def __init__(self, view: Clips, others: Stage, names: Sequence[str], cutters: list[Cutter], where: Ints) -> None:
        """`where` has each row's cutter, and its place there."""
        self._view, self._others, self._names, self._cutters, self._where = view, others, names, cutters, where

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        batch = self._others.gather(picks, allocate) | self._view.column(self._clips(picks), len(picks), allocate)
        return {name: batch[name] for name in self._names}

    def _clips(self, picks: Ints) -> Iterator[tuple[int, Runs | None]]:
        cutters, places = self._where[picks].T
        for cutter in np.unique(cutters).tolist():
            slots = np.flatnonzero(cutters == cutter)
            slots = slots[places[slots].argsort()]
            yield from zip(slots.tolist(), self._cutters[cutter](places[slots].tolist()), strict=True)


def _clip_field(name: str, field: Field, length: int, size: Sequence[int] | None) -> Field:
    if not (field.handler.is_timed or field.handler.is_array) or not field.shape or field.null_axes:
        raise ValueError(
            f"Clips are cut from audio, video or arrays whose first axis is time, but {name!r} is {field}."
        )
    item = field.shape[1:]
    if size is not None:
        if len(item) != 3 or item[2] not in (1, 2, 3, 4) or field.dtype not in (np.uint8, np.uint16, np.float32):
            raise ValueError(f"size is for the frames of a video, but {name!r} is {field}.")
        if np.shape(size) != (2,):
            raise ValueError(f"The size must be (height, width), not {size!r}.")
        images.library("cv2")
        item = whole_number("height", size[0], 1), whole_number("width", size[1], 1), item[2]
    if None in item:
        way_out = "Pass size=(height, width)" if len(item) == 3 else "Store it with a Field that fixes those axes"
        raise ValueError(
            f"Clips all have one shape, but {name!r} is {field}, which varies beyond its length. {way_out}."
        )
    clip = Field((length, *item), field.dtype, classes=field.classes, dims=field.dims, nullable=field.nullable)
    if clip.row_bytes > MAX_DECODED_BYTES:
        raise ValueError(f"A clip of shape {clip.shape} is past the limit of {MAX_DECODED_BYTES / 2**30:g} GiB.")
    return clip


def _valid(source: Source, name: str, rows: Ints) -> list[bool]:
    """Which rows of a nullable component are not null. A table tells that without decoding them."""
    if isinstance(source, Table):
        return list(source.index(name + VALID, rows))
    return [row is not None for row in each_row(source.read(rows, [name])[name])]
