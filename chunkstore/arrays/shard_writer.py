"""Replacing shards without losing anyone's write: read, guard, then put if unchanged."""

import itertools
import math
from functools import partial

import numpy as np

from chunkstore.arrays import shard_format
from chunkstore.arrays.chunks import ChunkWriter, Patch, Task
from chunkstore.arrays.shard_reader import ShardReader
from chunkstore.arrays.stamp import ShardOwner, Stamp
from chunkstore.arrays.types import Shape, Values
from chunkstore.storage.base import Bytes, Expect, VersionMismatchError
from chunkstore.storage.retries import PutRetries
from chunkstore.support.threads import run_all, usable_cores

_ENCODED_TOGETHER = 4 << 20


class ShardWriter(ChunkWriter):
    def __init__(self, reader: ShardReader) -> None:
        self._reader, self._layout, self._storage = reader, reader.layout, reader.storage

    def patch(self, shard: Shape, patches: dict[Shape, Patch], guard: Task, appended: range | None = None) -> None:
        layout, key = self._layout, self._reader.key(shard)
        by_entry = {layout.place_of(chunk)[1]: patch for chunk, patch in patches.items()}
        whole = self._encode({entry: patch.values for entry, patch in by_entry.items() if patch.mask is None})
        kept, owner, end = math.prod(layout.grid), self._reader.owner, (shard[0] + 1) * layout.shard[0]
        if appended:
            kept_chunks = -(-(appended.start - shard[0] * layout.shard[0]) // layout.chunk[0])
            kept = min(kept, max(0, kept_chunks) * math.prod(layout.grid[1:]))
        kept = kept if sum(entry < kept for entry in whole) < kept else 0
        retries = PutRetries(self._storage, key)
        while True:
            expect, old, stamp = self._read_old(shard, kept)
            merged = {
                entry: patch.over(self._decode(shard, old.get(entry)))
                for entry, patch in by_entry.items()
                if patch.mask is not None
            }
            chunks = {entry: [stored] for entry, stored in old.items()} | whole | self._encode(merged)
            stamped = shard_format.assemble_shard(layout, chunks)
            guard()
            if owner and stamp:
                self._check_kept(shard, owner, stamp, appended.start if appended else 0)
            # An assignment to a part of a shard cannot tell how many rows it holds, and leaves the stamp as it is.
            if owner and (appended or not kept):
                stamp = owner.stamp(shard, min(appended.stop, end) if appended else end)
            try:
                self._storage.put(key, stamped(stamp), expect=expect)
                return
            except VersionMismatchError:
                retries.refused(expect)
            finally:
                self._reader.forget()

    def _check_kept(self, shard: Shape, owner: ShardOwner, stamp: Stamp, rows: int) -> None:
        try:
            owner.check_kept(shard, stamp, rows)
        except ValueError as error:
            raise self._reader.damage(shard, str(error)) from None

    def _read_old(self, shard: Shape, kept: int) -> tuple[str | Expect, dict[int, Values], Stamp | None]:
        """The shard's version, the stored bytes of its first `kept` entries, checksums and all, and its stamp."""
        storage, key = self._storage, self._reader.key(shard)
        try:
            if not kept:
                return storage.stat(key).version, {}, None
            whole = storage.map(key) or storage.get(key)
            data = np.frombuffer(whole.data, np.uint8)
            index, stamp = shard_format.parse_tail(self._layout, data, len(data))
        except FileNotFoundError:
            if kept:
                raise self._reader.damage(shard, "it is missing") from None
            return Expect.ABSENT, {}, None
        except ValueError as error:
            raise self._reader.damage(shard, str(error)) from None
        spans = enumerate(index[:kept].tolist())
        return whole.version, {entry: data[at : at + size] for entry, (at, size) in spans if at >= 0}, stamp

    def _decode(self, shard: Shape, stored: Values | None) -> Values:
        if stored is None:
            return self._layout.fill
        try:
            return shard_format.decode_chunk(self._layout, stored)
        except ValueError as error:
            raise self._reader.damage(shard, str(error)) from None

    def _encode(self, runs: dict[int, Values]) -> dict[int, list[Bytes]]:
        """Each run is a chunk, or several that follow it along the first axis."""
        layout, stride = self._layout, math.prod(self._layout.grid[1:])

        def encode(firsts: list[int]) -> dict[int, list[Bytes]]:
            chunks: dict[int, list[Bytes]] = {}
            for first in firsts:
                chunks.update(zip(itertools.count(first, stride), shard_format.encode_chunks(layout, runs[first])))
            return chunks

        firsts, largest = list(runs), max((values.nbytes for values in runs.values()), default=1)
        most = max(1, _ENCODED_TOGETHER // largest)
        tasks = [partial(encode, firsts[at : at + most]) for at in range(0, len(firsts), most)]
        groups = run_all(tasks, min(usable_cores(), 8) if layout.compressor else 1)
        return {entry: parts for group in groups for entry, parts in group.items()}
