"""One CSV file as named columns: scanned once for what its cells allow, and then read."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.importers.base import listed
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.importers.textual.csv_cells import Cells, Oddities
from chunkstore.importers.textual.csv_types import (
    AS_TEXT,
    ColumnFormat,
    Evidence,
)
from chunkstore.support.threads import run_all, usable_cores

_ROWS_FOR_THREADS = 2000


@dataclass(frozen=True)
class CsvTable:
    cells: Cells
    names: list[str]
    missing: Sequence[str]
    trim: bool
    #: The name of the component that holds many columns, and theirs.
    combined: tuple[str, list[str]] | None = None
    #: Whether a scan found every block well-formed enough for Arrow, and no row to leave out.
    is_tidy: bool = False

    @property
    def url(self) -> str:
        return self.cells.text.file.url

    def columns(self, oddities: Oddities) -> Iterator[tuple[Any, dict[str, Any]]]:
        """For each block, its first column and the wanted ones. Those that are combined come as one, row by row."""
        names = [self.names[place] for place in self.cells.places]
        for cells in _read_ahead(self.cells.read(oddities)):
            columns = dict(zip(names, cells, strict=True))
            if self.combined:
                name, members = self.combined
                by_column = pa.concat_arrays([columns.pop(member) for member in members])
                columns[name] = by_column.take(np.arange(len(by_column)).reshape(len(members), -1).T.ravel())
            yield cells[0], columns

    def batches(self, readings: dict[str, ColumnFormat]) -> Iterator[Any]:
        whole, members = self.combined or ("", [])
        hows = readings | dict.fromkeys(members, readings.get(whole, AS_TEXT))
        types = {at: hows[name].type for at, name in enumerate(self.names) if hows.get(name, AS_TEXT).is_bare}
        table = replace(self, cells=replace(self.cells, types=types)) if self.is_tidy else self
        for first, columns in table.columns(Oddities()):
            absent = pa.nulls(len(first), pa.string())
            reads = [partial(how.read, columns.get(k, absent), self.missing, self.trim) for k, how in readings.items()]
            arrays = dict(zip(readings, _side_by_side(reads, len(first)), strict=True))
            if whole in arrays:
                arrays[whole] = pa.FixedSizeListArray.from_arrays(arrays[whole], len(members))
            yield pa.RecordBatch.from_pydict(arrays)


def _read_ahead(blocks: Generator[list[Any], None, None]) -> Iterator[list[Any]]:
    """Parse the next block in a thread while the current one is in use."""
    with closing(blocks), ThreadPoolExecutor(1, "chunkstore-csv") as pool:
        block = next(blocks, None)
        while block is not None:
            ahead = pool.submit(next, blocks, None)
            yield block
            block = ahead.result()


def _side_by_side(tasks: Sequence[Callable[[], Any]], rows: int) -> list[Any]:
    """Run a task for each column. Arrow's kernels release the GIL, which pays where columns are long."""
    return run_all(tasks, min(usable_cores(), 8) if rows >= _ROWS_FOR_THREADS else 1)


def scan(table: CsvTable, evidence: dict[str, Evidence], notes: list[str]) -> tuple[int, CsvTable]:
    """Add the table's cells to `evidence`. Return its number of rows, and the table with what has been learnt."""
    oddities, rows, last, url = Oddities(), 0, "", table.url
    for first, columns in table.columns(oddities):
        names = columns.keys() & evidence.keys()
        adds = [
            partial(evidence[k].add, columns[k], table.missing, rows * len(columns[k]) // len(first)) for k in names
        ]
        _side_by_side(adds, len(first))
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
    own = {*table.names, table.combined and table.combined[0]}
    if absent := [name for name in evidence if name not in own]:
        notes.append(f"{url} lacks the columns {listed(absent)} of the other files, so they are missing in its rows.")
    return rows, replace(table, is_tidy=oddities == Oddities() and not table.cells.footer)
