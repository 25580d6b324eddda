"""A new dataset from columns of which some are Dask arrays."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from chunkstore.api.saving import check_apart
from chunkstore.kinds.field import Field
from chunkstore.storage.base import Storage
from chunkstore.storage.memory import MemoryStorage
from chunkstore.support.extras import require
from chunkstore.support.progress import Progress, reporting
from chunkstore.tables.description import check_fields
from chunkstore.tables.design import SHARD_BYTES, Extent, rows_in
from chunkstore.tables.folder import Folder
from chunkstore.tables.packed import rows_between
from chunkstore.writing.creation import new_table, write_table
from chunkstore.writing.driver import check_first_rows, running_job
from chunkstore.writing.job import Job, Written
from chunkstore.writing.store import Store
from chunkstore_dask.reading import sources_under

dask = require("dask", "dask")
distributed = require("distributed", "dask")

_LARGEST_BLOCK_BYTES = 512 << 20


def samples_of(storage: Storage, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Check Dask arrays, and return columns with their Fields. Only objects, such as text, must be computed to tell."""
    for name, array in arrays.items():
        if any(math.isnan(n) for n in array.shape):
            raise ValueError(f"The shape of {name!r} is not known. Call compute_chunk_sizes() on it first.")
        check_apart(storage, sources_under(array))
    return {name: one.blocks[0].compute() if one.dtype == object else one for name, one in arrays.items()}


def write_arrays(
    storage: Storage,
    fields: Mapping[str, Field],
    columns: Mapping[str, Any],
    *,
    overwrite: bool,
    history: bool,
    attrs: Mapping[str, Any] | None,
    total: int,
    progress: Progress,
) -> Store:
    """With a Dask client, its workers write. With none, each block of rows is computed and written here in turn."""
    fields, spans = check_fields(fields), list(_blocks(fields, columns))
    blocks = ({name: rows_between(one, span.start, span.stop) for name, one in columns.items()} for span in spans)
    if isinstance(storage, MemoryStorage) or not _has_client():
        batches = (_computed(block) for block in blocks)
        return write_table(
            storage, fields, batches, overwrite=overwrite, history=history, attrs=attrs, total=total, progress=progress
        )
    if overwrite:
        check_first_rows(fields, lambda: [_computed({name: rows_between(one, 0, 1) for name, one in columns.items()})])
    folder = Folder(storage)
    with (
        new_table(folder, fields, Extent(total), overwrite=overwrite, history=history, attrs=attrs) as transaction,
        running_job(transaction) as job,
        reporting(progress, total) as report,
    ):
        shared, write = dask.delayed(job, traverse=False), dask.delayed(_write)
        writes = [
            write(shared, list(columns), span, span.stop == total, *map(_opaque, block.values()))
            for span, block in zip(spans, blocks, strict=True)
        ]
        written = dask.compute(*writes)
        report(total)
        dask.compute(*(dask.delayed(task)() for task in job.assemblies(written)))
        transaction.info = job.result(written)
    return Store(folder, writable=True, opened=(transaction.catalog, transaction.info))


def _has_client() -> bool:
    return isinstance(getattr(dask.base.get_scheduler(), "__self__", None), distributed.Client)


def _blocks(fields: Mapping[str, Field], columns: Mapping[str, Any]) -> Iterator[range]:
    """Rows in whole chunks of the widest Dask array: several, where those are small, and a part where one is huge."""
    row_bytes = sum(field.row_bytes for field in fields.values())
    least, most = rows_in(SHARD_BYTES, row_bytes), rows_in(_LARGEST_BLOCK_BYTES, row_bytes)
    widest = max((one for one in columns.values() if dask.is_dask_collection(one)), key=lambda array: array.nbytes)
    if any(not field.handler.is_fixed for field in fields.values()):
        least = 1  # how large such rows are is not known
    start = 0
    for stop in itertools.accumulate(widest.chunks[0]):
        if stop - start >= least or stop == len(widest):
            yield from (range(at, min(at + most, stop)) for at in range(start, stop, most))
            start = stop


def _computed(block: dict[str, Any]) -> dict[str, Any]:
    """Columns are computed together, so that the work which they share is done once."""
    return dict(zip(block, dask.compute(*block.values(), traverse=False), strict=True))


def _opaque(column: Any) -> Any:
    """Wrap a column, or Dask would search a list for tasks and take a string in it for a task's key."""
    return column if dask.is_dask_collection(column) else dask.delayed(column, traverse=False)


def _write(job: Job, names: list[str], rows: range, is_last: bool, *columns: Any) -> Written:
    return job.write(lambda: [dict(zip(names, columns, strict=True))], rows, is_last)
