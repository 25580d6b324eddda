"""A bounded folder of pieces of remote objects, which all processes on a machine can share.

A piece is written once, appears by a rename and is never edited, so a map of it stays valid even after it is evicted.
"""

import os
import secrets
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from chunkstore.storage import disk
from chunkstore.storage.eviction import DRAFT, PIECE, cost_of, evict
from chunkstore.storage.locks import try_lock, unlock_and_close, wait_for_lock
from chunkstore.storage.mapping import map_file
from chunkstore.storage.preallocation import preallocate
from chunkstore.support.arguments import byte_size
from chunkstore.support.lru import LruCache
from chunkstore.support.threads import Lock
from chunkstore.support.warn import warn

_LEDGER = struct.Struct("<qq")  # the bytes in use, and how many times pieces have been evicted
_KEPT_BY_EVICTION = 0.9
_LOCK_SECONDS = 10
_STALL_SECONDS = 10


@dataclass
class MappedPiece:
    data: NDArray[np.uint8]
    address: int


# By path and reader. The kernel allows a process some 65,000 maps.
_maps: LruCache[MappedPiece] = LruCache(16_384)


class Cache:
    """A folder on local disk that keeps what is read from remote storage. The least recently used goes first.

    Any number of datasets and processes may share a folder, and it may be deleted at any time. Other files in it are
    left alone. If it cannot be written, reading goes on without it, after a warning. Local data is never cached.

    Args:
        folder: The path of a local folder.
        size: The most that it holds, in bytes or as text such as `"100GiB"`.

    Raises:
        ValueError: `folder` is not a local path, or `size` is not a size.
        NotADirectoryError: `folder` is a file.

    Examples:
        >>> _ = cs.from_arrays("data", {"x": [1, 2]})
        >>> len(cs.open("data", cache=cs.Cache("cache", size="1GiB")))
        2
    """

    #: Whether all reads fill it, or only those of a loader.
    keeps_all_reads = True

    def __init__(self, folder: str | os.PathLike[str], size: int | str = "20GiB") -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "://" in os.fspath(folder):
            raise ValueError(f"A cache needs the path of a local folder, not {folder!r}.")
        self.folder = os.path.abspath(os.path.expanduser(folder))
        self.size = byte_size("size", size)
        if os.path.isfile(self.folder):
            raise NotADirectoryError(f"{self.folder} is a file. Give the cache a folder.")
        #: False once a write has failed, until one succeeds.
        self.writable = True
        self._evictions = 0
        self._lock = Lock()

    def __repr__(self) -> str:
        return f"Cache({self.folder!r}, size={self.size})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.folder, self.size)

    def files(self, group: str) -> list[str]:
        """The files of a group. Names of groups are 32 hex digits, and those of pieces are hex digits and dashes."""
        try:
            return os.listdir(f"{self.folder}/{group}")
        except OSError:
            return []

    def names(self, group: str) -> list[str]:
        """The pieces of a group."""
        return [file.removesuffix(PIECE) for file in self.files(group) if file.endswith(PIECE)]

    def is_being_written(self, group: str, file: str) -> bool:
        """Whether a draft is worth waiting for: its writer has not finished, died, or been silent for long."""
        try:
            descriptor = disk.open_file(f"{self.folder}/{group}/{file}", os.O_RDONLY)
        except OSError:
            return False
        try:
            found = os.fstat(descriptor)
            silence = abs(time.time() - found.st_mtime)
            if not found.st_size:  # its writer is about to lock it and give it a size, unless it has died
                return silence < _STALL_SECONDS / 10
            return silence < _STALL_SECONDS and not try_lock(descriptor, shared=True)
        finally:
            unlock_and_close(descriptor)

    def map(self, group: str, name: str, reader: object) -> MappedPiece | None:
        """The piece in memory, or None if it is gone."""
        path = self._path(group, name)
        piece = _maps.get((path, reader))
        if piece is None:
            try:
                with open(path, "rb", buffering=0) as file:
                    data = map_file(file.fileno(), os.fstat(file.fileno()).st_size)
                    data = np.frombuffer(file.readall(), np.uint8) if data is None else data
            except OSError:
                return None
            self.touch(group, name)
            piece = MappedPiece(data, data.ctypes.data)
            _maps.put((path, reader), piece)
        return piece

    def touch(self, group: str, name: str) -> None:
        """Put the piece last in line for eviction."""
        with suppress(OSError):
            os.utime(self._path(group, name))

    def discard(self, group: str, name: str, reader: object) -> None:
        _maps.discard((self._path(group, name), reader))
        with suppress(OSError):
            os.unlink(self._path(group, name))

    def draft(self, group: str, size: int, name: str = "0") -> "PendingPiece":
        """Make room for a piece of up to `size` bytes. If there can be none, the draft drops what it is given.

        Until it is kept, its file starts with `name`.
        """
        draft = PendingPiece(f"{self.folder}/{group}", name, self._note_write)
        if cost_of(size) <= self.size * _KEPT_BY_EVICTION:
            draft.open(partial(self._reserve, size=size))
        return draft

    @contextmanager
    def claim(self, group: str) -> Iterator[None]:
        """Wait, for a while, until no other process is fetching a group's whole object, whose size is not known yet."""
        path, descriptor = f"{self.folder}/{group}/0.claim", None
        with suppress(OSError):
            descriptor = self._open(path)
            wait_for_lock(descriptor, _LOCK_SECONDS, 0.01)
        try:
            yield
        finally:
            if descriptor is not None:
                with suppress(OSError):
                    os.unlink(path)
                unlock_and_close(descriptor)

    def _note_write(self, error: OSError | None) -> None:
        if self.writable and error is None:
            return
        with self._lock:
            was_writable, self.writable = self.writable, error is None
        if error and was_writable:
            warn(f"Cannot write to the cache in {self.folder} ({error.strerror}), so reads will be slower.")

    def _path(self, group: str, name: str) -> str:
        return f"{self.folder}/{group}/{name}{PIECE}"

    def _make_folder(self) -> None:
        os.makedirs(self.folder, exist_ok=True)

    def _open(self, path: str, flags: int = 0) -> int:
        """Open a file for writing, making it and its folders if need be."""
        try:
            return disk.open_file(path, os.O_RDWR | os.O_CREAT | flags)
        except FileNotFoundError:
            self._make_folder()
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return disk.open_file(path, os.O_RDWR | os.O_CREAT | flags)

    def _reserve(self, path: str, size: int) -> int:
        """Count a new file, then open it at its full size. A kill at any point can only leave the count too high."""
        with self._lock, self._ledger() as ledger:
            entry = disk.read_range(ledger, 0, _LEDGER.size)
            used, evictions = _LEDGER.unpack(entry) if len(entry) == _LEDGER.size else (-1, 0)
            if not 0 <= used <= self.size - cost_of(size):
                used = evict(self.folder, int(self.size * _KEPT_BY_EVICTION) - cost_of(size))
                evictions += 1
            os.lseek(ledger, 0, os.SEEK_SET)
            os.write(ledger, _LEDGER.pack(used + cost_of(size), evictions % 2**62))
            descriptor = self._open(path, os.O_EXCL)
            try:
                try_lock(descriptor)
                os.ftruncate(descriptor, size)
            except OSError:
                os.close(descriptor)
                raise
            evicted, self._evictions = evictions != self._evictions, evictions
        if evicted:
            unmap_evicted()
        preallocate(descriptor, size)
        return descriptor

    @contextmanager
    def _ledger(self) -> Iterator[int]:
        descriptor = self._open(f"{self.folder}/chunkstore.ledger")
        try:
            wait_for_lock(descriptor, _LOCK_SECONDS * self.writable, 0.001)
            yield descriptor
        except TimeoutError as error:
            self._note_write(error)  # before the next thread has its turn, so that a stopped process is waited for once
            raise
        finally:
            unlock_and_close(descriptor)


