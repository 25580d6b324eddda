"""Storage in a folder, on any POSIX file system."""

import errno
import fcntl
import os
import secrets
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from chunkstore.errors import ConflictError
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
from chunkstore.storage.locks import try_lock
from chunkstore.storage.mapping import map_file

TEMPORARY_PREFIX = ".tmp-"
_LOCK_SECONDS = 60
_PARTS_IN_A_WRITE = 1024  # IOV_MAX


class LocalStorage(Storage):
    """Files under `root`. A put writes a temporary file, syncs it, and renames it under a lock on the old file.

    Pass `mmap=False` where another program may truncate a file in place: that kills a process that has it mapped.
    """

    def __init__(self, root: str | os.PathLike[str], *, mmap: bool = True) -> None:
        self.root = os.path.realpath(os.path.expanduser(root))
        self.mmap = mmap

    def url(self, key: str = "") -> str:
        return f"{self.root.rstrip('/')}/{checked_key(key)}" if key else self.root

    def get(self, key: str, start: int = 0, stop: int | None = None, *, version: str | None = None) -> Blob:
        with self._opened(key) as (descriptor, current):
            check_expectation(self.url(key), version or Expect.ANYTHING, current.version)
            start, stop, _ = slice(start, stop).indices(current.size)
            parts = []
            while start < stop and (part := os.pread(descriptor, stop - start, start)):
                parts.append(part)
                start += len(part)
            return Blob(b"".join(parts), *current)

    def stat(self, key: str) -> Stat:
        path = self.url(key)
        try:
            return _stat_of(path, os.stat(path))
        except NotADirectoryError:
            raise _missing(path) from None

    def map(self, key: str) -> Mapped | None:
        if not self.mmap:
            return None
        with self._opened(key) as (descriptor, current):
            data = map_file(descriptor, current.size)
            return None if data is None else Mapped(data, current.version)

    def put(self, key: str, data: Bytes | Sequence[Bytes], *, expect: str | Expect = Expect.ANYTHING) -> str:
        path = self.url(key)
        folder = os.path.dirname(path)
        _make_folder(folder)
        temporary = os.path.join(folder, TEMPORARY_PREFIX + secrets.token_hex(8))
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            _write_all(descriptor, parts_of(data))
            os.fsync(descriptor)
            version = _install(temporary, path, expect)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(temporary)
            raise
        finally:
            os.close(descriptor)
        _sync_folder(folder)
        return version

    def list(self, folder: str = "") -> Iterator[str]:
        skip = len(self.root.rstrip("/")) + 1
        for parent, _, names in os.walk(self.url(folder), onerror=_raise_unless_missing):
            yield from (os.path.join(parent, name)[skip:] for name in names)

    def children(self, folder: str = "") -> Iterator[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            yield from os.listdir(self.url(folder))

    def delete(self, keys: Iterable[str]) -> None:
        """Remove the files, and the folders that this leaves empty, the root included."""
        for key in keys:
            path = self.url(key)
            with suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(path)
            if path != self.root:
                self._remove_empty(os.path.dirname(path))

    def prune(self, folder: str) -> None:
        for path, _, _ in os.walk(self.url(folder), topdown=False):
            self._remove_empty(path)

    def _remove_empty(self, folder: str) -> None:
        """Remove the folder if it is empty, then each above it, up to the root."""
        with suppress(OSError):
            while folder != os.getcwd():
                os.rmdir(folder)
                if folder == self.root:
                    return
                folder = os.path.dirname(folder)

    @contextmanager
    def hold(self, key: str) -> Iterator[None]:
        path = self.url(key)
        _make_folder(os.path.dirname(path))
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)
            os.close(descriptor)

    def is_held(self, key: str) -> bool:
        try:
            with self._opened(key) as (descriptor, _):
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    @contextmanager
    def _opened(self, key: str) -> Iterator[tuple[int, Stat]]:
        path = self.url(key)
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a named pipe must not hang the reader
        except NotADirectoryError:
            raise _missing(path) from None
        try:
            yield descriptor, _stat_of(path, os.fstat(descriptor))
        finally:
            os.close(descriptor)


def _missing(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such file", path)


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _stat_of(path: str, found: os.stat_result) -> Stat:
    if not stat.S_ISREG(found.st_mode):
        raise _missing(path)
    return Stat(f"{found.st_ino}-{found.st_size}-{found.st_mtime_ns}", found.st_size)


def _write_all(descriptor: int, parts: Sequence[Bytes]) -> None:
    for at in range(0, len(parts), _PARTS_IN_A_WRITE):
        views = [memoryview(part) for part in parts[at : at + _PARTS_IN_A_WRITE]]  # type: ignore[arg-type]
        written = os.writev(descriptor, views)
        for view in views:  # finishes a short write, or meets the error that cut it short
            while written < len(view):
                written += os.write(descriptor, view[written:])
            written -= len(view)


def _install(temporary: str, path: str, expect: str | Expect) -> str:
    with _locked(path) as old:
        check_expectation(path, expect, _stat_of(path, old).version if old else None)
        new = os.stat(temporary)
        # Inode numbers are reused and clocks are coarse, so only a rising time keeps versions apart.
        step = 1
        while old and new.st_mtime_ns <= old.st_mtime_ns and step < 10**10:
            os.utime(temporary, ns=(new.st_atime_ns, old.st_mtime_ns + step))
            new, step = os.stat(temporary), step * 10
        os.rename(temporary, path)
        return _stat_of(path, new).version


@contextmanager
def _locked(path: str) -> Iterator[os.stat_result | None]:
    """Keep other puts from `path`, and yield the file that is there. An absent one is locked through its folder."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        exists = os.path.exists(path)
        target = path if exists else os.path.dirname(path)
        # NFS gives an exclusive lock only to a descriptor that can write.
        descriptor = os.open(target, os.O_RDWR if exists and os.access(path, os.W_OK) else os.O_RDONLY)
        try:
            if try_lock(descriptor):
                current = os.stat(path) if os.path.exists(path) else None
                if os.path.samestat(current, os.fstat(descriptor)) if current else not exists:
                    yield current
                    return
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
            os.close(descriptor)
        time.sleep(0.001)
    raise ConflictError(f"Another process has kept {path} locked for {_LOCK_SECONDS} s. Resume or end that process.")


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        _make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
