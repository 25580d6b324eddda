"""The cache that loaders use when none is given."""

import glob
import os
import secrets
import shutil
import tempfile
import weakref
from contextlib import suppress
from typing import Any

from chunkstore.storage import disk
from chunkstore.storage.cache import Cache, unmap_evicted
from chunkstore.storage.locks import try_lock, wait_for_lock

_SIZE = 4 << 30
_PREFIX = "chunkstore-cache-"
_LOCK_SECONDS = 60

_alive: "weakref.WeakValueDictionary[str, TemporaryCache]" = weakref.WeakValueDictionary()


class TemporaryCache(Cache):
    """A folder that is made on the first write, shared with workers, and removed by the last process to use it.

    Each of those holds a shared lock on the folder, so that what killed ones left can be told apart and swept up.
    Where there are no locks, the process that first asked for it removes it.
    """

    keeps_all_reads = False

    def __init__(self, token: str, is_new: bool) -> None:
        parent = tempfile.gettempdir()
        super().__init__(f"{parent}/{_PREFIX}{token}", _SIZE)
        self.size = min(_SIZE, shutil.disk_usage(parent).free // 2)
        self._token = token
        self._holds: list[int] = []
        weakref.finalize(self, _release, self.folder, self._holds, os.getpid() if is_new else None)

    def __reduce__(self) -> tuple[Any, ...]:
        with suppress(OSError):
            self._make_folder()  # unless this process holds the folder too, a worker would remove it on exit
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
            if not _is_mine(found):
                raise PermissionError(0, "it belongs to another user")
            if disk.fcntl is None:
                return
            self._holds.append(os.open(self.folder, os.O_RDONLY))
            wait_for_lock(self._holds[-1], _LOCK_SECONDS, 0.01, shared=True)
        for other in glob.glob(f"{glob.escape(os.path.dirname(self.folder))}/{_PREFIX}{'[0-9a-f]' * 16}"):
            _remove_if_unused(other)


def temporary_cache(token: str | None = None) -> TemporaryCache:
    """This process's temporary cache, made on first use. With `token`, the cache of the process that pickled it."""
    is_new = token is None
    token = token or next(iter(_alive.copy()), None) or secrets.token_hex(8)
    cache = _alive.get(token)
    if cache is None:
        cache = _alive[token] = TemporaryCache(token, is_new)
    return cache


def _release(folder: str, holds: list[int], first_pid: int | None) -> None:
    while holds:
        os.close(holds.pop())
    if os.path.exists(folder):
        if _remove_if_unused(folder) is None and os.getpid() == first_pid:
            shutil.rmtree(folder, ignore_errors=True)
        unmap_evicted()


def _is_mine(found: os.stat_result) -> bool:
    return not hasattr(os, "getuid") or found.st_uid == os.getuid()


def _remove_if_unused(folder: str) -> bool | None:
    """Remove the folder if no process holds it.

    Return whether it was unused, or None if there are no locks to tell by.
    """
    if disk.fcntl is None:
        return None
    is_unused: bool | None = False
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if is_unused := _is_mine(os.fstat(descriptor)) and try_lock(descriptor):
                shutil.rmtree(folder)
        finally:
            os.close(descriptor)
    return is_unused
