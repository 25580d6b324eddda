"""The cache that loaders use when none is given."""

import fcntl
import glob
import os
import secrets
import shutil
import tempfile
import weakref
from contextlib import suppress
from typing import Any

from chunkstore.storage.cache import Cache, unmap_evicted
from chunkstore.storage.locks import try_lock

_SIZE = 4 << 30
_PREFIX = "chunkstore-cache-"

_alive: "weakref.WeakValueDictionary[str, TemporaryCache]" = weakref.WeakValueDictionary()


class TemporaryCache(Cache):
    """A folder that is made on the first write, shared with workers, and removed by the last process to use it.

    Each of those holds a shared lock on the folder, so that what killed ones left can be told apart and swept up.
    """

    keeps_all_reads = False

    def __init__(self, token: str) -> None:
        parent = tempfile.gettempdir()
        super().__init__(f"{parent}/{_PREFIX}{token}", _SIZE)
        self.size = min(_SIZE, shutil.disk_usage(parent).free // 2)
        self._token = token
        self._holds: list[int] = []
        weakref.finalize(self, _release, self.folder, self._holds)

    def __reduce__(self) -> tuple[Any, ...]:
        with suppress(OSError):
            self._make_folder()  # unless it is held here, a worker that ends with its epoch takes it along
        return temporary_cache, (self._token,)

    def _open(self, path: str, flags: int = 0) -> int:
        if not self._holds:
            self._make_folder()
        return super()._open(path, flags)

    def _make_folder(self) -> None:
        with self._lock:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            found = os.lstat(self.folder)
            if self._holds and os.path.samestat(found, os.fstat(self._holds[-1])):
                return
            if found.st_uid != os.getuid():
                raise PermissionError(0, "it belongs to another user")
            self._holds.append(os.open(self.folder, os.O_RDONLY))
            fcntl.flock(self._holds[-1], fcntl.LOCK_SH)
        for other in glob.glob(f"{glob.escape(os.path.dirname(self.folder))}/{_PREFIX}{'[0-9a-f]' * 16}"):
            _remove_if_unused(other)


def temporary_cache(token: str | None = None) -> TemporaryCache:
    """The one that this process has already, or a new one. With `token`, that of the process which pickled it."""
    token = token or next(iter(_alive.copy()), None) or secrets.token_hex(8)
    cache = _alive.get(token)
    if cache is None:
        cache = _alive[token] = TemporaryCache(token)
    return cache


def _release(folder: str, holds: list[int]) -> None:
    while holds:
        os.close(holds.pop())
    if os.path.exists(folder):
        _remove_if_unused(folder)
        unmap_evicted()


def _remove_if_unused(folder: str) -> None:
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if os.fstat(descriptor).st_uid == os.getuid() and try_lock(descriptor):
                shutil.rmtree(folder)
        finally:
            os.close(descriptor)
