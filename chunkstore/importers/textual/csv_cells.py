"""Splitting a CSV file into cells, as Arrow arrays.

Arrow parses well-formed blocks. It ignores an unclosed quote and cannot fill a short row, so other blocks go to
Python's csv module, which can also name the line.
"""

import csv
import io
import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chunkstore.errors import FormatError
from chunkstore.importers.limits import Limits
from chunkstore.importers.tabular.arrow_arrays import pa, pc
from chunkstore.importers.textual.csv_dialect import Dialect, is_fence
from chunkstore.importers.textual.csv_lines import Utf8Lines, cells_of_any_length
from chunkstore.importers.textual.text import TextFile
from chunkstore.support.extras import require

arrow_csv = require("pyarrow.csv", "tables")

_BLOCK = 4 << 20
_COLUMNS_IN_A_BLOCK = 1000  # a wider table gets larger blocks, since each column of a block has a fixed cost
_MOST_BLOCKS = 8
_MOST_CELLS = 4 << 20


@dataclass
class Oddities:
    """Irregularities that were tolerated while reading, to be named in warnings."""

    short_lines: list[int] = field(default_factory=list)
    empty_rows: int = 0
    is_tidy: bool = True


@dataclass(frozen=True)
class Cells:
    text: TextFile
    dialect: Dialect
    footer: int
    limits: Limits
    #: The places of the columns to give. The first is always among them.
    places: tuple[int, ...]
    #: Number types for Arrow to parse, by column position. Only for a well-formed file with no row to leave out.
    types: dict[int, Any] | None = None

    def read(self, oddities: Oddities) -> Generator[list[Any], None, None]:
        """Yield a list of columns for each block, without rows that are all empty and without the footer."""
        held = None
        for table in self._tables(oddities):
            table = (_without_empty_rows(table, oddities) if self.types is None else table).select(self.places)
            table = table if held is None else pa.concat_tables([held, table])
            rows = max(len(table) - self.footer, 0)
            held = table.slice(rows) if self.footer else None
            if rows:
                columns = table.slice(0, rows).columns
                yield [one.chunk(0) if one.num_chunks == 1 else one.combine_chunks() for one in columns]

    def _tables(self, oddities: Oddities) -> Iterator[Any]:
        schema = pa.schema([(str(at), pa.string()) for at in range(len(self.dialect.names))])
        typed = pa.schema([(name, (self.types or {}).get(at, pa.string())) for at, name in enumerate(schema.names)])
        size = _BLOCK * min(1 + len(schema) // _COLUMNS_IN_A_BLOCK, _MOST_BLOCKS)
        with self.text.open_as_utf8() as read:
            lines = Utf8Lines(read, self.text.file.url, self.limits)
            for _ in range(self.dialect.skipped):
                lines.line()
            while True:
                lines_before = lines.count
                if not (block := self._next_block(lines, size)):
                    return
                if (table := self._tidy_table(block, typed)) is None:
                    oddities.is_tidy = False
                    yield from _filled(self._careful_rows(block.decode(), lines, lines_before, oddities), schema)
                else:
                    yield table

    def _next_block(self, lines: Utf8Lines, size: int) -> bytes:
        """Whole lines, and a few more where that closes a quote."""
        pieces, length = [lines.block(size)], 0
        quotes = np.count_nonzero(np.frombuffer(pieces[0], np.uint8) == ord('"')) if self.dialect.quoted else 0
        while quotes % 2 and len(pieces) < 1000 and pieces[-1] and length < min(_BLOCK, self.limits.max_record_bytes):
            pieces.append(lines.line())
            quotes, length = quotes + pieces[-1].count(b'"'), length + len(pieces[-1])
        return b"".join(pieces)

    def _tidy_table(self, data: bytes, schema: Any) -> Any:
        dialect = self.dialect
        if dialect.spaced or not dialect.delimiter.isascii() or data.startswith(b"\xef\xbb\xbf") or len(data) >> 30:
            return None
        if dialect.quoted and self.types is None and b'"' in data:
            ends = rf"\x{ord(dialect.delimiter):02x}\r\n"
            cell = rf'(?:"(?:[^"]|"")*"|[^"{ends}][^{ends}]*|)'
            if not pc.match_substring_regex(pa.scalar(data), rf"\A{cell}(?:[{ends}]{cell})*\z").as_py():
                return None
        try:
            return arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(column_names=schema.names, use_threads=False, block_size=len(data) + 1),
                arrow_csv.ParseOptions(
                    delimiter=dialect.delimiter, quote_char='"' if dialect.quoted else False, newlines_in_values=True
                ),
                arrow_csv.ConvertOptions(column_types=schema, null_values=[""], check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None

    def _careful_rows(self, block: str, rest: Utf8Lines, lines_before: int, oddities: Oddities) -> list[list[str]]:
        """The rows that start in `block`, none wider than the header."""
        lines, width, rows, done = list(io.StringIO(block, newline="")), len(self.dialect.names), [], 0
        url = self.text.file.url

        def to_the_end_of_the_row() -> Iterator[str]:
            yield from lines
            length = sum(map(len, lines[done:]))
            while more := rest.to_closing_quote(length, lines_before + done + 1):
                length += len(more)
                yield more.decode()

        reader = self.dialect.reader(to_the_end_of_the_row())
        try:
            with cells_of_any_length():
                while done < len(lines):
                    cells = next(reader)
                    if len(cells) == width:
                        rows.append(cells)
                    elif any(map(str.strip, cells[width:])):
                        raise FormatError(
                            f"Line {lines_before + done + 1} of {url} has {len(cells)} cells, but the header has "
                            f"{width}: {lines[done][:80]!r}. Put quotes around cells that hold "
                            f"{self.dialect.delimiter!r}, or pass the right delimiter or header."
                        )
                    elif any(map(str.strip, cells)) and not is_fence(cells):
                        rows.append(cells[:width])
                        if len(cells) < width and len(oddities.short_lines) < 5:
                            oddities.short_lines.append(lines_before + done + 1)
                    done = reader.line_num
        except csv.Error as error:
            raise FormatError(
                f"A quote in line {lines_before + done + 1} of {url} does not close at the end of its cell ({error}): "
                f"{lines[done][:80]!r}. Mend the line, or pass quotes=False if quotes are just characters in this file."
            ) from None
        return rows


def _filled(rows: list[list[str]], schema: Any) -> Iterator[Any]:
    """Pad short rows, a few at a time, since their missing cells take no text but do take memory."""
    step = max(_MOST_CELLS // len(schema), 1)
    for at in range(0, len(rows), step):
        columns = list(itertools.zip_longest(schema.names, *rows[at : at + step], fillvalue=""))
        yield pa.table([pa.array(column[1:], pa.string()) for column in columns], schema=schema)


def _without_empty_rows(table: Any, oddities: Oddities) -> Any:
    empty = None
    for column in table.itercolumns():
        blank = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not pc.any(empty).as_py():
            return table
    oddities.empty_rows += pc.sum(empty).as_py()
    return table.filter(pc.invert(empty))
