"""The threads that read a plan: one window is staged while batches are gathered from the one before."""

import itertools
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from chunkstore.arrays.chunks import LocalTasks, Task
from chunkstore.arrays.types import Allocate, Values
from chunkstore.columns.batches import Batch, join_batches
from chunkstore.columns.sparse import Sparse, cut_rows
from chunkstore.loading.cold_start import wide_reads_for
from chunkstore.loading.order import Window, picks_at
from chunkstore.loading.plan import Epoch, Plan
from chunkstore.loading.prefetch import Prefetcher
from chunkstore.loading.recycler import keep_freed_batches, recycler_for
from chunkstore.loading.sizing import Sizing
from chunkstore.support.tally import current_tally
from chunkstore.support.threads import REMOTE_THREADS, run_on
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source, Stage

T = TypeVar("T")

_GROUP_BATCHES = 256
_TASK_SECONDS = 0.002  # handing a task to a thread takes a twentieth of this
_THREAD_PREFIX = "chunkstore-load"


class Group(NamedTuple):
    """Consecutive batches of one epoch, gathered in one call to save Python's overhead on each."""

    columns: Batch
    sizes: list[int]

    def batches(self) -> list[Batch]:
        if len(self.sizes) == 1:
            return [self.columns]
        edges = itertools.accumulate(self.sizes, initial=0)
        items = self.columns.items()
        return [
            {name: cut_rows(column, a, b) if type(column) is Sparse else column[a:b] for name, column in items}
            for a, b in itertools.pairwise(edges)
        ]


class _Staged(NamedTuple):
    epoch: Epoch
    is_current: Future[None]
    stage: Stage
    # Only the picks are kept, so that the window's row numbers can be freed.
    picks: Values | None
    length: int

    def gather(self, places: range, allocate: Allocate | None = None) -> Batch:
        return self.stage.gather(picks_at(self.picks, places), allocate)


class _Done(NamedTuple, Generic[T]):
    """A task's results, and any error that stopped it. The caller gets the results first."""

    results: list[T]
    error: Exception | None = None


class _Queued(NamedTuple, Generic[T]):
    is_current: Future[None]
    result: Future[_Done[T]]
    takes_room: bool


def read_groups(
    plan: Plan,
    finish: Callable[[Group], T],
    *,
    worker: int = 0,
    workers: int = 1,
    allocate: Allocate | None = None,
    most_batches: int = _GROUP_BATCHES,
    encoded: Sequence[str] = (),
    typed: bool = True,
) -> Generator[T, None, None]:
    """Yield `finish` of each group, in order. It runs in the reading threads, as does `allocate`.

    The threads start at the first `next`, and stop when the generator ends, fails, or is closed or dropped.
    """
    engine = _Engine(plan, plan.epochs(worker, workers), finish, workers, allocate, most_batches, encoded, typed)
    try:
        engine.start()
        yield from engine.results()
    finally:
        engine.stop()


def most_rows_gathered(plan: Plan, workers: int = 1, encoded: Sequence[str] = ()) -> int:
    """The rows in the largest group that `read_groups` makes by default."""
    sizing = Sizing.of(plan, workers, _GROUP_BATCHES, encoded)
    return min(len(plan.source), plan.options.batch_size * (1 if sizing.computes else sizing.group_batches))


