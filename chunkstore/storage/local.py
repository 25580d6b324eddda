"""Storage in a folder."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from chunkstore.storage import disk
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
from chunkstore.storage.holders import holding, is_holder_alive
from chunkstore.storage.mapping import map_file
from chunkstore.storage.replacing import GATE_PREFIX, TEMPORARY_PREFIX, replace_file

__all__ = ["TEMPORARY_PREFIX", "LocalStorage"]

_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)  # a named pipe must not hang the reader
_WRITES_OF_ONE_PUT = 3


class LocalStorage(Storage):
    """The files in a folder. A put writes a temporary file, syncs it, and renames it into place.

    Args:
        root: The folder's path. It need not exist yet.
        mmap: Read through memory maps. Pass False where another program may truncate a file in place, which kills a
            process that has it mapped.

    Examples:
        >>> storage = cs.LocalStorage("data", mmap=False)
        >>> _ = cs.from_arrays(storage, {"x": [1, 2]})
        >>> storage.exists("info.json")
        True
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
            return Blob(disk.read_range(descriptor, start, stop), *current)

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
            return (
                None
                if data is None
                else Mapped(data, current.version, partial(_has_version, self.url(key), current.version))
            )

    def put(self, key: str, data: Bytes | Sequence[Bytes], *, expect: str | Expect = Expect.ANYTHING) -> str:
        path = self.url(key)
        try:
            for _ in range(_WRITES_OF_ONE_PUT - 1):
                with suppress(FileNotFoundError):  # another writer's cleanup took the temporary file or its folder
                    return _write(path, parts_of(data), expect)
            return _write(path, parts_of(data), expect)
        except BaseException as error:
            self._remove_empty(os.path.dirname(path))
            if isinstance(error, OSError) and error.errno and not error.filename:
                error.filename = path
            raise

    def list(self, folder: str = "") -> Iterator[str]:
        skip = len(self.root.rstrip(os.sep)) + 1
        for parent, _, names in os.walk(self.url(folder), onerror=_raise_unless_missing):
            yield from (os.path.join(parent, name)[skip:].replace(os.sep, "/") for name in names)

    def children(self, folder: str = "") -> Iterator[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            yield from os.listdir(self.url(folder))

    def delete(self, keys: Iterable[str]) -> None:
        """Remove the files, and the folders that this leaves empty, the root included."""
        for key in keys:
            path = self.url(key)
            with suppress(FileNotFoundError, NotADirectoryError):
                if os.path.basename(path).startswith(GATE_PREFIX):  # a killed writer left it
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    os.unlink(path)
            if path != self.root:
                self._remove_empty(os.path.dirname(path))

    def prune(self, folder: str) -> None:
        for path, _, _ in os.walk(self.url(folder), topdown=False):
            self._remove_empty(path)

    def _remove_empty(self, folder: str) -> None:
        """Remove the folder if it is empty, then each above it, up to the root."""
        folder = os.path.normpath(folder)
        with suppress(OSError):
            while folder != os.getcwd() and folder.startswith(self.root):
                os.rmdir(folder)
                folder = os.path.dirname(folder)

    def hold(self, key: str) -> AbstractContextManager[None]:
        path = self.url(key)
        disk.make_folder(os.path.dirname(path))
        return holding(path)

    def is_held(self, key: str) -> bool | None:
        try:
            with self._opened(key) as (descriptor, _):
                return is_holder_alive(descriptor)
        except FileNotFoundError:
            return False

    @contextmanager
    def _opened(self, key: str) -> Iterator[tuple[int, Stat]]:
        path = self.url(key)
        try:
            descriptor = disk.open_file(path, _READING)
        except NotADirectoryError:
            raise _missing(path) from None
        except PermissionError:
            if os.path.isdir(path):  # as Windows refuses to open a folder
                raise _missing(path) from None
            raise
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
    return Stat(_version_of(found), found.st_size)


def _version_of(found: os.stat_result) -> str:
    return f"{found.st_ino}-{found.st_size}-{found.st_mtime_ns}"


def _has_version(path: str, version: str) -> bool:
    try:
        return _version_of(os.stat(path)) == version
    except OSError:
        return False


def _write(path: str, parts: Sequence[Bytes], expect: str | Expect) -> str:
    def check(old: os.stat_result | None) -> None:
        if old and not stat.S_ISREG(old.st_mode):
            raise FileExistsError(errno.EEXIST, "Something that is not a file is in the way", path)
        check_expectation(path, expect, _stat_of(path, old).version if old else None)

    folder = os.path.dirname(path)
    disk.make_folder(folder)
    temporary = os.path.join(folder, TEMPORARY_PREFIX + secrets.token_hex(8))
    try:
        descriptor = disk.open_file(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            disk.write_all(descriptor, parts)
            disk.sync_file(descriptor)
        finally:
            os.close(descriptor)
        new = replace_file(temporary, path, check)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    disk.sync_folder(folder)
    return _stat_of(path, new).version
