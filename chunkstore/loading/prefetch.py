"""Fetching a remote epoch into the disk cache, ahead of the windows that will read it."""

import contextvars
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import Download, DownloadPlanner, Fetching, MetChunks, ShardDamageError
from chunkstore.arrays.shards.ranges import JOINED_GAP
from chunkstore.arrays.types import Ints
from chunkstore.arrays.wanted import Wanted
from chunkstore.errors import CorruptionError
from chunkstore.loading.downloader import Downloader
from chunkstore.loading.order import RUN, BucketedOrder, Window, WindowedOrder, picks_at
from chunkstore.loading.plan import Epoch
from chunkstore.storage.cache import Cache
from chunkstore.support.threads import REMOTE_THREADS, run_all
from chunkstore.tables.component import Component, ReadOptions
from chunkstore.tables.source import NotReadError, Source
from chunkstore.tables.varying import VaryingComponent

T = TypeVar("T")

_NOTING_THREADS = 2  # each holds the row numbers of a window
_RANKS_ON_A_MACHINE = 16
_SHARE_OF_CACHE = 0.4  # one stretch is read while the next arrives, and eviction clears a little more than it must
# Each request for the first batch also cuts a long range in two, and both together cost as much as this many bytes.
_REQUEST_BYTES = 1536 << 10
_WIDENING = 4  # each step takes a request for every block of a window, however wide it is
# At the start, a request for short chunks runs on over long gaps, since later windows need what lies in them.
_SHORT_CHUNK, _LONG_GAP, _MOST_IN_GAPS = 16 << 10, 256 << 10, 256 << 20
_TRIAL_RANGE = 6 << 20  # such ranges come first, since on a slow link the first window waits for those that have begun


class _Step(NamedTuple):
    """Once these downloads have ended, the windows before `stop` are in the cache.

    The next step takes up to `most` windows, or with None tries whether the link is fast enough for a whole stretch.
    """

    downloads: list[Future[None]]
    stop: int
    most: int | None


