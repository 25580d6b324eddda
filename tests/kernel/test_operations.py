"""Both kernels against plain NumPy indexing and against each other, on sound input and on nonsense.

Every array is an allocation of its own and of just its size, so that scripts/check-kernel sees any access beyond it.
"""

import google_crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore.kernel.checking import Encoding, check_and_decode
from chunkstore.kernel.reference import SOUND
from chunkstore.kernel.table import ChunkTable

WIDTHS = st.sampled_from([1, 2, 3, 4, 8, 16, 24, 128, 700, 5000, 20_000])
SEEDS = st.integers(0, 2**32)
EXTREMES = st.sampled_from([-(2**63), -(2**62), -1, 2**31, 2**32, 2**62, 2**63 - 1])


def scattered(rng, width, first=0):
    """A table with gaps and extents of several sizes, the numbers of its rows, and their values."""
    sizes = rng.integers(1, 2 + 4000 // width, rng.integers(1, 30))
    gaps = rng.choice([0, 0, 1, 50, 2**40], len(sizes))
    starts = first + (sizes + gaps).cumsum() - sizes
    owners = [rng.integers(256, size=(size, width), dtype=np.uint8) for size in sizes]
    extents = np.column_stack([starts, starts + sizes, [owner.ctypes.data for owner in owners]])
    rows = np.concatenate([np.arange(start, stop) for start, stop, _ in extents])
    return ChunkTable(extents, owners, (width,), np.dtype(np.uint8)), rows, np.concatenate(owners)


def runs_among(rng, rows, count):
    """Places and lengths of runs of consecutive rows, some empty."""
    places = rng.integers(len(rows), size=count)
    ends = np.append(np.flatnonzero(np.diff(rows) != 1) + 1, len(rows))
    return places, rng.integers(ends[ends.searchsorted(places, "right")] - places + 1)


def summed(rng, sizes):
    """Chunks of those sizes with their checksums and stray bytes between them, and their spans."""
    data, spans = bytearray(), []
    for size in sizes:
        data += rng.bytes(rng.integers(9))
        chunk = rng.bytes(size)
        spans.append((len(data), size + 4))
        data += chunk + google_crc32c.value(chunk).to_bytes(4, "little")
    return np.frombuffer(data, np.uint8).copy(), np.array(spans, np.int64).reshape(-1, 2)


@given(SEEDS, WIDTHS, st.sampled_from([0, 1, 7, 600, 1500]), st.sampled_from([0, 2**61]))
def test_picked_rows_are_what_numpy_takes(kernel, seed, width, count, first):
    rng = np.random.default_rng(seed)
    table, rows, values = scattered(rng, width, first)
    picks = rng.integers(len(rows), size=count if width < 5000 else count // 50)
    np.testing.assert_array_equal(table.take(rows, picks), values[picks], strict=True)
    np.testing.assert_array_equal(table.take(rows[picks]), values[picks], strict=True)


@given(SEEDS, WIDTHS, st.integers(0, 40), st.integers(0, 2))
def test_runs_are_what_numpy_slices_and_pads(kernel, seed, width, count, extra):
    rng = np.random.default_rng(seed)
    table, rows, values = scattered(rng, width)
    places, counts = runs_among(rng, rows, count)
    runs = [values[place : place + length] for place, length in zip(places, counts, strict=True)]
    np.testing.assert_array_equal(table.take_runs(rows[places], counts), np.concatenate([values[:0], *runs]))
    longest = int(counts.max(initial=0)) + extra
    padded = [np.pad(run, [(0, longest - len(run)), (0, 0)], constant_values=9) for run in runs]
    found = table.take_padded(rows[places], counts, longest, 9)
    np.testing.assert_array_equal(found, np.reshape(padded, (count, longest, width)))


@given(SEEDS, st.integers(1, 5))
def test_joined_tables_hold_the_rows_of_each(kernel, seed, count):
    rng = np.random.default_rng(seed)
    tables, rows, values = zip(*(scattered(rng, 24) for _ in range(count)), strict=True)
    kept = [rng.integers(1, len(own) + 1) for own in rows]
    offsets = np.cumsum([0, *(own[n - 1] + 1 for own, n in zip(rows, kept, strict=True))])
    numbers = np.concatenate([own[:n] + offset for own, n, offset in zip(rows, kept, offsets, strict=False)])
    expected = np.concatenate([own[:n] for own, n in zip(values, kept, strict=True)])
    np.testing.assert_array_equal(ChunkTable.joined(tables, offsets).take(numbers), expected)


@settings(max_examples=200)
@given(SEEDS, WIDTHS, st.booleans(), st.integers(-60, 60) | EXTREMES)
def test_both_kernels_refuse_the_same_row_or_pick(kernels, seed, width, is_pick, number):
    rng = np.random.default_rng(seed)
    table, rows, _ = scattered(rng, width)
    picks, asked = rng.integers(len(rows), size=50), rows.copy()
    place = int(rng.integers(50))
    if is_pick:
        picks[place] = number
    else:
        asked[picks[place]] = number
    is_sound = [0 <= pick < len(asked) and asked[pick] in rows for pick in picks.tolist()]
    for kernel in kernels:
        found = kernel.gather_rows(table.extents, width, asked, picks, np.empty((50, width), np.uint8))
        assert found == (SOUND if all(is_sound) else is_sound.index(False))


@settings(max_examples=300)
@given(SEEDS, WIDTHS, st.integers(0, 2), st.integers(-60, 600) | EXTREMES, st.booleans())
def test_both_kernels_refuse_the_same_run(kernels, seed, width, column, number, pads):
    rng = np.random.default_rng(seed)
    table, rows, _ = scattered(rng, width)
    places, counts = runs_among(rng, rows, 9)
    longest, place = int(counts.max()), int(rng.integers(9))
    runs = np.column_stack([rows[places], counts, np.arange(9) * longest])
    runs[place, column] = number
    start, count, target = runs[place].tolist()
    fits = count >= 0 and target >= 0 and target + max(count, longest * pads) <= 9 * longest
    is_sound = fits and set(range(start, start + count)) <= set(rows.tolist())
    for kernel in kernels:
        padding, out = np.zeros((longest, width), np.uint8), np.empty((9 * longest, width), np.uint8)
        found = kernel.gather_runs(table.extents, width, runs, padding if pads else None, out)
        assert found == (SOUND if is_sound else place)


def test_rows_that_would_overrun_their_memory_are_refused(kernel):
    table = ChunkTable.of_array(np.arange(10))
    with pytest.raises(ValueError, match="do not fit"):
        kernel.gather_rows(table.extents, 8, np.arange(10), None, np.empty(9, np.int64))
    with pytest.raises(IndexError, match="place 1"):
        table.take(np.array([9, 10]))
    with pytest.raises(TypeError, match="object"):
        ChunkTable.of_array(np.array([None]))


@settings(max_examples=200)
@given(SEEDS, st.lists(st.integers(0, 70) | st.integers(0, 5000), min_size=1, max_size=8))
def test_any_flipped_bit_is_found_in_its_own_chunk(kernel, seed, sizes):
    rng = np.random.default_rng(seed)
    data, spans = summed(rng, sizes)
    assert kernel.check(data, spans, -1, True) == SOUND
    place = int(rng.integers(len(spans)))
    data[spans[place, 0] + rng.integers(spans[place, 1])] ^= 1 << rng.integers(8)
    assert kernel.check(data, spans, -1, True) == place
    assert kernel.check(data, spans, -1, False) == SOUND


@settings(max_examples=300)
@given(SEEDS, st.integers(0, 1), st.integers(-9, 400) | EXTREMES, st.booleans(), st.booleans())
def test_an_offset_or_length_from_a_damaged_index_is_refused(kernel, seed, column, number, is_raw, has_checksum):
    rng = np.random.default_rng(seed)
    data, spans = summed(rng, [40] * 7)
    place, sound = int(rng.integers(7)), spans.tolist()
    spans[place, column] = number
    offset, length = spans[place].tolist()
    fits = offset >= 0 and length >= 0 and offset + length <= len(data) and not (is_raw and length != 44)
    is_sound = [offset, length] in sound if has_checksum else fits
    assert kernel.check(data, spans, 44 if is_raw else -1, has_checksum) == (SOUND if is_sound else place)


@pytest.mark.parametrize(
    ("span", "cause"), [((90, 44), "past its end"), ((0, 43), "the 40 bytes"), ((1, 44), "fails its checksum")]
)
def test_damage_is_named(kernel, span, cause):
    with pytest.raises(ValueError, match=cause):
        check_and_decode(np.zeros(100, np.uint8), np.array([span]), Encoding(40, True))
