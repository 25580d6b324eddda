"""Reading shards from storage where each request is slow: few and large requests, and a cache on disk."""

import weakref
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial

import numpy as np

from chunkstore.arrays import shard_format
from chunkstore.arrays.chunks import (
    Download,
    DownloadPlanner,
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
from chunkstore.arrays.open_shard import OpenShard
from chunkstore.arrays.ranges import JOINED_GAP, joined
from chunkstore.arrays.shard_copy import ShardCopy, group_of
from chunkstore.arrays.shard_file import ShardFile
from chunkstore.arrays.shard_reader import ShardReader
from chunkstore.arrays.stamp import ShardOwner
from chunkstore.arrays.types import Ints, Shape
from chunkstore.storage.base import Blob, ByteSink, Storage, VersionMismatchError
from chunkstore.support.threads import Lock

# A request costs the client and the server as much as a few megabytes, but one connection is slower than the link.
_RANGES_WANTED = 32
_RANGE_BYTES = (8 << 20, 32 << 20)

_openings: "weakref.WeakValueDictionary[tuple[ShardReader, Shape], Lock]" = weakref.WeakValueDictionary()
_lock = Lock()


def reader_for(
    storage: Storage, path: str, layout: Layout, complete: bool, owner: ShardOwner | None = None
) -> ShardReader:
    return (RemoteShardReader if storage.remote else ShardReader)(storage, path, layout, complete, owner)


class RemoteShardReader(ShardReader):
    """A shard's version is trusted until `forget`, or until a request shows that it has been replaced."""

    def open(self, shard: Shape, stale: OpenShard | None = None) -> OpenShard:
        if (known := self._trusted(shard)) and known is not stale:
            return known
        with _lock:
            opening = _openings.setdefault((self, shard), Lock())
        with opening:  # the threads that want one index wait for one request
            known = self._trusted(shard)
            return known if known and known is not stale else super().open(shard, stale)

    def tasks(self, chunks: Ints, use: Use, into: Into | None = None) -> list[Task]:
        tasks = super().tasks(chunks, use, into)
        return LocalTasks(tasks) if self._are_cached(chunks) else tasks

    def plans(self, chunks: Ints) -> list[DownloadPlanner]:
        if not self.storage.cache:
            return []
        longest = int(np.clip(len(chunks) * self.layout.chunk_bytes // _RANGES_WANTED, *_RANGE_BYTES))
        plans: list[DownloadPlanner] = []
        for shard, _, entries in self._by_shard(chunks):
            if not self._trusted(shard):
                plans.append(partial(self._plan, shard, entries, longest))
            elif downloads := self._plan(shard, entries, longest):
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

    def _trusted(self, shard: Shape) -> OpenShard | None:
        known = self._known(shard)
        return known if known and known.generation == self._generation else None

    def _copy(self, shard: Shape) -> ShardCopy | None:
        opened = self._trusted(shard)
        return opened.copy if opened else None

    def _holds(self, shard: Shape, entries: Ints) -> bool:
        copy = self._copy(shard)
        return copy is not None and not copy.lacks(entries).any()

    def _are_cached(self, chunks: Ints) -> bool:
        return all(self._holds(shard, entries) for shard, _, entries in self._by_shard(chunks))

    def _stretches(self, shard: Shape, entries: Ints) -> list[int]:
        """Each range is a task of its own, so that their delays overlap."""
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

    def _stored(self, shard: Shape, entries: Ints) -> list[StoredChunks]:
        if not self._is_new_chunk_file(shard):
            return super()._stored(shard, entries)
        cache = self.storage.cache
        data = self._get_chunk_file(shard, keep=bool(cache and cache.keeps_all_reads))
        if data is None:
            return []
        return [self._checked(shard, np.arange(len(entries)), data, np.array([[0, len(data)]] * len(entries)))]

    def _is_new_chunk_file(self, shard: Shape) -> bool:
        """A file of one chunk that is in no cache is fetched at once, with no request for its version first."""
        if self.layout.indexed or self._known(shard):
            return False
        return not (self.storage.cache and self.storage.cache.names(group_of(self.storage.url(self.key(shard)))))

    def _get_chunk_file(self, shard: Shape, keep: bool) -> bytes | None:
        key, generation = self.key(shard), self._generation
        try:
            data, version, size = self.storage.get(key)
        except FileNotFoundError:
            self._remember(shard, self._absent(shard, generation))
            return None
        opened = self._opened(key, [ShardFile.of_tail(self.layout, key, Blob(b"", version, size))], generation)
        if opened.copy and keep:
            opened.copy.store(0, data)
        self._remember(shard, opened)
        return data

    def _fetch(self, shard: Shape, opened: OpenShard, entries: Ints) -> list[StoredChunks]:
        copy = opened.copy
        if copy is None or opened.index is None:
            return super()._fetch(shard, opened, entries)
        if copy.lacks(entries).any():
            copy.look()
        found = copy.find(entries)
        is_lacking = opened.index[entries, 0] != shard_format.EMPTY
        for stored in found:
            is_lacking[stored.members] = False
        if len(lacking := is_lacking.nonzero()[0]):
            fetched = super()._fetch(shard, opened, entries[lacking])
            found += [stored._replace(members=lacking[stored.members]) for stored in fetched]
        return found

    def _get(self, shard: Shape, opened: OpenShard, start: int, stop: int) -> bytes:
        data = super()._get(shard, opened, start, stop)
        if opened.copy and opened.copy.cache.keeps_all_reads:
            opened.copy.store(start, data)
        return data

    def _plan(self, shard: Shape, entries: Ints, longest: int) -> list[Download]:
        """Damage is passed over here: the read that needs the chunk meets it again, and can name the rows."""
        with suppress(ShardDamageError):
            if self._is_new_chunk_file(shard):
                self._get_chunk_file(shard, keep=True)
                return []
            opened = self.open(shard)
            if opened.index is not None and (copy := opened.copy):
                copy.look()
                copy.touch(entries)
                lacking = copy.lacks(entries)
                # Cut regardless of what is cached, so that processes which want the same chunks make the same claims.
                ranges = joined(opened.index[entries], longest) if lacking.any() else []
                download = partial(self._download, opened, copy, opened.index)
                return [
                    Download(stop - start, partial(download, start, entries[part]))
                    for start, stop, part in ranges
                    if lacking[part].any()
                ]
        return []

    def _download(
        self, opened: OpenShard, copy: ShardCopy, index: Ints, at: int, entries: Ints, progress: OnBytes
    ) -> None:
        def take(keep: ByteSink, part: bytes) -> None:
            keep(part)
            if not progress(len(part)):
                raise CancelledError

        with suppress(VersionMismatchError, FileNotFoundError, CancelledError):
            with copy.claim(at):
                copy.look()
                for start, stop, _ in joined(index[entries[copy.lacks(entries)]]):
                    if not (copy.cache.writable and progress(0)):
                        return
                    with copy.receiving(start, stop) as keep:
                        self.storage.stream(*opened.source(start, stop), partial(take, keep))
            copy.check(entries)  # now, while other threads wait for the server
