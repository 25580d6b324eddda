"""From a path, a URL, a glob or a list of them to files on any storage."""

import errno
import fnmatch
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from chunkstore.errors import ChunkstoreError, ConflictError, FormatError
from chunkstore.storage.base import Storage, VersionMismatchError, join
from chunkstore.storage.local import LocalStorage
from chunkstore.storage.urls import StorageOptions, Url, is_zip, key_in, storage_at

Locations: TypeAlias = Url | Iterable[Url]

_REMOTE_BUFFER = 4 << 20
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "_success", "_metadata", "_common_metadata", "__pycache__"}


@dataclass(frozen=True, slots=True)
class File:
    """One file to read. `key` starts at the folder that was named, or at the part of a glob before any wildcard."""

    storage: Storage
    key: str
    #: Whether it was named itself, rather than found in a folder or by a glob.
    is_named: bool = False

    @property
    def url(self) -> str:
        return self.storage.url(self.key)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def local_path(self) -> str | None:
        """The path on this machine, for readers that are faster with one; None on other storage."""
        return self.url if isinstance(self.storage, LocalStorage) else None

    def size(self) -> int:
        return self.storage.stat(self.key).size

    def read(self, stop: int | None = None) -> bytes:
        """The whole file, or its first `stop` bytes."""
        return self.storage.get(self.key, 0, stop).data

    def open(self, buffer_size: int | None = None) -> BinaryIO:
        """Open for reading and seeking. A remote file that is replaced meanwhile raises ConflictError."""
        if path := self.local_path:
            return open(path, "rb", buffering=max(buffer_size, 2) if buffer_size else -1)
        return io.BufferedReader(_RangeReader(self), buffer_size or _REMOTE_BUFFER)


def find_files(locations: Locations, storage_options: StorageOptions = None) -> list[File]:
    """Return the files named, in the order of a list; those of one folder or glob are sorted.

    A folder or a zip archive gives all files below it but hidden ones and clutter such as Thumbs.db. In a glob, `**`
    spans folders. A name that exists is never taken as a glob. One that gives no file is a FileNotFoundError.
    """
    return [file for location in as_list(locations) for file in _expand(location, storage_options)]


