"""Records of Python values, as the readers of JSON and Avro give them, as Arrow batches."""

from collections.abc import Iterator, Sequence
from typing import Any

from chunkstore.sources.arrow_arrays import pa
from chunkstore.sources.base import Request
from chunkstore.sources.jsontext import json_note, to_json

# Two spellings of text that mark, in a record's type, the values that Arrow cannot take as they are.
AS_JSON = pa.large_string()
AS_STR = pa.string_view()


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
    if not pa.types.is_struct(kind) or all(member not in (AS_JSON, AS_STR) for _, member in members_of(kind)):
        return pa.array(values, kind)
    members = [_array([value.get(member.name) if value else None for value in values], member.type) for member in kind]
    absent = pa.array([value is None for value in values], pa.bool_())
    return pa.StructArray.from_arrays(members, fields=list(kind), mask=absent)


def members_of(kind: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    for member in kind:
        if pa.types.is_struct(member.type):
            yield from members_of(member.type, f"{above}{member.name}.")
        else:
            yield above + member.name, member.type
