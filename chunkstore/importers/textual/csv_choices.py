"""How to read a CSV column, given all that its cells allow, and what to tell the user of that choice."""

from collections.abc import Iterator

from chunkstore.arrays.dtypes import BYTES, STR
from chunkstore.errors import FormatError
from chunkstore.importers.base import Request, listed
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.importers.textual.csv_table import CsvTable
from chunkstore.importers.textual.csv_types import (
    AS_TEXT,
    COMMA,
    DAY_FIRST,
    MONTH_FIRST,
    POINT,
    ZONED,
    ColumnFormat,
    Evidence,
    Notation,
)
from chunkstore.importers.textual.floats import changed_note
from chunkstore.kinds.field import Field


def is_wanted_as_text(given: Field | None, seen: Evidence) -> bool:
    """With classes, whole numbers are places in the list, unless the classes are called by numbers themselves."""
    if given is None or not given.classes:
        return given is not None and given.dtype in (STR, BYTES)
    return not seen.is_plain or any(name.lstrip("-").isdecimal() for name in given.classes)


def reading_for(
    name: str, evidence: dict[str, Evidence], as_floats: bool, table: CsvTable, request: Request, notes: list[str]
) -> ColumnFormat:
    """`as_floats` is for integers with gaps, where NaN is to mark those."""
    seen = evidence[name]
    if not seen.values:
        return ColumnFormat(POINT, pa.float64())
    if not seen.fits:
        return AS_TEXT
    notation: Notation = next(iter(seen.fits))
    if notation == DAY_FIRST and MONTH_FIRST in seen.fits:
        told = _told_apart(evidence, DAY_FIRST, MONTH_FIRST)
        if told is None:
            notes.append(
                f"The dates of {name!r} may start with the day or the month, so they stay text. Pass dayfirst."
            )
            return AS_TEXT
        notation = told
    if notation == POINT and COMMA in seen.fits and seen.fits[POINT][0] != seen.fits[COMMA][0]:
        notation = _told_apart(evidence, POINT, COMMA) or _usual_mark(name, seen, table, notes)
    if notation == COMMA and table.cells.dialect.delimiter == "," and POINT in seen.allowed:
        notes.append(f"The numbers of {name!r} are read as having decimal commas. If they have not, pass decimal='.'.")
    if notation == ZONED and seen.has_offsets:
        notes.append(f"The times of {name!r} are stored in UTC, without their offsets.")
    kind = seen.fits[notation][0]
    if kind == pa.float64() and seen.has_long_integers:
        notes.append(f"No number type holds all of {name!r} exactly, so it stays text.")
        return AS_TEXT
    if cell := seen.changed.get(notation):
        as_text = request.exact and name not in request.fields
        notes.append(changed_note(repr(name), cell, as_text))
        if as_text:
            return AS_TEXT
    kind = pa.float64() if as_floats and pa.types.is_integer(kind) and not seen.has_long_integers else kind
    return ColumnFormat(notation, kind, is_bare=seen.is_bare and notation == POINT)


def _told_apart(evidence: dict[str, Evidence], one: Notation, other: Notation) -> Notation | None:
    """Which of two number or date notations the file's unambiguous columns use, if they agree."""
    used = {one in seen.fits for seen in evidence.values() if (one in seen.fits) != (other in seen.fits)}
    return None if len(used) != 1 else one if used.pop() else other


def _usual_mark(name: str, seen: Evidence, table: CsvTable, notes: list[str]) -> Notation:
    """For a column such as 1,234 or 1.234, where nothing else in the file shows the decimal mark."""
    has_commas, delimiter = seen.fits[COMMA][0] == pa.float64(), table.cells.dialect.delimiter
    if has_commas and delimiter != ",":
        raise FormatError(
            f"The numbers of {name!r} in {table.url} are written like 1,234, where the comma may mark "
            "decimals or thousands. Pass decimal=',' for the first, or decimal='.' for the second."
        )
    if has_commas or delimiter == ";":
        example, meaning = ("1,234", "thousands") if has_commas else ("1.234", "decimals")
        notes.append(
            f"In {name!r}, the mark in numbers like {example} is read as one of {meaning}. If not, pass decimal=','."
        )
    return POINT


def text_notes(name: str, seen: Evidence, is_given: bool, mind_spaces: bool) -> Iterator[str]:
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
