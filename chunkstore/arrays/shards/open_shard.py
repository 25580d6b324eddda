"""An opened version of a shard, with its index and which of its chunks have been checked."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from chunkstore.arrays.shards.shard_copy import ShardCopy
from chunkstore.arrays.shards.shard_file import ShardFile, overlaid
from chunkstore.arrays.shards.shard_format import EMPTY
from chunkstore.arrays.shards.stamp import Stamp
from chunkstore.arrays.types import Ints, Values
from chunkstore.kernel.memory import address_of, memory_at
from chunkstore.storage.base import Storage

_FILES_APART = 1 << 40  # the offset between overlaid files, so large that no byte range spans two
_keys = itertools.count(step=1 << 32)


@dataclass
class OpenShard:
    """An opened shard. `index` is None if it is absent, and `data` is None if it is not memory-mapped.

    With a history it may be several overlaid files, which are addressed as one file with gaps between them.
    """

    index: Ints | None
    data: Values | None
    generation: int
    #: The key and the version of each file.
    files: Sequence[tuple[str, str]] = ()
    stamp: Stamp | None = None
    #: What the owner's `layering` was when it was opened.
    layering: str = ""
    copy: ShardCopy | None = None
    quick_check: Callable[[], bool] | None = None
    #: The address of each mapped chunk: 0 until it has passed its checksum, and EMPTY if it was never written.
    addresses: Ints = field(init=False)
    #: Added to an entry, it names that chunk of this version among all that the process has opened.
    key: int = field(init=False, default_factory=lambda: next(_keys))

    def __post_init__(self) -> None:
        self.addresses = np.zeros(0, np.int64) if self.index is None else np.where(self.index[:, 0] == EMPTY, EMPTY, 0)

    @classmethod
    def of(cls, files: Sequence[ShardFile], generation: int, layering: str = "") -> "OpenShard":
        if not layering:
            [file] = files
            return cls(
                file.index, file.data, generation, [(file.key, file.version)], file.stamp, quick_check=file.is_current
            )
        index, holders = overlaid(files)
        is_filled = index[:, 0] != EMPTY
        used, numbers = np.unique(holders[is_filled], return_inverse=True)
        files = [files[number] for number in used.tolist()] or files[:1]
        maps, data = [file.data for file in files if file.data is not None], None
        starts = np.arange(len(files)) * _FILES_APART
        if len(maps) == len(files):
            lowest = min(map(address_of, maps))
            starts = np.array([address_of(one) - lowest for one in maps])
            data = memory_at(lowest, max(address_of(one) + len(one) for one in maps) - lowest, maps)
        index[is_filled, 0] += starts[numbers]
        return cls(index, data, generation, [(file.key, file.version) for file in files], None, layering)

    @cached_property
    def address(self) -> int:
        return 0 if self.data is None else self.data.ctypes.data

    def is_current(self, storage: Storage) -> bool:
        """Whether this is one file, and the storage still holds this version of it."""
        if self.quick_check:
            return self.quick_check()
        return bool(self.files) and storage.stat(self.files[0][0]).version == self.files[0][1]

    def source(self, start: int, stop: int) -> tuple[str, int, int, str]:
        """Where to fetch a range of a shard that is not mapped: a key, the range there, and the version."""
        number, inside = divmod(start, _FILES_APART)
        key, version = self.files[number]
        return key, inside, inside + stop - start, version
