"""Reading chunks out of shards, each from one version of its shard."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from chunkstore.arrays import shard_format
from chunkstore.arrays.chunks import (
    TINY_CHUNK,
    Decode,
    Into,
    Located,
    Spread,
    Task,
    Use,
    in_turn,
)
from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.open_shard import OpenShard
from chunkstore.arrays.ranges import joined
from chunkstore.arrays.runs import distinct
from chunkstore.arrays.shard_format import EMPTY
from chunkstore.arrays.shard_opener import ShardOpener
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.errors import ConflictError
from chunkstore.storage import mapping
from chunkstore.storage.base import VersionMismatchError

_TASK_BYTES = 4 << 20
_ATTEMPTS = 50


class ShardReader(ShardOpener):
    def tasks(self, chunks: Ints, use: Use, into: Into | None = None) -> list[Task]:
        tasks: list[Task] = [partial(self._read, *part, use, into) for part in self._parts(chunks)]
        return in_turn(tasks) if self.layout.chunk_bytes <= TINY_CHUNK and not self.remote else tasks

    def read_one(self, chunk: Shape, use: Use) -> None:
        shard, entry = self.layout.place_of(chunk)
        opened = None if self.remote else self.open(shard)
        if opened is None or opened.data is None or opened.index is None or opened.index[entry, 0] == EMPTY:
            self._read(shard, np.zeros(1, np.int64), np.array([entry]), use, None)
            return
        offset, size = opened.index[entry].tolist()
        if not opened.checked[entry]:
            mapping.finish_reading(opened.address + offset, size)
            self._check_one(shard, opened, entry)
        use(0, self._decoded(shard, opened.data[offset : offset + size]))

    def fetch(self, chunks: Ints, spread: Spread) -> Decode | None:
        layout = self.layout
        found: dict[int, Values | None] = {}
        if not (layout.compressor and layout.checksum):
            return None
        decompress = self._decompress

        def fetch(shard: Shape, places: Ints, entries: Ints) -> None:
            found.update(zip(places.tolist(), self._stored(shard, entries), strict=True))

        def decode(places: Sequence[int], out: Values) -> None:
            for place, memory in zip(places, raw_bytes(out).reshape(-1, layout.chunk_bytes), strict=True):
                if (stored := found[place]) is None:
                    memory.view(layout.dtype)[...] = self.fill
                    continue
                try:
                    decompress(stored, memory)
                except ValueError as error:
                    raise self.damage(layout.place_of(tuple(chunks[place].tolist()))[0], str(error)) from None

        spread([partial(fetch, *part) for part in self._parts(chunks)])
        return decode

    def fetch_unchecked(self, chunks: Ints, spread: Spread) -> Decode | None:
        size, tasks = self.layout.chunk_bytes, []
        homes: dict[int, tuple[Shape, OpenShard, int, Values]] = {}
        if self.layout.compressor or self.remote:
            return None
        shards = [(shard, self.open(shard), places, entries) for shard, places, entries in self._by_shard(chunks)]
        if all(opened.index is None or opened.checked[entries].all() for _, opened, _, entries in shards):
            return None
        for shard, opened, places, entries in shards:
            if opened.index is None or opened.data is None or (opened.index[entries, 1] < size).any():
                return None
            offsets, sizes = opened.index[entries].T
            for place, entry, offset in zip(places.tolist(), entries.tolist(), offsets.tolist(), strict=True):
                homes[place] = shard, opened, entry, opened.data[offset : offset + size]
            tasks.append(partial(mapping.read_if_absent, offsets + opened.address, sizes))

        def copy(places: Sequence[int], out: Values) -> None:
            for place, memory in zip(places, raw_bytes(out).reshape(-1, size), strict=True):
                shard, opened, entry, values = homes[place]
                memory[:] = values
                self._check_one(shard, opened, entry)

        spread(tasks)
        return copy

    def _parts(self, chunks: Ints) -> Iterator[tuple[Shape, Ints, Ints]]:
        """As `_by_shard`, in parts of the size of one task."""
        most = max(1, _TASK_BYTES // self.layout.chunk_bytes)
        for shard, places, entries in self._by_shard(chunks):
            for start, stop in pairwise(self._stretches(shard, entries)):
                for at in range(start, stop, most):
                    part = slice(at, min(at + most, stop))
                    yield shard, places[part], entries[part]

    def locate(self, chunks: Ints, spread: Spread) -> Located | None:
        if self.layout.compressor:
            return None
        located, tasks = Located(np.empty(len(chunks), np.int64), []), []
        most = max(1, 2 * _TASK_BYTES // self.layout.chunk_bytes)
        for shard, places, entries in self._by_shard(chunks):
            opened = self.open(shard)
            if opened.index is None or opened.data is None:
                return None
            offsets = opened.index[entries, 0]
            located.addresses[places] = offsets + opened.address
            located.owners.append(opened.data)
            if offsets.min() == EMPTY:
                located.addresses[places[offsets == EMPTY]] = self._blank.ctypes.data
                located.owners.append(self._blank)
            if len(new := entries[~opened.checked[entries]]):
                new = distinct(new)
                tasks += [partial(self._check, shard, opened, new[at : at + most]) for at in range(0, len(new), most)]
        spread(tasks)
        return located

    def locate_decoded(self, chunks: Ints) -> Located | None:
        layout = self.layout
        if not layout.compressor or layout.chunk_bytes > TINY_CHUNK or not self.is_mapped(tuple(chunks[0].tolist())):
            return None
        located = Located(np.empty(len(chunks), np.int64), [])
        for shard, places, entries in self._by_shard(chunks):
            if (opened := self.open(shard)).index is None or not (kept := opened.decoded(layout)):
                return None
            if len(new := distinct(entries[~kept.known[entries]])):
                self._read(shard, new, new, kept.chunks.__setitem__, None)
                kept.known[new] = True
            located.addresses[places] = kept.chunks.ctypes.data + entries * layout.chunk_bytes
            located.owners.append(kept.chunks)
        return located

    def _stretches(self, shard: Shape, entries: Ints) -> list[int]:
        """Where to cut a shard's entries so that no task spans a cut."""
        return [0, len(entries)]

    def _read(self, shard: Shape, places: Ints, entries: Ints, use: Use, into: Into | None) -> None:
        size = self.layout.chunk_bytes
        offsets = into.offsets[places].tolist() if into and self.layout.compressor else [-1] * len(places)
        for place, offset, stored in zip(places.tolist(), offsets, self._stored(shard, entries), strict=True):
            if stored is None:
                use(place, np.broadcast_to(self.fill, self.chunk))
            elif into is None or offset < 0:
                use(place, self._decoded(shard, stored))
            else:
                try:
                    self._decompress(stored, into.memory[offset : offset + size])
                except ValueError as error:
                    raise self.damage(shard, str(error)) from None

    def _decoded(self, shard: Shape, stored: Values) -> Values:
        try:
            return shard_format.decode_chunk(self.layout, stored)
        except ValueError as error:
            raise self.damage(shard, str(error)) from None

    @cached_property
    def _decompress(self) -> Callable[[Values, Values], None]:
        return shard_format.decompressor(self.layout)

    def _stored(self, shard: Shape, entries: Ints) -> list[Values | None]:
        """The checked bytes of each entry, or None for an empty one."""
        opened = None
        for _ in range(_ATTEMPTS):
            opened = self.open(shard, stale=opened)
            if opened.index is None:
                return [None] * len(entries)
            spans, data = opened.index[entries].tolist(), opened.data
            if data is not None:
                self._check(shard, opened, entries[~opened.checked[entries]])
                return [None if offset == EMPTY else data[offset : offset + size] for offset, size in spans]
            try:
                return self._fetch(shard, opened, entries)
            except (VersionMismatchError, FileNotFoundError):
                continue
        raise ConflictError(f"{self.storage.url(self.key(shard))} was replaced during each of {_ATTEMPTS} reads.")

    def _fetch(self, shard: Shape, opened: OpenShard, entries: Ints) -> list[Values | None]:
        assert opened.index is not None
        spans = opened.index[entries]
        found: list[Values | None] = [None] * len(entries)
        for start, stop, members in joined(spans):
            data = np.frombuffer(self._get(shard, opened, start, stop), np.uint8)
            for member, (offset, size) in zip(members.tolist(), spans[members].tolist(), strict=True):
                found[member] = self._checked(shard, data[offset - start : offset - start + size])
        return found

    def _get(self, shard: Shape, opened: OpenShard, start: int, stop: int) -> bytes:
        return self.storage.get(self.key(shard), start, stop, version=opened.version).data

    def _check(self, shard: Shape, opened: OpenShard, entries: Ints) -> None:
        """Check mapped chunks on their first touch."""
        if not len(entries) or opened.index is None or opened.data is None:
            return
        try:
            shard_format.check_mapped(self.layout, opened.data, *opened.index[entries].T)
        except ValueError as error:
            raise self.damage(shard, str(error)) from None
        opened.checked[entries] = True

    def _check_one(self, shard: Shape, opened: OpenShard, entry: int) -> None:
        """The same for one that is in memory already, with none of the planning."""
        if opened.index is not None and opened.data is not None and not opened.checked[entry]:
            offset, size = opened.index[entry].tolist()
            self._checked(shard, opened.data[offset : offset + size])
            opened.checked[entry] = True

    def _checked(self, shard: Shape, stored: Values) -> Values:
        try:
            shard_format.check_chunk(self.layout, stored)
        except ValueError as error:
            raise self.damage(shard, str(error)) from None
        return stored

    @cached_property
    def _blank(self) -> Values:
        return np.full(self.chunk, self.fill)
