"""Reading stretches of audio and video rows: their seek tables first, and then only the bytes that those name."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chunkstore.arrays.runs import bounds_of_equal, offsets_of
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.kinds.timed import CHECKED_BYTES, Excerpt, Runs, TimedKind, fill, room_for, undecodable
from chunkstore.tables.source import ReadOptions
from chunkstore.tables.varying import VaryingComponent

#: Given a place among the rows that were asked for, and that row's length, the items to read of it. They rise.
ChooseItems: TypeAlias = Callable[[int, int], range]
#: A context in which damage to a component's shards is reported in its terms.
Explained: TypeAlias = Callable[[VaryingComponent], AbstractContextManager[None]]

_TABLE_BYTES = 8 << 20  # read at a time, since a long file's table is larger than a clip of it


class _Planned(NamedTuple):
    shape: Shape
    decode: Callable[[memoryview], Runs] | None
    #: Its ranges among those of all.
    ranges: slice


class StagedExcerpts:
    """A stretch of each of some rows, which may repeat. All the I/O is done here, and decoding waits."""

    def __init__(
        self,
        files: VaryingComponent,
        seek_tables: VaryingComponent,
        rows: Ints,
        choose: ChooseItems,
        reading: ReadOptions,
        length: int,
        check_id: Callable[[], None],
    ) -> None:
        """`length` and `check_id` are the table's, by which damage is explained."""

        def explained(component: VaryingComponent) -> AbstractContextManager[None]:
            return component.explained(length, check_id)

        assert isinstance(files.field.handler, TimedKind)
        self._name, self._field, self._kind, self._rows = files.name, files.field, files.field.handler, rows
        order = rows.argsort(kind="stable")
        bounds = bounds_of_equal(rows[order]).tolist()
        self._plans: dict[int, _Planned] = {}
        ranges: list[tuple[int, int]] = []
        owners: list[int] = []
        found = self._tables(files, seek_tables, rows[order[bounds[:-1]]], reading, explained)
        for (origin, shape, table), low, high in zip(found, bounds[:-1], bounds[1:], strict=True):
            for place in order[low:high].tolist():
                items, first = choose(place, shape[0]), len(ranges)
                excerpt: Excerpt | None = self._kind.excerpt(self._field, table, items) if items and table else None
                ranges += [(origin + start, stop - start) for start, stop in excerpt.ranges] if excerpt else []
                owners += [rows.item(place)] * (len(ranges) - first)
                decode = excerpt.decode if excerpt else None
                self._plans[place] = _Planned((len(items), *shape[1:]), decode, slice(first, len(ranges)))
        starts, self._counts = np.array(ranges, np.int64).reshape(-1, 2).T.copy()
        with explained(files):
            self._bytes, self._starts = files.stage_values(np.array(owners, np.int64), starts, self._counts, reading)

    def runs(self, place: int) -> Runs:
        """Decode one stretch."""
        shape, decode, ranges = self._plans[place]
        if decode is None:  # the row was never written, or nothing of it is wanted
            yield 0, np.zeros(shape, self._field.dtype)
            return
        data = self._bytes.take_runs(self._starts[ranges], self._counts[ranges])
        with undecodable(self._name, self._rows.item(place)):
            yield from decode(data.data)

    def array(self, place: int) -> Values:
        out = room_for(self._name, self._field, self._plans[place].shape, self._rows.item(place))
        fill(out, self.runs(place))
        return out

    def _tables(
        self, files: VaryingComponent, tables: VaryingComponent, rows: Ints, reading: ReadOptions, explained: Explained
    ) -> Iterator[tuple[int, Shape, Any]]:
        """For each row: where its file starts among the values, its shape, and its seek table unless it is empty."""

        def read(component: VaryingComponent, owners: Ints, starts: Ints, counts: Ints) -> list[memoryview]:
            with explained(component):
                staged, firsts = component.stage_values(owners, starts, counts, ReadOptions(reading.spread))
            data = staged.take_runs(firsts, counts).data
            edges = offsets_of(counts).tolist()
            return [data[start:stop] for start, stop in pairwise(edges)]

        with explained(files):
            origins, _, sizes = files.entries(rows, reading)
        with explained(tables):
            starts, _, counts = tables.entries(rows, reading)
        slabs = bounds_of_equal((counts + CHECKED_BYTES).cumsum() // _TABLE_BYTES).tolist()
        for slab in map(slice, slabs[:-1], slabs[1:]):
            texts = read(tables, rows[slab], starts[slab], counts[slab])
            heads = read(files, rows[slab], origins[slab], np.minimum(sizes[slab], CHECKED_BYTES))
            numbers = zip(rows[slab].tolist(), origins[slab].tolist(), sizes[slab].tolist(), strict=True)
            for (row, origin, size), text, head in zip(numbers, texts, heads, strict=True):
                if not size:
                    yield origin, self._field.least_shape, None
                    continue
                table = self._kind.stored_table(text)
                with undecodable(self._name, row):
                    if table is None or not table.is_of(
                        size, head
                    ):  # the row is being replaced, or a crash cut that off
                        (whole,) = read(files, *np.array([[row], [origin], [size]]))
                        table = self._kind.scan(bytes(whole), seekable=True)
                    shape = self._kind.shape_of(self._field, table)
                yield origin, shape, table


def starts_with_time(key: tuple[Any, ...]) -> bool:
    return isinstance(key[0], int | np.integer | slice) and not isinstance(key[0], bool)


def index_by_time(key: tuple[Any, ...], read: Callable[[ChooseItems], StagedExcerpts]) -> Any:
    """Index inside one row, where the key starts with a number or a slice. Only what that picks is decoded."""
    first, *others = key

    def choose(place: int, length: int) -> range:
        if isinstance(first, slice):
            items = range(length)[first]
            return items if items.step > 0 else items[::-1]
        if not -length <= first < length:
            raise IndexError(f"index {first} is out of bounds for a row of length {length}")
        return range(first % length, first % length + 1)

    along = slice(None, None, -1 if (first.step or 1) < 0 else 1) if isinstance(first, slice) else 0
    part = read(choose).array(0)[along, *others]
    return np.ascontiguousarray(part) if np.ndim(part) else part
