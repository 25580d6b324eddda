"""Making a dataset from files in another format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from chunkstore.api.dataset import Dataset, dataset_of
from chunkstore.api.saving import overlap
from chunkstore.errors import ConflictError
from chunkstore.importers.base import Batch, Contents, Request, WrongGuessError
from chunkstore.importers.files import Locations, StorageOptions, storage_for
from chunkstore.importers.fitting import Storing, fitted
from chunkstore.importers.formats import Input
from chunkstore.importers.limits import Limits
from chunkstore.kinds.field import Field
from chunkstore.storage.base import Storage
from chunkstore.storage.urls import Url
from chunkstore.support.arguments import flag
from chunkstore.support.progress import Progress
from chunkstore.support.warn import warn
from chunkstore.tables.description import check_fields
from chunkstore.tables.folder import Folder
from chunkstore.writing.creation import check_destination, write_table
from chunkstore.writing.driver import write_parts


def convert(
    source: Locations,
    url: Url,
    *,
    format: str | None = None,
    exact: bool = False,
    fields: Mapping[str, Field] | None = None,
    select: str | Sequence[str] | None = None,
    compress: Any = None,
    compresslevel: float | None = None,
    chunks: int | Mapping[str, int | Sequence[int]] | None = None,
    shards: int | Mapping[str, int | Sequence[int]] | None = None,
    overwrite: bool = False,
    history: bool = False,
    executor: Any = None,
    progress: Progress = None,
    storage_options: StorageOptions = None,
    source_storage_options: StorageOptions = None,
    max_columns: int | None = None,
    max_record_bytes: int | str | None = None,
    max_row_bytes: int | str | None = None,
    max_depth: int | None = None,
    **options: Any,
) -> Dataset:
    """Stream `source`, a path, a URL, a glob or a list of them, into a new dataset at `url`, and return that.

    Reads image folders, CSV, TSV, JSON Lines, Parquet, Arrow, HDF5, npy, npz, TFRecord, Avro, Zarr and datasets;
    `options` are those of the format. With `exact`, the source is kept as it is, and not turned into plain arrays.
    What cannot be kept is named in a warning or an error. A failure leaves nothing behind.

    `fields` fixes the Field of any component, and `select` names those to keep. `compress` is one codec ("none" for
    none) and `chunks` and `shards` are numbers of rows, or each is a dict by name. `storage_options` serve remote URLs
    on both sides, unless `source_storage_options` are given. A function given as `progress` is called with the rows
    written and their total, or None; it starts again from 0 if a late row calls for wider types. With an
    `executor` (any concurrent.futures.Executor, or a Dask client), its workers read the files and write the dataset.
    Input past a limit is a FormatError that names the `max_` option which raises it.
    """
    limits = Limits.of(
        max_columns=max_columns, max_record_bytes=max_record_bytes, max_row_bytes=max_row_bytes, max_depth=max_depth
    )
    request = request_of(fields, select, flag("exact", exact), limits)
    storing = Storing(compress, compresslevel, chunks, shards)
    storage = storage_for(url, storage_options)
    reading_options = storage_options if source_storage_options is None else source_storage_options
    found = Input(source, format, options, reading_options, request.exact)
    _check_apart(found, storage)
    check_destination(Folder(storage), overwrite)

    @limits.room_to_recurse()
    def attempt(request: Request) -> Dataset:
        ready = fitted(found.open(request), request, storing)
        ready = replace(ready, notes=[*found.notes, *ready.notes])
        return write_source(storage, ready, overwrite, history, progress, executor)

    try:
        return attempt(request)
    except WrongGuessError:
        pass
    try:
        return attempt(replace(request, thorough=True))
    except WrongGuessError as error:
        raise ConflictError(f"The source changed while it was being read, at {error}. Try again.") from None


def request_of(
    fields: Mapping[str, Field] | None, select: str | Sequence[str] | None, exact: bool, limits: Limits
) -> Request:
    select = [select] if isinstance(select, str) else None if select is None else list(select)
    if select is not None and not (select and all(isinstance(name, str) for name in select)):
        raise ValueError(f"select must be the names of one or more components, not {select!r:.80}.")
    return Request(check_fields(fields) if fields else {}, select, exact=exact, limits=limits)


def write_source(
    storage: Storage, ready: Contents, overwrite: bool, history: bool, progress: Progress, executor: Any = None
) -> Dataset:
    how: dict[str, Any] = {"attrs": ready.attrs, "component_attrs": ready.component_attrs}
    how |= {"overwrite": overwrite, "history": history, "progress": progress}
    when_read = partial(_warn_of, ready.notes)
    if executor is not None:
        return dataset_of(write_parts(storage, ready.fields, ready.parts, executor, when_read=when_read, **how))
    return dataset_of(write_table(storage, ready.fields, _batches(ready, when_read), total=ready.rows, **how))


def _batches(source: Contents, when_read: Callable[[], None]) -> Iterator[Batch]:
    for part in source.parts:
        yield from part.read()
    when_read()


def _warn_of(notes: list[str]) -> None:
    """Warnings come before the commit, so that where they are errors nothing is left behind."""
    for note in dict.fromkeys(notes):
        warn(note)


def _check_apart(found: Input, storage: Storage) -> None:
    target = storage.url()
    for file in found.files:
        if overlap(target, file.url):
            raise ValueError(f"Cannot convert {file.url} into {target}: one holds the other. Choose a new place.")
