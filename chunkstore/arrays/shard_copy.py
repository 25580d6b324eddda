"""The parts of one version of a remote shard that are in the disk cache."""

import hashlib
import re
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shard_format import EMPTY, check_chunk, crc32c
from chunkstore.arrays.types import Ints, Values
from chunkstore.storage import mapping
from chunkstore.storage.cache import Cache, MappedPiece
from chunkstore.support.threads import Lock

_NAME = re.compile(r"\w+-([0-9a-f]{1,15})-([0-9a-f]{1,15})(-\w+)?")


class Piece(NamedTuple):
    start: int
    stop: int
    name: str


class _Listing(NamedTuple):
    """Pieces that rise in both start and stop, so that the last to start before a chunk is the one to hold it."""

    pieces: list[Piece]
    starts: Ints
    stops: Ints  # and then one that holds nothing

    @classmethod
    def of(cls, pieces: Iterable[Piece]) -> "_Listing":
        kept: list[Piece] = []
        for piece in sorted(pieces):
            if not kept or piece.stop > kept[-1].stop:
                kept.append(piece)
        starts, stops = [piece.start for piece in kept], [*(piece.stop for piece in kept), -1]
        return cls(kept, np.array(starts, np.int64), np.array(stops, np.int64))

    def holders(self, spans: Ints) -> Ints:
        """The number of the piece that holds each chunk, or -1."""
        numbers = self.starts.searchsorted(spans[:, 0], "right") - 1
        return np.where(self.stops[numbers] >= spans[:, 0] + spans[:, 1], numbers, -1)


@lru_cache(1 << 14)
def _piece(name: str) -> Piece | None:
    found = _NAME.fullmatch(name)
    return found and Piece(int(found[1], 16), int(found[2], 16), name)


def group_of(url: str) -> str:
    return hashlib.sha256(url.encode(errors="surrogatepass")).hexdigest()[:32]


class ShardCopy:
    """Pieces are named for `version`, their range and, where chunks have no checksum, their own.

    Each chunk is checked on first use. A piece with a damaged one is dropped, and so is fetched again.
    """

    def __init__(self, cache: Cache, url: str, version: bytes, layout: Layout, index: Ints) -> None:
        self.cache, self._group, self._layout, self._index = cache, group_of(url), layout, index
        self._tag = hashlib.sha256(version).hexdigest()[:24]
        self._reader = object()
        self._lock = Lock()
        self._listing = _Listing.of([])
        # By the piece's start: the map in which the chunks that name that start were found sound.
        self._maps: dict[int, weakref.ref[MappedPiece]] = {}
        self._checked_in = np.full(len(index), -1)

    def look(self) -> None:
        """See what any process has stored or evicted."""
        with self._lock:
            names = self.cache.names(self._group)
            self._listing = _Listing.of(filter(None, (_piece(name) for name in names if name.startswith(self._tag))))

    def store(self, start: int, data: bytes) -> None:
        name = f"{self._tag}-{start:x}-{start + len(data):x}"
        if not self._layout.checksum:
            name += f"-{crc32c(np.frombuffer(data, np.uint8)).hex()}"
        self.cache.store(self._group, name, data)
        with self._lock:
            self._listing = _Listing.of([*self._listing.pieces, Piece(start, start + len(data), name)])

    def claim(self, start: int) -> AbstractContextManager[None]:
        return self.cache.claim(self._group, f"{self._tag}-{start:x}")

    def lacks(self, entries: Ints) -> Values:
        """For each entry, whether it has bytes that were not here at the last look."""
        spans = self._index[entries]
        return np.asarray((self._listing.holders(spans) < 0) & (spans[:, 0] != EMPTY))

    def touch(self, entries: Ints) -> None:
        """Keep from eviction what is here of these entries."""
        listing = self._listing
        for number in set(listing.holders(self._index[entries]).tolist()) - {-1}:
            self.cache.touch(self._group, listing.pieces[number].name)

    def is_checked(self, entries: Ints) -> bool:
        """Whether `find` is likely to have no bytes to read."""
        return bool((self._checked_in[entries] >= 0).all())

    def find(self, entries: Ints) -> tuple[list[MappedPiece | None], Ints]:
        """For each entry, the piece that holds a sound copy of it, if any, and where it starts in that."""
        listing, spans = self._listing, self._index[entries]
        holders = listing.holders(spans)
        numbers, starts = holders.tolist(), np.append(listing.starts, -1)[holders]
        with self._lock:
            maps = {number: self._map(listing.pieces[number]) if number >= 0 else None for number in set(numbers)}
            unchecked = [
                (numbers[place], entries[place], mapped, int(spans[place, 0] - starts[place]), int(spans[place, 1]))
                for place in np.flatnonzero(self._checked_in[entries] != starts).tolist()
                if (mapped := maps[numbers[place]])
            ]
            for _, _, mapped, at, size in unchecked:
                mapping.start_reading(mapped.address + at, size)
            for number, entry, mapped, at, size in unchecked:
                mapping.finish_reading(mapped.address + at, size)
                try:
                    check_chunk(self._layout, mapped.data[at : at + size])
                    self._checked_in[entry] = listing.pieces[number].start
                except ValueError:
                    self._drop(listing.pieces[number])
                    maps[number] = None
        return [maps[number] for number in numbers], spans[:, 0] - starts

    def _map(self, piece: Piece) -> MappedPiece | None:
        known = self._maps.get(piece.start)
        mapped = self.cache.map(self._group, piece.name, self._reader)
        if mapped and known and known() is mapped:
            return mapped
        self._checked_in[self._checked_in == piece.start] = -1
        is_whole = mapped and len(mapped.data) == piece.stop - piece.start
        if mapped and is_whole and (self._layout.checksum or piece.name.endswith(f"-{crc32c(mapped.data).hex()}")):
            self._maps[piece.start] = weakref.ref(mapped)
            return mapped
        self._drop(piece)
        return None

    def _drop(self, piece: Piece) -> None:
        self.cache.discard(self._group, piece.name, self._reader)
        self._listing = _Listing.of(other for other in self._listing.pieces if other != piece)
