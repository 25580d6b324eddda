"""The Arrow types in which Avro values are gathered."""

from collections.abc import Iterator
from typing import Any

from chunkstore.importers.recordio.avro_logical import DURATION_PARTS
from chunkstore.importers.recordio.avro_schemas import AvroType
from chunkstore.importers.tabular.arrow_arrays import number_dtype, pa
from chunkstore.importers.tabular.objects import AS_JSON, AS_STR

_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_TIMES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(unit) for name, unit in _UNITS.items()},
}


def columns_in(root: AvroType) -> dict[str, AvroType]:
    """The fields of a record, or any other value as `data`."""
    record = only_branch(root)
    return record.fields if record.base == "record" and record.parts else {"data": root}


def only_branch(kind: AvroType) -> AvroType:
    """The type of the values that are not null, if they have only one."""
    branches = [part for part in kind.parts if part.base != "null"] if kind.base == "union" else []
    return branches[0] if len(branches) == 1 else kind


class ArrowTypes:
    """Maps Avro types to Arrow's. Unless `exact`, nested values other than records and lists of numbers become JSON."""

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._known: dict[AvroType, Any] = {}

    def of_column(self, kind: AvroType) -> Any:
        """JSON gives a map back as a dict, so it is preferred for maps wherever it loses nothing."""
        has_maps = self._exact and any(part.base == "map" for part in parts_of(kind))
        return AS_JSON if has_maps and suits_json(kind) else self._of(kind)

    def _of(self, kind: AvroType) -> Any:
        if kind not in self._known:
            self._known[kind] = (
                self._nested(kind) if kind.parts or kind.base in ("record", "union") else self._plain(kind)
            )
        return self._known[kind]

    def _nested(self, kind: AvroType) -> Any:
        if kind.base == "recursion":
            return AS_JSON
        parts = list(map(self._of, kind.parts))
        if kind.base == "union":
            return _union_type(parts)
        if not parts or (self._exact and AS_JSON in parts):
            return AS_JSON
        if kind.base == "record":
            return pa.struct(zip(kind.fields, parts, strict=True))
        if kind.base == "array" and (self._exact or number_dtype(parts[0]) is not None):
            return pa.list_(parts[0])
        return pa.map_(pa.string(), parts[0]) if self._exact else AS_JSON

    def _plain(self, kind: AvroType) -> Any:
        match kind.base, kind.logical:
            case "bytes" | "fixed", "decimal":
                digits, scale = kind.schema["precision"], kind.schema.get("scale", 0)
                return AS_STR if digits > 76 else (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
            case "fixed", "duration":
                return pa.struct(dict.fromkeys(DURATION_PARTS, pa.uint32())) if self._exact else pa.duration("ms")
            case "string", "uuid" if not self._exact:
                return AS_STR
        time = time_type(kind)
        if time is None:
            return _PRIMITIVES[kind.base]
        return pa.timestamp(time.unit) if pa.types.is_timestamp(time) and not self._exact else time


def _union_type(choices: list[Any]) -> Any:
    choices = [choice for choice in choices if choice != pa.null()] or [pa.null()]
    if len(choices) == 1:
        return choices[0]
    if all(choice in (pa.int32(), pa.int64()) for choice in choices):
        return pa.int64()
    return pa.float64() if all(choice in (pa.int32(), pa.float32(), pa.float64()) for choice in choices) else AS_JSON


def time_type(kind: AvroType) -> Any:
    return _TIMES.get((kind.base, kind.logical or ""))


def parts_of(kind: AvroType) -> Iterator[AvroType]:
    """The type itself and every type within it, once each."""
    waiting, met = [kind], {kind}
    while waiting:
        yield (kind := waiting.pop())
        waiting += [part for part in kind.parts if part not in met]
        met.update(kind.parts)


def suits_json(kind: AvroType) -> bool:
    """Whether its values have no bytes, decimals or times, which JSON holds only as text."""
    parts = (part for part in parts_of(kind) if part.logical != "duration")
    return not any(part.base in ("bytes", "fixed") or time_type(part) is not None for part in parts)


def times_in(kind: AvroType, path: str = "") -> Iterator[tuple[str, Any]]:
    """The place and the Arrow type of each whole number and each time."""
    if kind.base in ("int", "long"):
        yield path, time_type(kind)
    elif kind.base == "record":
        for name, part in kind.fields.items():
            yield from times_in(part, f"{path}.{name}".lstrip("."))
    elif kind.base != "recursion":
        for part in kind.parts:
            yield from times_in(part, path)
