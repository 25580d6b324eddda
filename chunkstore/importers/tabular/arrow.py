"""Arrow files and streams, Feather files, and the folders of Hugging Face's `save_to_disk`. All are read exactly."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from chunkstore.arrow.buffers import pa
from chunkstore.importers.base import Contents, Request
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.tabular.arrow_joining import Conformer, joined, wanted_columns
from chunkstore.importers.tabular.arrow_runs import Run, sliced, source_of
from chunkstore.importers.tabular.table_files import of_table_files
from chunkstore.support.extras import require


@of_table_files
def open_source(files: Sequence[File], request: Request) -> Contents:
    request, notes = replace(request, exact=True), list[str]()
    schemas, places = [], []
    for file in files:
        with _opened(file) as (schema, _):
            schemas.append(wanted_columns(schema, file.url, request))
            places.append([at for at, name in enumerate(schema.names) if request.may_want(name)])
    conformers = joined([file.url for file in files], schemas, request, notes)
    runs = [
        Run(partial(_batches, file, own, conformer), file.url, None)
        for file, own, conformer in zip(files, places, conformers, strict=True)
    ]
    return source_of(conformers[0].schema, runs, set(), request, notes)


def _batches(file: File, places: list[int], conformed: Conformer, most_rows: int) -> Generator[Any, None, None]:
    with _opened(file) as (_, batches):
        for batch in batches:
            batch = batch.select(places)
            batch.validate(full=True)  # the format has no checksums, and a wrong offset would crash the process
            yield from map(conformed, sliced([batch], most_rows))


@contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The schema and the batches."""
    with (
        blamed_on(file, "Arrow", pa.ArrowException, OSError),
        pa.OSFile(file.local_path) if file.local_path else file.open() as stream,
    ):
        head = stream.read(4)
        stream.seek(0)
        if head == b"ARRO":
            reader = pa.ipc.open_file(stream)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        elif head == b"FEA1":
            table = require("pyarrow.feather", "tables").read_table(stream)
            yield table.schema, iter(table.to_batches())
        else:
            reader = pa.ipc.open_stream(stream)
            yield reader.schema, iter(reader)
