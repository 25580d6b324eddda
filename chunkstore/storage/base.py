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
#: Is given the next part of a range.
ByteSink: TypeAlias = Callable[[bytes], None]

#: What `stream` asks for at once where a reply has to be held whole.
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
    """Named byte strings under one root. Keys are relative and use "/".

    A storage is safe to pickle, to use after a fork and to share between threads. A missing object is a
    FileNotFoundError, and nothing else is: a refusal or a missing bucket raises another error.
    """

    #: Whether requests are slow enough that readers should keep many in flight and remember what they learn.
    remote: bool = False
    #: Whether `put` checks `expect` atomically. Without that, there must be one writer at a time.
    conditional: bool = True
    #: Where readers of remote storage keep the chunks that they fetch. `get` itself never uses it.
    cache: Cache | None = None

    @abstractmethod
    def url(self, key: str = "") -> str:
        """Where `key` is, in one canonical spelling and with no secret in it."""

    @abstractmethod
    def get(self, key: str, start: int = 0, stop: int | None = None, *, version: str | None = None) -> Blob:
        """Return `object[start:stop]`, all from one version. A negative `start` (with no `stop`) gives the tail.

        A range past the end is cut short, as a slice is. With `version`, any other raises VersionMismatchError.
        """

    @abstractmethod
    def stat(self, key: str) -> Stat:
        """Return the object's current version and size."""

    @abstractmethod
    def put(self, key: str, data: Bytes | Sequence[Bytes], *, expect: str | Expect = Expect.ANYTHING) -> str:
        """Replace the object atomically and durably with `data`, or a list of its parts. Return the new version.

        Raises VersionMismatchError unless the object is as `expect` says: at that version, or absent.
        """

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[str]:
        """Yield the key of every object below `folder`, at any depth and in any order. A missing folder has none."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Remove the objects. Missing ones are passed over."""

    def stream(self, key: str, start: int, stop: int, version: str, take: ByteSink) -> None:
        """Give `take` that version's `object[start:stop]`, in order and a few megabytes at a time.

        Any other version raises VersionMismatchError. An error in `take` ends the transfer, and is passed on.
        """
        for at in range(start, stop, LONGEST_GET):
            if data := self.get(key, at, min(at + LONGEST_GET, stop), version=version).data:
                take(data)

    def children(self, folder: str = "") -> Iterator[str]:
        """Yield the name of each object and folder directly inside `folder`."""
        skip = len(folder) + 1 if folder else 0
        yield from {key[skip:].partition("/")[0] for key in self.list(folder)}

    def prune(self, folder: str) -> None:
        """Remove the folders at and below `folder` that hold no object, where a folder can outlast its objects."""
        return

    def map(self, key: str) -> Mapped | None:
        """Return the object as memory with no copy, or None where this storage cannot."""
        return None

    def hold(self, key: str) -> AbstractContextManager[Any]:
        """Show `is_held(key)` that this process is alive, until the context ends."""
        return nullcontext()

    def is_held(self, key: str) -> bool | None:
        """Whether a live process holds `key`, or None where this storage cannot tell."""
        return None

    def exists(self, key: str) -> bool:
        try:
            self.stat(key)
        except FileNotFoundError:
            return False
        return True

    def with_cache(self, cache: CacheOption) -> Self:
        """The same objects, read through `cache`. Storage that is not remote needs none, and is returned as it is."""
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
