"""Avro container files, with the values that fastavro reads."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.arrow_arrays import number_dtype, pa
from chunkstore.importers.arrow_layout import Layout, traits_of
from chunkstore.importers.avro_floats import FloatRuns
from chunkstore.importers.base import BATCH_BYTES, Part, Request, Source, listed
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.objects import AS_JSON, AS_STR, Records, json_members_note, members_of
from chunkstore.importers.recordio import AvroFile

_ENCODED_BYTES = BATCH_BYTES // 4  # of a batch, in which a number of one byte may take eight
_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
}
_LOGICAL = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    ("fixed", "duration"): pa.duration("ms"),
    ("string", "uuid"): AS_STR,
} | {
    ("long", f"{local}timestamp-{name}"): pa.timestamp(unit)
    for local in ("", "local-")
    for name, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
}


def open_source(files: Sequence[File], request: Request, *, reader_schema: Any = None) -> Source:
    kinds = []
    for file in files:
        with file.open(1 << 16) as stream:
            kinds.append(_arrow_type(AvroFile(stream, file.url, reader_schema).schema, {}, ""))
        if kinds[-1] != kinds[0]:
            raise FormatError(f"{file.url} and {files[0].url} differ in schema. Pass a reader_schema that fits both.")
    is_record = pa.types.is_struct(kinds[0])
    kind = kinds[0] if is_record else pa.struct([("data", kinds[0])])
    readers = [partial(_arrow_batches, file, reader_schema, kind, is_record) for file in files]
    with closing(batch for read in readers for batch in read()) as batches:
        traits = traits_of(batches if request.thorough else islice(batches, 1))
    layout = Layout(pa.schema(kind), traits, request)
    parts = [Part(partial(layout.converted, read)) for read in readers]
    notes = json_members_note(kind, request) + layout.notes
    if durations := [name for name, member in members_of(kind) if member == pa.duration("ms") and request.wants(name)]:
        notes.append(f"In the durations of {listed(durations)}, a month is counted as 30 days, as fastavro does.")
    return Source(layout.fields, parts, notes)


def _arrow_batches(file: File, reader_schema: Any, kind: Any, is_record: bool) -> Iterator[Any]:
    """Batches start small and double, so that the first one, which is read twice, costs little."""
    with file.open() as stream, blamed_on(file, "Avro", pa.ArrowException, OverflowError):
        avro = AvroFile(stream, file.url, reader_schema)
        runs = FloatRuns(avro.schema if is_record and reader_schema is None else None, kind)
        if runs.joined_schema:
            avro.read_as(runs.joined_schema)
        held, width = Records(runs.joined_kind), len(list(members_of(kind)))
        values, start, limit = 0, 0, 1 << 16
        for records in avro.blocks():
            held.add(records if is_record else [{"data": each} for each in records])
            values += width * len(records)  # which count too, since a null or a default may take no bytes
            records.clear()  # so that the next ones reuse their memory while it is in the processor's cache
            if values and max(values, avro.bytes_decoded - start) >= limit:
                yield runs.batch(held.take())
                values, start, limit = 0, avro.bytes_decoded, min(2 * limit, _ENCODED_BYTES)
        if values:
            yield runs.batch(held.take())


def _arrow_type(schema: Any, named: dict[str, Any], namespace: str) -> Any:
    """`named` holds the types defined so far, by full name."""
    if isinstance(schema, str):
        return _PRIMITIVES[schema] if schema in _PRIMITIVES else named.get(f"{namespace}.{schema}", named.get(schema))
    if isinstance(schema, list):
        return _union_type([_arrow_type(choice, named, namespace) for choice in schema])
    base = schema["type"]
    if base in ("array", "map"):
        item = _arrow_type(schema["items" if base == "array" else "values"], named, namespace)
        return pa.list_(item) if base == "array" and number_dtype(item) is not None else AS_JSON
    if base not in ("record", "error", "enum", "fixed"):
        return _logical_type(schema, _arrow_type(base, named, namespace))
    own_space, _, name = schema["name"].rpartition(".")
    namespace = own_space or schema.get("namespace", namespace) or ""
    name = f"{namespace}.{name}".lstrip(".")
    named[name] = AS_JSON  # what a record that holds itself finds
    if base in ("enum", "fixed"):
        named[name] = _logical_type(schema, pa.string() if base == "enum" else pa.binary())
    elif schema["fields"]:
        named[name] = pa.struct([(f["name"], _arrow_type(f["type"], named, namespace)) for f in schema["fields"]])
    return named[name]


def _logical_type(schema: dict[str, Any], otherwise: Any) -> Any:
    base, logical = str(schema["type"]), schema.get("logicalType", "")
    if logical == "decimal" and base in ("bytes", "fixed"):
        digits, scale = schema["precision"], schema.get("scale", 0)
        return AS_STR if digits > 76 else (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    return _LOGICAL.get((base, logical), otherwise)


def _union_type(choices: list[Any]) -> Any:
    choices = [choice for choice in choices if choice != pa.null()] or [pa.null()]
    if len(choices) == 1:
        return choices[0]
    if set(choices) == {pa.int32(), pa.int64()}:
        return pa.int64()
    return pa.float64() if set(choices) <= {pa.int32(), pa.float32(), pa.float64()} else AS_JSON
