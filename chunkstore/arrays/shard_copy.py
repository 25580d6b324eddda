"""The parts of one version of a remote shard that are in the disk cache."""

import hashlib
import re
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import NamedTuple

import google_crc32c
import numpy as np

from chunkstore.arrays.chunks import Located, StoredChunks
from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shard_format import EMPTY, check_mapped
from chunkstore.arrays.types import Ints, Values
from chunkstore.storage.base import ByteSink
from chunkstore.storage.cache import Cache, MappedPiece
from chunkstore.support.threads import Lock

_NAME = re.compile(r"\w+-([0-9a-f]{1,15})-([0-9a-f]{1,15})(-\w+)?")


class CachedRange(NamedTuple):
    start: int
    stop: int
    name: str


class _Listing(NamedTuple):
    """Pieces that rise in both start and stop, so that the last to start before a chunk is the one to hold it."""

    pieces: list[CachedRange]
    starts: Ints
    stops: Ints  # and then one that holds nothing

    @classmethod
    def of(cls, pieces: Iterable[CachedRange]) -> "_Listing":
        kept: list[CachedRange] = []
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
def _piece(name: str) -> CachedRange | None:
    found = _NAME.fullmatch(name)
    return found and CachedRange(int(found[1], 16), int(found[2], 16), name)


def _suffix(checksum: int) -> str:
    return f"-{checksum.to_bytes(4, 'little').hex()}"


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
        self._addresses = np.zeros(len(index), np.int64)  # in those maps

    def look(self) -> None:
        """See what any process has stored or evicted."""
        with self._lock:
            names = self.cache.names(self._group)
            self._listing = _Listing.of(filter(None, (_piece(name) for name in names if name.startswith(self._tag))))

    @contextmanager
    def receiving(self, start: int, stop: int) -> Iterator[ByteSink]:
        """Take that range in parts. What has come is kept, even if the rest never does."""
        draft, reached, checksum = self.cache.draft(self._group, stop - start), start, 0

        def take(part: bytes) -> None:
            nonlocal reached, checksum
            draft.write(part)
            reached += len(part)
            if not self._layout.checksum:
                checksum = google_crc32c.extend(checksum, part)

        try:
            yield take
        finally:
            if reached == start:
                draft.discard()
            else:
                name = f"{self._tag}-{start:x}-{reached:x}" + ("" if self._layout.checksum else _suffix(checksum))
                draft.keep(name)
                with self._lock:
                    self._listing = _Listing.of([*self._listing.pieces, CachedRange(start, reached, name)])

    def store(self, start: int, data: bytes) -> None:
        with self.receiving(start, start + len(data)) as take:
            take(data)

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

    def locate(self, entries: Ints) -> Located | None:
        """Where those entries are, if all have been checked and are still mapped. It reads nothing."""
        with self._lock:
            maps, addresses = self._maps_of(entries), self._addresses[entries]
        owners = [mapped.data for mapped in maps.values() if mapped]
        return Located(addresses, owners) if len(owners) == len(maps) else None

    def find(self, entries: Ints) -> list[StoredChunks]:
        """The checked bytes of those entries of which there is a sound copy."""
        with self._lock:
            maps, starts = self.check(entries), self._checked_in[entries]
        held = [(start, mapped, (starts == start).nonzero()[0]) for start, mapped in maps.items() if mapped]
        return [StoredChunks(at, mapped.data, self._index[entries[at]] - (start, 0)) for start, mapped, at in held]

    def check(self, entries: Ints) -> dict[int, MappedPiece | None]:
        """Map and check what is here of those entries. Return their maps, by the start of the piece."""
        with self._lock:
            maps = self._maps_of(entries)
            if all(maps.values()):
                return maps
            listing = self._listing
            holders = listing.holders(self._index[entries])
            for number in set(holders.tolist()) - {-1}:
                piece = listing.pieces[number]
                maps[piece.start] = self._checked(piece, entries[holders == number])
            return maps

    def _maps_of(self, entries: Ints) -> dict[int, MappedPiece | None]:
        return {start: self._mapped(start) for start in set(self._checked_in[entries].tolist())}

    def _mapped(self, start: int) -> MappedPiece | None:
        known = self._maps.get(start)
        return known() if known else None

    def _checked(self, piece: CachedRange, entries: Ints) -> MappedPiece | None:
        mapped = self.cache.map(self._group, piece.name, self._reader)
        if mapped is None or mapped is not self._mapped(piece.start):
            self._checked_in[self._checked_in == piece.start] = -1
            if mapped is None or not self._is_whole(piece, mapped.data):
                self._drop(piece)
                return None
            self._maps[piece.start] = weakref.ref(mapped)
        entries = entries[self._checked_in[entries] != piece.start]
        if len(entries):
            spans = self._index[entries] - (piece.start, 0)
            try:
                check_mapped(self._layout, mapped.data, spans)
            except ValueError:
                self._drop(piece)
                return None
            self._checked_in[entries], self._addresses[entries] = piece.start, spans[:, 0] + mapped.address
        return mapped

    def _is_whole(self, piece: CachedRange, data: Values) -> bool:
        if len(data) != piece.stop - piece.start:
            return False
        return self._layout.checksum or piece.name.endswith(_suffix(google_crc32c.value(data)))

    def _drop(self, piece: CachedRange) -> None:
        self.cache.discard(self._group, piece.name, self._reader)
        self._maps.pop(piece.start, None)
        self._listing = _Listing.of(other for other in self._listing.pieces if other != piece)
