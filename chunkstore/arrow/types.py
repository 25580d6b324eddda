"""An Arrow type as JSON that says what its values are, and not how Arrow lays them out.

A type is a name, such as "int64" or "decimal(9, 2)", or one of `{"list": item}`, `{"list": item, "size": n}`,
`{"struct": {name: member}}` and `{"map": [key, item]}`.
"""

import base64
import re
from typing import Any, Literal

from chunkstore.arrow.buffers import is_list_like, is_time, pa

_NAMED = {
    "string": pa.large_string(),
    "binary": pa.large_binary(),
    "float16": pa.float16(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "uuid": pa.uuid(),
    "interval": pa.month_day_nano_interval(),
}
_NAMES = {str(kind): name for name, kind in _NAMED.items()} | {
    "string_view": "string",
    "binary_view": "binary",
    "extension<arrow.bool8>": "bool",
}


def described(kind: Any) -> Any:
    """Describe an Arrow type as JSON. A ValueError says why a type cannot be stored."""
    if not kind.num_fields and str(kind) in _NAMES:
        return _NAMES[str(kind)]
    if isinstance(kind, pa.BaseExtensionType):
        return described(kind.storage_type)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return described(kind.value_type)
    if pa.types.is_struct(kind):
        members = {member.name: described(member.type) for member in kind}
        if len(members) < kind.num_fields:
            raise ValueError("two members of one of its records have the same name")
        return {"struct": members}
    if pa.types.is_map(kind):
        return {"map": [described(part) for part in (kind.key_type, kind.item_type)]}
    if is_list_like(kind):
        size = {"size": kind.list_size} if pa.types.is_fixed_size_list(kind) else {}
        return {"list": described(kind.value_type)} | size
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision}, {kind.scale})"
    if pa.types.is_fixed_size_binary(kind):
        return f"binary({kind.byte_width})"
    if pa.types.is_union(kind) or pa.types.is_interval(kind):
        raise ValueError(f"the type {kind!s:.200} cannot be kept")
    return str(kind)


def arrow_type(description: Any, form: Literal["large", "usual", "json"] = "large") -> Any:
    """The Arrow type for a description.

    `form` picks one with 64-bit offsets, the usual one, or that of the stored JSON.
    """
    list_of = pa.list_ if form == "usual" else pa.large_list
    match description:
        case {"list": item, "size": int(size)}:
            return pa.list_(arrow_type(item, form), size)
        case {"list": item}:
            return list_of(arrow_type(item, form))
        case {"struct": dict(members)}:
            return pa.struct({name: arrow_type(member, form) for name, member in members.items()})
        case {"map": [key, item]}:
            key, item = arrow_type(key, form), arrow_type(item, form)
            return list_of(pa.struct({"key": key, "value": item})) if form == "json" else pa.map_(key, item)
        case "string" | "binary" if form == "usual":
            return pa.type_for_alias(description)
        case str():
            return _json_type(_named(description)) if form == "json" else _named(description)
    raise ValueError(f"{description!r:.80} does not describe an Arrow type")


def _named(name: str) -> Any:
    if found := re.fullmatch(r"decimal\((\d+), (-?\d+)\)", name):
        return (pa.decimal128 if int(found[1]) <= 38 else pa.decimal256)(int(found[1]), int(found[2]))
    if found := re.fullmatch(r"binary\((\d+)\)", name):
        return pa.binary(int(found[1]))
    if found := re.fullmatch(r"timestamp\[(\w+), tz=(.*)\]", name):
        return pa.timestamp(found[1], found[2])
    return _NAMED[name] if name in _NAMED else pa.type_for_alias(name.partition("[")[0] if name[:4] == "date" else name)


def _json_type(kind: Any) -> Any:
    if is_time(kind):
        return pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_interval(kind):
        return pa.large_list(pa.int64())
    return kind if pa.types.is_integer(kind) or kind in (pa.bool_(), pa.null()) else pa.large_string()


def field_as_text(member: Any) -> str:
    """An Arrow field with its layout and metadata, in the form that Parquet files keep their Arrow schema in."""
    kind, members = member.type, [member]
    if pa.types.is_dictionary(kind) and isinstance(kind.value_type, pa.BaseExtensionType):
        # Serialising would put the extension around the dictionary, so the type of the values is stored beside it.
        outer = pa.dictionary(kind.index_type, pa.null(), kind.ordered)
        members = [member.with_type(outer), pa.field("values", kind.value_type)]
    return base64.b64encode(pa.schema(members).serialize()).decode()


def field_from_text(text: str) -> Any:
    member, *values = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
    if values:
        return member.with_type(pa.dictionary(member.type.index_type, values[0].type, member.type.ordered))
    return member
