"""The interface that every storage implements."""

import copy
import enum
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from chunkstore.storage.cache import Cache

Bytes: TypeAlias = bytes | bytearray | memoryview | NDArray[np.uint8]
#: A cache or its folder; False for none; None for a temporary one.
CacheOption: TypeAlias = Cache | str | os.PathLike[str] | Literal[False] | None
#: A callback that receives the next part of a byte range.
ByteSink: TypeAlias = Callable[[bytes], None]

#: The most that `stream` asks for at once, where a reply must be held in memory whole.
LONGEST_GET = 4 << 20


class Expect(enum.Enum):
    """What a put requires of the object that it replaces, where that is not one version."""

    ANYTHING = enum.auto()
    ABSENT = enum.auto()


class VersionMismatchError(Exception):
    """The object is not at the version that a get or a put named.

    After a put it does not prove that nothing was written: the reply to an earlier, successful try may have been
    lost. Callers settle that by reading again.
    """


class Stat(NamedTuple):
    version: str
    size: int


class Blob(NamedTuple):
    """Some bytes of an object, with the version and the whole size of that object."""

    data: bytes
    version: str
    size: int


class Mapped(NamedTuple):
    """One version of a whole object, as read-only memory that stays valid while it is referenced."""

    data: NDArray[np.uint8]
    version: str
    #: If given, a quicker way than `stat` to learn that this version still stands.
    is_current: Callable[[], bool] | None = None


