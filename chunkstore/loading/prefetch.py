"""Fetching a remote epoch into the disk cache, ahead of the windows that will read it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import ShardDamageError
from chunkstore.arrays.types import Ints
from chunkstore.errors import CorruptionError
from chunkstore.loading.order import BucketedOrder, WindowedOrder
from chunkstore.loading.plan import Epoch
from chunkstore.storage.cache import Cache
from chunkstore.support.threads import REMOTE_THREADS
from chunkstore.tables.component import Component
from chunkstore.tables.source import NotReadError, Reading, Source
from chunkstore.tables.varying import VaryingComponent

T = TypeVar("T")

_SHARE_OF_CACHE = 0.4  # one stretch is read while the next arrives, and eviction clears a little more than it must


class Prefetcher:
    """Fetches a *stretch* of windows at a time, whose blocks are neighbours, and keeps one stretch ahead.

    It is only ever an aid: whatever it leaves out, or the cache loses, is fetched by the read that needs it.
    """

    def __init__(self, source: Source, thread_name: str) -> None:
        self._caches = [cache for table in source.tables() if (cache := table.folder.storage.cache)]
        self._planner = ThreadPoolExecutor(1, thread_name)
        self._fetchers = ThreadPoolExecutor(2 * REMOTE_THREADS, thread_name)
        #: For the owner to shut down.
        self.pools = (self._fetchers, self._planner)
        self._epoch: Epoch | None = None
        self._stretches: Iterator[range] = iter(())
        self._fetched = range(0)
        self._upcoming: tuple[range, Future[None]] | None = None

    def wait_for(self, epoch: Epoch, window: int) -> None:
        """Return when that window is in the cache. An epoch's windows must be asked for in rising order."""
        if not self._caches:
            return
        if epoch is not self._epoch:
            self._epoch, self._fetched, self._upcoming = epoch, range(0), None
            self._stretches = _stretches(epoch, window, self._caches)
            self._start_next(epoch)
        while window >= self._fetched.stop and self._upcoming:
            self._fetched, fetching = self._upcoming
            if fetching.done() and fetching.exception():  # the server may have come back since
                fetching = self._planner.submit(self._fetch, epoch, self._fetched)
            fetching.result()
            self._start_next(epoch)

    def _start_next(self, epoch: Epoch) -> None:
        stretch = next(self._stretches, None)
        self._upcoming = None if stretch is None else (stretch, self._planner.submit(self._fetch, epoch, stretch))

    def _fetch(self, epoch: Epoch, windows: range) -> None:
        """Chunks that the rows alone tell of, and then the values that their index entries point to."""
        wanted: dict[ChunkedArray, list[Ints]] = defaultdict(list)
        has_values = False

        def note_rows(component: Component, rows: Ints) -> None:
            nonlocal has_values
            has_values |= isinstance(component, VaryingComponent)
            array = component.arrays["index" if isinstance(component, VaryingComponent) else ""]
            wanted[array].append(array.chunks_of_rows(rows))

        def note_values(component: Component, rows: Ints) -> None:
            if isinstance(component, VaryingComponent):
                starts, _, counts = component.entries(rows, Reading(self._run))
                for array in (component.arrays[part] for part in component.flat_parts):
                    wanted[array].append(array.chunks_of_runs(starts, counts))

        for note in (note_rows, note_values):
            if not any(cache.writable for cache in self._caches) or (note is note_values and not has_values):
                return
            for window in windows:
                # Damage is left to the read that needs those rows, which can say more about it.
                with suppress(NotReadError, ShardDamageError, CorruptionError):
                    epoch.source.stage(_rows_of(epoch, window), epoch.source.names, Reading(note=note))
            plans = [plan for array, parts in wanted.items() for plan in array.plans(np.concatenate(parts))]
            wanted.clear()
            self._run([task for tasks in self._run(plans) for task in tasks])

    def _run(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """After a failure no other task starts, since each would wait out its own time limit."""
        errors: list[BaseException] = []

        def run(task: Callable[[], T]) -> T:
            if errors:
                raise errors[0]
            try:
                return task()
            except BaseException as error:
                errors.append(error)
                raise

        futures = [self._fetchers.submit(run, task) for task in tasks]
        return [future.result() for future in futures]


def _stretches(epoch: Epoch, first: int, caches: Sequence[Cache]) -> Iterator[range]:
    """The first window alone, so that training starts soon, and then each run, in as many parts as the cache needs."""
    starts, world = epoch.order.starts, epoch.share.world_size
    order = epoch.order.inner if isinstance(epoch.order, BucketedOrder) else epoch.order
    run = order.run if isinstance(order, WindowedOrder) else 1
    # Other ranks may share a cache that the user names, but each has a temporary one of its own.
    room = _SHARE_OF_CACHE * min(cache.size * (1 if cache.keeps_all_reads else world) for cache in caches)
    fitting = int(room // max(1, np.diff(starts).max(initial=0) * epoch.row_bytes))
    if not fitting:
        return
    yield range(first, first + 1)
    at = first + 1
    while at < len(starts) - 1:
        left = min(run - at % run, len(starts) - 1 - at)
        count = -(-left // -(-left // fitting))
        yield range(at, at + count)
        at += count


def _rows_of(epoch: Epoch, window: int) -> Ints:
    """The rows that this rank reads from a window. Its workers all ask for those, and share the fetching."""
    order = epoch.order
    start, stop = order.starts[window : window + 2].tolist()
    if isinstance(order, BucketedOrder):
        return order.inner.rows_of(window)
    positions = epoch.share.of_rank().positions(start, stop)
    if isinstance(positions, range):
        return order.rows_of(window)
    return order.window(window, positions - start).rows if len(positions) else positions
