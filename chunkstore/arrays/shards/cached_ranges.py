"""The names of files in the disk cache, which say what ranges of a shard each holds, end to end.

A name is hex numbers joined by dashes: the shard's version, the start and stop of the first range, the gap before each
further range and its length, and perhaps one more number that is not about ranges.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from chunkstore.arrays.types import Ints

#: More ranges might not fit in a file's name.
MOST_RANGES = 8
#: The key of no file.
NO_FILE = -1

_NAME = re.compile(r"\w+((?:-[0-9a-f]{1,15}-[0-9a-f]{1,15})+)(?:-\w+)?\.\w+")


class CachedRange(NamedTuple):
    """A shard's bytes from `start` to `stop`, which lie at `offset` in a file. `key` stands for that file in arrays."""

    start: int
    stop: int
    offset: int
    key: int
    file: str


def name_of(version: str, ranges: Sequence[tuple[int, int]]) -> str:
    """For rising ranges that do not overlap."""
    start, *edges = (edge for span in ranges for edge in span)
    numbers = [start, edges[0], *(after - before for before, after in pairwise(edges))]
    return "-".join([version, *(f"{number:x}" for number in numbers)])


@lru_cache(1 << 14)
def ranges_in(file: str) -> tuple[CachedRange, ...]:
    """What a file's name says that it holds, which is nothing if the name is of another form."""
    found = _NAME.fullmatch(file)
    if not found:
        return ()
    first, *steps = (int(number, 16) for number in found[1][1:].split("-"))
    edges, ranges, offset = [first, *accumulate(steps)], [], 0
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        ranges.append(CachedRange(start, stop, offset, abs(hash(file)) >> 1, file))
        offset += stop - start
    return tuple(ranges)


def overlaps(file: str, ranges: Sequence[tuple[int, int]]) -> bool:
    return any(held.start < stop and start < held.stop for held in ranges_in(file) for start, stop in ranges)


class RangeListing:
    """The ranges in some files. They rise in both start and stop, so the last to start before a chunk may hold it."""

    def __init__(self, files: Iterable[str] = ()) -> None:
        self.files = frozenset(files)
        self.ranges: list[CachedRange] = []
        for one in sorted(one for file in self.files for one in ranges_in(file)):
            if not self.ranges or one.stop > self.ranges[-1].stop:
                self.ranges.append(one)
        # A last line that holds nothing is what the number -1 picks.
        table = np.array([*(one[:4] for one in self.ranges), (0, -1, 0, NO_FILE)], np.int64)
        self.starts: Ints = table[:-1, 0].copy()
        self.keys: Ints = table[:, 3]
        #: What to add to a chunk's offset in the shard to get its offset in the file.
        self.shifts: Ints = table[:, 2] - table[:, 0]
        self._stops = table[:, 1]

    def holders(self, spans: Ints) -> Ints:
        """For each chunk's (offset, length), the number of the range that holds it, or -1."""
        numbers = self.starts.searchsorted(spans[:, 0], "right") - 1
        return np.where(self._stops[numbers] >= spans[:, 0] + spans[:, 1], numbers, -1)

    def files_of(self, holders: Ints) -> set[str]:
        return {self.ranges[number].file for number in set(holders.tolist()) - {-1}}
