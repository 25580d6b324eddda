"""Crops of large rows: at random, around a mask's foreground, or on a grid."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from chunkstore.arrays.boxes import unravel
from chunkstore.arrays.noise import noise_below
from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.columns.batches import Batch, join_batches
from chunkstore.errors import ConflictError
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import whole_number
from chunkstore.tables.blocks import Blocks, EvenBlocks
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.design import rows_in
from chunkstore.tables.source import BlockRows, Source, Stage
from chunkstore.views.cutting.boxes import run_tasks, shapes_of
from chunkstore.views.cutting.crops import Crop, shapes_in
from chunkstore.views.cutting.foreground import StoredForeground, foreground
from chunkstore.views.cutting.grid import PatchGrid
from chunkstore.views.derived import digest
from chunkstore.views.mapped import Seeded
from chunkstore.views.regrouped import StageOf
from chunkstore.views.repeats import RepeatedBlocks, Repeats

# Frozen, since they set the corners and the blocks.
_CORNERS, _IS_CENTRED, _CENTRES = 0xC0124E, 0xCE2712, 0xCE2713
_CHANCES = 1 << 53
_LARGE_ROW_BYTES = 64 << 10
_MOST_BLOCK_BYTES = 32 << 20

_DECODED_BYTES = 8 << 20

#: By component: the shape of the row under each patch, and whether it has one, which a null does not.
RowShapes: TypeAlias = Mapping[str, tuple[Ints, Values]]
#: Given the places of some patches, gives the foreground of the row under each.
FindForeground: TypeAlias = Callable[[Ints], Sequence[Ints]]


class Patches(Seeded):
    """Each of the parent's rows gives several consecutive crops, with its other components whole.

    Large stored rows are cropped *in place*, as they are read. Small or computed ones are staged whole.
    """

    def __init__(
        self,
        parent: Source,
        names: Sequence[str],
        shape: Any,
        per_row: int = 1,
        *,
        pad: Any = None,
        around: str | None = None,
        p: float = 0.5,
        stride: Any = None,
        corner: str | None = None,
    ) -> None:
        parent.check_names([*names, *([] if around is None else [around])])
        if not names:
            raise ValueError(f"patches() needs the name of at least one component, out of {parent.names}.")
        per_row = whole_number("per_row", per_row, 1)
        _check_options(parent, per_row, around, p, stride, corner)
        super().__init__(parent)
        self._around, self._share, self._corner, self.is_random = around, float(p), corner, stride is None
        pads = _pads(names, pad)
        self._crops = {name: Crop(name, parent.fields[name], shape, pads.get(name)) for name in names}
        self._lead = self._crops[names[0]]
        # A mask that is not itself cropped has the same axes to agree on.
        self._placed = self._crops | (
            {around: Crop(around, parent.fields[around], shape)} if around and around not in names else {}
        )
        self._foreground = StoredForeground()
        self._grid = None if stride is None else PatchGrid(self._lead.sizes, stride)
        self._repeats = Repeats(len(parent), self._counts(per_row))
        self._patch_bytes = sum(crop.field.row_bytes for crop in self._crops.values())
        fields = [parent.fields[name] for name in self._placed]
        rows_are_blocks = parent.block_span(max(table.block_rows for table in self.tables())) == 1
        is_large = any(
            one.row_bytes >= _LARGE_ROW_BYTES or one.tile or (one.varies and rows_are_blocks) for one in fields
        )
        takes_nulls = all(not one.nullable or one.tile for one in fields)
        self._in_place = is_large and takes_nulls and not parent.computes(list(self._placed))
        together = min(self._repeats.mean, rows_in(_MOST_BLOCK_BYTES, self._patch_bytes))
        self._block = 1 if all(map(_is_tiled, fields)) else together

    def _counts(self, per_row: int) -> int | Ints:
        """The patches of each row. Rows of one shape are checked here, and so are all that lie under a grid."""
        varies = any(self.parent.fields[name].varies for name in self._placed)
        if varies and not self._grid:
            return per_row
        rows = np.arange(len(self.parent) if varies else 1)
        extents = self._extents(rows, {name: shapes_of(self.parent, name, rows) for name in self._placed})
        if not self._grid:
            return per_row
        return self._grid.counts(extents) if varies else int(self._grid.counts(extents)[0])

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        corner = {self._corner: Field((len(self._lead.axes),), np.int64)} if self._corner else {}
        return {**self.parent.fields, **{name: crop.field for name, crop in self._crops.items()}, **corner}

    def __len__(self) -> int:
        return self._repeats.rows

    @cached_property
    def _other_bytes(self) -> float:
        """The size of what is not cropped in a staged row of the parent."""
        return self.parent.row_bytes * max(1 - table.share_of(list(self._crops)) for table in self.tables())

    @property
    def row_bytes(self) -> float:
        if self._in_place:
            return self._patch_bytes + self._other_bytes / self._block
        return self.parent.row_bytes / self._repeats.mean

    @property
    def gathered_bytes(self) -> float:
        return self._patch_bytes + self._other_bytes

    def block_span(self, block_rows: int) -> int:
        return self._block if self._in_place else self.parent.block_span(block_rows) * self._repeats.mean

    def blocks(self, block_rows: BlockRows) -> Blocks:
        if self._in_place:
            return EvenBlocks(len(self), self._block)
        return RepeatedBlocks(self.parent.blocks(block_rows), self._repeats)

    def fingerprint(self, rows: int) -> str:
        reach = self._repeats.reach(rows)
        counts = self._repeats.even or self._repeats.counts(np.arange(reach))
        placing = [self._grid.stride] if self._grid else [self._around, self._share] if self._around else []
        below = self.parent.fingerprint(reach)
        return digest("patches", below, counts, self._lead.sizes, self._in_place and self._block, *placing)

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        return super().at(seed, epoch, same_rows or not self._repeats.even)

    def computes(self, names: Sequence[str]) -> bool:
        return self.parent.computes([name for name in names if name != self._corner])

    def lengths(self, name: str, rows: Ints) -> Ints:
        if name in self._crops or name == self._corner:
            return super().lengths(name, rows)
        return self.parent.lengths(name, self._repeats.parent_rows(rows))

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        cropped = [name for name in names if name in self._crops]
        kept = [name for name in names if name not in cropped and name != self._corner]
        # The components whose rows say where the patches lie.
        is_shared = self._corner in names or (cropped and (self._around or self._grid))
        placed = list(self._placed) if is_shared else cropped
        distinct, places = np.unique(self._repeats.parent_rows(rows), return_inverse=True)
        if placed and not self._in_place:
            staged = [name for name in self.parent.names if name in placed or name in kept]
            whole = self.parent.stage(distinct, staged, reading.with_encoded(reading.encoded - set(placed)))
            return StageOf(lambda picks: self._cut(whole, places[picks], rows[picks], names, placed))
        others = self.parent.stage(distinct, kept, reading)
        if reading.note:  # fetching the cropped components ahead would bring whole rows
            return others
        pools = self._read(rows, cropped, placed, reading) if placed else {}

        def gather(picks: Ints) -> Batch:
            batch = others.gather(places[picks])
            return {name: pools[name][picks] if name in pools else batch[name] for name in names}

        return StageOf(gather)

    def _extents(self, parents: Ints, shapes: RowShapes) -> Ints:
        """The lengths of the cropped axes, on which all must agree. Where all rows are null, those of a patch."""
        extents = np.tile(self._lead.sizes, (len(parents), 1))
        names, setters = list(shapes), np.full(len(parents), -1)
        for number, (name, (own, valid)) in enumerate(shapes.items()):
            if name in self._crops:
                self._crops[name].check_room(own[valid], parents[valid])
            lengths = own[:, self._placed[name].axes]
            if (differs := (lengths != extents).any(axis=1) & valid & (setters >= 0)).any():
                at = differs.argmax()
                first = names[setters[at]]
                raise ValueError(
                    f"{first!r} and {name!r} cannot share a corner: in row {parents[at]} they have the shapes "
                    f"{tuple(shapes[first][0][at].tolist())} and {tuple(own[at].tolist())}. The cropped "
                    "axes must agree; to crop the last axes rather than the first, start the shape with `...`."
                )
            extents[valid], setters[valid] = lengths[valid], number
        return extents

    def _corners(self, rows: Ints, shapes: RowShapes, find: FindForeground) -> Ints:
        """For each of those rows, where its patch starts along each cropped axis."""
        parents = self._repeats.parent_rows(rows)
        extents = self._extents(parents, shapes)
        if self._grid:
            if (changed := self._grid.counts(extents) != self._repeats.counts(parents)).any():
                raise ConflictError(
                    f"Row {parents[changed.argmax()]} no longer has the shape that it had when this grid of patches "
                    "was laid out. Build the view again, and put any random_map that changes shapes after it."
                )
            return self._grid.corners(rows - self._repeats.firsts(parents), extents)
        last = np.maximum(extents - self._lead.sizes, 0)
        draws = [noise_below(self.key(_CORNERS, axis), rows, room) for axis, room in enumerate(last.T + 1)]
        corners = np.stack(draws, axis=1)
        if self._around:
            chosen, centres = self._centres(rows, *shapes[self._around], find)
            lows = centres[:, self._placed[self._around].axes] - np.array(self._lead.sizes) // 2
            corners[chosen] = lows.clip(0, last[chosen])
        return corners

    def _centres(self, rows: Ints, shapes: Ints, valid: Values, find: FindForeground) -> tuple[Ints, Ints]:
        """The places in `rows` of the patches that are centred on the mask, and the coordinates of their centres."""
        is_drawn = noise_below(self.key(_IS_CENTRED), rows, np.array(_CHANCES)) < self._share * _CHANCES
        drawn = np.flatnonzero(is_drawn & valid)
        found = find(drawn)
        counts = np.array([len(places) for places in found], np.int64)
        picks = noise_below(self.key(_CENTRES), rows[drawn], counts.clip(1)).tolist()
        flat = np.array([places[pick] for places, pick in zip(found, picks, strict=True) if len(places)], np.int64)
        return drawn[counts > 0], unravel(flat, shapes[drawn[counts > 0]])

    def _cut(self, stage: Stage, places: Ints, rows: Ints, names: Sequence[str], placed: Sequence[str]) -> Batch:
        """Patches of staged rows, which are gathered or decoded once, and a few at a time."""
        if not len(rows):
            batch = stage.gather(places) | {name: crop.empty(0) for name, crop in self._crops.items()}
            corners = np.zeros((0, len(self._lead.axes)), np.int64)
            return {name: corners if name == self._corner else batch[name] for name in names}
        order = places.argsort(kind="stable")
        bounds = bounds_of_equal(places[order])
        parts, at, step = [], 0, 1
        while at < len(bounds) - 1:
            edges = bounds[at : at + step + 1]
            batch, mine = stage.gather(places[order[edges[:-1]]]), rows[order[edges[0] : edges[-1]]]
            which = np.arange(len(edges) - 1).repeat(np.diff(edges))
            parts.append(self._cut_batch(batch, which, mine, names, placed))
            at, step = at + step, rows_in(_DECODED_BYTES, sum(batch[name].nbytes for name in placed) / step)
        inverse = order.argsort()
        return {name: column[inverse] for name, column in join_batches(parts).items()}

    def _cut_batch(self, batch: Batch, which: Ints, rows: Ints, names: Sequence[str], placed: Sequence[str]) -> Batch:
        """`which` has the place in the batch of the row under each patch."""

        def find(patches: Ints) -> list[Ints]:
            found = {at: foreground([batch[str(self._around)][at]]) for at in set(which[patches].tolist())}
            return [found[at] for at in which[patches].tolist()]

        corners = self._corners(rows, _picked({name: shapes_in(batch[name]) for name in placed}, which), find)
        cut = {name: self._crops[name].cut(batch[name], which, corners) for name in names if name in self._crops}
        return {
            name: corners if name == self._corner else cut[name] if name in cut else batch[name][which]
            for name in names
        }

    def _read(self, rows: Ints, cropped: Sequence[str], placed: Sequence[str], reading: ReadOptions) -> Batch:
        parents = self._repeats.parent_rows(rows)
        distinct, which = np.unique(parents, return_inverse=True)
        whole = {name: shapes_of(self.parent, name, distinct) for name in placed}

        def find(patches: Ints) -> list[Ints]:
            mask, found = str(self._around), {}

            def scan(at: int) -> None:
                found[at] = self._foreground.of(self.parent, mask, distinct[at], tuple(whole[mask][0][at].tolist()))

            scans = [partial(scan, at) for at in set(which[patches].tolist())]
            run_tasks(scans, reading)
            return [found[at] for at in which[patches].tolist()]

        shapes = _picked(whole, which)
        corners = self._corners(rows, shapes, find)
        pools = {
            name: self._crops[name].read(self.parent, parents, corners, *shapes[name], reading) for name in cropped
        }
        return pools | ({self._corner: corners} if self._corner else {})


def _check_options(parent: Source, per_row: int, around: str | None, p: Any, stride: Any, corner: Any) -> None:
    if stride is not None and (per_row != 1 or around is not None):
        raise ValueError("stride gives every patch of a grid, while per_row and around draw some. Leave out either.")
    if isinstance(p, bool) or not isinstance(p, numbers.Real) or not 0 <= float(p) <= 1:
        raise ValueError(f"p is the share of the patches that are centred on the mask, from 0 to 1, not {p!r:.80}.")
    if corner is not None and (not isinstance(corner, str) or not corner or corner in parent.names):
        raise ValueError(f"corner needs a name that is not one of the components {parent.names}, not {corner!r:.80}.")


def _pads(names: Sequence[str], pad: Any) -> Mapping[str, Any]:
    if not isinstance(pad, Mapping):
        return dict.fromkeys(names, pad)
    if unknown := [name for name in pad if name not in names]:
        raise ValueError(f"pad names {unknown[0]!r}, but the components that are cropped are {list(names)}.")
    return pad


def _picked(shapes: RowShapes, which: Ints) -> RowShapes:
    return {name: (own[which], valid[which]) for name, (own, valid) in shapes.items()}


def _is_tiled(field: Field) -> bool:
    """Whether part of a stored row can be read without the rest."""
    chunk: Shape = field.chunks or ()
    return field.varies or any(size < whole for size, whole in zip(chunk[1:], field.least_shape, strict=False))
