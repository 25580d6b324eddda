"""CSV and TSV as people and spreadsheets save them. A first pass over every cell settles each column's type."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from chunkstore.errors import FormatError
from chunkstore.importers.base import Contents, Part, Request, distinct_names, listed
from chunkstore.importers.files import File
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.importers.tabular.arrow_layout import BatchConverter, Trait
from chunkstore.importers.tabular.combining import Combining, way_out
from chunkstore.importers.tabular.table_files import of_table_files
from chunkstore.importers.textual.csv_cells import Cells
from chunkstore.importers.textual.csv_choices import is_wanted_as_text, reading_for, text_notes
from chunkstore.importers.textual.csv_dialect import EmptyFileError, find_dialect, sample_lines
from chunkstore.importers.textual.csv_table import CsvTable, scan
from chunkstore.importers.textual.csv_types import (
    AS_TEXT,
    COMMA,
    DAY_FIRST,
    MISSING,
    MONTH_FIRST,
    NOTATIONS,
    POINT,
    Evidence,
    Notation,
)
from chunkstore.importers.textual.text import TextFile
from chunkstore.support.arguments import flag, whole_number

_COLUMNS_OF_A_SHEET = 16_384


@of_table_files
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
    combine: str | None = None,
    apart: str | Sequence[str] = (),
) -> Contents:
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
    footer, combining = whole_number("footer", footer), Combining.of(combine, apart)
    check_width = partial(_check_width, request, combining)
    notes: list[str] = []
    tables: dict[int, CsvTable] = {}
    for number, file in enumerate(files):
        text = TextFile.examine(file, encoding, request.thorough, notes)
        lines = sample_lines(text, header, request.limits, partial(check_width, file.url))
        try:
            dialect = find_dialect(text, lines, delimiter, quotes, header, notes)
        except EmptyFileError:
            if not tables and number == len(files) - 1:
                raise
            continue
        check_width(file.url, _width(dialect.names))
        names = distinct_names(dialect.names, notes)
        first = next(iter(tables.values()), None)
        combined = _combined(combining, names, dialect.names, first, file) if combining else None
        places = tuple(at for at, name in enumerate(names) if not at or combined or request.wants(name))
        cells = Cells(text, dialect, footer, request.limits, places)
        tables[number] = CsvTable(cells, names, missing, trim or dialect.spaced, combined)
    if empty := [file.key for number, file in enumerate(files) if number not in tables]:
        notes.append(f"Some files are empty, and give no rows: {listed(empty, 5)}.")
    ruled_out = (
        {".": COMMA, ",": POINT}.get(decimal or ""),
        None if dayfirst is None else (DAY_FIRST, MONTH_FIRST)[dayfirst],
    )
    notations = [notation for notation in NOTATIONS if notation not in ruled_out]
    source = _source(list(tables.values()), notations, request, header == 0, trim is None, notes)
    parts = dict(zip(tables, source.parts, strict=True))
    return replace(source, parts=[parts.get(number, Part(partial(iter, ()), 0)) for number in range(len(files))])


def _source(
    tables: list[CsvTable],
    notations: list[Notation],
    request: Request,
    keep_unnamed: bool,
    mind_spaces: bool,
    notes: list[str],
) -> Contents:
    whole, members = tables[0].combined or ("", [])
    names = [name for table in tables for name in table.names]
    if members:
        within = set(members)
        names = [*(name for name in names if name not in within), whole]
    evidence = {name: Evidence(notations) for name in dict.fromkeys(names) if request.wants(name)}
    named = {name for table in tables for name in table.cells.dialect.names} | {whole}
    request.limits.check_columns(len(evidence.keys() & named), "The table")
    scans = [scan(table, evidence, notes) for table in tables]
    evidence = {name: seen for name, seen in evidence.items() if seen.values or name in named or keep_unnamed}

    rows, readings = sum(count for count, _ in scans), {}
    gaps = {name for name, seen in evidence.items() if seen.values < rows * (len(members) if name == whole else 1)}
    for name, seen in evidence.items():
        if not is_wanted_as_text(request.fields.get(name), seen):
            as_floats = name in gaps and (name == whole or not request.exact)
            readings[name] = reading_for(name, evidence, as_floats, tables[0], request, notes)
        if readings.setdefault(name, AS_TEXT) == AS_TEXT:
            if name == whole:
                raise _not_numbers(whole, members, seen)
            notes += text_notes(name, seen, name in request.fields, mind_spaces and not tables[0].trim)
    types = {name: pa.list_(how.type, len(members)) if name == whole else how.type for name, how in readings.items()}
    traits = {((name,), Trait.NULL_ITEMS if name == whole else Trait.NULL_ROWS) for name in gaps}
    layout = BatchConverter(pa.schema(types), traits, request)
    parts = [Part(partial(layout.converted, partial(table.batches, readings)), count) for count, table in scans]
    attrs = {whole: {"columns": members}} if whole in readings else {}
    return Contents(layout.fields, parts, notes + layout.notes, component_attrs=attrs)


def _width(header: list[str]) -> int:
    """The number of real columns. A spreadsheet may save all its empty columns too."""
    return len(header) if len(header) > _COLUMNS_OF_A_SHEET or not any(header) else len(header) - header.count("")


def _check_width(request: Request, combining: Combining | None, url: str, count: int) -> None:
    if not (request.select or combining):
        request.limits.check_columns(count, url, way_out("one array"))


def _combined(
    combining: Combining, names: list[str], header: list[str], first: CsvTable | None, file: File
) -> tuple[str, list[str]]:
    """A column with no name in a header that has some is an index or a stray, and stays apart."""
    if unknown := combining.apart - set(names):
        raise ValueError(f"apart names {listed(sorted(unknown))}, but {file.url} has {listed(names, 10)}.")
    has_names = any(header)
    members = [k for k, own in zip(names, header, strict=True) if k not in combining.apart and (own or not has_names)]
    if not members or combining.name in set(names) - set(members):
        raise ValueError(f"combine needs a free name, and a column of {file.url} that is not apart.")
    if first and first.combined and set(first.combined[1]) != set(members):
        raise FormatError(f"{file.url} and {first.url} differ in the columns to combine. Convert them separately.")
    return first.combined if first and first.combined else (combining.name, members)


def _not_numbers(name: str, members: list[str], seen: Evidence) -> FormatError:
    place, cell = seen.first_text or (0, "")
    found = f": {members[place % len(members)]!r} holds {cell[:40]!r}" if cell else ""
    return FormatError(f"No one type of number holds all columns of {name!r}{found}. Name such columns in apart.")
