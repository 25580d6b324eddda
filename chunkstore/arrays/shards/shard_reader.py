"""Reading chunks out of shards, each from one version of its shard."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from chunkstore.arrays.chunks import Decode, Into, Located, Spread, StoredChunks, Task, Use
from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.shards.open_shard import OpenShard
from chunkstore.arrays.shards.ranges import joined
from chunkstore.arrays.shards.recent_chunks import LARGEST_CHUNK, LONGEST_READ, RecentChunk, keep_chunk, recent_chunk
from chunkstore.arrays.shards.shard_format import EMPTY, check_mapped
from chunkstore.arrays.shards.shard_opener import ShardOpener
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.errors import ConflictError
from chunkstore.kernel.checking import check_and_decode
from chunkstore.kernel.memory import address_of
from chunkstore.storage import mapping
from chunkstore.storage.base import VersionMismatchError
from chunkstore.support.threads import run_all

_TASK_BYTES = 4 << 20
_TINY_CHUNK = 8 << 10  # below this size, threads spend longer passing the GIL than decoding
_ATTEMPTS = 50


class ShardReader(ShardOpener):
    @cached_property
    def is_raw(self) -> bool:  # type: ignore[override]
        return self.layout.compressor is None

    def tasks(self, chunks: Ints, use: Use, into: Into | None = None) -> list[Task]:
        return self._for_threads([partial(self._read, *part, use, into) for part in self._parts(chunks)])

    def locate(self, numbers: Ints, spread: Spread) -> Located | None:
        shards = [(shard, self.open(shard), entries) for shard, entries in self._along_rows(numbers)]
        owners = [opened.data for _, opened, _ in shards if opened.data is not None]
        if len(owners) < len(shards):
            return None
        addresses = np.concatenate([opened.addresses[entries] for _, opened, entries in shards])
        if not addresses.all():
            most = max(1, _TASK_BYTES // self.layout.chunk_bytes)
            unchecked = [(shard, opened, entries[opened.addresses[entries] == 0]) for shard, opened, entries in shards]
            spread(
                [
                    partial(self._check, shard, opened, entries[at : at + most])
                    for shard, opened, entries in unchecked
                    for at in range(0, len(entries), most)
                ]
            )
            addresses = np.concatenate([opened.addresses[entries] for _, opened, entries in shards])
        if addresses.min() == EMPTY:
            addresses[addresses == EMPTY] = address_of(self._blank)
            owners.append(self._blank)
        return Located(addresses, owners)

    def locate_one(self, number: int) -> tuple[int, object] | None:
        count, stride, across = self._row_grid
        opened, entry = self._current(shard := (number // count, *across)), number % count * stride
        if opened is None:
            return None
        if (self.remote or not self.is_raw) and (recent := recent_chunk(opened.key + entry)):
            return recent
        if opened.data is None or opened.index is None or (address := opened.addresses.item(entry)) == EMPTY:
            return None
        if address and self.is_raw:
            return address, opened
        spans = opened.index[entry : entry + 1]
        if not address:
            mapping.start_reading(address := opened.address + spans.item(0), spans.item(1))
            self._check_and_decode(shard, opened.data, spans, None)
            opened.addresses[entry] = address
        if self.is_raw:
            return address, opened
        values = np.empty(self.layout.chunk_bytes, np.uint8)
        self._check_and_decode(shard, opened.data, spans, [values])
        is_kept = self.chunk[0] > 1 and values.nbytes <= LARGEST_CHUNK
        return keep_chunk(opened.key + entry, values) if is_kept else (address_of(values), values)

    def locate_recent(self, chunks: Ints, is_sparse: bool) -> Located | None:
        size, count = self.layout.chunk_bytes, len(chunks)
        if count * size > (LARGEST_CHUNK if count == 1 else LONGEST_READ):
            return None
        # From a local disk, many long chunks are decoded sooner into memory that is used again at once.
        if not (self.remote or (is_sparse and not self.is_raw and (count == 1 or size <= _TINY_CHUNK))):
            return None
        found: list[RecentChunk | None] = [None] * count
        for shard, places, entries in self._by_shard(chunks):
            if opened := self._current(shard):
                for place, key in zip(places.tolist(), (entries + opened.key).tolist(), strict=True):
                    found[place] = recent_chunk(key)
        if None in found:
            new = np.array([place for place, chunk in enumerate(found) if chunk is None])
            parts = self._parts(chunks[new])
            tasks: list[Task] = [partial(self._keep, shard, new[at], entries, found) for shard, at, entries in parts]
            self.spread(self._for_threads(tasks))
        blank = (address_of(self._blank), self._blank) if None in found else None
        addresses, owners = zip(*(chunk or blank for chunk in found), strict=True)
        return Located(np.array(addresses), list(owners))

    def checked(self, chunks: Ints, spread: Spread) -> Decode | None:
        found: dict[int, tuple[Shape, Values, Ints]] = {}

        def fetch(shard: Shape, places: Ints, entries: Ints) -> None:
            for members, data, spans in self._stored(shard, entries)[1]:
                found.update(
                    zip(places[members].tolist(), ((shard, data, span) for span in spans[:, None]), strict=True)
                )

        def decode(places: Ints, out: Values) -> None:
            for place, memory in zip(places.tolist(), raw_bytes(out).reshape(-1, self.layout.chunk_bytes), strict=True):
                if place in found:
                    self._check_and_decode(*found[place], [memory])
                else:
                    memory.view(self.layout.dtype)[...] = self.fill

        if self.is_raw or not self.layout.checksum:
            return None
        spread([partial(fetch, *part) for part in self._parts(chunks)])
        return decode

    @cached_property
    def _row_grid(self) -> tuple[int, int, Shape]:
        """For chunks of whole rows: how many a shard has, their step in its index, and the other coordinates."""
        count, *others = self.layout.grid
        return count, math.prod(others), (0,) * len(others)

    def _current(self, shard: Shape) -> OpenShard | None:
        """The version to read, if that can be told with no request."""
        return self.open(shard)

    def _for_threads(self, tasks: list[Task]) -> list[Task]:
        is_tiny = self.layout.chunk_bytes <= _TINY_CHUNK and not (self.is_raw or self.remote)
        return [partial(run_all, tasks, 1)] if is_tiny and len(tasks) > 1 else tasks

    def _along_rows(self, numbers: Ints) -> list[tuple[Shape, Ints]]:
        """Group rising chunks of whole rows by shard, with their index entries."""
        count, stride, across = self._row_grid
        shards = numbers // count
        entries, bounds = (numbers - shards * count) * stride, bounds_of_equal(shards).tolist()
        return [((shards.item(start), *across), entries[start:stop]) for start, stop in pairwise(bounds)]

    def _parts(self, chunks: Ints) -> Iterator[tuple[Shape, Ints, Ints]]:
        """Group chunks by shard, and split the groups into pieces of one task each."""
        most = max(1, _TASK_BYTES // self.layout.chunk_bytes)
        for shard, places, entries in self._by_shard(chunks):
            for start, stop in pairwise(self._stretches(shard, entries)):
                for at in range(start, stop, most):
                    part = slice(at, min(at + most, stop))
                    yield shard, places[part], entries[part]

    def _stretches(self, shard: Shape, entries: Ints) -> list[int]:
        """Where to cut a shard's entries so that no task spans a cut."""
        return [0, len(entries)]

    def _read(self, shard: Shape, places: Ints, entries: Ints, use: Use, into: Into | None) -> None:
        size = self.layout.chunk_bytes
        addresses, owners = np.full(len(places), EMPTY), []
        offsets = into.offsets[places] if into else addresses.copy()
        for members, data, spans in self._stored(shard, entries)[1]:
            if self.is_raw:
                addresses[members] = address_of(data) + spans[:, 0]
                owners.append(data)
                continue
            is_placed = offsets[members] >= 0
            scratch = np.empty((len(members) - np.count_nonzero(is_placed), size), np.uint8)
            spare, memory = iter(scratch), into.memory if into else scratch
            outs = [next(spare) if at < 0 else memory[at : at + size] for at in offsets[members].tolist()]
            self._check_and_decode(shard, data, spans, outs)
            addresses[members] = 0
            addresses[members[~is_placed]] = address_of(scratch) + size * np.arange(len(scratch))
            owners.append(scratch)
        if addresses.min() == EMPTY:
            addresses[addresses == EMPTY] = address_of(self._blank)
            owners.append(self._blank)
        if len(left := addresses.nonzero()[0]):
            use(places[left], Located(addresses[left], owners))

    def _keep(self, shard: Shape, places: Ints, entries: Ints, found: list[RecentChunk | None]) -> None:
        """Read those entries into the recent chunks, and into their places in `found`, but for the empty ones."""
        (opened, stored), size = self._stored(shard, entries), self.layout.chunk_bytes
        for members, data, spans in stored:
            if self.is_raw:
                chunks = [data[at : at + size].copy() for at in spans[:, 0].tolist()]
            else:
                chunks = [np.empty(size, np.uint8) for _ in range(len(members))]
                self._check_and_decode(shard, data, spans, chunks)
            for place, entry, values in zip(places[members].tolist(), entries[members].tolist(), chunks, strict=True):
                found[place] = keep_chunk(opened.key + entry, values)

    def _stored(self, shard: Shape, entries: Ints) -> tuple[OpenShard, list[StoredChunks]]:
        """The version that was read, and its checked bytes for those entries, but for the empty ones."""
        opened = None
        for _ in range(_ATTEMPTS):
            opened = self.open(shard, stale=opened)
            if opened.index is None:
                return opened, []
            if opened.data is not None:
                self._check(shard, opened, entries[opened.addresses[entries] == 0])
                members = (opened.index[entries, 0] != EMPTY).nonzero()[0]
                return opened, [StoredChunks(members, opened.data, opened.index[entries[members]])]
            try:
                return opened, self._fetch(shard, opened, entries)
            except (VersionMismatchError, FileNotFoundError):
                continue
        raise ConflictError(f"{self.storage.url(self.key(shard))} was replaced during each of {_ATTEMPTS} reads.")

    def _fetch(self, shard: Shape, opened: OpenShard, entries: Ints) -> list[StoredChunks]:
        assert opened.index is not None
        spans = opened.index[entries]
        found = []
        for start, stop, members in joined(spans):
            key, first, end, version = opened.source(start, stop)
            data = self.storage.get(key, first, end, version=version).data
            found.append(self._checked(shard, members, data, spans[members] - (start, 0)))
        return found

    def _check(self, shard: Shape, opened: OpenShard, entries: Ints) -> None:
        """Check mapped chunks on their first touch, and note their addresses."""
        if not len(entries) or opened.index is None or opened.data is None:
            return
        spans = opened.index[entries]
        try:
            check_mapped(self.layout, opened.data, spans)
        except ValueError as error:
            raise self.damage(shard, str(error)) from None
        opened.addresses[entries] = spans[:, 0] + opened.address

    def _checked(self, shard: Shape, members: Ints, fetched: bytes, spans: Ints) -> StoredChunks:
        data = np.frombuffer(fetched, np.uint8)
        self._check_and_decode(shard, data, spans, None)
        return StoredChunks(members, data, spans)

    def _check_and_decode(self, shard: Shape, data: Values, spans: Ints, into: Sequence[Values] | None) -> None:
        """With no `into`, check the chunks. With it, decode those that have been checked."""
        try:
            check_and_decode(data, spans, self.layout.encoding, into or (), is_checked=into is not None)
        except ValueError as error:
            raise self.damage(shard, str(error)) from None

    @cached_property
    def _blank(self) -> Values:
        return np.full(self.chunk, self.fill)