class Storage(ABC):
    """The base of every storage: byte strings, called objects, under keys such as `"image/c/0/0"`.

    A subclass defines `url`, `get`, `stat`, `put`, `list` and `delete`. It must be safe to pickle, to use after a fork
    and to share between threads. A missing object is a FileNotFoundError, and nothing else is: a refusal or a missing
    bucket raises another error. An object's *version* is any text that changes when the object does.

    Attributes:
        remote: Whether requests are slow, so that readers should keep many in flight and cache what they fetch.
        conditional: Whether `put` checks `expect` atomically. If not, there must be one writer at a time.
        cache: Where readers of remote storage keep the chunks that they fetch. `get` itself never uses it.

    Examples:
        >>> storage = cs.MemoryStorage()
        >>> _ = cs.from_arrays(storage, {"x": [1, 2]})
        >>> sorted(storage.children())
        ['info.json', 'x', 'zarr.json']
    """

    #: Whether requests are slow enough that readers should keep many in flight and remember what they learn.
    remote: bool = False
    #: Whether `put` checks `expect` atomically. Without that, there must be one writer at a time.
    conditional: bool = True
    #: Where readers of remote storage keep the chunks that they fetch. `get` itself never uses it.
    cache: Cache | None = None

    @abstractmethod
    def url(self, key: str = "") -> str:
        """The URL of an object or of the root, in one canonical spelling and with no secret in it.

        Args:
            key: The object's path below the root.

        Examples:
            >>> cs.MemoryStorage("notes").url("a/b")
            'memory://notes/a/b'
        """

    @abstractmethod
    def get(self, key: str, start: int = 0, stop: int | None = None, *, version: str | None = None) -> Blob:
        """Read `object[start:stop]`, all from one version. A range past the end is cut short, as a slice is.

        Args:
            key: The object's path below the root.
            start: The first byte. A negative one, with no `stop`, gives the object's end.
            stop: The byte after the last. None reads to the end.
            version: The version that the object must have.

        Returns:
            The bytes as `data`, with the `version` and the `size` of the whole object.

        Raises:
            FileNotFoundError: The object does not exist.
            VersionMismatchError: It has another version.

        Examples:
            >>> storage = cs.MemoryStorage()
            >>> _ = storage.put("note", b"hello")
            >>> storage.get("note", 1, 3).data
            b'el'
        """

    @abstractmethod
    def stat(self, key: str) -> Stat:
        """An object's current `version` and `size`.

        Args:
            key: The object's path below the root.

        Raises:
            FileNotFoundError: The object does not exist.

        Examples:
            >>> storage = cs.MemoryStorage()
            >>> _ = storage.put("note", b"hello")
            >>> storage.stat("note").size
            5
        """

    @abstractmethod
    def put(self, key: str, data: Bytes | Sequence[Bytes], *, expect: str | Expect = Expect.ANYTHING) -> str:
        """Create or replace an object, atomically and durably.

        Args:
            key: The object's path below the root.
            data: The bytes, or a list of their parts.
            expect: The version that the object must have now, or `Expect.ABSENT` if it must not exist.

        Returns:
            The new version.

        Raises:
            VersionMismatchError: The object is not as `expect` says.
            ReadOnlyError: The storage cannot be written.

        Examples:
            >>> storage = cs.MemoryStorage()
            >>> first = storage.put("note", b"one")
            >>> storage.put("note", b"two", expect=first) == storage.stat("note").version
            True
        """

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[str]:
        """Yield the key of every object below a folder, at any depth and in any order.

        Args:
            folder: The folder's path below the root. A missing folder has no objects.

        Examples:
            >>> storage = cs.MemoryStorage()
            >>> _ = storage.put("a/b/c", b"")
            >>> list(storage.list("a"))
            ['a/b/c']
        """

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Remove objects.

        Args:
            keys: Their keys. Those that do not exist are passed over.

        Raises:
            ReadOnlyError: The storage cannot be written.

        Examples:
            >>> storage = cs.MemoryStorage()
            >>> _ = storage.put("note", b"hello")
            >>> storage.delete(["note", "other"])
            >>> storage.exists("note")
            False
        """

    def stream(self, key: str, start: int, stop: int, version: str, take: ByteSink) -> None:
        """Read a range of an object in order, a few megabytes at a time.

        Args:
            key: The object's path below the root.
            start: The first byte.
            stop: The byte after the last.
            version: The version that the object must have.
            take: Is called with each part. An error in it ends the transfer, and is passed on.

        Raises:
            FileNotFoundError: The object does not exist.
            VersionMismatchError: It has another version.

        Examples:
            >>> storage = cs.MemoryStorage()
            >>> storage.stream("note", 0, 4, storage.put("note", b"hello"), print)
            b'hell'
        """
        for at in range(start, stop, LONGEST_GET):
            if data := self.get(key, at, min(at + LONGEST_GET, stop), version=version).data:
                take(data)

    def children(self, folder: str = "") -> Iterator[str]:
        """Yield the name of each object and folder directly inside a folder.

        Args:
            folder: The folder's path below the root.

        Examples:
            >>> storage = cs.MemoryStorage()
            >>> _ = storage.put("a/b/c", b"")
            >>> list(storage.children("a"))
            ['b']
        """
        skip = len(folder) + 1 if folder else 0
        yield from {key[skip:].partition("/")[0] for key in self.list(folder)}

    def prune(self, folder: str) -> None:
        """Remove folders that hold no object. It does nothing on a storage whose folders go with their objects.

        Args:
            folder: The folder at and below which to look.

        Examples:
            >>> import os
            >>> os.makedirs("data/a/b")
            >>> cs.LocalStorage("data").prune("a")
            >>> os.path.exists("data/a")
            False
        """
        return

    def map(self, key: str) -> Mapped | None:
        """An object as read-only memory, with no copy.

        Args:
            key: The object's path below the root.

        Returns:
            Its `data`, as an array of bytes, and its `version`; or None if this storage cannot map objects.

        Raises:
            FileNotFoundError: The object does not exist.

        Examples:
            >>> storage = cs.MemoryStorage()
            >>> _ = storage.put("note", b"hi")
            >>> storage.map("note").data
            array([104, 105], dtype=uint8)
        """
        return None

    def hold(self, key: str) -> AbstractContextManager[Any]:
        """A context during which `is_held` shows that this process is alive. It does nothing by default.

        Writers use it to take over at once from one that has died.

        Args:
            key: The name to hold.

        Examples:
            >>> storage = cs.MemoryStorage()
            >>> with storage.hold("lock"):
            ...     storage.is_held("lock")
            True
        """
        return nullcontext()

    def is_held(self, key: str) -> bool | None:
        """Whether a live process is inside `hold(key)`, or None if this storage cannot tell.

        Args:
            key: The name that may be held.

        Examples:
            >>> bool(cs.MemoryStorage().is_held("lock"))
            False
        """
        return None

    def exists(self, key: str) -> bool:
        """Whether there is such an object.

        Args:
            key: The object's path below the root.

        Examples:
            >>> cs.MemoryStorage().exists("note")
            False
        """
        try:
            self.stat(key)
        except FileNotFoundError:
            return False
        return True

    def with_cache(self, cache: CacheOption) -> Self:
        """The same objects, read through a cache. A storage that is not remote needs none, and is returned as it is.

        Args:
            cache: A `Cache` or its folder. False is no cache, and None leaves the storage as it is.

        Raises:
            ValueError: `cache` is not a local folder.

        Examples:
            >>> storage = cs.MemoryStorage()
            >>> storage.with_cache("cache") is storage
            True
        """
        if cache is None:
            return self
        chosen = None if cache is False else cache if isinstance(cache, Cache) else Cache(cache)
        if not self.remote:
            return self
        storage = copy.copy(self)
        storage.cache = chosen
        return storage

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url()!r})"


def parts_of(data: Bytes | Sequence[Bytes]) -> Sequence[Bytes]:
    """What `put` was given, as a list of parts."""
    return [data] if isinstance(data, bytes | bytearray | memoryview | np.ndarray) else data


def check_expectation(url: str, expect: str | Expect, current: str | None) -> None:
    """Raise VersionMismatchError unless an object at version `current` (None: absent) meets `expect`."""
    if expect is not Expect.ANYTHING and current != (None if expect is Expect.ABSENT else expect):
        raise VersionMismatchError(url)


def join(*parts: str) -> str:
    """Join parts of a key, of which any may be empty."""
    return "/".join(part for part in parts if part)


def checked_key(key: str) -> str:
    """Return `key`, unless it could name something outside the root."""
    if key.startswith("/") or "\0" in key or (".." in key and ".." in key.split("/")):
        raise ValueError(f"The path {key!r} leaves the storage's root. Use a relative path with no '..' in it.")
    return key
