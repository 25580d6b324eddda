"""Components whose rows vary in size: flat `values`, and an `index` with each row's start and shape."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.chunks import ShardDamageError
from chunkstore.arrays.runs import joined_runs, offsets_of
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Allocate, Ints, Shape, Values
from chunkstore.arrays.wanted import Wanted
from chunkstore.columns.batches import Column, lengths_of
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.columns.unread import UnreadRagged
from chunkstore.errors import CorruptionError
from chunkstore.kernel.table import ChunkTable
from chunkstore.kinds.base import Packed
from chunkstore.kinds.encoded import EncodedKind
from chunkstore.tables.component import Component, Gather, ReadOptions

_INDEX_SCAN = 1 << 20


class Entries(NamedTuple):
    starts: Ints
    shapes: Ints
    counts: Ints


@dataclass(eq=False)
class VaryingComponent(Component):
    """`committed_values` reads the current count of values. `held` are replacements that `write_held` will store."""

    committed_values: Callable[[], int]
    known_values: int = 0
    held: dict[int, Packed] = field(default_factory=dict)
    write_held: Callable[[], None] | None = None

    @property
    def chunk(self) -> tuple[int | None, ...]:
        return (self.arrays["index"].chunk[0], *self.field.shape)

    @property
    def flat_parts(self) -> list[str]:
        return [part for part in self.arrays if part != "index"]

    def width(self, rows: int, values: int) -> tuple[float, int | None]:
        value_bytes = sum(self.arrays[part].row_bytes for part in self.flat_parts)
        return self.arrays["index"].row_bytes + values * value_bytes / max(rows, 1), None

    def drop_held(self) -> None:
        self.held, self.write_held = {}, None

    def know_values(self, count: int) -> None:
        """Learn a larger count of values.

        Shards cached before it grew are dropped, as they would give the fill value.
        """
        if count > self.known_values:
            for part in self.flat_parts:
                self.arrays[part].reader.forget()
            self.known_values = count

    def entries(self, rows: Ints, reading: ReadOptions) -> Entries:
        if self.held and self.write_held and not self.held.keys().isdisjoint(rows.tolist()):
            self.write_held()
        table = self.arrays["index"].read_rows(Wanted(rows), reading.spread)
        starts, shapes = table[:, 0], table[:, 1:]
        for axis, size in enumerate(self.field.shape if self.field.handler.is_array else ()):
            if size is not None:  # an entry that was never written is all zeros
                shapes[:, axis] = size
        axes = list(shapes.T)  # NumPy is slow to multiply along a short axis
        ends = math.prod(axes[1:], start=axes[0].astype(np.float64))  # floats cannot wrap round
        ends += starts
        if (reach := ends.max(initial=0)) > self.known_values:
            self.know_values(self.committed_values())  # another writer has replaced a row since
        if table.min(initial=0) < 0 or reach > self.known_values:
            row = rows[((table < 0).any(axis=1) | (ends > self.known_values)).argmax()]
            raise CorruptionError(f"Row {row} of {self.name!r} is damaged: its index entry points outside its values.")
        return Entries(starts, shapes, math.prod(axes[1:], start=axes[0].copy()))

    def stage(self, wanted: Wanted, reading: ReadOptions) -> Gather:
        rows = wanted.starts
        starts, shapes, counts = self.entries(rows, reading)
        staged = [self._stage_flat(part, rows, starts, counts, reading) for part in self.flat_parts]
        handler = self.field.handler
        if self.name in reading.padded and handler.is_array:
            table, firsts = staged[0]
            return lambda picks, allocate: UnreadRagged(table, firsts[picks], shapes[picks])

        def gather(picks: Ints, allocate: Allocate | None) -> Column:
            values, *indices = (table.take_runs(firsts[picks], counts[picks]) for table, firsts in staged)
            if indices:
                return Sparse.from_rows(counts[picks], indices[0], values, self.field.least_shape)
            stored = Ragged.trusted(values, offsets_of(counts[picks]), shapes[picks])
            if isinstance(handler, EncodedKind) and self.name not in reading.encoded:
                return handler.decode(self.name, self.field, stored, rows[picks], allocate)
            return stored

        return gather

    def lengths(self, rows: Ints) -> Ints:
        """Text counts its bytes here."""
        if self.field.handler.is_media:
            return lengths_of(self.stage(Wanted(rows), ReadOptions())(np.arange(len(rows)), None))
        return self.entries(rows, ReadOptions()).shapes[:, 0].copy()

    def read_pieces(self, rows: Ints, cuts: tuple[Ints, Ints] | None, reading: ReadOptions) -> tuple[Values, Ints]:
        """The flat values of whole rows, or of `cuts` (starts and counts) along their first axis, and their lengths.

        A cut stops at the end of its row. All other axes must be fixed.
        """
        starts, shapes, counts = self.entries(rows, reading)
        if cuts is not None:
            unit = math.prod(self.field.least_shape[1:])
            starts, counts = starts + cuts[0] * unit, np.clip(shapes[:, 0] - cuts[0], 0, cuts[1]) * unit
        with blamed_on(rows, starts, counts):
            values = self.arrays["values"].read_rows(Wanted(starts, counts), reading.spread, reading.allocate)
        return values, shapes[:, 0]

    def stage_values(self, rows: Ints, starts: Ints, counts: Ints, reading: ReadOptions) -> tuple[ChunkTable, Ints]:
        """Stage runs of the flat values, each inside one of `rows`. Return their table, and where each starts in it."""
        table, firsts = self._stage_flat("values", rows, starts, counts, reading)
        return table, firsts[: len(starts)]

    def read_inside(self, row: int, key: tuple[Any, ...]) -> Any:
        """Index inside one row of numbers, bytes or text, reading only the chunks that the index needs."""
        entries = self.entries(np.array([row]), ReadOptions())
        start, shape = int(entries.starts[0]), tuple(entries.shapes[0].tolist())
        return self.field.handler.read_inside(partial(self._read_touched, row, start, shape), key)

    def problems(self, rows: int, values: int, check_id: Callable[[], None]) -> Iterator[str]:
        found = list(super().problems(rows, values, check_id))
        yield from found
        for start in range(0, 0 if found else rows, _INDEX_SCAN):
            try:
                self.entries(np.arange(start, min(start + _INDEX_SCAN, rows)), ReadOptions())
            except CorruptionError as error:
                yield str(error)

    def _read_touched(self, row: int, start: int, shape: Shape, key: tuple[Any, ...]) -> Values:
        """An array of the row's shape, in which only the chunks under `key` are filled.

        Untouched pages take no memory.
        """
        selection, whole = Selection(key, shape), np.empty(shape, self.arrays["values"].dtype)
        size = self.arrays["values"].chunk[0]
        depth = next(axes for axes in range(1, len(shape) + 1) if math.prod(shape[axes:]) <= size)
        unit = math.prod(shape[depth:])
        touched = np.ix_(*(_distinct(selection, axis) for axis in range(depth)))
        if not whole.size or not all(axis.size for axis in touched):
            return whole
        firsts = start + unit * np.ravel_multi_index(touched, shape[:depth]).reshape(-1)
        is_needed = np.zeros((start + whole.size - 1) // size + 1 - start // size, bool)
        is_needed[firsts // size - start // size] = is_needed[(firsts + unit - 1) // size - start // size] = True
        lows = (np.flatnonzero(is_needed) + start // size) * size
        lows, highs = np.maximum(lows, start), np.minimum(lows + size, start + whole.size)
        starts, counts = joined_runs(lows, highs - lows)
        table, firsts = self._stage_flat("values", np.full(len(starts), row), starts, counts, ReadOptions())
        table.copy_runs(firsts[: len(starts)], counts, starts - start, whole)
        return whole

    def _stage_flat(
        self, part: str, rows: Ints, starts: Ints, counts: Ints, reading: ReadOptions
    ) -> tuple[ChunkTable, Ints]:
        """Stage one run for each of `rows`. Return their table, and where each starts in it."""
        with blamed_on(rows, starts, counts):
            staged = self.arrays[part].stage(Wanted(starts, counts), reading.spread, reading.allocate)
        assert staged.starts is not None
        return staged.table, staged.starts

    def _rows_in(self, span: range, length: int, part: str) -> str:
        if part in self.flat_parts:
            return f"the rows that hold its values {span.start} to {span.stop - 1}"
        return super()._rows_in(span, length, part)


@contextmanager
def blamed_on(rows: Ints, starts: Ints, counts: Ints) -> Iterator[None]:
    """Report damage to flat values in terms of the rows whose runs meet it."""
    try:
        yield
    except ShardDamageError as damage:
        hit = rows[(counts > 0) & (starts < damage.span.stop) & (starts + counts > damage.span.start)]
        raise ShardDamageError(damage.url, damage.problem, range(hit.min(), hit.max() + 1)) from None


def _distinct(selection: Selection, axis: int) -> Ints:
    return selection.along(axis) if axis in selection.ranges else np.unique(selection.along(axis))
