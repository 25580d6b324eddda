"""Helpers for the record readers: reading a length that a file claims, and saying where a file is damaged."""

from typing import Protocol

from chunkstore.errors import CorruptionError

_PIECE = 16 * 2**20


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def read_up_to(file: Readable, size: int) -> bytes:
    """Read `size` bytes, or all that are left. Memory grows with what the file holds, however large `size` is."""
    data = file.read(min(size, _PIECE))
    if len(data) == size:
        return data
    pieces = [data]
    while data and (size := size - len(data)):
        pieces.append(data := file.read(min(size, _PIECE)))
    return b"".join(pieces)


def record_in(name: str, number: int) -> str:
    return f"record {number} (counting from 0) of {name}"


def damaged(name: str, record: int, cause: str) -> CorruptionError:
    return CorruptionError(f"Cannot read {record_in(name, record)}: {cause}. Copy or write the file again.")
