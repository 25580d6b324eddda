"""Components whose rows vary in size: flat `values`, and an `index` with each row's start and shape."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays import images
from chunkstore.arrays.chunks import ShardDamageError
from chunkstore.arrays.ragged import Ragged
from chunkstore.arrays.runs import joined_runs, offsets_of, take_runs
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.sparse import Sparse
from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.errors import CorruptionError
from chunkstore.tables.batches import Column, lengths_of, object_array, stack_rows
from chunkstore.tables.component import Component
from chunkstore.tables.design import VALUES_CHUNK_BYTES
from chunkstore.tables.field import Field
from chunkstore.tables.packed import Packed
from chunkstore.tables.source import Gather, Reading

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
        """Shards that were cached before the values grew would give the fill value for the new ones."""
        if count > self.known_values:
            for part in self.flat_parts:
                self.arrays[part].reader.forget()
            self.known_values = count

    def entries(self, rows: Ints, reading: Reading) -> Entries:
        if self.held and self.write_held and not self.held.keys().isdisjoint(rows.tolist()):
            self.write_held()
        index = self.arrays["index"]
        table = np.empty((len(rows), *index.row_shape), np.int64)
        index.read_rows(rows, table, reading.spread)
        starts, shapes = table[:, 0], table[:, 1:]
        if self.field.kind == "ragged":  # an entry that was never written is all zeros
            fixed = [axis for axis, n in enumerate(self.field.shape) if n is not None]
            shapes[:, fixed] = [self.field.shape[axis] for axis in fixed]
        ends = starts + shapes.prod(axis=1, dtype=np.float64)  # floats cannot wrap round
        if len(rows) and ends.max() > self.known_values:
            self.know_values(self.committed_values())  # another writer has replaced a row since
        if len(rows) and (table.min() < 0 or ends.max() > self.known_values):
            row = rows[((table < 0).any(axis=1) | (ends > self.known_values)).argmax()]
            raise CorruptionError(f"Row {row} of {self.name!r} is damaged: its index entry points outside its values.")
        return Entries(starts, shapes, shapes.prod(axis=1))

    def stage(self, rows: Ints, reading: Reading) -> Gather:
        starts, shapes, counts = self.entries(rows, reading)
        pools = [self._read_flat(part, rows, starts, counts, reading) for part in self.flat_parts]
        offsets, as_stored = offsets_of(counts), self.name in reading.encoded

        def gather(picks: Ints, allocate: Allocate | None) -> Column:
            values, *indices = (take_runs(pool, offsets[picks], counts[picks]) for pool in pools)
            if indices:
                return Sparse.from_rows(counts[picks], indices[0], values, self.field.least_shape)
            if self.field.kind == "ragged" or as_stored:
                return Ragged(values, shapes=shapes[picks])
            data, edges = values.tobytes(), offsets_of(counts[picks]).tolist()
            items = [data[start:stop] for start, stop in itertools.pairwise(edges)]
            if self.field.kind == "image":
                decoded = [decode_row(self.name, self.field, *pair) for pair in zip(items, rows[picks], strict=True)]
                return stack_rows(self.field, decoded, allocate)
            return object_array([item.decode() for item in items] if self.field.kind == "str" else items)

        return gather

    def lengths(self, rows: Ints) -> Ints:
        """Text counts its bytes here."""
        if self.field.kind == "image":
            return lengths_of(self.stage(rows, Reading())(np.arange(len(rows)), None))
        return self.entries(rows, Reading()).shapes[:, 0].copy()

    def read_inside(self, row: int, key: tuple[Any, ...]) -> Any:
        """Index inside one ragged row, reading only the stretches of it that the index touches."""
        rows = np.array([row])
        entries = self.entries(rows, Reading())
        shape = tuple(entries.shapes[0].tolist())
        selection = Selection(key, shape)
        small = VALUES_CHUNK_BYTES // self.dtype.itemsize
        depth = next(axes for axes in range(1, len(shape) + 1) if math.prod(shape[axes:]) <= small)
        unit = math.prod(shape[depth:])
        touched = np.ix_(*(np.unique(selection.along(axis)) for axis in range(depth)))
        whole = np.empty(shape, self.dtype)  # pages that are never written cost nothing
        if all(axis.size for axis in touched) and whole.size:
            units = np.ravel_multi_index(touched, shape[:depth]).reshape(-1)
            starts, counts = entries.starts[0] + units * unit, np.full(len(units), unit)
            values = self._read_flat("values", rows.repeat(len(units)), starts, counts, Reading())
            whole.reshape(-1, unit)[units] = values.reshape(-1, unit)
        part = whole[key]
        return part.copy() if isinstance(part, np.ndarray) else part

    def problems(self, rows: int, values: int, check_id: Callable[[], None]) -> Iterator[str]:
        found = list(super().problems(rows, values, check_id))
        yield from found
        for start in range(0, 0 if found else rows, _INDEX_SCAN):
            try:
                self.entries(np.arange(start, min(start + _INDEX_SCAN, rows)), Reading())
            except CorruptionError as error:
                yield str(error)

    def _read_flat(self, part: str, rows: Ints, starts: Ints, counts: Ints, reading: Reading) -> Values:
        array = self.arrays[part]
        pool = reading.allocate((int(counts.sum()), *array.row_shape), array.dtype)
        try:
            array.read_runs(*joined_runs(starts, counts), pool, reading.spread)
        except ShardDamageError as damage:
            hit = rows[(starts < damage.span.stop) & (starts + counts > damage.span.start)]
            raise ShardDamageError(damage.url, damage.problem, range(hit.min(), hit.max() + 1)) from None
        return pool

    def _rows_in(self, span: range, length: int, part: str) -> str:
        if part in self.flat_parts:
            return f"the rows that hold its values {span.start} to {span.stop - 1}"
        return super()._rows_in(span, length, part)


def decode_row(name: str, field: Field, data: bytes, row: int, least: tuple[int, int] = (0, 0)) -> Values:
    """One row of an image component. With `least`, it may come out smaller, down to that height and width."""
    if not data:
        return np.zeros(field.least_shape, np.uint8)
    try:
        image = images.decode(data, field.shape[2] if len(field.shape) == 3 else 1, least)
    except ValueError as error:
        raise CorruptionError(f"Row {row} of {name!r} cannot be decoded: {error}. Replace that row.") from None
    return image if len(field.shape) == 3 else image[..., 0]
