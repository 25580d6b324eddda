"""`chunkstore export`."""

from typing import Annotated

import typer

from chunkstore.api.summary.text import counted
from chunkstore.cli.options import AtVersion, Location, SelectFlag, StorageFlags, keywords, open_dataset
from chunkstore.cli.output import say


def export(
    location: Location,
    destination: Annotated[str, typer.Argument(metavar="FILE", help="A path or URL: .parquet, .arrow or .jsonl.")],
    format: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="Where the file's name does not show it.")
    ] = None,
    select: SelectFlag = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that is there.")] = False,
    version: AtVersion = None,
    storage_options: StorageFlags = None,
) -> None:
    """Write a dataset's rows as a Parquet, Arrow or JSON Lines file."""
    options = keywords("--storage-option", storage_options)
    dataset = open_dataset(location, storage_options if "://" in location else None, version)
    rows = dataset.select(*select) if select else dataset
    try:
        rows.export(destination, format=format, overwrite=overwrite, storage_options=options)
    except FileExistsError as error:
        raise FileExistsError(str(error).replace("overwrite=True", "--overwrite")) from None
    say(f"Wrote {counted(len(rows), 'row')}.")