class _Engine(Generic[T]):
    def __init__(
        self,
        plan: Plan,
        epochs: Iterator[Epoch],
        finish: Callable[[Group], T],
        workers: int,
        allocate: Allocate | None,
        most_batches: int,
        encoded: Sequence[str],
        typed: bool,
    ) -> None:
        source, options = plan.source, plan.options
        self._epochs, self._finish, self._allocate = epochs, finish, allocate
        self._tables, self._half_buffer = source.tables(), options.buffer // 2
        self._sizing = Sizing.of(plan, workers, most_batches, encoded)
        threads = self._sizing.threads
        self._task_batches = 1 if self._sizing.computes else self._sizing.group_batches
        is_remote = any(table.folder.storage.remote for table in self._tables)
        self._filler_count = 2 * REMOTE_THREADS if is_remote else threads
        self._start_counting = partial(current_tally.set, plan.tally)
        self._fillers = ThreadPoolExecutor(self._filler_count, _THREAD_PREFIX, self._start_counting)
        self._stager = ThreadPoolExecutor(1, _THREAD_PREFIX, self._start_counting)
        self._gatherers = ThreadPoolExecutor(threads, _THREAD_PREFIX, self._start_counting)
        self._dispatcher = threading.Thread(target=self._dispatch, name=_THREAD_PREFIX, daemon=True)
        padded = options.pad if isinstance(options.pad, dict) else () if options.pad is None else source.names
        self._reading = ReadOptions(
            self._spread, recycler_for(options.buffer), frozenset(encoded), frozenset(padded), typed
        )
        self._whole: tuple[Source, list[int], Window, Stage] | None = None
        self._wide_reads = wide_reads_for(plan, workers)
        self._stopped = threading.Event()
        self._prefetcher = Prefetcher(source, _THREAD_PREFIX, self._stopped)
        self._process = os.getpid()
        self._room = threading.Semaphore(self._sizing.ahead)
        self._spare = self._sizing.spare if is_remote and not allocate else 0
        # Checks in the background that the dataset still exists. No result of this epoch is yielded before it passes.
        self._is_current: Future[None] = Future()
        self._is_current.set_result(None)
        self._results: queue.SimpleQueue[_Queued[T] | None] = queue.SimpleQueue()

    def start(self) -> None:
        keep_freed_batches()
        self._dispatcher.start()

    def results(self) -> Iterator[T]:
        while (queued := self._results.get()) is not None:
            queued.is_current.result()
            results, error = queued.result.result()
            if queued.takes_room:
                self._room.release()
            while results:
                yield results.pop(0)
            if error:
                raise error

    def stop(self) -> None:
        if os.getpid() != self._process or sys.is_finalizing():
            return  # the threads are gone already
        self._stopped.set()
        pools = (*self._prefetcher.pools, self._fillers, self._gatherers, self._stager)
        for pool in pools:
            pool.shutdown(wait=False, cancel_futures=True)
        self._room.release()
        # The garbage collector may close the generator from a reading thread, which must not wait for itself.
        if not threading.current_thread().name.startswith(_THREAD_PREFIX):
            if self._dispatcher.ident:
                self._dispatcher.join()
            for pool in pools:
                pool.shutdown()
        self._whole, self._reading, self._results = None, ReadOptions(), queue.SimpleQueue()

    def _dispatch(self) -> None:
        last: Future[_Done[T]] | None = None
        self._start_counting()
        try:
            self._gather_all()
        except BaseException as error:
            last = Future()
            last.set_exception(error)
        if not self._stopped.is_set():
            self._results.put(_Queued(self._is_current, last, False) if last else None)

    def _gather_all(self) -> None:
        fetched = self._prefetcher.windows
        windows = ((epoch, window) for epoch in self._checked(self._epochs) for window in fetched(epoch))
        upcoming = self._stager.submit(self._stage_next, windows, [])
        epoch = None
        parts: list[Batch] = []  # of a group that began in earlier windows
        running: list[Future[_Done[T]]] = []
        while (staged := upcoming.result()) is not None:
            length = staged.length
            is_large = length * staged.epoch.row_bytes > 1.25 * self._half_buffer
            # Until the first check passes, finished groups may use the memory meant for the second window.
            spare = self._spare if epoch is None and not is_large else 0
            if not is_large:
                upcoming = self._stager.submit(self._stage_next, windows, [staged.is_current] if spare else running)
            if staged.epoch is not epoch:
                epoch, sizes = staged.epoch, staged.epoch.share.batch_sizes()
            at, running = 0, []
            while at < length:
                if not parts:  # a group that spans two windows is copied twice, so keep it to one batch
                    fitting = (length - at) // staged.epoch.share.batch_size
                    group = list(itertools.islice(sizes, max(1, min(self._task_batches, fitting))))
                    wanted = sum(group)
                places = range(at, min(at + wanted, length))
                at, wanted = places.stop, wanted - len(places)
                if wanted:
                    parts.append(staged.gather(places))
                    continue
                spare = -1 if staged.is_current.done() else spare - 1
                if spare < 0:
                    self._room.acquire()
                result = self._gatherers.submit(self._gather, parts, staged, places, group)
                running, parts = [*(one for one in running if not one.done()), result], []
                self._results.put(_Queued(staged.is_current, result, spare < 0))
            del staged
            if is_large:  # data that fills the whole buffer leaves no room to stage the next epoch meanwhile
                upcoming = self._stager.submit(self._stage_next, windows, running)

    def _checked(self, epochs: Iterator[Epoch]) -> Iterator[Epoch]:
        for epoch in epochs:
            self._is_current = self._fillers.submit(self._check_current)
            yield epoch

    def _check_current(self) -> None:
        for table in self._tables:
            table.check_current()

    def _stage_next(self, windows: Iterator[tuple[Epoch, Window]], running: list[Future[Any]]) -> _Staged | None:
        """Stage the next window once `running`, the gathers from the window before last, have ended."""
        epoch, window = next(windows, (None, None))
        if epoch is None or window is None:
            return None
        while running:
            with suppress(BaseException):
                running.pop().exception()
        return _Staged(epoch, self._is_current, self._stage(epoch, window), window.picks, window.length)

    def _stage(self, epoch: Epoch, window: Window) -> Stage:
        # Data that is one window stays staged from epoch to epoch, unless this process has changed it.
        revisions = [table.catalog.revision for table in self._tables]
        if (
            self._whole
            and self._whole[:2] == (epoch.source, revisions)
            and np.array_equal(self._whole[2].rows, window.rows)
        ):
            return self._whole[3]
        self._whole = None
        with self._wide_reads.allowed():
            stage = epoch.stage(window, self._reading)
        if len(window.rows) == len(epoch.source):
            self._whole = epoch.source, revisions, Window(window.rows), stage
        return stage

    def _spread(self, tasks: Sequence[Task]) -> None:
        threads = self._sizing.threads if isinstance(tasks, LocalTasks) else self._filler_count
        run_on(self._fillers, tasks, threads, self._stopped)

    def _gather(self, parts: list[Batch], staged: _Staged, places: range, sizes: list[int]) -> _Done[T]:
        if parts or not self._sizing.computes:
            last = staged.gather(places, None if parts else self._allocate)
            return _Done([self._finish(Group(join_batches([*parts, last], self._allocate), sizes))])
        results, start = [], time.perf_counter()
        cuts = list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0))))
        try:
            batches = staged.stage.batches(picks_at(staged.picks, places), cuts, self._allocate)
            for size, batch in zip(sizes, batches, strict=True):
                results.append(self._finish(Group(batch, [size])))
        except Exception as error:
            return _Done(results, error)
        fitting = int(_TASK_SECONDS * len(sizes) / max(time.perf_counter() - start, 1e-6))
        self._task_batches = max(1, min(fitting, 2 * len(sizes), self._sizing.group_batches))
        return _Done(results)
