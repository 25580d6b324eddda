"""Fetching a remote epoch into the disk cache, ahead of the windows that will read it."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import ShardDamageError, Task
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

_HEAD_START_SECONDS = 2.2
_GRACE_SECONDS, _SLOWEST_SECONDS = 0.5, 4.0  # it ends sooner if it falls behind a pace that would finish in this time
_HEAD_START_THREADS = 16  # few, since on a slow link the first batch waits for all that are in flight
_RANKS_ON_A_MACHINE = 16
_SHARE_OF_CACHE = 0.4  # one stretch is read while the next arrives, and eviction clears a little more than it must


class Prefetcher:
    """Fetches a *stretch* of windows at a time, whose blocks are neighbours, and keeps one stretch ahead.

    It is only ever an aid: whatever it leaves out, or the cache loses, is fetched by the read that needs it.
    """

    def __init__(self, source: Source, thread_name: str, stopped: threading.Event) -> None:
        self._stopped = stopped
        self._caches = [cache for table in source.tables() if (cache := table.folder.storage.cache)]
        self._planner = ThreadPoolExecutor(1, thread_name)
        self._fetchers = ThreadPoolExecutor(2 * REMOTE_THREADS, thread_name)
        #: For the owner to shut down.
        self.pools = (self._fetchers, self._planner)
        self._epoch: Epoch | None = None
        self._fetched = 0  # windows before this one need no more fetching
        self._upcoming: tuple[range, Future[bool]] | None = None

    def wait_for(self, epoch: Epoch, window: int) -> None:
        """Return when that window is in the cache. An epoch's windows must be asked for in rising order."""
        if not self._caches:
            return
        if epoch is not self._epoch:
            self._epoch, self._fetched = epoch, self._begin(epoch, window)
            self._start_next(epoch)
        while window >= self._fetched and self._upcoming:
            stretch, fetching = self._upcoming
            if fetching.done() and fetching.exception():  # the server may have come back since
                fetching = self._planner.submit(self._fetch, epoch, stretch)
            fetching.result()
            self._fetched = stretch.stop
            self._start_next(epoch)

    def _begin(self, epoch: Epoch, window: int) -> int:
        """Fetch an epoch's first window, and return the first one that is still to be fetched.

        Whole ranges are cheapest, but the first window has a block in every one of them. So they get a head start, and
        then the blocks that it still lacks are fetched singly.
        """
        stretch, first = _stretch(epoch, window, self._caches), range(window, window + 1)
        if not stretch:
            return window
        deadline = time.monotonic() + _HEAD_START_SECONDS
        is_cold = len(stretch) > 1 and any(self._downloads(epoch, first))
        if is_cold and self._fetch(epoch, stretch, deadline):
            return stretch.stop
        if is_cold or len(stretch) == 1:
            self._fetch(epoch, first)
        return first.stop

    def _start_next(self, epoch: Epoch) -> None:
        stretch = _stretch(epoch, self._fetched, self._caches)
        self._upcoming = (stretch, self._planner.submit(self._fetch, epoch, stretch)) if stretch else None

    def _fetch(self, epoch: Epoch, windows: range, deadline: float = math.inf) -> bool:
        """Return whether all was fetched before the deadline."""
        # Long ranges need fewer threads, and each holds memory. One window's bytes are bounded anyway.
        threads = _HEAD_START_THREADS if deadline < math.inf else REMOTE_THREADS * (2 if len(windows) == 1 else 1)
        for tasks in self._downloads(epoch, windows):
            left = deque(tasks)
            may_go_on = partial(_is_on_pace, left, len(left), time.monotonic(), deadline)
            self._run([partial(self._work, left, may_go_on)] * min(threads, len(left)))
            if left:
                return False
        return True

    def _downloads(self, epoch: Epoch, windows: range) -> Iterator[list[Task]]:
        """Tasks for the chunks that the rows alone tell of and, once those have run, for the values of varying rows."""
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
            yield [task for tasks in self._run(plans) for task in tasks]

    def _work(self, tasks: deque[Task], may_go_on: Callable[[], bool]) -> None:
        while may_go_on() and not self._stopped.is_set():
            try:
                task = tasks.popleft()
            except IndexError:
                return
            try:
                task()
            except BaseException:
                tasks.clear()
                raise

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


def _is_on_pace(left: deque[Task], total: int, began: float, deadline: float) -> bool:
    due = began + _GRACE_SECONDS + _SLOWEST_SECONDS * (1 - len(left) / total)
    return deadline == math.inf or time.monotonic() < min(due, deadline)


def _stretch(epoch: Epoch, first: int, caches: Sequence[Cache]) -> range:
    """The rest of a run from that window on, or an even part of it. Empty if the cache is too small to be of use."""
    starts, world = epoch.order.starts, epoch.share.world_size
    order = epoch.order.inner if isinstance(epoch.order, BucketedOrder) else epoch.order
    run = order.run if isinstance(order, WindowedOrder) else 1
    # A machine's ranks may share a cache that the user names, but each has a temporary one of its own.
    machines = max(1, world // _RANKS_ON_A_MACHINE)
    room = _SHARE_OF_CACHE * min(cache.size * (machines if cache.keeps_all_reads else world) for cache in caches)
    fitting = int(room // max(1, np.diff(starts).max(initial=0) * epoch.row_bytes))
    left = min(run - first % run, len(starts) - 1 - first)
    return range(first, first + math.ceil(left / math.ceil(left / fitting))) if left and fitting else range(0)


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
