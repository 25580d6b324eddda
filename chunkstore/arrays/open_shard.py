"""One version of a shard, and what is remembered of it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from chunkstore.arrays.shard_copy import ShardCopy
from chunkstore.arrays.shard_format import EMPTY
from chunkstore.arrays.stamp import Stamp
from chunkstore.arrays.types import Ints, Values


@dataclass
class OpenShard:
    """`index` is None for an absent shard, and `data` for one that is not mapped."""

    version: str | None
    index: Ints | None
    data: Values | None
    generation: int
    copy: ShardCopy | None = None
    stamp: Stamp | None = None
    #: Of each mapped chunk that has passed its check. It is 0 until then, and EMPTY for one that was never written.
    addresses: Ints = field(init=False)

    def __post_init__(self) -> None:
        self.addresses = np.zeros(0, np.int64) if self.index is None else np.where(self.index[:, 0] == EMPTY, EMPTY, 0)

    @cached_property
    def address(self) -> int:
        return 0 if self.data is None else self.data.ctypes.data
