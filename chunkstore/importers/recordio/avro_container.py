"""The framing of an Avro container file: a header, then blocks of records, each compressed by itself.

fastavro can read it too, but expands a block to any size, skips Snappy's checksum and takes a cut count for the end.
"""

import bz2
import itertools
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.limits import Limits
from chunkstore.importers.recordio.streams import Readable, damaged, read_up_to, record_in
from chunkstore.support.extras import require

MAGIC = b"Obj\x01"
SYNC_BYTES = 16

SizeCheck = Callable[[int], None]


class AvroContainer:
    def __init__(self, file: Readable, name: str, limits: Limits) -> None:
        self._file, self._name, self._limits = file, name, limits
        self._records = 0
        if read_up_to(file, len(MAGIC)) != MAGIC:
            raise FormatError(f"{name} is not an Avro container file: it does not start with {MAGIC!r}.")
        self.metadata = dict(self._entries())
        self._sync = self._read(SYNC_BYTES)

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield the number of records in each block, and their bytes."""
        codec = self.metadata.get(b"avro.codec", b"null").decode(errors="replace")
        if codec not in _CODECS:
            raise FormatError(f"Cannot read {self._name}: {codec!r:.40} is not a known Avro codec.")
        while first := self._file.read(1):
            count, stored = self._long(first), self._bytes()
            if self._read(SYNC_BYTES) != self._sync or count < 0:
                raise self._damaged("the marks around its block are damaged")
            try:
                data = _CODECS[codec](stored, self._check, self._limits.max_record_bytes)
            except (FormatError, ImportError, MemoryError):
                raise
            except Exception as error:  # Each codec has errors of its own.
                raise self._damaged(f"its block is damaged ({error})") from None
            yield count, data
            self._records += count

    def _entries(self) -> Iterator[tuple[bytes, bytes]]:
        while count := self._long():
            if count < 0:
                self._long()  # the size of these entries
            for _ in range(abs(count)):
                yield self._bytes(), self._bytes()

    def _long(self, first: bytes = b"") -> int:
        number = 0
        for place in itertools.count():
            (byte,) = first if first and not place else self._read(1)
            number |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                break
            if place == 9:
                raise self._damaged("a number is damaged")
        return (number >> 1) ^ -(number & 1)

    def _bytes(self) -> bytes:
        if (size := self._long()) < 0:
            raise self._damaged("a length is damaged")
        data = self._read(min(size, self._limits.max_record_bytes + 1))  # a damaged length runs into the file's end
        self._check(size)
        return data

    def _read(self, size: int) -> bytes:
        if len(data := read_up_to(self._file, size)) < size:
            raise self._damaged("the file is cut short")
        return data

    def _check(self, size: int) -> None:
        self._limits.check_record(size, f"The block with {record_in(self._name, self._records)}")

    def _damaged(self, cause: str) -> Exception:
        return damaged(self._name, self._records, cause)


def _streamed(start: Callable[[], Any], stored: bytes, check: SizeCheck, most: int) -> bytes:
    """Decompress all the streams in `stored`, stopping as soon as the output passes the limit."""
    pieces, size = [], 0
    while stored:
        stream = start()
        pieces.append(stream.decompress(stored, most - size + 1))
        check(size := size + len(pieces[-1]))
        if not stream.eof:
            raise EOFError("it ends early")
        stored = stream.unused_data
    return b"".join(pieces)


def _deflate(stored: bytes, check: SizeCheck, most: int) -> bytes:
    """Some writers leave the stream open, and others leave a part of zlib's checksum after it."""
    check(len(data := zlib.decompressobj(-zlib.MAX_WBITS).decompress(stored, most + 1)))
    return data


def _snappy(stored: bytes, check: SizeCheck, most: int) -> bytes:
    snappy = require("cramjam", "avro").snappy
    check(snappy.decompress_raw_len(stored))
    data = bytes(snappy.decompress_raw(stored[:-4]))
    if zlib.crc32(data) != int.from_bytes(stored[-4:]):
        raise ValueError("it fails its checksum")
    return data


def _lz4(stored: bytes, check: SizeCheck, most: int) -> bytes:
    """fastavro's own codec, which starts with the size."""
    check(size := int.from_bytes(stored[:4], "little"))
    return bytes(require("cramjam", "avro").lz4.decompress_block(stored[4:], output_len=size))


def _zstd_stream() -> Any:
    return require("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "avro").ZstdDecompressor()


_CODECS: dict[str, Callable[[bytes, SizeCheck, int], bytes]] = {
    "null": lambda stored, check, most: stored,
    "deflate": _deflate,
    "snappy": _snappy,
    "lz4": _lz4,
    "bzip2": partial(_streamed, bz2.BZ2Decompressor),
    "xz": partial(_streamed, lzma.LZMADecompressor),
    "zstandard": partial(_streamed, _zstd_stream),
}
