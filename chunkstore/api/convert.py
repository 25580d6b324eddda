"""Making a dataset from files in another format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from chunkstore.api.dataset import Dataset, dataset_of
from chunkstore.api.saving import overlap
from chunkstore.errors import ConflictError
from chunkstore.importers.base import Batch, Contents, Request, WrongGuessError
from chunkstore.importers.files import Locations, storage_for
from chunkstore.importers.fitting import Storing, fitted
from chunkstore.importers.formats import Input
from chunkstore.importers.limits import Limits
from chunkstore.importers.media.shrinking import with_max_side
from chunkstore.kinds.field import Field
from chunkstore.storage.base import Storage
from chunkstore.storage.urls import StorageOptions, Url
from chunkstore.support.arguments import flag, whole_number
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
    max_side: int | None = None,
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
    """Store files of another format as a new dataset, in bounded memory, and return it open for writing.

    It reads tables (CSV, JSON Lines, Parquet, Arrow, Avro, TFRecord), arrays (NumPy, HDF5, Zarr), folders of images,
    audio or video, WebDataset shards, COCO and more. Whatever cannot be kept is named in a warning or an error. A
    failure leaves nothing behind.

    Args:
        source: A file, a folder, a zip archive, a glob or a pattern such as `"{00..99}.tar"`, as a path or a URL, or a
            list of them.
        url: Where to write the dataset: a path, a URL or a `Storage`.
        format: The format's name, such as `"csv"`. It is needed only where the files' content and names do not tell it.
        exact: Keep nulls, nested values, classes and images as they are, rather than as plain arrays. Use it for new
            work.
        fields: The `Field` of any component, by name. The others are inferred.
        select: The names of the components to keep.
        compress: A codec for all components, or a dict of codecs by name. `"none"` removes compression.
        compresslevel: From 0 (fastest) to 1 (smallest) across the codec's range. For JPEG it is the quality.
        max_side: Shrink each image that is higher or wider than this many pixels, and its boxes with it. Masks take the
            nearest pixel, and smaller images are left as they are.
        chunks: The rows in a chunk, or a dict from a component's name to its rows or its whole chunk shape.
        shards: The rows in a file, or a dict as for `chunks`.
        overwrite: Replace a dataset that is already there.
        history: Keep every later change as a version. See `Dataset.keep_history`.
        executor: A `concurrent.futures.Executor` or a Dask client whose workers do the reading and writing.
        progress: True shows a bar, False shows none, and None shows one on a terminal. A function is called with the
            number of rows written and their total, or None. It starts again from 0 if a late row needs wider types.
        storage_options: Options for remote URLs, both the source's and the new dataset's.
        source_storage_options: Options for the source, where it needs other ones.
        max_columns: The most components to accept. The default is 10,000.
        max_record_bytes: The largest record or block to parse, in bytes or as text such as `"1GiB"`. The default is 128
            MiB.
        max_row_bytes: The largest row of arrays to accept. The default is 1 GiB.
        max_depth: The deepest nesting of lists and records to accept. The default is 128.
        **options: The format's own options, such as `delimiter` for CSV.

    Raises:
        FileNotFoundError: No file matches `source`.
        FileExistsError: `url` holds a dataset and `overwrite` is False, or it holds other files.
        FormatError: The source is not in a format that can be read, or is past a `max_` limit.
        CorruptionError: A source file is cut short or damaged.
        ConflictError: The source changed while it was being read.
        ValueError: A value does not fit its Field, or `url` overlaps the source.
        ImportError: The format needs an extra that is not installed.

    Examples:
        >>> np.savez("digits.npz", image=np.zeros((5, 8, 8)), label=np.arange(5))
        >>> cs.convert("digits.npz", "digits", exact=True).shapes
        {'image': (5, 8, 8), 'label': (5,)}
    """
    limits = Limits.of(
        max_columns=max_columns, max_record_bytes=max_record_bytes, max_row_bytes=max_row_bytes, max_depth=max_depth
    )
    request = request_of(fields, select, flag("exact", exact), limits)
    storing = Storing(compress, compresslevel, chunks, shards)
    storage = storage_for(url, storage_options)
    reading_options = storage_options if source_storage_options is None else source_storage_options
    request = replace(request, storage_options=reading_options)
    max_side = None if max_side is None else whole_number("max_side", max_side, 1)
    found = Input(source, format, options, reading_options, request.exact)
    _check_apart(found, storage)
    check_destination(Folder(storage), overwrite)

    @limits.room_to_recurse()
    def attempt(request: Request) -> Dataset:
        ready = fitted(found.open(request), request, storing)
        ready = with_max_side(ready, max_side, storing.sets_level_of) if max_side else ready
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
    how |= {"constants": ready.constants, "overwrite": overwrite, "history": history, "progress": progress}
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
