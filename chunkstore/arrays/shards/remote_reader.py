"""Reading shards from storage where each request is slow: few and large requests, and a cache on disk."""

import weakref
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial

import numpy as np

from chunkstore.arrays.chunks import (
    Download,
    DownloadPlanner,
    Fetching,
    Into,
    LocalTasks,
    Located,
    OnBytes,
    ShardDamageError,
    Spread,
    StoredChunks,
    Task,
    Use,
)
from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shards import shard_format
from chunkstore.arrays.shards.cached_ranges import MOST_RANGES
from chunkstore.arrays.shards.open_shard import OpenShard
from chunkstore.arrays.shards.ranges import JOINED_GAP, Range, cut
from chunkstore.arrays.shards.shard_copy import ShardCopy, group_of
from chunkstore.arrays.shards.shard_file import ShardFile
from chunkstore.arrays.shards.shard_owner import ShardOwner
from chunkstore.arrays.shards.shard_reader import ShardReader
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.storage.base import Blob, ByteSink, Storage, VersionMismatchError
from chunkstore.support import tally
from chunkstore.support.threads import Lock

# A request costs as much CPU as a few megabytes of data, but one connection cannot fill the link.
_RANGES_WANTED = 32
_RANGE_BYTES = (8 << 20, 32 << 20)
# A file in the cache costs more than a request, so short ranges share one, as long as enough threads get work.
_DOWNLOADS_WANTED = 64
_SHARED_PIECE = 4 << 20

_openings: "weakref.WeakValueDictionary[tuple[ShardReader, Shape], Lock]" = weakref.WeakValueDictionary()
_lock = Lock()


def reader_for(
    storage: Storage, path: str, layout: Layout, complete: bool, owner: ShardOwner | None = None
) -> ShardReader:
    return (RemoteShardReader if storage.remote else ShardReader)(storage, path, layout, complete, owner)


