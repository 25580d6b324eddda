"""Records of Python values, as the readers of JSON and Avro give them, as Arrow batches."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import iadd, itemgetter
from typing import Any

import numpy as np

from chunkstore.arrays.runs import offsets_of
from chunkstore.importers.base import Request
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.importers.tabular.arrow_exact import KIND
from chunkstore.importers.tabular.arrow_layout import BatchConverter
from chunkstore.importers.tabular.arrow_traits import Traits, traits_of
from chunkstore.importers.tabular.declared_text import with_meanings
from chunkstore.importers.tabular.jsontext import json_note, to_json

ValueToText = Callable[[Any], str | bytes]

# Two Arrow text types, used as markers for values that must be turned into text before Arrow can take them.
AS_JSON = pa.large_string()
AS_STR = pa.string_view()
# struct packs numbers several times faster than Arrow converts them.
_PACKING_CODES = {pa.int32(): "i", pa.int64(): "q", pa.float32(): "f", pa.float64(): "d"}
_NANOSECONDS = {"D": 86_400 * 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_VALUES_AT_ONCE = 2048  # enough to be worth a call to Arrow, and few enough to be still in the processor's cache


class _Builder(ABC):
    """Makes one Arrow array from values that come a few at a time. None is a null."""

    @abstractmethod
    def add(self, values: Sequence[Any]) -> None: ...

    def add_each(self, lists: Sequence[Sequence[Any]]) -> None:
        self.add(reduce(iadd, lists, []))

    @abstractmethod
    def take(self) -> Any:
        """All that has been added since the last call."""


class _Scalars(_Builder):
    def __init__(self, kind: Any, write_json: ValueToText) -> None:
        self._kind, self._code = kind, _PACKING_CODES.get(kind)
        self._write = write_json if kind == AS_JSON else str if kind == AS_STR else None
        self._pending: list[Any] = []
        self._arrays: list[Any] = []

    def add(self, values: Sequence[Any]) -> None:
        self.add_each([values])

    def add_each(self, lists: Sequence[Sequence[Any]]) -> None:
        if write := self._write:
            lists = [[value if value is None else write(value) for value in values] for values in lists]
        if len(reduce(iadd, lists, self._pending)) >= _VALUES_AT_ONCE:
            self._arrays.append(self._converted())

    def take(self) -> Any:
        arrays, self._arrays = [*self._arrays, self._converted()], []
        return pa.concat_arrays(arrays)

    def _converted(self) -> Any:
        values, self._pending = self._pending, []
        if self._code:
            with suppress(struct.error):  # which a None raises
                data = struct.Struct(f"{len(values)}{self._code}").pack(*values)
                return pa.Array.from_buffers(self._kind, len(values), [None, pa.py_buffer(data)])
        if pa.types.is_temporal(self._kind):
            values = [_count(value, self._kind) if isinstance(value, np.generic) else value for value in values]
        return pa.array(values, self._kind)


def _count(time: Any, kind: Any) -> int:
    """Convert a time that Python's types cannot hold to a count in the unit of `kind`."""
    steps = [_NANOSECONDS[unit] for unit in (np.datetime_data(time.dtype)[0], getattr(kind, "unit", "D"))]
    return int(time.astype(np.int64)) * steps[0] // steps[1]


class _Nulls:
    """Which of some lists or records are None."""

    def __init__(self) -> None:
        self._places: list[int] = []
        self._count = 0

    def replaced(self, values: Sequence[Any], blank: Any) -> Sequence[Any]:
        first, self._count = self._count, self._count + len(values)
        if None not in values:
            return values
        self._places += [at for at, value in enumerate(values, first) if value is None]
        return [blank if value is None else value for value in values]

    def take(self) -> Any:
        mask, places = np.zeros(self._count, bool), self._places
        mask[places] = True
        self._places, self._count = [], 0
        return pa.array(mask) if places else None


class _Lists(_Builder):
    def __init__(self, kind: Any, write_json: ValueToText) -> None:
        self._items, self._nulls = _builder(kind.value_type, write_json), _Nulls()
        self._lengths: list[int] = []

    def add(self, values: Sequence[Any]) -> None:
        lists = self._nulls.replaced(values, ())
        self._lengths += map(len, lists)
        self._items.add_each(lists)

    def take(self) -> Any:
        offsets, self._lengths = offsets_of(np.array(self._lengths, np.int64)), []
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), self._items.take(), mask=self._nulls.take())


class _Maps(_Builder):
    def __init__(self, kind: Any, write_json: ValueToText) -> None:
        self._entries = _Lists(pa.list_(pa.struct({"key": kind.key_type, "value": kind.item_type})), write_json)

    def add(self, values: Sequence[Any]) -> None:
        self._entries.add([each and [{"key": k, "value": v} for k, v in each.items()] for each in values])

    def take(self) -> Any:
        lists = self._entries.take()
        return pa.MapArray.from_arrays(lists.offsets, *lists.values.flatten(), mask=lists.is_null())


class Records(_Builder):
    """The members that the struct type `kind` names. Those that a record lacks are null."""

    def __init__(self, kind: Any, write_json: ValueToText = to_json) -> None:
        self._members, self._nulls = list(kind), _Nulls()
        self._names = [member.name for member in kind]
        self._builders = [_builder(member.type, write_json) for member in kind]

    def add(self, values: Sequence[Any]) -> None:
        if records := self._nulls.replaced(values, {}):
            for builder, column in zip(self._builders, columns_of(records, self._names), strict=True):
                builder.add(column)

    def take(self) -> Any:
        arrays = [builder.take() for builder in self._builders]
        return pa.StructArray.from_arrays(arrays, fields=self._members, mask=self._nulls.take())


def columns_of(records: Sequence[dict[str, Any]], names: Collection[str]) -> Iterator[list[Any]]:
    """For each name, its value in every record, or None where that lacks it."""
    if (width := len(names)) > 1:  # with a single name, itemgetter returns no tuple
        with suppress(KeyError):
            cells: list[Any] = reduce(iadd, map(itemgetter(*names), records), [])
            return (cells[at::width] for at in range(width))
    return ([record.get(name) for record in records] for name in names)


def _builder(kind: Any, write_json: ValueToText) -> _Builder:
    if pa.types.is_map(kind):
        return _Maps(kind, write_json)
    return (Records if pa.types.is_struct(kind) else _Lists if pa.types.is_list(kind) else _Scalars)(kind, write_json)


def layout_of(kind: Any, meanings: dict[str, Any], traits: Traits, request: Request) -> BatchConverter:
    """The layout for records of this type, whose batches have been given `with_meanings`."""
    empty = with_meanings(pa.RecordBatch.from_pylist([], pa.schema(map(_marked, kind))), meanings)
    classes = traits_of([empty.select(list(meanings))])
    return BatchConverter(empty.schema, traits | classes, request)


def _marked(member: Any) -> Any:
    """The Arrow field, with a mark on any text in it that is JSON."""
    if pa.types.is_struct(member.type):
        return member.with_type(pa.struct(map(_marked, member.type)))
    return member.with_metadata({KIND: "json"}) if member.type == AS_JSON else member


def json_members_note(kind: Any, request: Request) -> list[str]:
    names = [name for name, member in members_of(kind) if member == AS_JSON and request.wants(name)]
    return json_note([name for name in names if name not in request.fields and not request.exact])


def members_of(kind: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    for member in kind:
        if pa.types.is_struct(member.type):
            yield from members_of(member.type, f"{above}{member.name}.")
        else:
            yield above + member.name, member.type
