"""Fetching a remote epoch into the disk cache, ahead of the windows that will read it."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import Download, ShardDamageError
from chunkstore.arrays.types import Ints
from chunkstore.arrays.wanted import Wanted
from chunkstore.errors import CorruptionError
from chunkstore.loading.order import BucketedOrder, WindowedOrder
from chunkstore.loading.plan import Epoch
from chunkstore.storage.cache import Cache
from chunkstore.support.threads import REMOTE_THREADS, run_all, usable_cores
from chunkstore.tables.component import Component
from chunkstore.tables.source import NotReadError, ReadOptions, Source
from chunkstore.tables.varying import VaryingComponent

T = TypeVar("T")

_GRACE_SECONDS, _PACE_SECONDS = 1.0, 3.0
_BYTES_IN_FLIGHT = 128 << 20  # a few long ranges fill a link as well as many short ones
_REQUESTS_FOR_A_CORE = 4  # a core takes in what about four connections to S3 give, and more only pile up in buffers
_NOTING_THREADS = 2  # each holds the row numbers of a window
_RANKS_ON_A_MACHINE = 16
_SHARE_OF_CACHE = 0.4  # one stretch is read while the next arrives, and eviction clears a little more than it must


class _Pace:
    """Says to go on until, after a grace, `total` bytes come too slowly to be there in `_PACE_SECONDS`."""

    def __init__(self, total: int, grace: float) -> None:
        self.is_kept = True
        self._total, self._due, self._lock = total, time.monotonic() + grace, threading.Lock()

    def count(self, size: int) -> bool:
        with self._lock:
            self._due += _PACE_SECONDS * size / self._total
            self.is_kept &= time.monotonic() < self._due
            return self.is_kept


class Prefetcher:
    """Fetches a *stretch* of windows at a time, whose blocks are neighbours, and keeps one stretch ahead.

    It is only ever an aid: whatever it leaves out, or the cache loses, is fetched by the read that needs it.
    """

    def __init__(self, source: Source, thread_name: str, stopped: threading.Event) -> None:
        self._thread_name, self._stopped = thread_name, stopped
        self._caches = [cache for table in source.tables() if (cache := table.folder.storage.cache)]
        #: For the owner to shut down.
        self.pool = ThreadPoolExecutor(1, thread_name)
        self._fetched = 0  # windows before this one need no more fetching
        self._upcoming: tuple[Callable[[], int], Future[int]] | None = None

    def start(self, epoch: Epoch) -> None:
        """Begin to fetch an epoch, and return at once."""
        if self._caches:
            self._fetched = max(0, int(epoch.order.starts.searchsorted(epoch.position, "right")) - 1)
            self._start_next(epoch, _GRACE_SECONDS)

    def wait_for(self, epoch: Epoch, window: int) -> None:
        """Return when that window of the epoch last started is in the cache. Ask for windows in rising order."""
        while window >= self._fetched and self._upcoming:
            fetch, fetching = self._upcoming
            if fetching.done() and fetching.exception():  # the server may have come back since
                fetching = self.pool.submit(fetch)
            self._fetched = fetching.result()
            self._start_next(epoch, math.inf)

    def _start_next(self, epoch: Epoch, grace: float) -> None:
        stretch = _stretch(epoch, self._fetched, self._caches)
        fetch = partial(self._fetch_stretch, epoch, stretch, grace)
        self._upcoming = (fetch, self.pool.submit(fetch)) if stretch else None

    def _fetch_stretch(self, epoch: Epoch, stretch: range, grace: float) -> int:
        """Fetch at least the first window, and return the first that is still to be fetched.

        A window has a block in every range of its stretch. On a fast link the ranges cost hardly more than the single
        blocks, so they come first. If they fall behind, the blocks that the window still lacks come singly.
        """
        if len(stretch) > 1 and self._fetch(epoch, stretch, grace):
            return stretch.stop
        self._fetch(epoch, stretch[:1])
        return stretch.start + 1

    def _fetch(self, epoch: Epoch, windows: range, grace: float = math.inf) -> bool:
        """Return whether all was fetched, which with a `grace` it is only if it keeps pace."""
        most = REMOTE_THREADS * (2 if len(windows) == 1 else 1)  # each holds memory, but one window's is bounded anyway
        for downloads in filter(None, self._downloads(epoch, windows)):
            sizes = [download.size for download in downloads]
            pace = _Pace(max(1, sum(sizes)), grace)
            threads = min(most, max(_REQUESTS_FOR_A_CORE * max(2, usable_cores()), _BYTES_IN_FLIGHT // max(1, *sizes)))
            self._run([partial(self._download, download, pace) for download in downloads], threads)
            if not pace.is_kept:
                return False
        return True

    def _download(self, download: Download, pace: _Pace) -> None:
        left = download.size

        def progress(size: int) -> bool:
            nonlocal left
            left -= size
            return pace.count(size) and not self._stopped.is_set()

        if progress(0):
            download.run(progress)
            progress(left)  # which was in the cache, or another process has fetched

    def _downloads(self, epoch: Epoch, windows: range) -> Iterator[list[Download]]:
        """Those of the chunks that the rows alone tell of and, once those have run, for the values of varying rows."""
        wanted: dict[ChunkedArray, list[Ints]] = {}
        has_values = False

        def note_rows(component: Component, rows: Ints) -> None:
            nonlocal has_values
            if isinstance(component, VaryingComponent):
                has_values = True
            array = component.arrays["index" if isinstance(component, VaryingComponent) else ""]
            wanted.setdefault(array, []).append(Wanted(rows).chunks(array.chunk[0]))

        def note_values(component: Component, rows: Ints) -> None:
            if isinstance(component, VaryingComponent):
                starts, _, counts = component.entries(rows, ReadOptions(self._run))
                for array in (component.arrays[part] for part in component.flat_parts):
                    wanted.setdefault(array, []).append(Wanted(starts, counts).chunks(array.chunk[0]))

        for note in (note_rows, note_values):
            if not any(cache.writable for cache in self._caches) or (note is note_values and not has_values):
                return
            self._run(
                [partial(_note_window, epoch, window, ReadOptions(note=note)) for window in windows], _NOTING_THREADS
            )
            plans = [plan for array, parts in wanted.items() for plan in array.plans(np.concatenate(parts))]
            wanted.clear()
            yield [download for downloads in self._run(plans) for download in downloads]

    def _run(self, tasks: Sequence[Callable[[], T]], threads: int = 2 * REMOTE_THREADS) -> list[T]:
        return run_all(tasks, threads, self._thread_name, self._stopped)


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


def _note_window(epoch: Epoch, window: int, noting: ReadOptions) -> None:
    """Damage is left to the read that needs those rows, which can say more about it."""
    with suppress(NotReadError, ShardDamageError, CorruptionError):
        epoch.source.stage(_rows_of(epoch, window), epoch.source.names, noting)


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
