"""Random crops of large rows."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from chunkstore.arrays.chunks import Task
from chunkstore.arrays.noise import noise_below
from chunkstore.arrays.runs import bounds_of_equal, expand
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.columns.batches import Batch, join_batches
from chunkstore.columns.nulls import NullableRagged
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import whole_number
from chunkstore.support.threads import run_all, usable_cores
from chunkstore.tables.blocks import Blocks, EvenBlocks
from chunkstore.tables.design import rows_in
from chunkstore.tables.source import BlockRows, ReadOptions, Source, Stage
from chunkstore.tables.table import Table
from chunkstore.tables.varying import VaryingComponent
from chunkstore.views.crops import Crop, as_ragged
from chunkstore.views.derived import digest
from chunkstore.views.mapped import Seeded
from chunkstore.views.regrouped import StageOf, origins

# Frozen, since they set the corners and the blocks.
_CORNERS = 0xC0124E
_LARGE_ROW_BYTES = 64 << 10
_MOST_BLOCK_BYTES = 32 << 20

_DECODED_BYTES = 8 << 20


class Patches(Seeded):
    """Rows `i * per_row` and on are crops of the parent's row `i`, with its other components whole.

    Large stored rows are cropped *in place*, as they are read. Small or computed ones are staged whole.
    """

    def __init__(self, parent: Source, names: str | Sequence[str], shape: Any, per_row: int) -> None:
        names = [names] if isinstance(names, str) else list(names)
        parent.check_names(names)
        if not names:
            raise ValueError(f"patches() needs the name of at least one component, out of {parent.names}.")
        super().__init__(parent)
        self._per_row = whole_number("per_row", per_row, 1)
        fields = {name: parent.fields[name] for name in names}
        self._crops = {name: Crop(name, field, shape) for name, field in fields.items()}
        self._lead = self._crops[names[0]]
        if not any(field.varies for field in fields.values()):
            self._corners(np.zeros(1, np.int64), {name: np.array([field.shape]) for name, field in fields.items()})
        self._patch_bytes = sum(crop.field.row_bytes for crop in self._crops.values())
        rows_are_blocks = parent.block_span(max(table.block_rows for table in self.tables())) == 1
        is_large = any(one.row_bytes >= _LARGE_ROW_BYTES or (one.varies and rows_are_blocks) for one in fields.values())
        self._in_place = is_large and not parent.computes(names) and not any(one.nullable for one in fields.values())
        together = min(self._per_row, rows_in(_MOST_BLOCK_BYTES, self._patch_bytes))
        self._block = 1 if all(map(_is_tiled, fields.values())) else together

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        return {**self.parent.fields, **{name: crop.field for name, crop in self._crops.items()}}

    def __len__(self) -> int:
        return len(self.parent) * self._per_row

    @cached_property
    def _other_bytes(self) -> float:
        """The size of what is not cropped in a staged row of the parent."""
        return self.parent.row_bytes * max(1 - _share_of(table, list(self._crops)) for table in self.tables())

    @property
    def row_bytes(self) -> float:
        if self._in_place:
            return self._patch_bytes + self._other_bytes / self._block
        return self.parent.row_bytes / self._per_row

    @property
    def gathered_bytes(self) -> float:
        return self._patch_bytes + self._other_bytes

    def block_span(self, block_rows: int) -> int:
        return self._block if self._in_place else self.parent.block_span(block_rows) * self._per_row

    def blocks(self, block_rows: BlockRows) -> Blocks:
        if self._in_place:
            return EvenBlocks(len(self), self._block)
        return _RepeatedBlocks(self.parent.blocks(block_rows), self._per_row)

    def fingerprint(self, rows: int) -> str:
        below = self.parent.fingerprint(-(-rows // self._per_row))
        return digest("patches", below, self._per_row, self._lead.sizes, self._in_place and self._block)

    def lengths(self, name: str, rows: Ints) -> Ints:
        return super().lengths(name, rows) if name in self._crops else self.parent.lengths(name, rows // self._per_row)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        cropped = [name for name in names if name in self._crops]
        distinct, places = np.unique(rows // self._per_row, return_inverse=True)
        if cropped and not self._in_place:
            whole = self.parent.stage(distinct, names, reading.with_encoded(reading.encoded - set(cropped)))
            return StageOf(lambda picks: self._cut(whole, places[picks], rows[picks], cropped))
        others = self.parent.stage(distinct, [name for name in names if name not in cropped], reading)
        if reading.note:  # fetching the cropped components ahead would bring whole rows
            return others
        pools = self._read(rows, cropped, reading)

        def gather(picks: Ints) -> Batch:
            batch = others.gather(places[picks])
            return {name: pools[name][picks] if name in pools else batch[name] for name in names}

        return StageOf(gather)

    def _corners(self, rows: Ints, shapes: Mapping[str, Ints]) -> Ints:
        """For each of those rows, where its patch starts along each cropped axis."""
        numbers, (first, *others) = rows // self._per_row, shapes
        extents = self._crops[first].extents(shapes[first], numbers)
        for name in others:
            if (differs := (self._crops[name].extents(shapes[name], numbers) != extents).any(axis=1)).any():
                at = differs.argmax()
                raise ValueError(
                    f"{first!r} and {name!r} cannot share a corner: in row {numbers[at]} they have the shapes "
                    f"{tuple(shapes[first][at].tolist())} and {tuple(shapes[name][at].tolist())}. The cropped "
                    "axes must agree; to crop the last axes rather than the first, start the shape with `...`."
                )
        rooms = extents - self._lead.sizes + 1
        return np.stack([noise_below(self.key(_CORNERS, axis), rows, room) for axis, room in enumerate(rooms.T)], 1)

    def _cut(self, stage: Stage, places: Ints, rows: Ints, cropped: Sequence[str]) -> Batch:
        """Patches of staged rows, which are gathered or decoded once, and a few at a time."""
        if not len(rows):
            return stage.gather(places) | {name: self._crops[name].empty(0) for name in cropped}
        order = places.argsort(kind="stable")
        bounds = bounds_of_equal(places[order])
        parts, at, step = [], 0, 1
        while at < len(bounds) - 1:
            edges = bounds[at : at + step + 1]
            batch, mine = stage.gather(places[order[edges[:-1]]]), rows[order[edges[0] : edges[-1]]]
            wholes = {name: batch[name] for name in cropped}
            which = np.arange(len(edges) - 1).repeat(np.diff(edges))
            corners = self._corners(mine, {name: one[which] for name, one in self._whole_shapes(wholes).items()})
            cut = {name: self._crops[name].cut(column, which, corners) for name, column in wholes.items()}
            parts.append({name: cut[name] if name in cut else column[which] for name, column in batch.items()})
            at, step = at + step, rows_in(_DECODED_BYTES, sum(column.nbytes for column in wholes.values()) / step)
        inverse = order.argsort()
        return {name: column[inverse] for name, column in join_batches(parts).items()}

    def _whole_shapes(self, wholes: Batch) -> dict[str, Ints]:
        """A null row has no shape. It takes the extents of another component's row, or else those of a patch."""
        shapes = {name: as_ragged(column).shapes.copy() for name, column in wholes.items()}
        nulls = {name: ~column.valid for name, column in wholes.items() if isinstance(column, NullableRagged)}
        extents = np.tile(self._lead.sizes, (len(next(iter(shapes.values()))), 1))
        for name, own in shapes.items() if nulls else ():
            known = ~nulls[name] if name in nulls else slice(None)
            extents[known] = own[known][:, self._crops[name].axes]
        for name, is_null in nulls.items():
            shapes[name][np.ix_(is_null, np.array(self._crops[name].axes))] = extents[is_null]
        return shapes

    def _read(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> dict[str, Values]:
        pools = {name: self._crops[name].empty(len(rows), reading.allocate) for name in names}
        tasks: list[Task] = []
        for origin, places, own in origins(self.parent, rows // self._per_row) if names else ():
            corners = self._corners(rows[places], {name: _shapes(origin, name, own) for name in names})
            by_row = own.argsort(kind="stable")
            for name in names:
                # The patches of a row that is one chunk are read together, so that it is decoded once.
                is_apart = isinstance(origin, Table) and _is_tiled(origin.fields[name])
                groups = by_row[:, None] if is_apart else np.split(by_row, bounds_of_equal(own[by_row])[1:-1])
                read = partial(self._crops[name].read, origin, pools[name])
                tasks += [partial(read, int(own[group[0]]), corners[group], places[group]) for group in groups]
        if tasks:
            (reading.spread or partial(run_all, threads=usable_cores()))(tasks)
        return pools


class _RepeatedBlocks(Blocks):
    def __init__(self, inner: Blocks, times: int) -> None:
        self._inner, self._times, self.rows, self.count = inner, times, inner.rows * times, inner.count
        self.even_size = inner.even_size and inner.even_size * times

    def sizes(self, blocks: Ints) -> Ints:
        return self._inner.sizes(blocks) * self._times

    def members(self, blocks: Ints) -> Ints:
        rows = self._inner.members(blocks)
        return expand(rows * self._times, np.full(len(rows), self._times))

    def find(self, rows: Ints) -> Ints:
        return self._inner.find(rows // self._times)


def _is_tiled(field: Field) -> bool:
    """Whether part of a stored row can be read without the rest."""
    chunk: Shape = field.chunks or ()
    return field.varies or any(size < whole for size, whole in zip(chunk[1:], field.least_shape, strict=False))


def _share_of(table: Table, names: Sequence[str]) -> float:
    """How much of a table's bytes those components hold."""
    info, components = table.info, table.components([name for name in names if name in table.names])
    size = sum(one.width(info.rows[name], info.values.get(name, 0))[0] for name, one in components.items())
    return size / max(table.row_bytes, 1)


def _shapes(source: Source, name: str, rows: Ints) -> Ints:
    field = source.fields[name]
    if not field.varies:
        return np.tile(field.least_shape, (len(rows), 1))
    if isinstance(source, Table):
        with source.reading_from(name, rows) as component:
            if isinstance(component, VaryingComponent):
                return component.entries(rows, ReadOptions()).shapes
    return np.concatenate([source.read(part, [name])[name].shapes for part in source.parts(rows)])
