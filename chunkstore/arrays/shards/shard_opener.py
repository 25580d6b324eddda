"""Finding and opening an array's shards, and knowing when one has been replaced."""

import secrets
import weakref
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from chunkstore.arrays.chunks import (
    ChunkReader,
    ShardDamageError,
)
from chunkstore.arrays.layout import Layout
from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.shards.open_shard import OpenShard
from chunkstore.arrays.shards.shard_file import ShardFile
from chunkstore.arrays.shards.shard_owner import ShardOwner
from chunkstore.arrays.types import Ints, Shape
from chunkstore.errors import ChunkstoreError
from chunkstore.storage.base import Storage, join
from chunkstore.support.lru import LruCache

# One cache for the process. Each shard counts as at least 16 KiB, which limits the open maps to 4,096.
_open_shards: LruCache[OpenShard] = LruCache(64 << 20)
_LEAST_COST = 16 << 10
_LAYER_COST = 2 << 10  # for each further file that is laid over a shard
# Openers that were garbage-collected. A finalizer may run in the middle of a cache call, so it only records them.
_dropped: set[str] = set()


class ShardOpener(ChunkReader):
    """With `complete`, a missing shard is damage; without, it holds the fill value.

    `owner` checks each version of a shard when it is first seen, and again after `forget`.
    """

    def __init__(
        self, storage: Storage, path: str, layout: Layout, complete: bool, owner: ShardOwner | None = None
    ) -> None:
        self.storage, self.path, self.layout = storage, path, layout
        self.chunk, self.shard, self.fill, self.remote = layout.chunk, layout.shard, layout.fill, storage.remote
        self._complete, self.owner = complete, owner
        self._identity = secrets.token_hex(8)
        self._generation = 0
        weakref.finalize(self, _dropped.add, self._identity)
        if dropped := _dropped.copy():  # their maps would keep the space of deleted files from the disk
            _dropped.difference_update(dropped)
            _open_shards.discard_if(lambda key: key[0] in dropped)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.storage, self.path, self.layout, self._complete, self.owner)

    def key(self, shard: Shape) -> str:
        return join(self.path, self.layout.shard_name(shard))

    def damage(self, shard: Shape, problem: str) -> ShardDamageError:
        rows = self.shard[0]
        return ShardDamageError(
            self.storage.url(self.key(shard)), problem, range(shard[0] * rows, (shard[0] + 1) * rows)
        )

    def forget(self) -> None:
        self._generation += 1

    def open(self, shard: Shape, stale: OpenShard | None = None) -> OpenShard:
        """The shard's index, from the cache if that version still stands and is not known to be `stale`."""
        generation, owner = self._generation, self.owner
        cached, commit = None if stale else self._known(shard), owner and owner.last_commit()
        try:
            if owner and (layering := owner.layering(commit)):
                # Overlaid files never change as a set. If one has been replaced, the read itself finds out.
                if cached and (cached.layering, cached.generation) == (layering, generation):
                    return cached
                opened = self._opened(self.key(shard), owner.layers(shard, commit), generation, layering)
            elif cached and not cached.layering and cached.is_current(self.storage):
                if owner and cached.stamp and cached.generation != generation:
                    owner.check_read(shard, cached.stamp, commit)
                cached.generation = generation
                return cached
            else:
                key = self.key(shard)
                opened = self._opened(key, [ShardFile.read(self.storage, self.layout, key)], generation)
                if owner:
                    owner.check_read(shard, opened.stamp, commit)
        except FileNotFoundError:
            opened = self._absent(shard, generation)
        except ChunkstoreError:
            raise
        except ValueError as error:
            raise self.damage(shard, str(error)) from None
        self._remember(shard, opened)
        return opened

    def _known(self, shard: Shape) -> OpenShard | None:
        return _open_shards.get((self._identity, shard))

    def _remember(self, shard: Shape, opened: OpenShard) -> None:
        cost = max(_LEAST_COST, 24 * len(opened.addresses)) + _LAYER_COST * len(opened.files[1:])
        _open_shards.put((self._identity, shard), opened, cost)

    def _absent(self, shard: Shape, generation: int) -> OpenShard:
        if self._complete:
            raise self.damage(shard, "it is missing") from None
        return OpenShard(None, None, generation)

    def _opened(self, key: str, files: list[ShardFile], generation: int, layering: str = "") -> OpenShard:
        return OpenShard.of(files, generation, layering)

    def _by_shard(self, chunks: Ints) -> Iterator[tuple[Shape, Ints, Ints]]:
        """Group chunks by shard: yield each shard, the positions in `chunks` that it holds, and their index entries."""
        shards, inner = np.divmod(chunks, self.layout.grid)
        entries = np.ravel_multi_index(tuple(inner.T), self.layout.grid)
        if len(chunks) == 1:
            yield tuple(shards[0].tolist()), np.zeros(1, np.int64), entries
        elif len(chunks):
            numbers = np.ravel_multi_index(tuple(shards.T), tuple(shards.max(axis=0) + 1))
            order = np.lexsort((entries, numbers))
            for start, stop in pairwise(bounds_of_equal(numbers[order]).tolist()):
                places = order[start:stop]
                yield tuple(shards[places[0]].tolist()), places, entries[places]
