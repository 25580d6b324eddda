"""Reading shards from storage where each request is slow: few and large requests, and a cache on disk."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from chunkstore.arrays import shard_format
from chunkstore.arrays.chunks import Located, Plan, ShardDamageError, Spread, Task
from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shard_copy import ShardCopy, group_of
from chunkstore.arrays.shard_format import EMPTY
from chunkstore.arrays.shard_reader import JOINED_GAP, OpenShard, ShardReader, joined
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.storage.base import Storage, VersionMismatchError
from chunkstore.support.threads import Lock

_RANGE_BYTES = 2 << 20

_openings: "weakref.WeakValueDictionary[tuple[ShardReader, Shape], Lock]" = weakref.WeakValueDictionary()
_lock = Lock()


def reader_for(
    storage: Storage, path: str, layout: Layout, complete: bool, on_open: Callable[[], None] | None = None
) -> ShardReader:
    return (RemoteShardReader if storage.remote else ShardReader)(storage, path, layout, complete, on_open)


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

    def plans(self, chunks: Ints) -> list[Plan]:
        if not self.storage.cache:
            return []
        return [partial(self._plan, shard, entries) for shard, _, entries in self._by_shard(chunks)]

    def locate(self, chunks: Ints, spread: Spread) -> Located | None:
        if self.layout.compressor or not self.storage.cache:
            return None
        located = Located(np.empty(len(chunks), np.int64), [])
        for shard, places, entries in self._by_shard(chunks):
            opened = self._trusted(shard)
            if opened is None or opened.index is None or opened.copy is None:
                return None
            addresses = []
            for offset, size in opened.index[entries].tolist():
                found = None if offset == EMPTY else opened.copy.find(offset, size)
                if found is None:
                    return None
                addresses.append(found[0].address + found[1])
                located.owners.append(found[0].data)
            located.addresses[places] = addresses
        return located

    def _trusted(self, shard: Shape) -> OpenShard | None:
        known = self._known(shard)
        return known if known and known.generation == self._generation else None

    def _stretches(self, shard: Shape, entries: Ints) -> list[int]:
        """Each range is a task of its own, so that their delays overlap."""
        opened = self._trusted(shard)
        if opened and opened.index is not None and opened.copy and opened.copy.holds(opened.index[entries].tolist()):
            return [0, len(entries)]
        apart = (np.diff(entries) - 1) * self.layout.chunk_bytes > JOINED_GAP
        return [0, *(np.flatnonzero(apart) + 1).tolist(), len(entries)]

    def _open_anew(self, key: str, generation: int) -> OpenShard:
        layout = self.layout
        if layout.indexed:
            # With its random bytes, the tail tells versions apart even where a server's own stamps are coarse.
            tail, version, size = self.storage.get(key, -shard_format.index_size(layout) - shard_format.RANDOM_BYTES)
        else:
            tail, (version, size) = b"", self.storage.stat(key)
        index = shard_format.parse_index(layout, np.frombuffer(tail, np.uint8), size)
        return OpenShard(version, index, None, generation, self._copy_of(key, version, size, tail))

    def _copy_of(self, key: str, version: str, size: int, tail: bytes) -> ShardCopy | None:
        if not self.storage.cache:
            return None
        identity, check = f"{version} {size} ".encode() + tail, partial(shard_format.check_chunk, self.layout)
        return ShardCopy(self.storage.cache, self.storage.url(key), identity, check, self.layout.checksum)

    def _stored(self, shard: Shape, entries: Ints) -> list[Values | None]:
        if not self._is_new_chunk_file(shard):
            return super()._stored(shard, entries)
        cache = self.storage.cache
        data = self._get_chunk_file(shard, keep=bool(cache and cache.keeps_all_reads))
        return [None if data is None else self._checked(shard, np.frombuffer(data, np.uint8))] * len(entries)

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
        copy = self._copy_of(key, version, size, b"")
        if copy and keep:
            copy.store(0, data)
        self._remember(shard, OpenShard(version, np.array([[0, size]]), None, generation, copy))
        return data

    def _fetch(self, shard: Shape, opened: OpenShard, spans: list[list[int]]) -> list[Values | None]:
        copy = opened.copy
        if copy is None:
            return super()._fetch(shard, opened, spans)
        if not copy.holds(spans):
            copy.look()
        found = [None if offset == EMPTY else copy.chunk(offset, size) for offset, size in spans]
        lacking = [span if chunk is None else [EMPTY, EMPTY] for span, chunk in zip(spans, found, strict=True)]
        fetched = super()._fetch(shard, opened, lacking)
        return [new if chunk is None else chunk for chunk, new in zip(found, fetched, strict=True)]

    def _get(self, shard: Shape, opened: OpenShard, start: int, stop: int) -> bytes:
        data = super()._get(shard, opened, start, stop)
        if opened.copy and opened.copy.cache.keeps_all_reads:
            opened.copy.store(start, data)
        return data

    def _plan(self, shard: Shape, entries: Ints) -> list[Task]:
        """Damage is passed over here: the read that needs the chunk meets it again, and can name the rows."""
        with suppress(ShardDamageError):
            if self._is_new_chunk_file(shard):
                self._get_chunk_file(shard, keep=True)
                return []
            opened = self.open(shard)
            if opened.index is not None and (copy := opened.copy):
                spans = opened.index[entries].tolist()
                copy.look()
                copy.touch(spans)
                # Cut regardless of what is cached, so that processes which want the same chunks make the same claims.
                parts = [[spans[member] for member in members] for _, _, members in joined(spans, _RANGE_BYTES)]
                return [partial(self._download, shard, opened, copy, part) for part in parts if not copy.holds(part)]
        return []

    def _download(self, shard: Shape, opened: OpenShard, copy: ShardCopy, spans: list[list[int]]) -> None:
        if not copy.cache.writable:
            return
        with suppress(VersionMismatchError, FileNotFoundError), copy.claim(spans[0][0]):
            copy.look()
            for start, stop, _ in joined([span for span in spans if not copy.holds([span])]):
                copy.store(start, super()._get(shard, opened, start, stop))
