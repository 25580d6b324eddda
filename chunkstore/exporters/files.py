"""Rows as one Parquet, Arrow or JSON Lines file."""

import errno
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from chunkstore.arrow.buffers import pa, raw_rows
from chunkstore.arrow.texts import objects_of
from chunkstore.exporters.batches import RecordBatches
from chunkstore.storage.base import Storage
from chunkstore.storage.local import TEMPORARY_PREFIX, LocalStorage
from chunkstore.support.extras import require
from chunkstore.support.progress import Progress, reporting
from chunkstore.tables.design import rows_in
from chunkstore.tables.source import Source

_ROW_GROUP_BYTES = 32 << 20
_BYTES_TO_TEXT = 2 << 20  # converted at a time, since text takes many times the memory
_COMPRESSED = {"gz": "gzip", "zst": "zstd", "bz2": "bz2"}
_FORMATS = dict.fromkeys(("parquet", "parq", "pq"), "parquet")
_FORMATS |= dict.fromkeys(("arrow", "feather", "ipc"), "arrow") | dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl")


def export(source: Source, storage: Storage, key: str, format: str | None, overwrite: bool, progress: Progress) -> None:
    format, compression = _format_of(key, format)
    if storage.exists(key) and not overwrite:
        raise FileExistsError(f"There is already a file at {storage.url(key)}. Pass overwrite=True to replace it.")
    batches = RecordBatches(source, grows_dictionaries=format == "arrow")
    write = {"parquet": _parquet, "arrow": _arrow, "jsonl": _json_lines}[format]
    with (
        _whole_or_not_at_all(storage, key) as path,
        reporting(progress, batches.rows) as report,
        pa.output_stream(path, compression) as stream,
    ):
        write(stream, batches.schema, _counted(batches, report))


def _format_of(name: str, given: str | None) -> tuple[str, str | None]:
    *others, ending = name.lower().split(".")
    compression = _COMPRESSED.get(ending)
    format = _FORMATS.get(str(given).lower() if given is not None else others[-1] if compression and others else ending)
    if format is None:
        raise ValueError(
            f"Cannot export as {name if given is None else given!r}. End the name in .parquet, .arrow or .jsonl, "
            "or pass one of those as format."
        )
    if compression and format != "jsonl":
        raise ValueError(f"Only JSON Lines can be compressed as a whole. Leave .{ending} off {name!r}.")
    return format, compression


@contextmanager
def _whole_or_not_at_all(storage: Storage, key: str) -> Iterator[str]:
    """Yield a temporary path, whose file takes the place of `key` when the block ends."""
    if not isinstance(storage, LocalStorage):
        with tempfile.TemporaryDirectory(prefix="chunkstore-") as folder:
            yield (path := os.path.join(folder, "export"))
            storage.put(key, np.memmap(path, np.uint8, "r") if os.path.getsize(path) else b"")
        return
    if os.path.isdir(target := storage.url(key)):
        raise IsADirectoryError(errno.EISDIR, "Export writes one file, but this is a folder", target)
    os.makedirs(storage.url(), exist_ok=True)
    path = storage.url(TEMPORARY_PREFIX + secrets.token_hex(8))
    try:
        yield path
        with open(path, "r+b") as file:
            os.fsync(file.fileno())
        os.replace(path, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(path)


def _counted(batches: Iterable[Any], report: Callable[[int], None]) -> Iterator[Any]:
    done = 0
    for batch in batches:
        yield batch
        report(done := done + len(batch))


def _parquet(stream: Any, schema: Any, batches: Iterable[Any]) -> None:
    pq = require("pyarrow.parquet", "tables")
    for member in schema:
        try:
            pq.ParquetWriter(pa.MockOutputStream(), pa.schema([member])).close()
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"Parquet cannot hold {member.name!r} ({error}). Export to .arrow, or leave it out with select()."
            ) from None
    with pq.ParquetWriter(stream, schema, write_page_checksum=True) as writer:
        group, size = [], 0
        for batch in batches:
            group.append(batch)
            if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _arrow(stream: Any, schema: Any, batches: Iterable[Any]) -> None:
    with pa.ipc.new_file(stream, schema, options=pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _json_lines(stream: Any, schema: Any, batches: Iterable[Any]) -> None:
    for batch in batches:
        step = rows_in(_BYTES_TO_TEXT, batch.nbytes / len(batch))
        for part in (batch[start : start + step] for start in range(0, len(batch), step)):
            stream.write(raw_rows(objects_of(schema.names, part.columns, len(part), True, "}\n")).values)
