"""Where the table in a CSV file starts, what separates its cells, and what its columns are called."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.base import listed
from chunkstore.importers.limits import Limits
from chunkstore.importers.textual.csv_lines import Utf8Lines, cells_of_any_length
from chunkstore.importers.textual.text import TextFile

_SAMPLE_CHARACTERS = 1 << 16
_SAMPLE_ROWS = 200
_MOST_CHARACTERS = 1 << 20
_MOST_TITLE_ROWS = 50
_DELIMITERS = "\t;,|"
_NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    #: Whether double quotes enclose cells. In many TSV files they are just characters.
    quoted: bool
    #: Whether a space follows each delimiter, and is no part of the cell.
    spaced: bool
    #: The names as the header has them; empty where it has none.
    names: list[str]
    #: How many lines come before the first row.
    skipped: int

    def reader(self, lines: Any, strict: bool = True) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=self.spaced, strict=strict)


class EmptyFileError(FormatError):
    """A file with no cells. Beside other files it is no error: Spark leaves one for each empty partition."""


@dataclass(frozen=True)
class _SampleRow:
    cells: list[str]
    #: The number of its last line, from 1.
    line: int

    @cached_property
    def filled(self) -> set[int]:
        return {at for at, cell in enumerate(self.cells) if cell.strip()}

    @cached_property
    def numbers(self) -> int:
        return sum(map(bool, map(_NUMBER.fullmatch, self.cells)))


def sample_lines(text: TextFile, header: int | None, limits: Limits, check_width: Callable[[int], None]) -> list[str]:
    """The first lines, up to one that is very long. If that is the header, its width is checked before any parsing."""
    with text.open_as_utf8() as read:
        file = Utf8Lines(read, text.file.url, limits)
        lines = [file.line().decode() for _ in range(max(header or 0, 1))]
        if len(lines[-1]) > _MOST_CHARACTERS:
            outside_quotes = "".join(lines[-1][:_MOST_CHARACTERS].split('"')[::2])
            check_width(max(map(outside_quotes.count, _DELIMITERS)))
            return lines
        for size in (0, 0, 0, 0, _SAMPLE_CHARACTERS):
            if len(block := file.block(size)) > _MOST_CHARACTERS and any(map(str.strip, lines)):
                break
            lines += io.StringIO(block.decode(), newline="")
    return lines


@cells_of_any_length()
def find_dialect(
    text: TextFile, lines: list[str], delimiter: str | None, quotes: bool | None, header: int | None, notes: list[str]
) -> Dialect:
    """Work out what was not given. `header` is the number of the header's line, from 1, or 0 where there is none."""
    if hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE):
        delimiter = delimiter or hint[1]
    ignored = max((header or 1) - 1, int(bool(hint)))
    lines[:ignored] = ["\n"] * ignored
    usual = "\t" if re.search(r"\.(tsv|tab)\b", text.file.name.lower()) else ","
    delimiter = delimiter or _likeliest_delimiter(lines, usual)
    quoted = quotes if quotes is not None else delimiter != "\t" or _is_well_quoted(lines, delimiter)
    rows = _rows(lines, Dialect(delimiter, quoted, True, [], 0))
    if not rows:
        raise EmptyFileError(f"{text.file.url} is empty, so there is nothing to convert.")
    at = _header_place(rows) if header is None else 0
    if at:
        titles = listed((" ".join(filter(None, row.cells))[:60] for row in rows[:at]), 5)
        notes.append(
            f"The header of {text.file.url} is taken to be line {rows[at].line}, and what is above it is left out: "
            f"{titles}. If that is wrong, pass header, the number of the line."
        )
    first = rows[at]
    as_written = _rows([lines[first.line - 1]], Dialect(delimiter, quoted, False, [], 0))
    later_names = [cell for row in as_written for cell in row.cells[1:] if cell]
    spaced = bool(later_names) and all(cell.startswith(" ") for cell in later_names)
    if header is None and _looks_like_data(first):
        notes.append(
            f"{text.file.url} starts with numbers, so it is taken to have no header. If it has, pass header=1."
        )
        header = 0
    if header == 0:
        width = max(len(row.cells) for row in rows)
        return Dialect(delimiter, quoted, spaced, [""] * width, rows[at - 1].line if at else ignored)
    return Dialect(delimiter, quoted, spaced, [cell.strip() for cell in first.cells], first.line)


