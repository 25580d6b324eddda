"""Whole copies of objects that a server cannot give by range, so that each is downloaded once.

These are objects with a Content-Encoding, whose ranges count compressed bytes, and those of servers that ignore Range.
"""

import gzip
import hashlib
import io
import os
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from chunkstore.errors import CorruptionError, FormatError
from chunkstore.storage import disk
from chunkstore.storage.base import Blob
from chunkstore.support.lru import LruCache
from chunkstore.support.threads import Lock

HASH_PREFIX = "sha256:"
_PIECE = 2 << 20
_LARGEST_IN_MEMORY = 4 << 20
_COMPRESSIONS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "deflate", "br": "br", "zstd": "zstd"}
_STARTS = {"gzip": b"\x1f\x8b", "zstd": b"\x28\xb5\x2f\xfd"}

# Up to 128 MiB in memory; on disk, 4 GiB or the last four.
_in_memory: LruCache["WholeCopy"] = LruCache(128 << 20)
_on_disk: LruCache["WholeCopy"] = LruCache(4 << 30)
_COSTS_ON_DISK = (64 << 20, 1 << 30)  # counting each file as at least 64 MiB limits the open files to 64


class WholeCopy:
    """Bytes in memory or, past a few megabytes, in a temporary file with no name.

    With no `version`, a hash of the bytes serves as one. `stamp` is the time that the server gave for them.
    """

    def __init__(self, pieces: Iterable[bytes], version: str | None, stamp: str | None = None) -> None:
        self.stamp, self.size = stamp, 0
        self._file: io.FileIO | None = None
        self._lock = Lock()
        held, digest = [], hashlib.sha256()
        for piece in pieces:
            held.append(piece)
            self.size += len(piece)
            if version is None:
                digest.update(piece)
            if self.size > _LARGEST_IN_MEMORY:
                self._write(held)
                held.clear()
        self._data = b"".join(held)
        self.version = HASH_PREFIX + digest.hexdigest() if version is None else version

    def read(self, start: int, stop: int | None) -> bytes:
        if self._file is None:
            return self._data[start:stop]
        wanted = range(self.size)[start:stop]
        with self._lock:
            return disk.read_range(self._file.fileno(), wanted.start, wanted.stop)

    def blob(self, start: int, stop: int | None) -> Blob:
        return Blob(self.read(start, stop), self.version, self.size)

    def decoded(self, encodings: list[str], url: str) -> "WholeCopy":
        copy = self
        for encoding in reversed(encodings):
            start = _STARTS.get(encoding, b"")
            # otherwise the Content-Encoding is wrong, as it often is on uploads
            if copy.size and copy.read(0, len(start)) == start:
                copy = WholeCopy(_decompressed(_CopyReader(copy), encoding, url), self.version, self.stamp)
        return copy

    def keep(self, address: str) -> None:
        if not self.version:
            return
        key = os.getpid(), address, self.version  # a forked child would share the file's position
        if self._file is None:
            _in_memory.put(key, self, self.size + len(address))
        else:
            _on_disk.put(key, self, min(max(self.size, _COSTS_ON_DISK[0]), _COSTS_ON_DISK[1]))

    def _write(self, pieces: list[bytes]) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            disk.write_all(self._file.fileno(), pieces)
        except OSError as error:
            raise OSError(
                f"A download cannot be read by range, and its temporary copy failed ({error.strerror}). "
                "Set TMPDIR to a folder with room for it."
            ) from None


def kept_copy(address: str, version: str | None) -> WholeCopy | None:
    key = os.getpid(), address, version
    return _in_memory.get(key) or _on_disk.get(key)


def compressions_in(content_encoding: str | None) -> list[str]:
    """Other labels, such as "utf-8" or "aws-chunked", are common on stored objects and change no byte."""
    labels = (content_encoding or "").lower().replace(",", " ").split()
    return [_COMPRESSIONS[label] for label in labels if label in _COMPRESSIONS]


class _CopyReader(io.RawIOBase):
    def __init__(self, copy: WholeCopy) -> None:
        self._copy, self._at = copy, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._copy.read(self._at, self._at + len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def _decompressed(source: _CopyReader, encoding: str, url: str) -> Iterator[bytes]:
    import urllib3

    stream: Any
    if encoding == "gzip":  # urllib3 would not notice that the end is missing
        stream = gzip.GzipFile(fileobj=io.BufferedReader(source, _PIECE))
    elif encoding in urllib3.HTTPResponse.CONTENT_DECODERS:
        stream = urllib3.HTTPResponse(io.BufferedReader(source), {"Content-Encoding": encoding}, preload_content=False)
    else:
        extra = "brotli" if encoding == "br" else encoding
        raise FormatError(f'{url} is served with Content-Encoding: {encoding}. Run: pip install "urllib3[{extra}]"')
    try:
        yield from iter(partial(stream.read, _PIECE), b"")
    except (EOFError, zlib.error, gzip.BadGzipFile, urllib3.exceptions.DecodeError) as error:
        raise CorruptionError(
            f"{url} is served with Content-Encoding: {encoding}, but is damaged ({error}). Upload it again."
        ) from None
