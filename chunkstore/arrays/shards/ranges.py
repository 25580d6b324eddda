"""Joining the chunks that are wanted from a shard into few ranges of its bytes."""

import sys
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from chunkstore.arrays.shards.shard_format import EMPTY
from chunkstore.arrays.types import Ints

#: Up to this many unwanted bytes between two chunks cost less than another request.
JOINED_GAP = 8 << 10


class Range(NamedTuple):
    start: int
    stop: int
    members: Ints


def cut(whole: Range, index: Ints, size: int) -> list[Range]:
    """The lines of `index` that end within `size` bytes, and the others. A range with only one kind stays whole."""
    starts, lengths = index[whole.members].T
    stops = np.maximum.accumulate(starts + lengths)
    count = int(stops.searchsorted(whole.start + size, "right"))
    if count in (0, len(stops)):
        return [whole]
    first, rest = np.split(whole.members, [count])
    return [Range(whole.start, int(stops[count - 1]), first), Range(int(starts[count]), whole.stop, rest)]


def joined(spans: Ints, longest: int = sys.maxsize, gap: int = JOINED_GAP, taken: Ints | None = None) -> list[Range]:
    """Ranges that cover the lines of an index, but for the empty ones. `members` are the numbers of the lines inside.

    No chunk starts `longest` bytes or more into its range. A range runs on over up to `gap` unwanted bytes, unless one
    of the rising offsets in `taken` is among them.
    """
    members = np.argsort(spans[:, 0], kind="stable")
    members = members[spans[members, 0] != EMPTY]
    starts = spans[members, 0]
    stops = np.maximum.accumulate(starts + spans[members, 1])
    is_apart = starts[1:] > stops[:-1] + gap
    if taken is not None:
        is_apart |= taken.searchsorted(stops[:-1]) < taken.searchsorted(starts[1:])
    ranges = []
    for first, end in pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(members)]):
        while first < end:
            start = int(starts[first])
            after = min(end, int(starts.searchsorted(min(start + longest, sys.maxsize))))
            ranges.append(Range(start, int(stops[after - 1]), members[first:after]))
            first = after
    return ranges