class RemoteShardReader(ShardReader):
    """A shard's version is trusted until `forget`, or until a request shows that it has been replaced."""

    def open(self, shard: Shape, stale: OpenShard | None = None) -> OpenShard:
        if (known := self._current(shard)) and known is not stale:
            return known
        with _lock:
            opening = _openings.setdefault((self, shard), Lock())
        with opening:  # the threads that want one index wait for one request
            known = self._current(shard)
            return known if known and known is not stale else super().open(shard, stale)

    def tasks(self, chunks: Ints, use: Use, into: Into | None = None) -> list[Task]:
        tasks = super().tasks(chunks, use, into)
        return LocalTasks(tasks) if self._are_cached(chunks) else tasks

    def plans(self, chunks: Ints, fetching: Fetching) -> list[DownloadPlanner]:
        if not self.storage.cache:
            return []
        longest = int(np.clip(len(chunks) * self.layout.chunk_bytes // _RANGES_WANTED, *_RANGE_BYTES))
        shards = list(self._by_shard(chunks))
        plans: list[DownloadPlanner] = []
        for shard, _, entries in shards:
            plan = partial(self._plan, shard, entries, fetching, longest, len(shards))
            if not self._current(shard):
                plans.append(plan)
            elif downloads := plan():
                plans.append(downloads.copy)
        return plans

    def locate(self, numbers: Ints, spread: Spread) -> Located | None:
        shards = self._along_rows(numbers)
        copies = [(copy, entries) for shard, entries in shards if (copy := self._copy(shard))]
        if len(copies) < len(shards):
            return None
        found = [copy.locate(entries) for copy, entries in copies]
        if unchecked := [
            partial(copy.check, entries) for (copy, entries), one in zip(copies, found, strict=True) if not one
        ]:
            spread(LocalTasks(unchecked))
            found = [one or copy.locate(entries) for (copy, entries), one in zip(copies, found, strict=True)]
        if len(parts := list(filter(None, found))) < len(found):
            return None
        return Located(np.concatenate([one.addresses for one in parts]), [data for one in parts for data in one.owners])

    def _current(self, shard: Shape) -> OpenShard | None:
        known = self._known(shard)
        return known if known and known.generation == self._generation else None

    def _copy(self, shard: Shape) -> ShardCopy | None:
        opened = self._current(shard)
        return opened.copy if opened else None

    def _holds(self, shard: Shape, entries: Ints) -> bool:
        copy = self._copy(shard)
        return copy is not None and not copy.lacks(entries).any()

    def _are_cached(self, chunks: Ints) -> bool:
        return all(self._holds(shard, entries) for shard, _, entries in self._by_shard(chunks))

    def _stretches(self, shard: Shape, entries: Ints) -> list[int]:
        """Split the entries by byte range, so that each request is a task of its own and their latencies overlap."""
        if self._holds(shard, entries):
            return [0, len(entries)]
        apart = (np.diff(entries) - 1) * self.layout.chunk_bytes > JOINED_GAP
        return [0, *(np.flatnonzero(apart) + 1).tolist(), len(entries)]

    def _opened(self, key: str, files: list[ShardFile], generation: int, layering: str = "") -> OpenShard:
        opened = super()._opened(key, files, generation, layering)
        if (cache := self.storage.cache) and opened.index is not None:
            identity = b"".join(file.mark for file in files)
            opened.copy = ShardCopy(cache, self.storage.url(key), identity, self.layout, opened.index)
        return opened

    def _stored(self, shard: Shape, entries: Ints) -> tuple[OpenShard, list[StoredChunks]]:
        if not self._is_new_chunk_file(shard):
            return super()._stored(shard, entries)
        cache = self.storage.cache
        opened, data = self._get_chunk_file(shard, keep=bool(cache and cache.keeps_all_reads))
        if data is None:
            return opened, []
        return opened, [self._checked(shard, np.arange(len(entries)), data, np.array([[0, len(data)]] * len(entries)))]

    def _is_new_chunk_file(self, shard: Shape) -> bool:
        """Whether this is an uncached file of one chunk, which is fetched without first asking for its version."""
        if self.layout.indexed or self._known(shard):
            return False
        return not (self.storage.cache and self.storage.cache.names(group_of(self.storage.url(self.key(shard)))))

    def _get_chunk_file(self, shard: Shape, keep: bool) -> tuple[OpenShard, bytes | None]:
        key, generation = self.key(shard), self._generation
        try:
            data, version, size = self.storage.get(key)
        except FileNotFoundError:
            self._remember(shard, opened := self._absent(shard, generation))
            return opened, None
        opened = self._opened(key, [ShardFile.of_tail(self.layout, key, Blob(b"", version, size))], generation)
        if opened.copy and keep:
            opened.copy.store(data)
        self._remember(shard, opened)
        return opened, data

    def _fetch(self, shard: Shape, opened: OpenShard, entries: Ints) -> list[StoredChunks]:
        copy = opened.copy
        if copy is None or opened.index is None:
            return super()._fetch(shard, opened, entries)
        if copy.lacks(entries).any():
            copy.look()
        found, lacking = _found_in(copy, entries)
        if len(lacking) and copy.cache.keeps_all_reads:
            copy.fetch(entries[lacking], partial(self._stream, opened))
            found, lacking = _found_in(copy, entries)
        if len(lacking):
            fetched = super()._fetch(shard, opened, entries[lacking])
            found += [stored._replace(members=lacking[stored.members]) for stored in fetched]
        return found

    def _stream(self, opened: OpenShard, start: int, stop: int, take: ByteSink) -> None:
        self.storage.stream(*opened.source(start, stop), take)

    def _plan(self, shard: Shape, entries: Ints, fetching: Fetching, longest: int, shards: int) -> list[Download]:
        """The downloads for one of so many `shards`.

        Damage is passed over here: the read that needs the chunk meets it again, and can name the rows.
        """
        if self._is_new_chunk_file(shard):
            return [Download(self.layout.chunk_bytes, 1, partial(self._download_chunk_file, shard, fetching))]
        with suppress(ShardDamageError):
            opened = self.open(shard)
            if copy := opened.copy:
                copy.look()
                copy.touch(entries)
                _count_hits(copy, entries, fetching)
                ranges, claimed = copy.missing(entries, longest, fetching.gap)
                if ranges and fetching.first:
                    ranges[:1] = cut(ranges[0], copy.index, fetching.first)
                download = partial(self._download, opened, copy, fetching)
                together = min(MOST_RANGES, len(ranges) * shards // _DOWNLOADS_WANTED)
                return [
                    Download(size, len(group), partial(download, np.concatenate([one.members for one in group])))
                    for size, group in _grouped(ranges, together)
                ] + [Download(0, 0, partial(download, awaited)) for awaited in claimed.values()]
        return []

    def _download(
        self, opened: OpenShard, copy: ShardCopy, fetching: Fetching, entries: Ints, progress: OnBytes
    ) -> None:
        def stream(start: int, stop: int, keep: ByteSink) -> None:
            def take(part: bytes) -> None:
                keep(part)
                if not progress(len(part)):
                    raise CancelledError

            _met(copy, fetching)[(start <= copy.index[:, 0]) & (copy.index[:, 0] < stop)] = True
            self._stream(opened, start, stop, take)

        with suppress(VersionMismatchError, FileNotFoundError, CancelledError):
            copy.fetch(entries, stream, fetching.gap, lambda: copy.cache.writable and progress(0))
            _count_hits(copy, entries, fetching)
            copy.check(entries)  # now, while other threads wait for the server

    def _download_chunk_file(self, shard: Shape, fetching: Fetching, progress: OnBytes) -> None:
        assert self.storage.cache
        with suppress(ShardDamageError), self.storage.cache.claim(group_of(self.storage.url(self.key(shard)))):
            if self._is_new_chunk_file(shard) and (copy := self._get_chunk_file(shard, keep=True)[0].copy):
                _met(copy, fetching)[:] = True


def _found_in(copy: ShardCopy, entries: Ints) -> tuple[list[StoredChunks], Ints]:
    """What the cache has of those entries, and the places of the others that are not empty."""
    found, is_lacking = copy.find(entries), copy.index[entries, 0] != shard_format.EMPTY
    for stored in found:
        is_lacking[stored.members] = False
    return found, is_lacking.nonzero()[0]


def _grouped(ranges: list[Range], most: int) -> list[tuple[int, list[Range]]]:
    """Up to `most` short ranges at a time, with their size."""
    groups: list[tuple[int, list[Range]]] = []
    for one in ranges:
        size = one.stop - one.start
        if groups and len(groups[-1][1]) < most and groups[-1][0] + size <= _SHARED_PIECE:
            groups[-1] = groups[-1][0] + size, [*groups[-1][1], one]
        else:
            groups.append((size, [one]))
    return groups


def _met(copy: ShardCopy, fetching: Fetching) -> Values:
    return fetching.met.setdefault(copy, copy.index[:, 0] == shard_format.EMPTY)


def _count_hits(copy: ShardCopy, entries: Ints, fetching: Fetching) -> None:
    met = _met(copy, fetching)
    hits = entries[~(copy.lacks(entries) | met[entries])]
    met[hits] = True
    tally.count("cache_hits", len(hits))
