"""A schema as a graph of types that keys can be checked against, and the decoding of records under it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from chunkstore.importers.recordio import load_schema
from chunkstore.support.extras import require


@dataclass(eq=False)
class Type:
    """`parts` has a record's fields, a union's branches but null, or the one "item" of an array or a map."""

    kind: str
    parts: dict[str, "Type"] = field(default_factory=dict)


class Schema:
    """Decodes records to what tensors need.

    Text stays bytes, and logical types stay as they are stored. A value of a union with several branches beside
    null is `{branch: value}`: a record of one field is encoded just as that field is, so wrapping each branch in
    one makes fastavro show which was written.
    """

    def __init__(self, reader_schema: Any) -> None:
        self._fastavro = require("fastavro", "avro")
        self._named: dict[str, Type] = {}
        self._wrappers = 0
        self.root, decoding = self._build(self._fastavro.parse_schema(load_schema(reader_schema)))
        self._decoding = self._fastavro.parse_schema(decoding)

    def decode(self, serialized: Sequence[bytes]) -> list[Any]:
        """Raises ValueError unless each record is exactly one value of the schema."""
        read, records = self._fastavro.schemaless_reader, []
        for row, data in enumerate(serialized):
            stream = io.BytesIO(data)
            try:
                records.append(read(stream, self._decoding))
                fits = stream.tell() == len(data)
            except Exception:  # Bytes of another schema trip fastavro in many ways.
                fits = False
            if not fits:
                raise ValueError(
                    f"record {row} of the batch is not in the encoding of reader_schema. "
                    "Give AvroRecordDataset and parse_avro the same reader_schema."
                )
        return records

    def _build(self, schema: Any) -> tuple[Type, Any]:
        """Return the type of a parsed schema, and the schema that decodes it."""
        if isinstance(schema, list):
            return self._build_union(schema)
        if isinstance(schema, str):
            return self._named.get(schema) or Type(schema), "bytes" if schema == "string" else schema
        kind = schema["type"]
        if kind in ("array", "map"):
            key = "items" if kind == "array" else "values"
            item, decoding = self._build(schema[key])
            return Type(kind, {"item": item}), {"type": kind, key: decoding}
        if kind not in ("record", "error", "enum", "fixed"):
            return self._build(kind)
        named = self._named[schema["name"]] = Type("record" if kind == "error" else kind)
        decoding = {key: schema[key] for key in ("type", "name", "symbols", "size") if key in schema}
        if named.kind == "record":
            decoding["fields"] = []
            for member in schema["fields"]:
                named.parts[member["name"]], member_decoding = self._build(member["type"])
                decoding["fields"].append({"name": member["name"], "type": member_decoding})
        return named, decoding

    def _build_union(self, branches: list[Any]) -> tuple[Type, Any]:
        built = [self._build(branch) for branch in branches]
        is_wrapped = sum(branch.kind != "null" for branch, _ in built) > 1
        union, decodings = Type("union"), []
        for branch, decoding in built:
            if branch.kind != "null":
                full_name = next((name for name, named in self._named.items() if named is branch), branch.kind)
                label = full_name.rpartition(".")[2]
                label = full_name if label in union.parts else label
                union.parts[label] = branch
                if is_wrapped:
                    self._wrappers += 1
                    fields = [{"name": label, "type": decoding}]
                    decoding = {"type": "record", "name": f"_Branch{self._wrappers}", "fields": fields}
            decodings.append(decoding)
        return union, decodings
