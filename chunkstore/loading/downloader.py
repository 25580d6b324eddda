"""Running downloads side by side, in the order given: enough of them to fill a link, and no more."""

import contextvars
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial

from chunkstore.arrays.chunks import Download
from chunkstore.support.threads import REMOTE_THREADS, usable_cores

_BYTES_IN_FLIGHT = 128 << 20  # a few long ranges fill a link as well as many short ones
_REQUESTS_FOR_A_CORE = 4  # a core takes in what about four connections to S3 give, and more only pile up in buffers
_MOST_THREADS = 2 * REMOTE_THREADS  # each holds a socket and a file open
_FIRST_BYTES_IN_FLIGHT = 32 << 20  # of downloads that may be given up, and then only hold up what replaces them
_GRACE_SECONDS, _PACE_SECONDS, _CHECK_SECONDS = 0.4, 4.0, 0.05


class _BytesReceived:
    """Of some downloads, of `total` bytes together."""

    def __init__(self, total: int) -> None:
        self.error: BaseException | None = None
        self.done = 0
        self._total, self._start, self._lock = max(1, total), time.monotonic(), threading.Lock()

    def add(self, size: int) -> None:
        with self._lock:
            self.done += size

    @property
    def is_behind(self) -> bool:
        """Whether, after a grace, the bytes will be there neither in `_PACE_SECONDS` nor in half that from now."""
        taken, share = time.monotonic() - self._start, self.done / self._total
        return taken - _GRACE_SECONDS >= share * _PACE_SECONDS and taken * (1 - share) >= share * _PACE_SECONDS / 2


class Downloader:
    """A download that has begun is cut short only by `stopped`, since the bytes on their way would be fetched twice."""

    def __init__(self, thread_name: str, stopped: threading.Event) -> None:
        #: For the owner to shut down.
        self.pool = ThreadPoolExecutor(_MOST_THREADS, thread_name)
        self._stopped = stopped
        self._least = min(REMOTE_THREADS, _REQUESTS_FOR_A_CORE * max(2, usable_cores()))
        self._running = self._bytes = 0
        self._ended = threading.Condition()

    def begin(self, downloads: Sequence[Download], *, only_if_quick: bool = False) -> list[Future[None]]:
        """Begin each as soon as there is room, and return when the last has begun. If one fails first, that is raised.

        With `only_if_quick`, no more are begun once it shows that they would take more than a few seconds in all.
        """
        progress, begun = _BytesReceived(sum(download.size for download in downloads)), []
        for download in downloads:
            with self._ended:
                while not (is_behind := only_if_quick and progress.is_behind):
                    if self._has_room(download, progress, only_if_quick):
                        break
                    self._ended.wait(_CHECK_SECONDS if only_if_quick else None)
                if self._stopped.is_set():
                    raise CancelledError
                if progress.error:
                    raise progress.error
                if is_behind:
                    break
                self._running, self._bytes = self._running + 1, self._bytes + download.size
            begun.append(self.pool.submit(contextvars.copy_context().run, self._run, download, progress))
            begun[-1].add_done_callback(partial(self._release, download.size))
        return begun

    def _has_room(self, download: Download, progress: _BytesReceived, is_trial: bool) -> bool:
        most = min(_BYTES_IN_FLIGHT, _FIRST_BYTES_IN_FLIGHT + progress.done // 2) if is_trial else _BYTES_IN_FLIGHT
        return self._running < (_MOST_THREADS if self._bytes + download.size <= most else self._least)

    def _release(self, size: int, _: Future[None]) -> None:
        with self._ended:
            self._running, self._bytes = self._running - 1, self._bytes - size
            self._ended.notify()

    def _run(self, download: Download, progress: _BytesReceived) -> None:
        left = download.size

        def on_bytes(size: int) -> bool:
            nonlocal left
            left -= size
            progress.add(size)
            return not self._stopped.is_set()

        try:
            download.run(on_bytes)
        except BaseException as error:
            progress.error = error
            raise
        progress.add(left)  # which another process has fetched
