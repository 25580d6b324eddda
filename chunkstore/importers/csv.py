"""CSV and TSV as people and spreadsheets save them. A first pass over every cell settles each column's type."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.arrow_arrays import pa
from chunkstore.importers.arrow_layout import Layout, Trait
from chunkstore.importers.base import Part, Request, Source, distinct_names, listed
from chunkstore.importers.csv_cells import Oddities, read_cells
from chunkstore.importers.csv_dialect import Dialect, find_dialect
from chunkstore.importers.csv_types import (
    COMMA,
    DAY_FIRST,
    MISSING,
    MONTH_FIRST,
    NOTATIONS,
    POINT,
    ZONED,
    Evidence,
    Notation,
    Reading,
)
from chunkstore.importers.files import File
from chunkstore.importers.text import TextFile
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import flag, whole_number
from chunkstore.support.threads import run_all, usable_cores

_AS_TEXT = Reading(None, pa.string())
_ROWS_FOR_THREADS = 2000


@dataclass(frozen=True)
class _Table:
    text: TextFile
    dialect: Dialect
    names: list[str]
    footer: int
    missing: Sequence[str]
    trim: bool

    def columns(self, oddities: Oddities) -> Iterator[dict[str, Any]]:
        for cells in read_cells(self.text, self.dialect, self.footer, oddities):
            yield dict(zip(self.names, cells, strict=True))

    def batches(self, readings: dict[str, Reading]) -> Iterator[Any]:
        for columns in self.columns(Oddities()):
            absent = pa.nulls(len(columns[self.names[0]]), pa.string())
            cells = [columns.get(name, absent) for name in readings]
            reads = [
                partial(how.read, one, self.missing, self.trim)
                for how, one in zip(readings.values(), cells, strict=True)
            ]
            yield pa.RecordBatch.from_arrays(_side_by_side(reads, len(absent)), names=list(readings))


def _side_by_side(tasks: Sequence[Callable[[], Any]], rows: int) -> list[Any]:
    """Run a task for each column. Arrow's kernels release the GIL, which pays where columns are long."""
    return run_all(tasks, min(usable_cores(), 8) if rows >= _ROWS_FOR_THREADS else 1)