class Prefetcher:
    """Fetches an epoch's first batch, then a *stretch* of windows at a time, and keeps one stretch ahead.

    The blocks of a stretch are neighbours, and so come in long ranges. It is only ever an aid: whatever it leaves out,
    or the cache loses, is fetched by the read that needs it.
    """

    def __init__(self, source: Source, thread_name: str, stopped: threading.Event) -> None:
        self._thread_name, self._stopped = thread_name, stopped
        self._caches = [cache for table in source.tables() if (cache := table.folder.storage.cache)]
        self._planner, self._downloader = ThreadPoolExecutor(1, thread_name), Downloader(thread_name, stopped)
        #: For the owner to shut down.
        self.pools = self._planner, self._downloader.pool
        self._met: MetChunks = WeakKeyDictionary()
        self._asked = 0  # the last window that was asked for
        self._fetched = 0  # windows before this one need no more fetching
        self._upcoming: tuple[Callable[[], _Step], Future[_Step]] | None = None

    def windows(self, epoch: Epoch) -> Iterator[Window]:
        """The epoch's windows, each once it is in the cache. A first batch that had to be fetched is one of its own."""
        windows = epoch.windows(self._wait_for)
        self._met, self._upcoming = WeakKeyDictionary(), None
        self._fetched = epoch.window_numbers().start
        if self._caches and _stretch(epoch, self._fetched, self._caches):
            if isinstance(epoch.order, BucketedOrder):  # whose first batch depends on the lengths in its whole window
                self._plan(partial(self._try_stretch, epoch, self._fetched))
            else:
                yield from self._start(epoch, next(windows, None))
        yield from windows

    def _start(self, epoch: Epoch, window: Window | None) -> Iterator[Window]:
        """The first window, which nothing has waited for yet, in one or two parts."""
        if window is None:
            return
        first = self._fetched = self._asked
        size = min(next(epoch.share.batch_sizes()), window.length)
        batch = Window(window.rows[picks_at(window.picks, range(size))])
        # A batch may be so scattered that a fast link brings the whole source as soon.
        worthwhile = max(REMOTE_THREADS, len(epoch.source) * epoch.row_bytes / _REQUEST_BYTES)
        fetched = self._fetch_first(epoch, batch.rows, worthwhile)
        if fetched is None and (step := self._begin_if_quick(epoch, _stretch(epoch, first, self._caches))):
            self._plan(lambda: step)
        elif fetched is None:
            fetched = self._fetch_first(epoch, batch.rows, math.inf)
            self._plan(partial(self._fetch_window, epoch, first, _WIDENING))
        elif 2 * fetched > len(window.rows) * epoch.row_bytes:  # the rest of the window is quickly had
            self._plan(partial(self._fetch_window, epoch, first, None))
        else:
            self._plan(partial(self._try_stretch, epoch, first))
        if fetched:
            yield batch
            if size == window.length:
                return
            window = window.only(slice(size, None))
        self._wait_for(epoch, first)
        yield window

    def _wait_for(self, epoch: Epoch, window: int) -> None:
        """Return when that window is in the cache. Ask for windows in rising order."""
        self._asked = window
        while window >= self._fetched and self._upcoming:
            begin, planned = self._upcoming
            if _has_failed(planned):  # the server may have come back since
                planned = self._plan(begin)
            downloads, self._fetched, most = planned.result()
            if self._fetched == len(epoch.order.starts) - 1:
                self._upcoming = None
            elif most is None:
                self._plan(partial(self._try_stretch, epoch, self._fetched))
            else:
                self._plan(partial(self._begin_stretch, epoch, self._fetched, most))
            _finish(downloads)

    def _plan(self, begin: Callable[[], _Step]) -> Future[_Step]:
        self._upcoming = begin, self._planner.submit(contextvars.copy_context().run, begin)
        return self._upcoming[1]

    def _fetch_first(self, epoch: Epoch, rows: Ints, most_requests: float) -> int | None:
        """Fetch the first batch's chunks and return their size, or return None if that takes too many requests.

        The size is 0 only if the batch waited for none.
        """
        size, begun = 0, list[Future[None]]()
        for downloads in self._downloads(epoch, [lambda: rows], begun, is_start=True):
            if sum(download.requests for download in downloads) > most_requests:
                return None
            begun += self._downloader.begin(downloads)
            size += sum(max(1, download.size) for download in downloads)
        _finish(begun)
        return size

    def _try_stretch(self, epoch: Epoch, first: int) -> _Step:
        """Begin a whole stretch, or on a slow link just its first window, from which later steps widen.

        A window has a block in every range of its stretch. On a fast link the ranges cost hardly more than the single
        blocks, so they come first. If they fall behind, the blocks that the window still lacks come singly.
        """
        stretch = _stretch(epoch, first, self._caches)
        if len(stretch) == 1:
            return self._begin_stretch(epoch, first, RUN)
        return self._begin_if_quick(epoch, stretch) or self._fetch_window(epoch, first, _WIDENING)

    def _begin_if_quick(self, epoch: Epoch, stretch: range) -> _Step | None:
        """None if its ranges fall behind. Those that have begun go on, and later steps do not fetch them again."""
        begun: list[Future[None]] = []
        for downloads in self._downloads(epoch, _rows_in(epoch, stretch), begun, _TRIAL_RANGE):
            downloads.sort(key=lambda download: not 0 < download.size <= _TRIAL_RANGE)
            begun += (more := self._downloader.begin(downloads, only_if_quick=True))
            if len(more) < len(downloads):
                return None
        return _Step(begun, stretch.stop, RUN)

    def _fetch_window(self, epoch: Epoch, window: int, most: int | None) -> _Step:
        """Batches are waiting for it, so it has the link to itself until it ends."""
        _finish(self._begin(epoch, range(window, window + 1), is_start=True))
        return _Step([], window + 1, most)

    def _begin_stretch(self, epoch: Epoch, first: int, most: int) -> _Step:
        stretch = _stretch(epoch, first, self._caches, most)
        return _Step(self._begin(epoch, stretch, is_start=most < RUN), stretch.stop, min(_WIDENING * most, RUN))

    def _begin(self, epoch: Epoch, windows: range, is_start: bool) -> list[Future[None]]:
        begun: list[Future[None]] = []
        for downloads in self._downloads(epoch, _rows_in(epoch, windows), begun, is_start=is_start):
            begun += self._downloader.begin(downloads)
        return begun

    def _downloads(
        self,
        epoch: Epoch,
        parts: Sequence[Callable[[], Ints]],
        begun: list[Future[None]],
        first: int | None = None,
        is_start: bool = False,
    ) -> Iterator[list[Download]]:
        """The downloads for the rows that `parts` give. `first` limits each shard's first range.

        First come those that the rows alone tell of. The caller adds them to `begun`, and once they have ended, those
        for the values of varying rows follow.
        """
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
            _finish(begun)
            self._run([partial(_note, epoch, rows, ReadOptions(note=note)) for rows in parts], _NOTING_THREADS)
            plans = self._plans({array: np.concatenate(found) for array, found in wanted.items()}, first, is_start)
            wanted.clear()
            downloads = [download for downloads in self._run(plans) for download in downloads]
            yield sorted(downloads, key=lambda download: not download.requests)  # those that only wait come last

    def _plans(self, chunks: dict[ChunkedArray, Ints], first: int | None, is_start: bool) -> list[DownloadPlanner]:
        spare = min(_MOST_IN_GAPS, *(cache.size // 16 for cache in self._caches)) * is_start
        long_gap = int(np.clip(spare // max(1, sum(map(len, chunks.values()))), JOINED_GAP, _LONG_GAP))
        plans = []
        for array, numbers in chunks.items():
            gap = long_gap if math.prod(array.chunk) * array.dtype.itemsize <= _SHORT_CHUNK else JOINED_GAP
            plans += array.plans(numbers, Fetching(self._met, gap, first))
        return plans

    def _run(self, tasks: Sequence[Callable[[], T]], threads: int = 2 * REMOTE_THREADS) -> list[T]:
        return run_all(tasks, threads, self._thread_name, self._stopped)


def _finish(downloads: Sequence[Future[None]]) -> None:
    for download in downloads:
        download.result()


def _has_failed(step: Future[_Step]) -> bool:
    return step.done() and bool(step.exception() or any(one.done() and one.exception() for one in step.result()[0]))


def _stretch(epoch: Epoch, first: int, caches: Sequence[Cache], most: int = RUN) -> range:
    """The rest of a run from that window on, or an even part of up to `most`. Empty if the cache is too small."""
    starts, world = epoch.order.starts, epoch.share.world_size
    order = epoch.order.inner if isinstance(epoch.order, BucketedOrder) else epoch.order
    run = order.run if isinstance(order, WindowedOrder) else 1
    # A machine's ranks may share a cache that the user names, but each has a temporary one of its own.
    machines = max(1, world // _RANKS_ON_A_MACHINE)
    room = _SHARE_OF_CACHE * min(cache.size * (machines if cache.keeps_all_reads else world) for cache in caches)
    fitting = min(most, int(room // max(1, np.diff(starts).max(initial=0) * epoch.row_bytes)))
    left = min(run - first % run, len(starts) - 1 - first)
    return range(first, first + math.ceil(left / math.ceil(left / fitting))) if left and fitting else range(0)


def _note(epoch: Epoch, rows: Callable[[], Ints], noting: ReadOptions) -> None:
    """Damage is left to the read that needs those rows, which can say more about it."""
    with suppress(NotReadError, ShardDamageError, CorruptionError):
        epoch.source.stage(rows(), epoch.source.names, noting)


def _rows_in(epoch: Epoch, windows: range) -> list[Callable[[], Ints]]:
    return [partial(_rows_of, epoch, window) for window in windows]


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
