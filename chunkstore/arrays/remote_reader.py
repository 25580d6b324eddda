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
from chunkstore.arrays.shard_reader import JOINED_GAP, OpenShard, ShardReader, joined
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.storage.base import Blob, Storage, VersionMismatchError
from chunkstore.support.threads import Lock, run_all

_RANGE_BYTES = 4 << 20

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
        wanted = []
        for shard, places, entries in self._by_shard(chunks):
            opened = self._trusted(shard)
            if opened is None or opened.copy is None:
                return None
            wanted.append((opened.copy, places, entries))
        located = Located(np.empty(len(chunks), np.int64), [])

        def place(copy: ShardCopy, places: Ints, entries: Ints) -> None:
            pieces, offsets = copy.find(entries)
            found = [piece for piece in pieces if piece]
            located.owners.extend(piece.data for piece in found)
            if len(found) == len(pieces):
                located.addresses[places] = offsets + [piece.address for piece in found]

        tasks = [partial(place, *one) for one in wanted]
        if all(copy.is_checked(entries) for copy, _, entries in wanted):
            run_all(tasks, 1)
        else:
            spread(tasks)
        return located if len(located.owners) == len(chunks) else None

    def _trusted(self, shard: Shape) -> OpenShard | None:
        known = self._known(shard)
        return known if known and known.generation == self._generation else None

    def _stretches(self, shard: Shape, entries: Ints) -> list[int]:
        """Each range is a task of its own, so that their delays overlap."""
        opened = self._trusted(shard)
        if opened and opened.copy and not opened.copy.lacks(entries).any():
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
        return self._opened(key, Blob(tail, version, size), index, generation)

    def _opened(self, key: str, tail: Blob, index: Ints, generation: int) -> OpenShard:
        cache, identity = self.storage.cache, f"{tail.version} {tail.size} ".encode() + tail.data
        copy = ShardCopy(cache, self.storage.url(key), identity, self.layout, index) if cache else None
        return OpenShard(tail.version, index, None, generation, copy)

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
        opened = self._opened(key, Blob(b"", version, size), np.array([[0, size]]), generation)
        if opened.copy and keep:
            opened.copy.store(0, data)
        self._remember(shard, opened)
        return data

    def _fetch(self, shard: Shape, opened: OpenShard, entries: Ints) -> list[Values | None]:
        copy = opened.copy
        if copy is None or opened.index is None:
            return super()._fetch(shard, opened, entries)
        if copy.lacks(entries).any():
            copy.look()
        pieces, offsets = copy.find(entries)
        spans = zip(pieces, offsets.tolist(), opened.index[entries, 1].tolist(), strict=True)
        found = [piece.data[at : at + size] if piece else None for piece, at, size in spans]
        if lacking := [place for place, piece in enumerate(pieces) if not piece]:
            for place, stored in zip(lacking, super()._fetch(shard, opened, entries[lacking]), strict=True):
                found[place] = stored
        return found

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
                copy.look()
                copy.touch(entries)
                lacking = copy.lacks(entries)
                # Cut regardless of what is cached, so that processes which want the same chunks make the same claims.
                ranges = joined(opened.index[entries].tolist(), _RANGE_BYTES) if lacking.any() else []
                download = partial(self._download, shard, opened, copy, opened.index)
                return [partial(download, start, entries[part]) for start, _, part in ranges if lacking[part].any()]
        return []

    def _download(self, shard: Shape, opened: OpenShard, copy: ShardCopy, index: Ints, at: int, entries: Ints) -> None:
        if not copy.cache.writable:
            return
        with suppress(VersionMismatchError, FileNotFoundError), copy.claim(at):
            copy.look()
            for start, stop, _ in joined(index[entries[copy.lacks(entries)]].tolist()):
                copy.store(start, super()._get(shard, opened, start, stop))
