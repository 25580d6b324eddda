"""The interface to one kind of server: single attempts, which RemoteStorage retries."""

import inspect
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from chunkstore.errors import ReadOnlyError
from chunkstore.storage.base import LONGEST_GET, Blob, ByteSink, Expect, Mapped, Stat, check_expectation
from chunkstore.support.lru import LruCache
from chunkstore.support.threads import Lock

T = TypeVar("T")

_copies: LruCache[dict[int, Any]] = LruCache(16)


class TransientError(Exception):
    """A failure that may not recur, and so is worth a retry."""


class ListingPage(NamedTuple):
    """Part of a listing: whole paths, and what asks for the next part, if there is one."""

    paths: list[str]
    next: str | None = None


class Service(ABC):
    """Objects under whole paths. Methods mean what those of `Storage` mean, and may raise TransientError."""

    remote = True
    conditional = True
    #: Whether it reads through another storage, which counts the bytes that are fetched.
    wraps_storage = False
    #: How many paths one call of `delete` takes.
    deletes_at_once = 1
    page_size = 1000

    @abstractmethod
    def url(self, path: str) -> str: ...

    @abstractmethod
    def get(self, path: str, start: int, stop: int | None, version: str | None) -> Blob:
        """The range is never empty. `version` may be ignored: the caller compares it with the one returned."""

    def stream(self, path: str, start: int, stop: int, version: str, take: ByteSink) -> Blob:
        """Get the range, or its first part. Bytes known to be of `version` may be passed to `take` and not returned."""
        return self.get(path, start, min(start + LONGEST_GET, stop), version)

    def stat(self, path: str) -> Stat:
        # Unlike the reply to a HEAD, that to a GET tells a missing object from a missing bucket.
        blob = self.get(path, 0, 1, None)
        return Stat(blob.version, blob.size)

    @abstractmethod
    def page(self, prefix: str, shallow: bool, token: str | None) -> ListingPage:
        """List below `prefix`, which is empty or ends in "/". A shallow page may give folders, not their keys."""

    def put(self, path: str, data: bytes, expect: str | Expect) -> str:
        raise self._read_only(path)

    def delete(self, paths: Sequence[str]) -> None:
        raise self._read_only(paths[0])

    def prune(self, path: str) -> None:
        return None

    def key_of(self, name: str) -> str:
        """The path of the file whose name in a URL is `name`."""
        return name

    def map(self, path: str) -> Mapped | None:
        return None

    def _read_only(self, path: str) -> ReadOnlyError:
        return ReadOnlyError(
            f"Cannot change {self.url(path)}: web servers and zip files are read-only. "
            "Write to a folder or a bucket, then publish or zip that."
        )


class PerProcess(Generic[T]):
    """A client that is made on first use, and made again after a fork or a pickle, as sockets cannot be shared.

    Pickled copies that reach one process share a client there, so that an executor's tasks do not each connect anew.
    """

    def __init__(self, make: Callable[[], T], copy_of: str | None = None) -> None:
        self._make, self._identity = make, copy_of or secrets.token_hex(8)
        self._lock = Lock()
        shared = _copies.get(self._identity)
        self._made: dict[int, T] = {} if shared is None else shared  # by process
        if copy_of:
            _copies.put(copy_of, self._made)

    def __call__(self) -> T:
        with self._lock:
            if (made := self._made.get(os.getpid())) is None:
                made = self._made[os.getpid()] = self._make()
            return made

    def forget(self) -> None:
        self._made.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._make, self._identity)


def check_options(kind: type[Service], given: Iterable[str]) -> None:
    parameters = inspect.signature(kind).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    for name in given:
        if name not in known:
            raise TypeError(f"This storage has no option {name!r}. Its options are timeout, {', '.join(known)}.")


def check_before_put(service: Service, path: str, expect: str | Expect) -> None:
    """The best that can be done with no conditional put: a writer that comes between this and the put is missed."""
    if expect is not Expect.ANYTHING:
        try:
            current = service.stat(path).version
        except FileNotFoundError:
            current = None
        check_expectation(service.url(path), expect, current)


def failure(url: str, status: int, detail: str = "") -> Exception:
    """The error for an HTTP status that is not a success."""
    cause = f"HTTP {status} {detail}".strip().rstrip(".")
    if status in (408, 429) or (status >= 500 and status != 501):
        return TransientError(cause)
    if status in (404, 410):
        return FileNotFoundError(f"{url} does not exist.")
    if status in (401, 403):
        return PermissionError(f"Access to {url} was refused ({cause}). Check the credentials and what they allow.")
    return OSError(f"The server refused a request for {url} ({cause}).")


def missing_bucket(url: str, bucket: str) -> OSError:
    """The error for a missing bucket. It is no FileNotFoundError, which readers would take for an absent chunk."""
    return OSError(f"Cannot reach {url}: the bucket {bucket!r} does not exist. Check its name and the endpoint.")
