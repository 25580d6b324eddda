"""The names that say what a file in the cache holds."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore.arrays.shards.cached_ranges import MOST_RANGES, RangeListing, name_of, ranges_in

VERSION = "ab" * 12


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 1 << 44), st.integers(1, 1 << 30)), min_size=1, max_size=MOST_RANGES))
def test_a_name_fits_a_file_system_and_finds_each_range_in_its_file(gaps_and_lengths):
    spans = np.cumsum(gaps_and_lengths).reshape(-1, 2)
    lengths = spans[:, 1] - spans[:, 0]
    for ending in (".piece", "-0123abcd.piece", "-0123456789.partial"):
        file = name_of(VERSION, spans.tolist()) + ending
        assert len(file) <= 255
        listing = RangeListing([file])
        holders = listing.holders(np.column_stack([spans[:, 0], lengths]))
        assert (spans[:, 0] + listing.shifts[holders]).tolist() == (lengths.cumsum() - lengths).tolist()
        assert (listing.holders(np.column_stack([spans[:, 0], lengths + 1])) == -1).all()


def test_pieces_that_the_first_release_left_are_understood_and_other_files_hold_nothing():
    for file in (f"{VERSION}-10-2f.piece", f"{VERSION}-10-2f-0123abcd.piece"):
        assert [(one.start, one.stop, one.offset) for one in ranges_in(file)] == [(16, 47, 0)]
    assert ranges_in(f"{VERSION}-10.claim") == ranges_in("0123456789abcdef.partial") == ranges_in("notes.txt") == ()
