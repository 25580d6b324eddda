"""The cells of a CSV file, as Arrow arrays of text.

Arrow cuts up each tidy block. It passes over an unclosed quote and cannot fill a short row, so Python's reader, which
also knows the line, takes any other block.
"""

import csv
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TextIO

from chunkstore.errors import FormatError
from chunkstore.importers.arrow_arrays import pa, pc
from chunkstore.importers.csv_dialect import Dialect, is_fence
from chunkstore.importers.text import TextFile, count_lines
from chunkstore.support.extras import require

arrow_csv = require("pyarrow.csv", "tables")

_BLOCK = 4 << 20
_LONGEST_CELL = 64 << 20


@dataclass
class Oddities:
    """What a reading met, and did not stop for."""

    short_lines: list[int] = field(default_factory=list)
    empty_rows: int = 0


def read_cells(text: TextFile, dialect: Dialect, footer: int, oddities: Oddities) -> Iterator[list[Any]]:
    """Yield a list of columns for each block, without rows that are all empty and without the last `footer` rows."""
    held = None
    for table in _tables(text, dialect, oddities):
        table = _without_empty_rows(table, oddities)
        table = table if held is None else pa.concat_tables([held, table])
        rows = max(len(table) - footer, 0)
        held = table.slice(rows) if footer else None
        if rows:
            yield [column.combine_chunks() for column in table.slice(0, rows).columns]


def _tables(text: TextFile, dialect: Dialect, oddities: Oddities) -> Iterator[Any]:
    schema = pa.schema([(str(at), pa.string()) for at in range(len(dialect.names))])
    with text.open() as stream:
        for _ in range(dialect.skipped):
            stream.readline()
        lines_before = dialect.skipped
        while block := _next_block(stream):
            table, lines = _tidy_table(block, dialect, schema), count_lines(block)
            if table is None:
                rows, lines = _careful_rows(block, stream, dialect, lines_before, text.file.url, oddities)
                columns = zip(*rows, strict=True) if rows else [[]] * len(schema)
                table = pa.table([pa.array(column, pa.string()) for column in columns], schema=schema)
            lines_before += lines
            yield table


def _next_block(stream: TextIO) -> str:
    """Whole lines, and a few more where that closes a quote."""
    pieces = [stream.read(_BLOCK), stream.readline()]
    quotes = sum(piece.count('"') for piece in pieces)
    while quotes % 2 and len(pieces) < 1000 and pieces[-1]:
        pieces.append(stream.readline())
        quotes += pieces[-1].count('"')
    return "".join(pieces)


def _tidy_table(block: str, dialect: Dialect, schema: Any) -> Any:
    if dialect.spaced or not dialect.delimiter.isascii() or block.startswith("\ufeff"):
        return None
    data = block.encode()
    if dialect.quoted and '"' in block:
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
            arrow_csv.ConvertOptions(column_types=schema, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None


def _careful_rows(
    block: str, stream: TextIO, dialect: Dialect, lines_before: int, url: str, oddities: Oddities
) -> tuple[list[list[str]], int]:
    """The rows that start in `block`, all as wide as the header, and how many lines they took."""
    lines, width, rows, done = list(io.StringIO(block, newline="")), len(dialect.names), [], 0
    reader = dialect.reader(itertools.chain(lines, iter(stream.readline, "")))
    usual_limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        while done < len(lines):
            cells = next(reader)
            if len(cells) == width:
                rows.append(cells)
            elif any(map(str.strip, cells[width:])):
                raise FormatError(
                    f"Line {lines_before + done + 1} of {url} has {len(cells)} cells, but the header has {width}: "
                    f"{lines[done][:80]!r}. Put quotes around cells that hold {dialect.delimiter!r}, or pass the "
                    "right delimiter or header."
                )
            elif any(map(str.strip, cells)) and not is_fence(cells):
                rows.append(cells[:width] + [""] * (width - len(cells)))
                if len(cells) < width and len(oddities.short_lines) < 5:
                    oddities.short_lines.append(lines_before + done + 1)
            done = reader.line_num
    except csv.Error as error:
        raise FormatError(
            f"A quote in line {lines_before + done + 1} of {url} does not close at the end of its cell ({error}): "
            f"{lines[done][:80]!r}. Mend the line, or pass quotes=False if quotes are just characters in this file."
        ) from None
    finally:
        csv.field_size_limit(usual_limit)
    return rows, done


def _without_empty_rows(table: Any, oddities: Oddities) -> Any:
    empty = None
    for column in table.columns:
        blank = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not pc.any(empty).as_py():
            return table
    oddities.empty_rows += pc.sum(empty).as_py()
    return table.filter(pc.invert(empty))