class PendingPiece:
    """A piece that is being written. A fault of the disk loses it, and goes to `report` instead of being raised."""

    def __init__(self, folder: str, name: str, report: Callable[[OSError | None], None]) -> None:
        self._folder, self._report = folder, report
        self.file_name = f"{name}-{secrets.token_hex(5)}{DRAFT}"
        self._path = f"{folder}/{self.file_name}"
        self._file: BinaryIO | None = None

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def open(self, create: Callable[[str], int]) -> None:
        with self._guarded():
            self._file = os.fdopen(create(self._path), "wb")

    def write(self, data: bytes) -> None:
        if self._file:
            with self._guarded():
                self._file.write(data)

    def keep(self, name: str) -> bool:
        """Publish what has been written, and return whether that worked. There is no fsync, as readers check it."""
        if self._file:
            with self._guarded():
                self._file.truncate()
                if disk.fcntl is None:  # Windows cannot rename an open file. Elsewhere its lock must last until then.
                    self._file.close()
                os.rename(self._path, f"{self._folder}/{name}{PIECE}")
                self._file.close()
                self._report(None)
                return True
        return False

    def discard(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            os.unlink(self._path)
        if file:
            with suppress(OSError):
                file.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.discard()
            # It was evicted, or the folder was deleted, or on Windows another process has published the same piece.
            if not isinstance(error, FileNotFoundError | FileExistsError):
                self._report(error)


def unmap_evicted() -> None:
    """The disk gets a deleted file's space back only when its maps are dropped."""
    _maps.discard_if(lambda key: not os.path.exists(key[0]))
