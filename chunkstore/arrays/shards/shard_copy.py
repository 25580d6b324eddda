"""The parts of one version of a remote shard that are in the disk cache, or on their way there."""

import hashlib
import random
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TypeAlias

import google_crc32c
import numpy as np

from chunkstore.arrays.chunks import Located, StoredChunks
from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shards.cached_ranges import MOST_RANGES, NO_FILE, RangeListing, name_of, overlaps, ranges_in
from chunkstore.arrays.shards.ranges import JOINED_GAP, Range, joined
from chunkstore.arrays.shards.shard_format import EMPTY, check_mapped
from chunkstore.arrays.types import Ints, Values
from chunkstore.storage.base import ByteSink
from chunkstore.storage.cache import Cache, MappedPiece, PendingPiece
from chunkstore.storage.eviction import DRAFT, PIECE
from chunkstore.support.threads import Lock

#: Gives the sink a shard's bytes from a start to a stop, in order.
StreamRange: TypeAlias = Callable[[int, int, ByteSink], None]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.05


def _suffix(checksum: int) -> str:
    return f"-{checksum.to_bytes(4, 'little').hex()}"


def group_of(url: str) -> str:
    return hashlib.sha256(url.encode(errors="surrogatepass")).hexdigest()[:32]


class ShardCopy:
    """Pieces are named for `version`, their ranges and, where chunks have no checksum, their own.

    The draft of a piece is named for its ranges too, and so claims them: other threads and processes wait for those
    bytes instead of fetching them. Each chunk is checked on first use. A piece with a damaged one is dropped, and so is
    fetched again.
    """

    def __init__(self, cache: Cache, url: str, version: bytes, layout: Layout, index: Ints) -> None:
        self.cache, self.index, self._group, self._layout = cache, index, group_of(url), layout
        self._tag = hashlib.sha256(version).hexdigest()[:24]
        self._reader = object()
        self._lock = Lock()
        self._pieces = self._claims = RangeListing()
        self._abandoned: set[str] = set()  # drafts whose writers have died or stalled
        # For each chunk that has passed its check, the key of its piece and its address in that piece's map.
        self._checked_in = np.full(len(index), NO_FILE)
        self._addresses = np.zeros(len(index), np.int64)
        self._maps: weakref.WeakValueDictionary[int, MappedPiece] = weakref.WeakValueDictionary()

    def look(self) -> None:
        """See what any process has stored, claimed or evicted."""
        with self._lock:
            files = self._files()
            pieces = {file for file in files if file.endswith(PIECE)}
            drafts = {file for file in files if file.endswith(DRAFT)}
            claims = {file for file in drafts if self.cache.is_being_written(self._group, file)}
            self._abandoned = drafts - claims
            if pieces != self._pieces.files:
                self._pieces = RangeListing(pieces)
            if claims != self._claims.files:
                self._claims = RangeListing(claims)

    def lacks(self, entries: Ints) -> Values:
        """For each index entry, whether some of its bytes were missing from the cache at the last listing."""
        spans = self.index[entries]
        return np.asarray((self._pieces.holders(spans) < 0) & (spans[:, 0] != EMPTY))

    def missing(self, entries: Ints, longest: int, gap: int) -> tuple[list[Range], dict[str, Ints]]:
        """What was lacking at the last look: the ranges that nobody was fetching, and the entries under each claim.

        The members of the ranges are entries. No range has a byte that is here or claimed.
        """
        claims, lacking = self._claims, entries[self.lacks(entries)]
        if not len(lacking):
            return [], {}
        holders = claims.holders(self.index[lacking])
        keys, free = claims.keys[holders], lacking[holders < 0]
        claimed = {file: lacking[keys == ranges_in(file)[0].key] for file in claims.files_of(holders)}
        taken = np.sort(np.concatenate([self._pieces.starts, claims.starts]))
        ranges = joined(self.index[free], longest, gap, taken) if len(free) else []
        return [one._replace(members=free[one.members]) for one in ranges], claimed

    def fetch(
        self, entries: Ints, stream: StreamRange, gap: int = JOINED_GAP, go_on: Callable[[], bool] = lambda: True
    ) -> None:
        """Bring here what is lacking of those entries, or wait for whoever is bringing it, while `go_on` says to.

        Nothing is fetched that the cache cannot take.
        """
        while len(entries) and go_on():
            known = self._pieces.files | self._abandoned
            ranges, claimed = self.missing(entries, self.cache.size, gap)
            if ranges:
                spans = [(start, stop) for start, stop, _ in ranges[:MOST_RANGES]]
                if (draft := self._claim(spans, known)) is None:
                    time.sleep(random.SystemRandom().uniform(0, _FIRST_PAUSE))  # the rival may have given way too
                    self.look()
                    continue
                if not draft.is_open:
                    return
                self._receive(draft, spans, stream)
            elif claimed:
                self._wait_for(min(claimed), go_on)
            entries = np.concatenate([entries[:0], *(one.members for one in ranges[MOST_RANGES:]), *claimed.values()])

    def store(self, data: bytes) -> None:
        """Keep a whole file that has been fetched."""
        self._receive(self.cache.draft(self._group, len(data)), [(0, len(data))], lambda start, stop, take: take(data))

    def touch(self, entries: Ints) -> None:
        """Mark the cached ranges that hold these entries as recently used, to keep them from eviction."""
        pieces = self._pieces
        for file in pieces.files_of(pieces.holders(self.index[entries])):
            self.cache.touch(self._group, file.removesuffix(PIECE))

    def locate(self, entries: Ints) -> Located | None:
        """Where those entries are, if all have been checked and are still mapped. It reads nothing."""
        with self._lock:
            maps, addresses = self._maps_of(entries), self._addresses[entries]
        owners = [mapped.data for mapped in maps.values() if mapped]
        return Located(addresses, owners) if len(owners) == len(maps) else None

    def find(self, entries: Ints) -> list[StoredChunks]:
        """Return the checked bytes of those entries that have an undamaged copy in the cache."""
        with self._lock:
            maps, keys = self.check(entries), self._checked_in[entries]
            spans = np.column_stack([self._addresses[entries], self.index[entries, 1]])
        held = [(mapped, (keys == key).nonzero()[0]) for key, mapped in maps.items() if mapped]
        return [StoredChunks(at, mapped.data, spans[at] - (mapped.address, 0)) for mapped, at in held if len(at)]

    def check(self, entries: Ints) -> dict[int, MappedPiece | None]:
        """Map and check what is here of those entries. Return their maps, by the key of the piece."""
        with self._lock:
            maps = self._maps_of(entries)
            if all(maps.values()):
                return maps
            pieces = self._pieces
            holders = pieces.holders(self.index[entries])
            keys = pieces.keys[holders]
            for file in pieces.files_of(holders):
                is_inside = keys == (key := ranges_in(file)[0].key)
                maps[key] = self._checked(file, entries[is_inside], pieces.shifts[holders[is_inside]])
            return maps

    def _files(self) -> list[str]:
        files = self.cache.files(self._group)
        return [file for file in files if file.startswith(self._tag) and file.endswith((PIECE, DRAFT))]

    def _claim(self, spans: Sequence[tuple[int, int]], known: frozenset[str]) -> PendingPiece | None:
        """The draft for those ranges, or None if any part is in another file than the `known` ones.

        It is made before the others are listed, so that of two rivals at least one sees the other.
        """
        draft = self.cache.draft(self._group, sum(stop - start for start, stop in spans), name_of(self._tag, spans))
        if any(file not in known and file != draft.file_name and overlaps(file, spans) for file in self._files()):
            draft.discard()
            return None
        return draft

    def _wait_for(self, claim: str, go_on: Callable[[], bool]) -> None:
        pause = _FIRST_PAUSE
        while self.cache.is_being_written(self._group, claim) and go_on():
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        self.look()

    def _receive(self, draft: PendingPiece, spans: Sequence[tuple[int, int]], stream: StreamRange) -> None:
        """What has come is kept, even if the rest never does."""
        received: dict[int, int] = {}  # how far each range has come, by its start
        start = checksum = 0

        def take(part: bytes) -> None:
            nonlocal checksum
            draft.write(part)
            received[start] = received.get(start, start) + len(part)
            if not self._layout.checksum:
                checksum = google_crc32c.extend(checksum, part)

        try:
            for start, stop in spans:
                if draft.is_open:
                    stream(start, stop, take)
        finally:
            name = received and name_of(self._tag, list(received.items()))
            if name and draft.keep(name := name + ("" if self._layout.checksum else _suffix(checksum))):
                with self._lock:
                    self._pieces = RangeListing(self._pieces.files | {name + PIECE})
            else:
                draft.discard()

    def _maps_of(self, entries: Ints) -> dict[int, MappedPiece | None]:
        return {key: self._maps.get(key) for key in set(self._checked_in[entries].tolist())}

    def _checked(self, file: str, entries: Ints, shifts: Ints) -> MappedPiece | None:
        key, mapped = ranges_in(file)[0].key, self.cache.map(self._group, file.removesuffix(PIECE), self._reader)
        if mapped is None or mapped is not self._maps.get(key):
            self._checked_in[self._checked_in == key] = NO_FILE
            if mapped is None or not self._is_whole(file, mapped.data):
                self._drop(file)
                return None
            self._maps[key] = mapped
        is_new = self._checked_in[entries] != key
        if len(entries := entries[is_new]):
            spans = self.index[entries]
            spans[:, 0] += shifts[is_new]
            try:
                check_mapped(self._layout, mapped.data, spans)
            except ValueError:
                self._drop(file)
                return None
            self._checked_in[entries], self._addresses[entries] = key, spans[:, 0] + mapped.address
        return mapped

    def _is_whole(self, file: str, data: Values) -> bool:
        if len(data) != sum(one.stop - one.start for one in ranges_in(file)):
            return False
        return self._layout.checksum or file.endswith(_suffix(google_crc32c.value(data)) + PIECE)

    def _drop(self, file: str) -> None:
        self.cache.discard(self._group, file.removesuffix(PIECE), self._reader)
        self._maps.pop(ranges_in(file)[0].key, None)
        self._pieces = RangeListing(self._pieces.files - {file})
