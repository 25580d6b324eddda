"""The decoded chunks that small reads have used lately, since their other rows are often wanted next.

A chunk is kept under the `key` of its OpenShard plus its entry, so it serves only that version of the shard.
"""

from typing import TypeAlias

from chunkstore.arrays.types import Values
from chunkstore.kernel.memory import address_of
from chunkstore.support.lru import LruCache

#: The address of a chunk's values, and the array that holds them.
RecentChunk: TypeAlias = tuple[int, Values]

_CAPACITY = 64 << 20  # for the whole process
_ENTRY_BYTES = 512  # about what Python needs to keep one
#: A longer read, unless it is of one chunk, would only push out what others need.
LONGEST_READ = _CAPACITY // 4
LARGEST_CHUNK = _CAPACITY // 2

_recent: LruCache[RecentChunk] = LruCache(_CAPACITY)
recent_chunk = _recent.get


def keep_chunk(key: int, values: Values) -> RecentChunk:
    """`values` must own their memory, and never change."""
    _recent.put(key, chunk := (address_of(values), values), values.nbytes + _ENTRY_BYTES)
    return chunk
