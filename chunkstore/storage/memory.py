"""Storage in this process's memory."""

import secrets
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from chunkstore.storage.base import (
    Blob,
    Bytes,
    Expect,
    Mapped,
    Stat,
    Storage,
    check_expectation,
    checked_key,
    parts_of,
)
from chunkstore.support.threads import Lock

_alive: "weakref.WeakValueDictionary[str, MemoryStorage]" = weakref.WeakValueDictionary()


class MemoryStorage(Storage):
    """Objects in this process's memory, as for tests. Another process gets a copy, so its writes are its own.

    Args:
        name: What its URL shows after `memory://`. The default is random.

    Examples:
        >>> storage = cs.MemoryStorage()
        >>> _ = cs.from_arrays(storage, {"x": [1, 2]})
        >>> cs.open(storage)["x", :]
        array([1, 2])
    """

    def __init__(self, name: str | None = None) -> None:
        self._identity = secrets.token_hex(8)
        self._name = self._identity if name is None else name
        self._objects: dict[str, tuple[bytes, str]] = {}
        self._held: set[str] = set()
        self._lock = Lock()
        _alive[self._identity] = self

    def url(self, key: str = "") -> str:
        return f"memory://{self._name}/{key}" if key else f"memory://{self._name}"

    def get(self, key: str, start: int = 0, stop: int | None = None, *, version: str | None = None) -> Blob:
        data, current = self._find(key)
        check_expectation(self.url(key), version or Expect.ANYTHING, current)
        return Blob(data[start:stop], current, len(data))

    def stat(self, key: str) -> Stat:
        data, version = self._find(key)
        return Stat(version, len(data))

    def map(self, key: str) -> Mapped | None:
        data, version = self._find(key)
        return Mapped(np.frombuffer(data, np.uint8), version)

    def put(self, key: str, data: Bytes | Sequence[Bytes], *, expect: str | Expect = Expect.ANYTHING) -> str:
        whole, version = b"".join(parts_of(data)), secrets.token_hex(8)  # type: ignore[arg-type]
        with self._lock:
            old = self._objects.get(checked_key(key))
            check_expectation(self.url(key), expect, old[1] if old else None)
            self._objects[key] = whole, version
        return version

    def list(self, folder: str = "") -> Iterator[str]:
        prefix = f"{checked_key(folder)}/" if folder else ""
        with self._lock:
            return iter([key for key in self._objects if key.startswith(prefix)])

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with self._lock:
                self._objects.pop(checked_key(key), None)

    @contextmanager
    def hold(self, key: str) -> Iterator[None]:
        self._held.add(key)
        try:
            yield
        finally:
            self._held.discard(key)

    def is_held(self, key: str) -> bool:
        return key in self._held

    def _find(self, key: str) -> tuple[bytes, str]:
        try:
            return self._objects[checked_key(key)]
        except KeyError:
            raise FileNotFoundError(f"{self.url(key)} does not exist.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return _restore, (self._identity, self._name, dict(self._objects))


def _restore(identity: str, name: str, objects: dict[str, tuple[bytes, str]]) -> MemoryStorage:
    """Within one process a pickled storage is the same storage, just as a pickled folder is the same folder."""
    storage = _alive.get(identity)
    if storage is None:
        storage = MemoryStorage(name)
        storage._objects = objects
    return storage
