from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from chunkstore.arrays.shards.ranges import JOINED_GAP, joined
from chunkstore.arrays.shards.shard_format import EMPTY

SPANS = st.lists(st.tuples(st.integers(0, 99_000), st.integers(1, 20_000)) | st.just((EMPTY, EMPTY)), max_size=12)


@given(SPANS, st.integers(1, 120_000))
def test_each_stored_chunk_lies_in_one_range_and_ranges_are_apart_or_long(spans, longest):
    ranges = joined(np.array(spans, np.int64).reshape(-1, 2), longest)
    stored = [number for number, (offset, _) in enumerate(spans) if offset != EMPTY]
    assert sorted(member for one in ranges for member in one.members) == stored
    for start, stop, members in ranges:
        for offset, size in (spans[member] for member in members):
            assert start <= offset < start + longest
            assert offset + size <= stop
    for one, other in pairwise(ranges):
        assert other.start > one.stop + JOINED_GAP or other.start >= one.start + longest


def test_a_wide_gap_is_not_fetched():
    spans = np.array([[JOINED_GAP + 21, 5], [0, 10], [10, 10]])
    assert [one[:2] for one in joined(spans)] == [(0, 20), (JOINED_GAP + 21, JOINED_GAP + 26)]
