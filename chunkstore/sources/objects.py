"""Records of Python values, as the readers of JSON and Avro give them, as Arrow batches."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import accumulate, repeat
from operator import iadd
from typing import Any

from chunkstore.sources.arrow_arrays import pa
from chunkstore.sources.base import Request
from chunkstore.sources.jsontext import json_note, to_json

# Two spellings of text that mark, in a record's type, the values that Arrow cannot take as they are.
AS_JSON = pa.large_string()
AS_STR = pa.string_view()
# struct packs numbers several times faster than Arrow converts them.
_PACKING_CODES = {pa.int32(): "i", pa.int64(): "q", pa.float32(): "f", pa.float64(): "d"}


def record_batch(records: Sequence[dict[str, Any]], kind: Any) -> Any:
    """The members that the struct type `kind` names. Those that a record lacks are null."""
    return pa.RecordBatch.from_struct_array(_array(records, kind))


def json_members_note(kind: Any, request: Request) -> list[str]:
    names = [name for name, member in members_of(kind) if member == AS_JSON and request.wants(name)]
    return json_note([name for name in names if name not in request.fields])


def _array(values: Sequence[Any], kind: Any) -> Any:
    if kind in (AS_JSON, AS_STR):
        write = to_json if kind == AS_JSON else str
        return pa.array([None if value is None else write(value) for value in values], kind)
    if kind in _PACKING_CODES:
        with suppress(struct.error):  # which a None raises
            data = struct.pack(f"{len(values)}{_PACKING_CODES[kind]}", *values)
            return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])
    elif pa.types.is_struct(kind):
        absent = pa.array([value is None for value in values], pa.bool_()) if None in values else None
        records = values if absent is None else [value or {} for value in values]
        members = [_array(list(map(dict.get, records, repeat(member.name))), member.type) for member in kind]
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=absent)
    elif pa.types.is_list(kind) and None not in values:
        offsets = _array(list(accumulate(map(len, values), initial=0)), pa.int32())
        return pa.ListArray.from_arrays(offsets, _array(reduce(iadd, values, []), kind.value_type))
    return pa.array(values, kind)


def members_of(kind: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    for member in kind:
        if pa.types.is_struct(member.type):
            yield from members_of(member.type, f"{above}{member.name}.")
        else:
            yield above + member.name, member.type
