"""Avro schemas: checked against the limits, with their names resolved, and rewritten for fastavro."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.limits import Limits
from chunkstore.support.extras import require

_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}


@dataclass(eq=False)
class AvroType:
    """One type of a schema. Where a record holds itself there is a "recursion", whose only part is that record."""

    base: str
    schema: dict[str, Any] = field(default_factory=dict)
    #: The types of a record's fields, of a union's branches, or of the items of an array or a map.
    parts: list["AvroType"] = field(default_factory=list, repr=False)
    depth: int = 0
    #: How many types it holds, counting a named one wherever it is used.
    size: int = 1
    takes_no_bytes: bool = False
    #: Whether a few bytes can stand for a value of any depth or length.
    is_unbounded: bool = False

    @property
    def logical(self) -> str | None:
        return logical_type(self.schema)

    @property
    def fields(self) -> dict[str, "AvroType"]:
        return dict(zip((each["name"] for each in self.schema["fields"]), self.parts, strict=True))

    def holding(self, parts: list["AvroType"]) -> "AvroType":
        self.parts = parts
        self.depth = max((part.depth for part in parts), default=0) + (self.base != "union")
        self.size = 1 + sum(part.size for part in parts)
        self.takes_no_bytes = self.base == "record" and all(part.takes_no_bytes for part in parts)
        self.is_unbounded = any(part.is_unbounded or (part.takes_no_bytes and self.base == "array") for part in parts)
        return self


def resolved(schema: Any, limits: Limits, what: str) -> AvroType:
    """A malformed schema raises a LookupError, a TypeError or an AttributeError."""
    named: dict[str, AvroType] = {}

    def resolve(schema: Any, namespace: str, above: int) -> AvroType:
        limits.check_depth(above, what)
        if isinstance(schema, list):
            return AvroType("union").holding([resolve(part, namespace, above) for part in schema])
        base, details = (schema, {}) if isinstance(schema, str) else (schema["type"], schema)
        if not isinstance(base, str):
            return resolve(base, namespace, above)
        if base in _PRIMITIVES:
            return AvroType(base, details, takes_no_bytes=base == "null")
        if base in ("array", "map"):
            items = details["items" if base == "array" else "values"]
            return AvroType(base, details).holding([resolve(items, namespace, above + 1)])
        if base not in ("record", "error", "enum", "fixed"):
            return named.get(f"{namespace}.{base}") or named[base]
        own_space, _, name = details["name"].rpartition(".")
        namespace = own_space or details.get("namespace", namespace) or ""
        name = f"{namespace}.{name}".lstrip(".")
        kind = AvroType(base.replace("error", "record"), details, takes_no_bytes=details.get("size") == 0)
        if kind.base == "record":
            named[name] = AvroType("recursion", parts=[kind], is_unbounded=True)
            kind.holding([resolve(each["type"], namespace, above + 1) for each in details["fields"]])
        named[name] = kind
        return kind

    root = resolve(schema, "", 0)
    limits.check_depth(root.depth, what)
    # A record that is used twice at each level doubles in size each time. Each value costs at least a dict entry.
    limits.check_record(root.size * 128, f"{what}, written out in full,")
    return root


def load_schema(schema: Any, limits: Limits | None = None) -> Any:
    """Return an Avro schema, given as JSON text or as what that decodes to. A bad one raises ValueError."""
    fastavro, limits = require("fastavro", "avro"), limits or Limits()
    try:
        decoded = decode_schema(schema, limits, "reader_schema") if isinstance(schema, str | bytes) else schema
        resolved(decoded, limits, "reader_schema")
        fastavro.parse_schema(decoded)
    except FormatError:
        raise
    except Exception as error:  # A malformed schema trips fastavro in many ways.
        raise ValueError(
            f"reader_schema is not a valid Avro schema ({cause_of(error)}). Pass its JSON text, or that as a dict."
        ) from None
    return decoded


def decode_schema(text: str | bytes, limits: Limits, what: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise limits.too_deep(what) from None


def logical_type(schema: dict[str, Any]) -> str | None:
    """By the specification, a logical type whose details are invalid is ignored."""
    name, digits, scale = schema.get("logicalType"), schema.get("precision"), schema.get("scale", 0)
    if name == "decimal" and not (type(digits) is type(scale) is int and digits > 0 and 0 <= scale <= digits):
        return None
    return name if isinstance(name, str) and (name != "duration" or schema.get("size") == 12) else None


def rewritten(schema: Any, rename: Callable[[str], str | None], defaults: bool) -> Any:
    """The schema with its logical types renamed or left out. A writer's defaults play no part, and may be invalid."""
    if isinstance(schema, list):
        return [rewritten(part, rename, defaults) for part in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key != "logicalType" and (defaults or key != "default")}
    for key in kept.keys() & {"type", "fields", "items", "values"}:
        kept[key] = rewritten(kept[key], rename, defaults)
    name = logical_type(schema)
    return kept | {"logicalType": name} if name and (name := rename(name)) else kept


def cause_of(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:200].rstrip(": ")
