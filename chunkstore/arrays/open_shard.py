"""One version of a shard, and what is remembered of it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shard_copy import ShardCopy
from chunkstore.arrays.shard_format import EMPTY
from chunkstore.arrays.stamp import Stamp
from chunkstore.arrays.types import Ints, Values
from chunkstore.support.lru import LruCache

_DECODED_BYTES = 32 << 20


@dataclass
class DecodedChunks:
    """Room for all of a shard's chunks, of which only those marked `known` take memory."""

    chunks: Values
    known: Values


_decoded: LruCache[DecodedChunks] = LruCache(_DECODED_BYTES)


@dataclass
class OpenShard:
    """`index` is None for an absent shard, and `data` for one that is not mapped."""

    version: str | None
    index: Ints | None
    data: Values | None
    generation: int
    copy: ShardCopy | None = None
    stamp: Stamp | None = None
    checked: Values = field(init=False)

    def __post_init__(self) -> None:
        self.checked = np.zeros(0, bool) if self.index is None else self.index[:, 0] == EMPTY
        self._token = object()  # a key that, unlike the shard, keeps no map alive

    @cached_property
    def address(self) -> int:
        return 0 if self.data is None else self.data.ctypes.data

    def decoded(self, layout: Layout) -> DecodedChunks | None:
        """This version's chunks, as far as they are still kept. None for a shard that is too large to keep."""
        kept, count = _decoded.get(self._token), len(self.checked)
        if kept is None and count * layout.chunk_bytes <= _DECODED_BYTES:
            kept = DecodedChunks(np.empty((count, *layout.chunk), layout.dtype), np.zeros(count, bool))
            _decoded.put(self._token, kept, kept.chunks.nbytes)
        return kept