@contextmanager
def blamed_on(file: File, format_name: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn what a format's reader raises into a FormatError that names the file. The system's errors pass."""
    try:
        yield
    except errors as error:
        if isinstance(error, ChunkstoreError | MemoryError) or (isinstance(error, OSError) and error.errno):
            raise
        raise FormatError(
            f"Cannot read {file.url} as {format_name}: {str(error).strip().rstrip('.')}. "
            "It may be damaged, cut short or in another format."
        ) from error


def as_list(locations: Locations) -> list[Url]:
    if isinstance(locations, str | os.PathLike | Storage):
        return [locations]
    if hasattr(locations, "columns"):  # iterating over a table gives the names of its columns
        raise TypeError(
            f"Expected paths, not a {type(locations).__name__}. Give it to from_arrow, or its columns to from_arrays."
        )
    if isinstance(locations, bytes | Mapping) or not isinstance(locations, Iterable):
        raise TypeError(f"Expected a path, a URL, a glob or a list of them, not {type(locations).__name__}.")
    return list(locations)


def storage_for(location: Url, options: StorageOptions) -> Storage:
    """The storage at `location`. Options are for URLs, so that one list can hold local and remote files."""
    is_url = isinstance(location, str) and "://" in location and not location.startswith(("file://", "memory://"))
    return storage_at(location, options if is_url else None)


def folder_above(storage: Storage, options: StorageOptions) -> Storage | None:
    """The folder that holds a storage's root, unless that is a whole bucket, host or disk."""
    path = _SplitLocation.of(storage.url().rstrip("/"))
    return storage_for(path.folder_before(len(path.parts) - 1), options) if len(path.parts) > 1 else None


def named_file(location: Url, options: StorageOptions) -> File | None:
    """The file at `location`, unless that is a folder, a zip archive, a glob or nothing."""
    path = _SplitLocation.of(location)
    if len(path.parts) <= path.first or path.parts[-1] in ("", ".", "..") or path.is_archive:
        return None
    storage = storage_for(path.folder_before(len(path.parts) - 1), options)
    file = File(storage, key_in(storage, path.before, path.parts[-1]), is_named=True)
    return file if file.storage.exists(file.key) else None


class _SplitLocation(NamedTuple):
    """A location cut at its slashes, between its scheme and what follows: a query, or the archive that holds it."""

    before: str
    parts: list[str]
    after: str

    @classmethod
    def of(cls, location: Url) -> "_SplitLocation":
        text = "" if isinstance(location, Storage) else os.fspath(location)
        text = text if "://" in text else text.replace(os.sep, "/")
        url = re.fullmatch(r"(https?://)([^?]*)(.*)|(zip://)(.*?)(::.*)|(\w+://)(.*)()", text, re.DOTALL)
        before, path, after = (part for part in url.groups() if part is not None) if url else ("", text, "")
        return cls(before, path.split("/"), after)

    @property
    def first(self) -> int:
        """Where files and patterns may start: not at a host or a bucket."""
        return int(bool(self.before) and not self.after.startswith("::"))

    @property
    def is_archive(self) -> bool:
        return not self.after.startswith("::") and is_zip(self.folder_before(len(self.parts)))

    def folder_before(self, part: int) -> str:
        is_root = part and not self.parts[0]
        return (
            self.before + ("/".join(self.parts[:part]) or ("/" if is_root else "" if self.before else ".")) + self.after
        )


def _expand(location: Url, options: StorageOptions) -> list[File]:
    whole, path = storage_for(location, options), _SplitLocation.of(location)
    if file := named_file(location, options):
        return [file]
    wild = next((at for at, part in enumerate(path.parts) if at >= path.first and re.search(r"[*?[]", part)), None)
    if wild is None or os.path.exists(os.path.expanduser(path.folder_before(len(path.parts)))):
        files = [File(whole, key) for key in sorted(_walk(whole, ""))]
    else:
        base, pattern = storage_for(path.folder_before(wild), options), list(filter(None, path.parts[wild:]))
        files = [File(base, key) for key in sorted(_match(base, "", pattern))]
    if not files:
        raise FileNotFoundError(errno.ENOENT, "No file is at, below or matched by", whole.url())
    return files


def is_clutter(name: str) -> bool:
    """Whether this names a hidden file or folder, or one that a system leaves beside the data."""
    return name.startswith(".") or name.lower() in _CLUTTER


def _walk(storage: Storage, folder: str) -> Iterator[str]:
    """The keys below `folder`, but clutter."""
    if isinstance(storage, LocalStorage):
        return _walk_local(storage, folder, ())
    return (key for key in storage.list(folder) if not any(map(is_clutter, key[len(folder) :].split("/"))))


def _walk_local(storage: LocalStorage, folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Follows links to folders, as datasets are often put together from them, but not in a circle."""
    path = os.path.realpath(storage.url(folder))
    if path in above or not os.path.isdir(path):
        return
    with os.scandir(path) as listing:
        entries = [entry for entry in listing if not is_clutter(entry.name)]
    for entry in entries:
        if entry.is_dir():
            yield from _walk_local(storage, join(folder, entry.name), (*above, path))
        else:
            yield join(folder, entry.name)


def _match(storage: Storage, folder: str, pattern: Sequence[str]) -> Iterator[str]:
    """The keys below `folder` that `pattern` matches. A folder that matches gives all its files."""
    for key in _walk(storage, folder) if "**" in pattern or storage.remote else _candidates(storage, folder, pattern):
        if _fits(key.split("/"), pattern):
            yield key


def _candidates(storage: Storage, folder: str, pattern: Sequence[str]) -> Iterator[str]:
    """Descends a level at a time, so that `*.csv` does not walk all that lies below the folder."""
    for name in storage.children(folder):
        if not is_clutter(name) and fnmatch.fnmatchcase(name, pattern[0]):
            key = join(folder, name)
            if storage.exists(key):
                yield key
            else:
                yield from _candidates(storage, key, pattern[1:]) if pattern[1:] else _walk(storage, key)


def _fits(names: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_fits(names[at:], pattern[1:]) for at in range(len(names)))
    return bool(names) and fnmatch.fnmatchcase(names[0], pattern[0]) and _fits(names[1:], pattern[1:])


class _RangeReader(io.RawIOBase):
    """Reads one version of an object through ranged gets."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._version, self._size = file.storage.stat(file.key)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Cannot seek to before the start of", self._file.url)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self._next(len(target))
        target[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._next(self._size)

    def _next(self, count: int) -> bytes:
        stop = min(self._position + count, self._size)
        if stop <= self._position:
            return b""
        try:
            data = self._file.storage.get(self._file.key, self._position, stop, version=self._version).data
        except VersionMismatchError:
            raise ConflictError(f"{self._file.url} was replaced while it was being read. Try again.") from None
        self._position += len(data)
        return data
