"""Avro container files, with the values that fastavro reads."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.base import BATCH_BYTES, Contents, Part, Request, listed
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.recordio import AvroFile
from chunkstore.importers.recordio.avro_logical import exact_name
from chunkstore.importers.recordio.avro_schemas import AvroType, rewritten
from chunkstore.importers.records.avro_floats import FloatRuns
from chunkstore.importers.records.avro_types import ArrowTypes, columns_in, only_branch, suits_json, times_in
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.importers.tabular.arrow_layout import traits_of
from chunkstore.importers.tabular.declared_text import joined, with_meanings
from chunkstore.importers.tabular.objects import AS_JSON, Records, json_members_note, layout_of, members_of
from chunkstore.importers.tabular.table_files import of_table_files

_ENCODED_BYTES = BATCH_BYTES // 4  # the encoded size of a batch: a number of one byte may decode to eight
_UNITS = ("ms", "us", "ns")


@of_table_files
def open_source(files: Sequence[File], request: Request, *, reader_schema: Any = None) -> Contents:
    first, classes = None, []
    for file in files:
        with file.open(1 << 16) as stream:
            header = _SchemaColumns.of(AvroFile(stream, file.url, reader_schema, request.limits), file.url, request)
        first = first or header
        if header.kind != first.kind or header.times != first.times:
            raise FormatError(f"{file.url} and {files[0].url} differ in schema. Pass a reader_schema that fits both.")
        classes.append((file.url, header.classes))
    assert first
    kind, meanings = first.kind, joined(classes)
    readers = [partial(_arrow_batches, file, reader_schema, kind, meanings, request) for file in files]
    with closing(batch for read in readers for batch in read()) as batches:
        traits = traits_of(batches if request.thorough else islice(batches, 1))
    layout = layout_of(kind, meanings, traits, request)
    parts = [Part(partial(layout.converted, read)) for read in readers]
    return Contents(layout.fields, parts, [*json_members_note(kind, request), *layout.notes, *first.notes(request)])


@dataclass(frozen=True)
class _SchemaColumns:
    """What a file's schema says of its columns."""

    columns: dict[str, AvroType]
    kind: Any
    times: set[tuple[str, Any]]
    classes: dict[str, list[str]]

    @classmethod
    def of(cls, avro: AvroFile, url: str, request: Request) -> "_SchemaColumns":
        columns, types = columns_in(avro.type), ArrowTypes(request.exact)
        kind = pa.struct((name, types.of_column(column)) for name, column in columns.items())
        names = columns if request.exact else (name for name, _ in members_of(kind))
        wanted = islice(filter(request.wants, names), request.limits.max_columns + 1)
        request.limits.check_columns(len(list(wanted)), url)
        times = set(times_in(avro.type))
        if avro.type is not avro.writer_type:
            _check_units(set(times_in(avro.writer_type)), times, url)
        enums = {name: only_branch(column) for name, column in columns.items() if name not in request.fields}
        classes = {name: enum.schema["symbols"] for name, enum in enums.items() if enum.base == "enum"}
        return cls(columns, kind, {pair for pair in times if pair[1] is not None}, classes if request.exact else {})

    def notes(self, request: Request) -> Iterator[str]:
        wanted = {name: member for name, member in members_of(self.kind) if request.wants(name)}
        if durations := [name for name, member in wanted.items() if member == pa.duration("ms")]:
            yield (
                f"In the durations of {listed(durations)}, a month is counted as 30 days, as fastavro does. "
                "To keep months, days and milliseconds apart, pass exact=True."
            )
        as_json = [name for name in self.columns if request.exact and wanted.get(name) == AS_JSON]
        if lossy := [name for name in as_json if not suits_json(self.columns[name])]:
            yield (
                f"The values of {listed(lossy)} mix types or hold themselves, so they are JSON, in which bytes are "
                "base64, and times and decimals are text."
            )


def _check_units(written: set[tuple[str, Any]], wanted: set[tuple[str, Any]], url: str) -> None:
    """Refuse a reader schema that changes a time's meaning.

    Avro itself converts only the number, and ignores its unit.
    """
    choices: dict[str, list[Any]] = {}
    for path, time in wanted:
        choices.setdefault(path, []).append(time)
    for path, time in written:
        if time is not None and path in choices and not any(_holds(choice, time) for choice in choices[path]):
            raise FormatError(
                f"{path!r} is a {time} in {url}, which its type in reader_schema cannot hold. "
                "Give it the file's logical type there, or the same with a finer unit."
            )


def _holds(wanted: Any, written: Any) -> bool:
    """Whether the `wanted` type can hold the `written` time.

    None is a plain number, as fastavro gives for nanoseconds.
    """
    if wanted is None:
        return getattr(written, "unit", None) == "ns"
    if pa.types.is_date(wanted) or pa.types.is_date(written) or pa.types.is_time(wanted) != pa.types.is_time(written):
        return bool(wanted == written)
    return _UNITS.index(wanted.unit) >= _UNITS.index(written.unit)


def _arrow_batches(
    file: File, reader_schema: Any, kind: Any, meanings: dict[str, Any], request: Request
) -> Iterator[Any]:
    """Batches start small and double, so that the first one, which is read twice, costs little."""
    with file.open() as stream, blamed_on(file, "Avro", pa.ArrowException, OverflowError):
        avro = AvroFile(stream, file.url, reader_schema, request.limits)
        is_record = columns_in(avro.type).get("data") is not avro.type
        if request.exact:
            avro.read_as(rewritten(avro.writer_schema, exact_name, defaults=False))
        is_flat = is_record and reader_schema is None and avro.type.base == "record" and "fields" in avro.schema
        runs = FloatRuns(avro.writer_schema if is_flat else None, kind)
        if runs.joined_schema:
            avro.read_as(runs.joined_schema)
        held, width = Records(runs.joined_kind), len(list(members_of(kind)))
        values, start, limit = 0, 0, 1 << 16
        for records in avro.blocks():
            held.add(records if is_record else [{"data": each} for each in records])
            # values count towards the limit too, since a null or a default may take no bytes
            values += width * len(records)
            records.clear()  # so that the next ones reuse their memory while it is in the processor's cache
            if values and max(values, avro.bytes_decoded - start) >= limit:
                yield with_meanings(runs.batch(held.take()), meanings)
                values, start, limit = 0, avro.bytes_decoded, min(2 * limit, _ENCODED_BYTES)
        if values:
            yield with_meanings(runs.batch(held.take()), meanings)
