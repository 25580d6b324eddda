"""One version of a file in the shard format, and several such files laid over one another."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shards import shard_format
from chunkstore.arrays.shards.ranges import joined
from chunkstore.arrays.shards.shard_format import EMPTY
from chunkstore.arrays.shards.stamp import Stamp
from chunkstore.arrays.types import Ints, Values
from chunkstore.storage import mapping
from chunkstore.storage.base import Blob, Bytes, Storage

#: In an overlay, this marks a chunk that was reset to the fill value. An empty entry there means no change.
BLANK: Values = np.zeros(0, np.uint8)


@dataclass(frozen=True, eq=False)
class ShardFile:
    """A shard file's index and stamp. `data` is the whole file, if it is mapped.

    `mark` is a hash that tells its versions apart on servers whose own versions are too coarse.
    """

    key: str
    version: str
    mark: bytes
    index: Ints
    stamp: Stamp | None
    data: Values | None
    is_current: Callable[[], bool] | None = None

    @classmethod
    def read(cls, storage: Storage, layout: Layout, key: str) -> "ShardFile":
        """Read its index and stamp. Damage is a ValueError."""
        wanted = shard_format.tail_size(layout)
        if not storage.remote and (mapped := storage.map(key)):
            data, size = mapped.data, len(mapped.data)
            # Ask for just the index. A page fault would read megabytes around it.
            mapping.start_reading(data.ctypes.data + max(0, size - wanted), min(size, wanted))
            return cls(key, mapped.version, b"", *shard_format.parse_tail(layout, data, size), data, mapped.is_current)
        return cls.of_tail(layout, key, storage.get(key, -wanted) if layout.indexed else Blob(b"", *storage.stat(key)))

    @classmethod
    def of_tail(cls, layout: Layout, key: str, tail: Blob) -> "ShardFile":
        index, stamp = shard_format.parse_tail(layout, np.frombuffer(tail.data, np.uint8), tail.size)
        mark = hashlib.sha256(f"{tail.version} {tail.size} ".encode() + tail.data).digest()
        return cls(key, tail.version, mark, index, stamp, None)

    @classmethod
    def read_whole(cls, storage: Storage, layout: Layout, key: str) -> "ShardFile":
        whole = storage.map(key) or storage.get(key)
        data = np.frombuffer(whole.data, np.uint8)
        return cls(key, whole.version, b"", *shard_format.parse_tail(layout, data, len(data)), data)

    @property
    def entries(self) -> list[int]:
        """Those that are not empty."""
        return np.flatnonzero(self.index[:, 0] != EMPTY).tolist()

    def chunks(self, storage: Storage, entries: Iterable[int] | None = None) -> dict[int, Values]:
        """The stored bytes, unchecked, of those entries that are not empty. VersionMismatchError if it was replaced."""
        wanted = self.entries if entries is None else sorted(set(entries).intersection(self.entries))
        spans = self.index[wanted]
        if self.data is not None:
            return {entry: self.data[at : at + size] for entry, (at, size) in zip(wanted, spans.tolist(), strict=True)}
        found, filled = dict.fromkeys(wanted, BLANK), np.flatnonzero(spans[:, 1])
        for start, stop, members in joined(spans[filled]) if len(filled) else ():
            data = np.frombuffer(storage.get(self.key, start, stop, version=self.version).data, np.uint8)
            for member in filled[members].tolist():
                at, size = spans[member].tolist()
                found[wanted[member]] = data[at - start : at - start + size]
        return found


def overlaid(files: Sequence[ShardFile]) -> tuple[Ints, Ints]:
    """Merge the indexes of overlaid files, where later ones win. Return it, and which file holds each chunk."""
    index, holders = files[0].index.copy(), np.zeros(len(files[0].index), np.int64)
    for number, file in enumerate(files[1:], 1):
        entries = file.entries
        index[entries], holders[entries] = file.index[entries], number
    index[index[:, 1] == 0] = EMPTY
    return index, holders


def overlaid_chunks(storage: Storage, files: Sequence[ShardFile], entries: Iterable[int]) -> dict[int, Values]:
    """The stored bytes of those entries in overlaid files, with BLANK for a chunk of the fill value."""
    found: dict[int, Values] = {}
    wanted = set(entries)
    for file in reversed(files):
        if len(found) < len(wanted):
            found |= file.chunks(storage, wanted.difference(found))
    return dict.fromkeys(wanted, BLANK) | found


def shard_bytes(layout: Layout, chunks: Mapping[int, Values], stamp: Stamp) -> list[Bytes]:
    """The parts of a file that holds these stored chunks."""
    return shard_format.assemble_shard(layout, {entry: [stored] for entry, stored in chunks.items()})(stamp)
