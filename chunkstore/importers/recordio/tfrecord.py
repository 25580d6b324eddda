"""TFRecord framing: each record is its length, that length's checksum, the payload and the payload's checksum."""

import io
import itertools
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import google_crc32c

from chunkstore.errors import FormatError
from chunkstore.importers.limits import Limits
from chunkstore.importers.recordio.streams import Readable, damaged, read_up_to

_HEADER = struct.Struct("<QI")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_INFLATE_BYTES = 64 * 1024


def read_payloads(file: Readable, name: str, limits: Limits | None = None) -> Iterator[bytes]:
    """Yield each record's bytes, with both checksums verified. An empty file has no records.

    The first bytes tell whether the file is plain, gzip or zlib; its name plays no part.
    """
    number, limits = 0, limits or Limits()
    try:
        header = read_up_to(file, _HEADER.size)
        if not _is_header(header) and _is_compressed(header):
            file = io.BufferedReader(_Inflater(header, file), _INFLATE_BYTES)
            header = file.read(_HEADER.size)
        for number in itertools.count():
            if number:
                header = read_up_to(file, _HEADER.size)
            if not header:
                return
            yield _read_payload(header, file, name, number, limits)
    except zlib.error as error:
        raise damaged(name, number, f"the compressed data is cut short or damaged ({error})") from None


def starts_tfrecord(file: Readable) -> bool:
    """Whether the file begins with a record's header, plain or compressed, or holds nothing at all."""
    header = read_up_to(file, _HEADER.size)
    if not _is_header(header) and _is_compressed(header):
        try:
            header = read_up_to(_Inflater(header, file), _HEADER.size)
        except zlib.error:
            return False
    return not header or _is_header(header)


def _read_payload(header: bytes, file: Readable, name: str, number: int, limits: Limits) -> bytes:
    if len(header) < _HEADER.size:
        raise damaged(name, number, "the file is cut short")
    if not _is_header(header):
        if number == 0:
            raise FormatError(f"{name} is not a TFRecord file (plain, gzip or zlib), or its record 0 is damaged.")
        raise damaged(name, number, "its length fails its checksum")
    size = _HEADER.unpack(header)[0]
    payload = read_up_to(file, min(size, limits.max_record_bytes + 1))  # a wrong length runs into the file's end
    if len(payload) > limits.max_record_bytes:
        limits.check_record(size, f"Record {number} (counting from 0) of {name}")
    checksum = read_up_to(file, 4)
    if len(checksum) < 4:
        raise damaged(name, number, "the file is cut short")
    if _masked_crc(payload) != int.from_bytes(checksum, "little"):
        raise damaged(name, number, "it fails its checksum")
    return payload


def _masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _is_header(header: bytes) -> bool:
    return len(header) == _HEADER.size and _masked_crc(header[:8]) == _HEADER.unpack(header)[1]


def _is_compressed(head: bytes) -> bool:
    """Whether these could be the first bytes of gzip or zlib data. A plain length can look so too."""
    is_zlib = len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
    return is_zlib or head.startswith(b"\x1f\x8b")


class _Inflater(io.RawIOBase):
    """The content of gzip or zlib streams, one after another, of which `head` has already been read."""

    def __init__(self, head: bytes, file: Readable) -> None:
        self._pending = head
        self._file = file
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            compressed = self._pending or self._file.read(_INFLATE_BYTES)
            if self._stream.eof:
                if not compressed:
                    return 0
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            data = self._stream.decompress(compressed, len(buffer))
            self._pending = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if data:
                buffer[: len(data)] = data
                return len(data)
            if not compressed and not self._stream.eof:
                raise zlib.error("it ends early")
