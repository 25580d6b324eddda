"""The parts of one version of a remote shard that are in the disk cache."""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from chunkstore.arrays.shard_format import EMPTY, crc32c
from chunkstore.arrays.types import Values
from chunkstore.storage import mapping
from chunkstore.storage.cache import Cache, MappedPiece
from chunkstore.support.threads import Lock


class Piece(NamedTuple):
    start: int
    stop: int
    name: str


def group_of(url: str) -> str:
    return hashlib.sha256(url.encode(errors="surrogatepass")).hexdigest()[:32]


class ShardCopy:
    """Pieces are named for `version`, their range and, where chunks have no checksum, their own.

    `check` raises a ValueError for a damaged chunk. A piece with one is dropped, and so is fetched again.
    """

    def __init__(self, cache: Cache, url: str, version: bytes, check: Callable[[Values], None], checksum: bool) -> None:
        self.cache, self._group = cache, group_of(url)
        self._tag = hashlib.sha256(version).hexdigest()[:24]
        self._check, self._checksum = check, checksum
        self._reader = object()
        self._lock = Lock()
        self._pieces: list[Piece] = []  # rising in both start and stop, and replaced rather than changed

    def look(self) -> None:
        """See what any process has stored or evicted."""
        with self._lock:
            found = (re.match(r"(\w+)-([0-9a-f]+)-([0-9a-f]+)", name) for name in self.cache.names(self._group))
            self._keep(Piece(int(m[2], 16), int(m[3], 16), m.string) for m in found if m and m[1] == self._tag)

    def store(self, start: int, data: bytes) -> None:
        name = f"{self._tag}-{start:x}-{start + len(data):x}"
        if not self._checksum:
            name += f"-{crc32c(np.frombuffer(data, np.uint8)).hex()}"
        self.cache.store(self._group, name, data)
        with self._lock:
            self._keep([*self._pieces, Piece(start, start + len(data), name)])

    def claim(self, start: int) -> AbstractContextManager[None]:
        return self.cache.claim(self._group, f"{self._tag}-{start:x}")

    def touch(self, spans: list[list[int]]) -> None:
        """Keep from eviction what is here of these chunks, each an offset and a length."""
        for piece in {self._holding(offset, size) for offset, size in spans}:
            if piece:
                self.cache.touch(self._group, piece.name)

    def holds(self, spans: list[list[int]]) -> bool:
        """Whether all the chunks were here at the last look."""
        return all(offset == EMPTY or self._holding(offset, size) for offset, size in spans)

    def chunk(self, offset: int, size: int) -> Values | None:
        found = self.find(offset, size)
        return found and found[0].data[found[1] : found[1] + size]

    def find(self, offset: int, size: int) -> tuple[MappedPiece, int] | None:
        """The memory that holds a sound copy of the chunk, and where the chunk starts in it."""
        piece = self._holding(offset, size)
        if piece is None:
            return None
        mapped, at = self.cache.map(self._group, piece.name, self._reader), offset - piece.start
        if mapped and (at in mapped.checked or self._is_sound(piece, mapped, at, size)):
            return mapped, at
        if mapped:
            self.cache.discard(self._group, piece.name, self._reader)
        with self._lock:
            self._keep(other for other in self._pieces if other != piece)
        return None

    def _holding(self, offset: int, size: int) -> Piece | None:
        pieces = self._pieces
        before = bisect_right(pieces, (offset + 1,))
        return pieces[before - 1] if before and pieces[before - 1].stop >= offset + size else None

    def _keep(self, pieces: Iterable[Piece]) -> None:
        kept: list[Piece] = []
        for piece in sorted(pieces):
            if not kept or piece.stop > kept[-1].stop:
                kept.append(piece)
        self._pieces = kept

    def _is_sound(self, piece: Piece, mapped: MappedPiece, at: int, size: int) -> bool:
        if len(mapped.data) != piece.stop - piece.start:
            return False
        mapping.finish_reading(mapped.address + at, size)
        if not self._checksum and not mapped.checked and not piece.name.endswith(f"-{crc32c(mapped.data).hex()}"):
            return False
        try:
            self._check(mapped.data[at : at + size])
        except ValueError:
            return False
        mapped.checked.add(at)
        return True
