"""Writing any rows out as a new dataset."""

import json
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

from chunkstore.arrays.documents import Document
from chunkstore.columns.batches import Batch
from chunkstore.kinds.field import Field
from chunkstore.loading.engine import read_groups
from chunkstore.loading.loader import Loader
from chunkstore.loading.options import LoaderOptions
from chunkstore.loading.plan import Plan
from chunkstore.loading.stretch import Stretch, to_store
from chunkstore.storage.base import Storage
from chunkstore.storage.urls import Url, storage_at
from chunkstore.support.arguments import whole_number
from chunkstore.support.progress import Progress
from chunkstore.support.warn import warn
from chunkstore.tables import design
from chunkstore.tables.description import check_fields
from chunkstore.tables.inference import compressed
from chunkstore.tables.packed import keeps_nested_text
from chunkstore.tables.source import Source
from chunkstore.writing.creation import write_table
from chunkstore.writing.driver import write_parts
from chunkstore.writing.job import MOST_TASKS
from chunkstore.writing.store import Store
from chunkstore.writing.widening import Widening, with_late_nulls

_SHUFFLE_BYTES, _PLAIN_BYTES = 256 << 20, 64 << 20
_FILE_ENDING = re.compile(r"(?i)\.(parquet|parq|pq|arrow|feather|ipc|jsonl|ndjson|json)(\.(gz|zst|bz2))?$")
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 1 << 16
_COMPUTED_BATCH_ROWS = 256
_DECODED_IMAGE_BYTES = 1 << 20
_TASK_BYTES = 256 << 20
_LEAST_TASKS = 64
_TASKS_IN_A_WINDOW = 16


def save(
    source: Source,
    url: Url,
    compress: Any,
    compresslevel: float | None,
    shuffle: bool,
    seed: int,
    overwrite: bool,
    history: bool,
    progress: Progress,
    storage_options: Mapping[str, Any] | None,
    executor: Any,
) -> Store:
    storage, seed = storage_at(url, storage_options), whole_number("seed", seed)
    check_apart(storage, [source])
    if ending := _FILE_ENDING.search(storage.url()):
        warn(f"save() writes a dataset, which is a folder, whatever its name. For a {ending[0]} file, use export().")
    fields = saved_fields(source, compress, compresslevel)
    attrs, own = _saved_attrs(source)
    options: dict[str, Any] = {
        "overwrite": overwrite,
        "history": history,
        "attrs": attrs,
        "component_attrs": own,
        "constants": source.constants(),
        "progress": progress,
    }
    if executor is not None:
        parts = _stretches(source, fields, seed, shuffle)
        return with_late_nulls(lambda final: write_parts(storage, final, parts, executor, **options), fields, fields)
    options["widening"] = Widening(fields, fields)
    with closing(batches_to_save(source, fields, seed, shuffle)) as batches:
        return write_table(storage, fields, batches, total=len(source), **options)


def check_apart(storage: Storage, sources: Sequence[Source]) -> None:
    """Refuse a destination that is, holds or lies inside one of the datasets that are being read.

    One that has a history may be overwritten from its own rows, since it stands until the commit.
    """
    for table in (table for source in sources for table in source.tables()):
        if overlap(storage.url(), table.folder.url) and not (table.info.history and storage.url() == table.folder.url):
            raise ValueError(
                f"Cannot write to {storage.url()}: these rows are read from {table.folder.url}, their own source. "
                "Save them somewhere else."
            )


def overlap(url: str, other: str) -> bool:
    """Whether two places are one, or one holds the other."""
    url, other = url.rstrip("/") + "/", other.rstrip("/") + "/"
    return url.startswith(other) or other.startswith(url)


