"""The commands that look at a dataset: info, head, verify and preview."""

from pathlib import Path
from typing import Annotated

import typer

from chunkstore.api.summary.overview import Overview
from chunkstore.api.summary.page import page
from chunkstore.api.summary.text import attrs_text, counted
from chunkstore.cli.jsonable import jsonable
from chunkstore.cli.options import AsJson, AtVersion, Location, SelectFlag, StorageFlags, open_dataset
from chunkstore.cli.output import fits, print_json, print_table, say, table_of
from chunkstore.errors import CorruptionError, FormatError


def info(
    location: Location, as_json: AsJson = False, version: AtVersion = None, storage_options: StorageFlags = None
) -> None:
    """Show a dataset's components and attributes."""
    dataset = open_dataset(location, storage_options, version)
    overview = Overview.of(dataset.source)
    if as_json:
        about = {
            "url": dataset.url,
            "rows": overview.rows,
            **({} if overview.version is None else {"version": overview.version}),
            "components": overview.components(),
            "attrs": overview.attrs,
        }
        constants = {name: {"shape": one.shape, "dims": one.dims} for name, one in overview.constants.items()}
        print_json(jsonable(about | ({"constants": constants} if constants else {})))
        return
    say(f"{dataset.url}: {overview.headline()}")
    attributes = ["attribute", "value"], attrs_text(overview.attrs)
    for headings, lines in overview.schema_table(), overview.constants_table(), attributes:
        if lines:
            say()
            print_table(table_of(headings, lines))


def head(
    location: Location,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, help="How many rows.")] = 5,
    select: SelectFlag = None,
    as_json: AsJson = False,
    version: AtVersion = None,
    storage_options: StorageFlags = None,
) -> None:
    """Show a dataset's first rows."""
    overview = Overview.of(open_dataset(location, storage_options, version).source, select)
    if as_json:
        print_json(jsonable(overview.first_rows(rows)))
        return
    headings, lines = overview.rows_table(rows)
    if fits(table := table_of(headings, lines)) or not lines:
        print_table(table)
        return
    for number, *cells in lines:
        if number != "0":
            say()
        print_table(table_of([f"row {number}", ""], zip(headings[1:], cells, strict=True)))


def verify(
    location: Location, as_json: AsJson = False, version: AtVersion = None, storage_options: StorageFlags = None
) -> None:
    """Read and check every chunk. Exits with 1 on damage."""
    try:
        problems = open_dataset(location, storage_options, version).verify()
    except (CorruptionError, FormatError) as error:
        problems = [str(error)]
    if as_json:
        print_json({"ok": not problems, "problems": problems})
    else:
        for problem in problems:
            say(problem)
        say(f"Found {counted(len(problems), 'problem')}." if problems else "OK: no damage found.")
    if problems:
        raise typer.Exit(1)


def preview(
    location: Location,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")] = Path(
        "preview.html"
    ),
    select: SelectFlag = None,
    version: AtVersion = None,
    storage_options: StorageFlags = None,
) -> None:
    """Write a page with the schema, thumbnails and histograms."""
    output.write_text(
        page(Overview.of(open_dataset(location, storage_options, version).source, select)), encoding="utf-8"
    )
    say(f"Wrote {output}")