def _rows(lines: list[str], dialect: Dialect) -> list[_SampleRow]:
    reader, rows = dialect.reader(filter(None, lines), strict=False), []
    for cells in reader:
        if any(map(str.strip, cells)) and not is_fence(cells):
            rows.append(_SampleRow(cells, reader.line_num))
        if len(rows) == _SAMPLE_ROWS:
            break
    return rows


def is_fence(cells: list[str]) -> bool:
    """Whether this is the line that opens or closes a block of code in Markdown."""
    return len(cells) == 1 and bool(re.fullmatch(r"```\w*\s*", cells[0]))


def _likeliest_delimiter(lines: list[str], usual: str) -> str:
    """The delimiter that splits the most rows, the header included, into the same number of cells."""

    def score(delimiter: str) -> tuple[int, bool, int]:
        rows = _rows(lines, Dialect(delimiter, delimiter != "\t" or _is_well_quoted(lines, delimiter), True, [], 0))
        width, count = Counter(len(row.cells) for row in rows).most_common(1)[0] if rows else (0, 0)
        if width < 2:
            return 0, delimiter == usual, 0
        # Below a lone name, such marks may be part of the values: `price`, then `1,5` and `2,5`.
        if len(rows[0].cells) == 1 and count == len(rows) - 1 and rows[1].line == rows[0].line + 1:
            is_prose = delimiter != usual or f"{delimiter} " in lines[rows[1].line - 1]
            if rows[1].numbers or (is_prose and not any(row.numbers for row in rows)):
                return -1, False, 0
        return count, delimiter == usual and not rows[0].numbers and len(rows[0].cells) == width, width

    return max(dict.fromkeys([usual, *_DELIMITERS]), key=score)


def _is_well_quoted(lines: list[str], delimiter: str) -> bool:
    try:
        for _ in Dialect(delimiter, True, False, [], 0).reader(filter(None, lines)):
            pass
    except csv.Error as error:
        return "expected after" not in str(error)  # the sample may well end inside a cell
    return True


def _header_place(rows: list[_SampleRow]) -> int:
    """Find the header row. Titles, export details and group names above it all fill fewer cells."""
    width = Counter(len(row.cells) for row in rows[-_SAMPLE_ROWS // 2 :][::-1]).most_common(1)[0][0]
    counts = Counter(at for row in rows for at in row.filled if at < width)
    usual = {at for at, count in counts.items() if count * 2 >= len(rows)}  # without stray remarks beside the table
    used = usual if len(usual) > 1 else set(counts)
    has_numbers = [bool(row.numbers) for row in rows]
    for at, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if row.cells[0].startswith("#") and has_numbers[at + 1 : at + 2] == [False] and any(has_numbers[at + 2 :]):
            continue
        if used - row.filled <= {0} and (len(row.filled) > 1 or len(row.cells) >= width):
            is_above_names = any(not above.numbers and len(above.filled) * 2 > len(used) for above in rows[:at])
            is_names = not row.numbers and any(has_numbers[at + 1 :])
            if is_names or not is_above_names:
                return at
            break
    return next((at for at, row in enumerate(rows[:_MOST_TITLE_ROWS]) if len(row.filled) * 2 > len(used)), 0)


def _looks_like_data(first: _SampleRow) -> bool:
    """Whether a first row is data, not a header. Numbers can be names: years, or 0, 1, 2 as pandas writes them."""
    numbers = [cell.strip() for cell in first.cells if _NUMBER.fullmatch(cell)]
    starts = (0, 1) if len(numbers) < len(first.filled) else (0,)
    counts_up = any(numbers == [str(start + n) for n in range(len(numbers))] for start in starts)
    are_years = all(re.fullmatch(r"(18|19|20)\d\d", number) for number in numbers)
    are_names = (counts_up and (len(numbers) > 1 or 0 not in first.filled)) or (are_years and len(first.filled) > 1)
    return len(numbers) * 2 >= len(first.filled) and not are_names