def saved_fields(source: Source, compress: Any, level: float | None) -> dict[str, Field]:
    """Chunks are chosen afresh, unless they cut rows into tiles, which someone chose on purpose."""
    fields = {}
    for name in source.names:
        field = source.field_with_dims(name)
        if field.handler.holds_objects and field.shape:
            raise ValueError(
                f"Cannot save {name!r}: it has several texts in each row. map() them into one, or select()."
            )
        is_tiled = field.chunks and field.chunks[1:] != field.shape
        fields[name] = field if is_tiled else field.replace(chunks=None, shards=None)
    try:
        check_fields(fields)
    except ValueError:  # sources that were never one dataset may give one name to axes of different lengths
        fields = {name: field.replace(dims=None) for name, field in fields.items()}
    return compressed(fields, compress, level)


def _saved_attrs(source: Source) -> tuple[Document, dict[str, Document]]:
    own = {name: source.attrs_of(name) for name in source.names}
    # Other writers' attributes may hold NaN, which JSON does not allow. It becomes text, as in Zarr.
    attrs, by_name = json.loads(json.dumps([source.attrs_of(None), own]), parse_constant=str)
    return attrs, by_name


def batches_to_save(
    source: Source, fields: Mapping[str, Field], seed: int = 0, shuffle: bool = False
) -> Generator[Batch, None, None]:
    """All rows, in the loader's order. Media and nested values that keep their form are passed on as stored."""
    plan, encoded = _plan(source, fields, seed, shuffle)
    yield from read_groups(plan, lambda group: to_store(group.columns, source, encoded), encoded=encoded, typed=False)


def _plan(source: Source, fields: Mapping[str, Field], seed: int, shuffle: bool) -> tuple[Plan, list[str]]:
    old = source.fields
    # An image's codec is part of its Field. Audio and video keep their files under any.
    kept = [name for name, field in fields.items() if field == old[name] or field.handler.is_timed]
    encoded = [name for name in kept if fields[name].handler.is_media]
    encoded += [name for name, field in fields.items() if name in old and keeps_nested_text(source, name, field)]
    decoded = [name for name in old if name not in encoded]
    row_bytes = max(source.row_bytes, sum(old[name].row_bytes for name in decoded), 1)
    most = _BATCH_ROWS
    if source.computes(decoded):
        has_images = any(field.handler.is_media for table in source.tables() for field in table.fields.values())
        most, row_bytes = _COMPUTED_BATCH_ROWS, max(row_bytes, _DECODED_IMAGE_BYTES * has_images)
    batch_size = max(1, min(most, int(_BATCH_BYTES / row_bytes)))
    options = LoaderOptions(
        batch_size=batch_size, shuffle=shuffle, seed=seed, buffer=_SHUFFLE_BYTES if shuffle else _PLAIN_BYTES
    )
    return Loader(source, options).next_plan(), encoded


def _stretches(source: Source, fields: Mapping[str, Field], seed: int, shuffle: bool) -> list[Stretch]:
    """A task is a few whole shards of the widest component, or less where little data needs much computing."""
    (plan, encoded), total = _plan(source, fields, seed, shuffle), len(source)
    row_bytes = max(source.row_bytes, sum(field.row_bytes for field in fields.values()))
    widest = max(fields.values(), key=lambda field: field.row_bytes)
    is_wide = widest.handler.is_fixed and widest.row_bytes * len(fields) >= row_bytes / 2
    shard = design.Grids(fields).of(widest)[1][0] if is_wide else design.rows_in(design.SHARD_BYTES, row_bytes)
    least = plan.options.batch_size if source.computes([name for name in fields if name not in encoded]) else shard
    if shuffle:  # each task reads nearly all of the window that it has a part of
        least = max(least, min(total, design.rows_in(plan.options.buffer, source.row_bytes)) // _TASKS_IN_A_WINDOW)
    size = max(least, min(design.rows_in(_TASK_BYTES, row_bytes), -(-total // _LEAST_TASKS)), total // MOST_TASKS)
    size = size // shard * shard or size
    return [Stretch(plan, start, min(size, total - start), encoded) for start in range(0, total, size)]
