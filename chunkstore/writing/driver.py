"""Writing a new dataset on an executor. The driver holds the lease, sees only counts, and alone commits."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from chunkstore.arrays.documents import Document
from chunkstore.errors import ChunkstoreError
from chunkstore.kinds.field import Field
from chunkstore.storage.base import Storage
from chunkstore.storage.memory import MemoryStorage
from chunkstore.support.executors import Tasks, as_executor
from chunkstore.support.progress import Progress, reporting
from chunkstore.tables.constants import Constant
from chunkstore.tables.description import check_fields
from chunkstore.tables.design import Extent
from chunkstore.tables.folder import Folder
from chunkstore.writing.appender import packed_slabs
from chunkstore.writing.creation import check_destination, new_table
from chunkstore.writing.job import Job, JobFence, StoppedError, Written
from chunkstore.writing.store import Store
from chunkstore.writing.transaction import Transaction

T = TypeVar("T")


class ReadablePart(Protocol):
    """Consecutive rows that any process can read, as often as it likes."""

    @property
    def read(self) -> Callable[[], Iterable[Mapping[str, Any]]]: ...

    @property
    def rows(self) -> int | None: ...


def write_parts(
    storage: Storage,
    fields: Mapping[str, Field],
    parts: Sequence[ReadablePart],
    executor: Any,
    *,
    overwrite: bool = False,
    history: bool = False,
    attrs: Mapping[str, Any] | None = None,
    component_attrs: Mapping[str, Document] | None = None,
    constants: Mapping[str, Constant] | None = None,
    progress: Progress = False,
    when_read: Callable[[], None] | None = None,
) -> Store:
    """Write the parts, end to end, as a new dataset. A failure leaves nothing behind.

    `when_read` runs here once all have been read, and may still raise.
    """
    executor, fields, folder = as_executor(executor), check_fields(fields), Folder(storage)
    if isinstance(storage, MemoryStorage) and not isinstance(executor, ThreadPoolExecutor):
        raise ValueError(f"Other processes cannot write to {folder.url}. Use a folder, a bucket or a pool of threads.")
    check_destination(folder, overwrite)
    if overwrite and parts:  # what workers cannot receive, read or store must fail while the old dataset is whole
        executor.submit(partial(check_first_rows, fields, parts[0].read)).result()
    tasks, spans = Tasks(executor), _spans(parts)
    extent = Extent(spans[-1].stop if spans and spans[-1] is not None else None)
    described: dict[str, Any] = {"attrs": attrs, "component_attrs": component_attrs, "constants": constants}
    with (
        new_table(folder, fields, extent, overwrite=overwrite, history=history, **described) as transaction,
        running_job(transaction, tasks.drain) as job,
        reporting(progress, extent.rows) as report,
    ):
        writes = (partial(job.write, part.read, spans[n], n == len(parts) - 1) for n, part in enumerate(parts))
        results: dict[int, Written] = {}
        done = 0
        for number, result in _run(tasks, writes):
            results[number] = result
            report(done := done + result.rows)
        if when_read:
            when_read()
        written = [results[number] for number in range(len(parts))]
        list(_run(tasks, job.assemblies(written)))
        transaction.info = job.result(written)
    return Store(folder, writable=True, opened=(transaction.catalog, transaction.info))


@contextmanager
def running_job(transaction: Transaction, drain: Callable[[], None] | None = None) -> Iterator[Job]:
    """Yield the job for a new dataset, and then remove its parts. After a failure, tasks can no longer write."""
    lease, info = transaction.lease, transaction.info
    try:
        yield Job(JobFence(lease.folder.without_cache(), lease.fence.token, lease.info.id), info)
    except BaseException:
        with suppress(OSError, ChunkstoreError):
            transaction.stop_tasks()
        if drain:
            drain()
        raise
    transaction.remove_parts()


def check_first_rows(fields: Mapping[str, Field], read: Callable[[], Iterable[Mapping[str, Any]]]) -> None:
    next((slab for batch in read() for slab in packed_slabs(fields, batch, 0)), None)


def _spans(parts: Sequence[ReadablePart]) -> list[range | None]:
    """Each part's rows in the dataset, as far as the counts are known."""
    counts = itertools.takewhile(lambda rows: rows is not None, (part.rows for part in parts))
    edges = itertools.accumulate((rows or 0 for rows in counts), initial=0)
    known: list[range | None] = list(itertools.starmap(range, itertools.pairwise(edges)))
    return known + [None] * (len(parts) - len(known))


def _run(tasks: Tasks, work: Iterable[Callable[[], T]]) -> Iterator[tuple[int, T]]:
    for number, result in tasks.run(partial(_attempt, task) for task in work):
        if isinstance(result, StoppedError):
            raise result
        yield number, result


def _attempt(task: Callable[[], T]) -> T | StoppedError:
    """Run a task, and return StoppedError instead of raising it.

    A cluster would log each, and bury the real failure.
    """
    try:
        return task()
    except StoppedError as error:
        return error
