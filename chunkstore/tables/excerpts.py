"""Reading stretches of audio and video rows: their seek tables first, and then only the bytes that those name."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import pairwise, starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chunkstore.arrays.runs import bounds_of_equal, offsets_of
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.kinds.timed import CHECKED_BYTES, Runs, TimedKind, fill, room_for, undecodable
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.varying import VaryingComponent

#: Given a place among the rows that were asked for, and that row's length, the items to read of it. They rise.
ChooseItems: TypeAlias = Callable[[int, int], range]
#: A context in which damage to a component's shards is reported in its terms.
Explained: TypeAlias = Callable[[VaryingComponent], AbstractContextManager[None]]

_MOST_OVER_USUAL = 4
_TABLE_BYTES = 8 << 20  # read at a time, since a long file's table is larger than a clip of it


class _Planned(NamedTuple):
    shape: Shape
    decode: Callable[[memoryview], Runs] | None
    #: Its ranges among those of all.
    ranges: slice
    is_staged: bool


class StagedExcerpts:
    """A stretch of each of some rows, which may repeat. Their bytes are read here, and decoded when they are asked for.

    A stretch that takes far more bytes than its length suggests, as in a video with one key frame, is read only then.
    The loader's buffer has no room for it.
    """

    def __init__(
        self,
        files: VaryingComponent,
        seek_tables: VaryingComponent,
        rows: Ints,
        choose: ChooseItems,
        reading: ReadOptions,
        explained: Explained,
    ) -> None:
        assert isinstance(files.field.handler, TimedKind)
        self._name, self._field, self._kind = files.name, files.field, files.field.handler
        self._files, self._rows, self._explained = files, rows, explained
        order = rows.argsort(kind="stable")
        bounds = bounds_of_equal(rows[order]).tolist()
        self._plans: dict[int, _Planned] = {}
        ranges: list[tuple[int, int, int, bool]] = []
        found = self._tables(seek_tables, rows[order[bounds[:-1]]], reading)
        for (origin, shape, table), (low, high) in zip(found, pairwise(bounds), strict=True):
            for place in order[low:high].tolist():
                items, first, decode, is_staged = choose(place, shape[0]), len(ranges), None, True
                if items and table:
                    spans, decode = self._kind.excerpt(self._field, table, items)
                    usual = table.size * (items[-1] - items[0] + self._kind.run_up) / shape[0]
                    is_staged = sum(stop - start for start, stop in spans) <= _MOST_OVER_USUAL * usual
                    ranges += [(rows.item(place), origin + start, stop - start, is_staged) for start, stop in spans]
                self._plans[place] = _Planned((len(items), *shape[1:]), decode, slice(first, len(ranges)), is_staged)
        self._owners, self._starts, self._counts, are_staged = np.array(ranges, np.int64).reshape(-1, 4).T.copy()
        now = np.flatnonzero(are_staged)
        with explained(files):
            self._bytes, firsts = files.stage_values(self._owners[now], self._starts[now], self._counts[now], reading)
        self._starts[now] = firsts

    def runs(self, place: int) -> Runs:
        """Decode one stretch."""
        shape, decode, ranges, is_staged = self._plans[place]
        if decode is None:  # the row was never written, or nothing of it is wanted
            yield 0, np.zeros(shape, self._field.dtype)
            return
        starts, counts = self._starts[ranges], self._counts[ranges]
        if is_staged:
            data = self._bytes.take_runs(starts, counts).data
        else:
            data = self._read(self._files, self._owners[ranges], starts, counts, ReadOptions())
        with undecodable(self._name, self._rows.item(place)):
            yield from decode(data)

    def array(self, place: int) -> Values:
        out = room_for(self._name, self._field, self._plans[place].shape, self._rows.item(place))
        fill(out, self.runs(place))
        return out

    def _read(
        self, component: VaryingComponent, rows: Ints, starts: Ints, counts: Ints, reading: ReadOptions
    ) -> memoryview:
        with self._explained(component):
            staged, firsts = component.stage_values(rows, starts, counts, ReadOptions(reading.spread))
        return staged.take_runs(firsts, counts).data

    def _tables(self, tables: VaryingComponent, rows: Ints, reading: ReadOptions) -> Iterator[tuple[int, Shape, Any]]:
        """For each row: where its file starts among the values, its shape, and its seek table unless it is empty."""

        def each(component: VaryingComponent, slab: slice, starts: Ints, counts: Ints) -> list[memoryview]:
            data = self._read(component, rows[slab], starts[slab], counts[slab], reading)
            return [data[start:stop] for start, stop in pairwise(offsets_of(counts[slab]).tolist())]

        with self._explained(self._files):
            origins, _, sizes = self._files.entries(rows, reading)
        with self._explained(tables):
            starts, _, counts = tables.entries(rows, reading)
        checked = np.minimum(sizes, CHECKED_BYTES)
        slabs = bounds_of_equal((counts + checked).cumsum() // _TABLE_BYTES).tolist()
        for slab in starmap(slice, pairwise(slabs)):
            texts, heads = each(tables, slab, starts, counts), each(self._files, slab, origins, checked)
            for at, (text, head) in enumerate(zip(texts, heads, strict=True), slab.start):
                if not head:
                    yield origins.item(at), self._field.least_shape, None
                    continue
                table = self._kind.stored_table(text)
                with undecodable(self._name, rows.item(at)):
                    if not (table and table.is_of(sizes.item(at), head)):  # the row is half replaced
                        (whole,) = each(self._files, slice(at, at + 1), origins, sizes)
                        table = self._kind.table_of(bytes(whole))
                    shape = self._kind.shape_of(self._field, table)
                yield origins.item(at), shape, table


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
