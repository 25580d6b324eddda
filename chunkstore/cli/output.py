"""Writing to the terminal. Names and values pass through `printable`, and are never read as markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from chunkstore.api.summary.text import printable
from chunkstore.errors import ChunkstoreError

_UNBOUNDED = 1_000_000


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def tell(level: str, message: str) -> None:
    """One line on standard error."""
    print(f"{level}: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {error.filename}" if error.filename else "")
    if isinstance(error, KeyError) and error.args and " " in str(error.args[0]):
        return str(error.args[0])
    if isinstance(error, ChunkstoreError | OSError | ValueError | TypeError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error} (Set CHUNKSTORE_TRACEBACK=1 to see where.)"


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None, allow_nan=False), flush=True)


def table_of(headings: Sequence[str] | None, rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False, show_header=headings is not None)
    rows = list(rows)
    for place in range(len(headings or rows[0])):
        table.add_column(Text(printable(headings[place]) if headings else ""), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def fits(table: Table) -> bool:
    """Whether the table can be shown with no cell folded."""
    return Console(width=_UNBOUNDED).measure(table).maximum <= _console().width


def print_table(table: Table) -> None:
    console = _console()
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip(" ") for line in captured.get().splitlines()), flush=True)


def _console() -> Console:
    """Lines that go to a file or a pipe are never folded."""
    return Console(width=None if sys.stdout.isatty() else _UNBOUNDED)
