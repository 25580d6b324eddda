"""Storage behind a server, where any request may fail or stall."""

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from chunkstore.storage.base import (
    Blob,
    Bytes,
    ByteSink,
    Expect,
    Mapped,
    Stat,
    Storage,
    check_expectation,
    checked_key,
    join,
    parts_of,
)
from chunkstore.storage.services.base import Service, TransientError
from chunkstore.storage.temporary_cache import temporary_cache
from chunkstore.support import tally
from chunkstore.support.threads import REMOTE_THREADS, run_all

T = TypeVar("T")

TIMEOUT = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 4.0
_jitter = random.SystemRandom()  # leaves the user's global generator alone, and differs between forked workers


def patience_for(timeout: float) -> float:
    """How long one try waits on a silent server.

    Tries go on for half of `timeout` after the first failure, so the first and the last may take a quarter each.
    """
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    return timeout / 4


class RemoteStorage(Storage):
    """The objects of a `Service` under one root. Failed requests are tried again, with backoff, up to `timeout`."""

    def __init__(self, service: Service, root: str, timeout: float) -> None:
        self._service = service
        self._root = root
        self._timeout = timeout
        self.remote = service.remote
        self.conditional = service.conditional
        if self.remote:
            with suppress(OSError):  # a read-only container may have no folder for temporary files
                self.cache = temporary_cache()

    def url(self, key: str = "") -> str:
        return self._service.url(self._path(key))

    def get(self, key: str, start: int = 0, stop: int | None = None, *, version: str | None = None) -> Blob:
        if stop is not None and stop <= start:  # HTTP cannot ask for no bytes
            blob = Blob(b"", *self.stat(key))
        else:
            blob = self._retry(key, partial(self._service.get, self._path(key), start, stop, version))
            self._count(blob.data)
        check_expectation(self.url(key), version or Expect.ANYTHING, blob.version)
        return blob

    def stream(self, key: str, start: int, stop: int, version: str, take: ByteSink) -> None:
        def count(part: bytes) -> None:
            nonlocal start
            start += len(part)  # a try that follows a failure asks only for the rest
            self._count(part)
            take(part)

        def attempt() -> Blob:
            return self._service.stream(self._path(key), start, stop, version, count)

        while start < stop:
            blob = self._retry(key, attempt)
            check_expectation(self.url(key), version or Expect.ANYTHING, blob.version)
            if blob.data:
                count(blob.data)
            stop = min(stop, blob.size)

    def stat(self, key: str) -> Stat:
        return self._retry(key, partial(self._service.stat, self._path(key)))

    def map(self, key: str) -> Mapped | None:
        return self._service.map(self._path(key))

    def put(self, key: str, data: Bytes | Sequence[Bytes], *, expect: str | Expect = Expect.ANYTHING) -> str:
        whole = b"".join(parts_of(data))  # type: ignore[arg-type]
        return self._retry(key, partial(self._service.put, self._path(key), whole, expect))

    def list(self, folder: str = "") -> Iterator[str]:
        # Cloud consoles represent a folder as an empty object whose name ends in a slash.
        return (join(folder, name) for name in self._below(folder, shallow=False) if not name.endswith("/"))

    def children(self, folder: str = "") -> Iterator[str]:
        yield from {name.partition("/")[0] for name in self._below(folder, shallow=True)}

    def delete(self, keys: Iterable[str]) -> None:
        paths, step = [self._path(key) for key in keys], self._service.deletes_at_once
        tries = [partial(self._service.delete, paths[at : at + step]) for at in range(0, len(paths), step)]
        run_all([partial(self._retry, "", one) for one in tries], REMOTE_THREADS)

    def prune(self, folder: str) -> None:
        self._retry(folder, partial(self._service.prune, self._path(folder)))

    def _count(self, fetched: bytes) -> None:
        if not self._service.wraps_storage:
            tally.count("bytes_fetched", len(fetched))

    def _path(self, key: str) -> str:
        return join(self._root, checked_key(key))

    def _below(self, folder: str, shallow: bool) -> Iterator[str]:
        path = self._path(folder)
        prefix = f"{path.rstrip('/')}/" if path else ""
        token, tokens = None, set()
        while True:
            paths, token = self._retry(folder, partial(self._service.page, prefix, shallow, token))
            yield from (found[len(prefix) :] for found in paths if found != prefix)
            if not token:
                return
            if token in tokens:
                raise OSError(f"The server's listing of {self.url(folder)} goes round in a circle. Check the server.")
            tokens.add(token)

    def _retry(self, key: str, attempt: Callable[[], T]) -> T:
        deadline, pause, tries = math.inf, _FIRST_PAUSE, 0
        while True:
            try:
                return attempt()
            except TransientError as error:
                cause = str(error)
            tries += 1
            now = time.monotonic()
            deadline = min(deadline, now + self._timeout / 2)
            if now >= deadline:
                raise ConnectionError(
                    f"Gave up on {self.url(key)} after {tries} tries; the last met: {cause}. Check the server, or "
                    f'raise the limit of {self._timeout:g} s with storage_options={{"timeout": seconds}}.'
                )
            time.sleep(min(pause * _jitter.uniform(0.5, 1), deadline - now))
            pause = min(2 * pause, _LONGEST_PAUSE, self._timeout / 8)