def open_source(
    files: Sequence[File],
    request: Request,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    footer: int = 0,
    quotes: bool | None = None,
    missing: Sequence[str] = MISSING,
    dayfirst: bool | None = None,
    trim: bool | None = None,
) -> Source:
    delimiter = "\t" if delimiter == r"\t" else delimiter
    if delimiter is not None and not (isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n'):
        raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    quotes, dayfirst, trim = (
        None if value is None else flag(name, value)
        for name, value in (("quotes", quotes), ("dayfirst", dayfirst), ("trim", trim))
    )
    header = None if header is None else whole_number("header", int(header) if isinstance(header, bool) else header)
    missing = list(map(str, missing if isinstance(missing, list | tuple | set) else [missing]))
    notes: list[str] = []
    tables = []
    for file in files:
        text = TextFile.examine(file, encoding, request.thorough, notes)
        dialect = find_dialect(text, delimiter, quotes, header, notes)
        names = distinct_names(dialect.names, notes)
        tables.append(_Table(text, dialect, names, whole_number("footer", footer), missing, trim or dialect.spaced))
    ruled_out = (
        {".": COMMA, ",": POINT}.get(decimal or ""),
        None if dayfirst is None else (DAY_FIRST, MONTH_FIRST)[dayfirst],
    )
    notations = [notation for notation in NOTATIONS if notation not in ruled_out]
    evidence = {name: Evidence(notations) for table in tables for name in table.names if request.wants(name)}
    counts = [_scan(table, evidence, notes) for table in tables]
    named = {name for table in tables for name in table.dialect.names}
    evidence = {name: seen for name, seen in evidence.items() if seen.values or name in named or header == 0}

    rows, readings = sum(counts), {}
    for name, seen in evidence.items():
        if not _is_wanted_as_text(request.fields.get(name), seen):
            readings[name] = _reading(name, evidence, rows, tables[0], notes)
        if readings.setdefault(name, _AS_TEXT) == _AS_TEXT:
            notes += _text_notes(name, seen, name in request.fields, trim is None and not tables[0].trim)
    schema = pa.schema([(name, reading.type) for name, reading in readings.items()])
    traits = {((name,), Trait.NULL_ROWS) for name, seen in evidence.items() if seen.values < rows}
    layout = Layout(schema, traits, request)
    readers = [partial(layout.converted, partial(table.batches, readings)) for table in tables]
    return Source(layout.fields, list(map(Part, readers, counts)), notes + layout.notes)


def _scan(table: _Table, evidence: dict[str, Evidence], notes: list[str]) -> int:
    """Add the table's cells to `evidence`, and return its number of rows."""
    oddities, rows, last, url = Oddities(), 0, "", table.text.file.url
    for columns in table.columns(oddities):
        first, names = columns[table.names[0]], columns.keys() & evidence.keys()
        _side_by_side([partial(evidence[name].add, columns[name], table.missing, rows) for name in names], len(first))
        rows, last = rows + len(first), first[-1].as_py()
    if oddities.short_lines:
        notes.append(
            f"Some lines of {url} have fewer cells than the header, such as {listed(oddities.short_lines)}. "
            "Their last values are taken as missing; for notes below the table, pass footer, their number."
        )
    if oddities.empty_rows:
        notes.append(f"{url} has rows whose cells are all empty ({oddities.empty_rows}), which are left out.")
    if len(table.names) > 1 and re.fullmatch(r"\s*((grand )?totals?|sum)\W*", last, re.IGNORECASE):
        notes.append(f"The last row of {url} starts with {last!r}, and is kept. To leave it out, pass footer=1.")
    if absent := [name for name in evidence if name not in table.names]:
        notes.append(f"{url} lacks the columns {listed(absent)} of the other files, so they are missing in its rows.")
    return rows


def _is_wanted_as_text(given: Field | None, seen: Evidence) -> bool:
    """With classes, whole numbers are places in the list, unless the classes are called by numbers themselves."""
    if given is None or not given.classes:
        return given is not None and given.kind in ("str", "bytes")
    return not seen.is_plain or any(name.lstrip("-").isdecimal() for name in given.classes)


def _reading(name: str, evidence: dict[str, Evidence], rows: int, table: _Table, notes: list[str]) -> Reading:
    seen = evidence[name]
    if not seen.values:
        return Reading(POINT, pa.float64())
    if not seen.fits:
        return _AS_TEXT
    notation: Notation = next(iter(seen.fits))
    if notation == DAY_FIRST and MONTH_FIRST in seen.fits:
        told = _told_apart(evidence, DAY_FIRST, MONTH_FIRST)
        if told is None:
            notes.append(
                f"The dates of {name!r} may start with the day or the month, so they stay text. Pass dayfirst."
            )
            return _AS_TEXT
        notation = told
    if notation == POINT and COMMA in seen.fits and seen.fits[POINT][0] != seen.fits[COMMA][0]:
        notation = _told_apart(evidence, POINT, COMMA) or _usual_mark(name, seen, table, notes)
    if notation == COMMA and table.dialect.delimiter == "," and POINT in seen.allowed:
        notes.append(f"The numbers of {name!r} are read as having decimal commas. If they have not, pass decimal='.'.")
    if notation == ZONED and seen.has_offsets:
        notes.append(f"The times of {name!r} are stored in UTC, without their offsets.")
    kind = seen.fits[notation][0]
    if kind == pa.float64() and seen.has_long_integers:
        notes.append(f"No number type holds all of {name!r} exactly, so it stays text.")
        return _AS_TEXT
    has_gaps = pa.types.is_integer(kind) and seen.values < rows
    return Reading(notation, pa.float64() if has_gaps and not seen.has_long_integers else kind)


def _told_apart(evidence: dict[str, Evidence], one: Notation, other: Notation) -> Notation | None:
    """Which of two notations the columns that fit only one of them use, if they agree."""
    used = {one in seen.fits for seen in evidence.values() if (one in seen.fits) != (other in seen.fits)}
    return None if len(used) != 1 else one if used.pop() else other


def _usual_mark(name: str, seen: Evidence, table: _Table, notes: list[str]) -> Notation:
    """For a column such as 1,234 or 1.234, where nothing else in the file shows the decimal mark."""
    has_commas, delimiter = seen.fits[COMMA][0] == pa.float64(), table.dialect.delimiter
    if has_commas and delimiter != ",":
        raise FormatError(
            f"The numbers of {name!r} in {table.text.file.url} are written like 1,234, where the comma may mark "
            "decimals or thousands. Pass decimal=',' for the first, or decimal='.' for the second."
        )
    if has_commas or delimiter == ";":
        example, meaning = ("1,234", "thousands") if has_commas else ("1.234", "decimals")
        notes.append(
            f"In {name!r}, the mark in numbers like {example} is read as one of {meaning}. If not, pass decimal=','."
        )
    return POINT


def _text_notes(name: str, seen: Evidence, is_given: bool, mind_spaces: bool) -> Iterator[str]:
    looks_like_numbers = seen.numbers * 2 >= seen.values or seen.numbers + seen.near_numbers == seen.values
    if seen.first_text and looks_like_numbers and not is_given:
        row, cell = seen.first_text
        yield f"{name!r} looks like numbers, but stays text since row {row} (counting from 0) holds {cell[:40]!r}."
    if seen.values and seen.numbers == seen.values and not (seen.fits or seen.has_codes or is_given):
        yield f"{name!r} holds numbers, but stays text since their decimal marks differ, or are not the one given."
    if marks := sorted(seen.marks_of_missing - {""}):
        yield f"In the text of {name!r}, {listed(marks)} is taken as missing. To keep it, pass missing=['']."
    if seen.padded and mind_spaces:
        yield f"Some text in {name!r} has spaces around it, as in {seen.padded[-40:]!r}. To cut them, pass trim=True."
