"""The order is arithmetic, so these tests read nothing."""

import hashlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore.arrays.noise import key_of, noise, permutation
from chunkstore.loading.order import shuffled_order
from chunkstore.loading.steps import Share, Steps
from chunkstore.tables.blocks import EvenBlocks

MIB = 1 << 20
BUFFER = 256 * MIB


def order_of(rows, row_bytes, buffer=BUFFER, key=1):
    return shuffled_order(EvenBlocks(rows, max(1, (128 << 10) // row_bytes)), row_bytes, buffer, key)


def sequence(order, windows=None):
    count = len(order.starts) - 1
    numbers = [w for w in range(min(count, windows or count)) if order.starts[w + 1] > order.starts[w]]
    return np.concatenate([order.window(w).in_order() for w in numbers])


def test_noise_is_splitmix64():
    # The first outputs of Vigna's reference implementation for the seed 1234567.
    assert noise(1234567, 3).tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert noise(1234567, 1, start=2).tolist() == [9817491932198370423]


@pytest.mark.parametrize(("length", "bits"), [(1, 32), (5, 32), (4096, 32), (4097, 64)])
def test_a_permutation_equals_one_made_in_plain_python(length, bits):
    words = [word >> shift & (2**bits - 1) for word in noise(9, length).tolist() for shift in range(0, 64, bits)]
    expected = sorted(range(length), key=lambda place: words[place] >> (length - 1).bit_length())
    assert permutation(9, length).tolist() == expected


@pytest.mark.parametrize(
    ("rows", "row_bytes", "buffer", "recorded"),
    [
        (10, 8, BUFFER, "d0ce668af761b8ec"),
        (5000, 792, BUFFER, "cdd60a984b5014d7"),
        (100_000, 3080, 16 * MIB, "265f5fca68f2de2e"),
        (9000, 150_536, BUFFER, "7c56a3708f649331"),
        (10**9, 136, BUFFER, "b7e5b44d13ff4440"),
        (300_000, 8, MIB // 2, "16f5eae837f666eb"),
    ],
)
def test_the_order_is_frozen(rows, row_bytes, buffer, recorded):
    """Stored loader states depend on these. A change needs a new order version, with this one kept."""
    order = order_of(rows, row_bytes, buffer, key_of(7, 2))
    share = Share(Steps(rows, 0, 3, 3), order.lanes, 1).positions(0, 9000)
    found = np.concatenate([sequence(order, 40 if rows < 10**6 else 1), order.starts[:50], share])
    assert hashlib.sha256(found.astype("<i8")).hexdigest()[:16] == recorded


@settings(max_examples=150)
@given(st.data(), st.integers(1, 3000), st.integers(1, 40), st.integers(1, 60_000), st.integers(0, 9))
def test_any_blocks_give_a_permutation_of_which_any_part_can_be_had(data, rows, block, buffer, key):
    blocks, rng = EvenBlocks(rows, block), np.random.default_rng(key)
    kept = data.draw(st.sampled_from([range(rows), range(rows // 3, rows), rng.integers(rows, size=rows // 2 + 1)]))
    order = shuffled_order(blocks.subset(kept), 32, buffer, key)
    assert sorted(sequence(order).tolist()) == list(range(len(kept)))
    number = int(np.diff(order.starts).argmax())
    whole = order.window(number).in_order()
    places = np.sort(rng.integers(len(whole), size=3))
    part = order.window(number, places)
    assert part.in_order().tolist() == whole[places].tolist()
    assert len(part.rows) == len(set(places))


def test_data_that_fits_the_buffer_is_permuted_uniformly():
    counts = {}
    for key in range(4800):
        found = tuple(sequence(order_of(4, 8, key=key_of(key))).tolist())
        counts[found] = counts.get(found, 0) + 1
    assert len(counts) == 24
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 50  # chi-square, 23 degrees, p = 0.001


@pytest.mark.parametrize("mib", [260, 520, 1024, 2200, 100 << 10])
@pytest.mark.parametrize(("row_bytes", "batch"), [(136, 1024), (3080, 256), (3080, 32), (150_536, 4096), (4 * MIB, 64)])
def test_batches_of_sorted_classes_are_mixed_nearly_perfectly(mib, row_bytes, batch):
    rows = mib * MIB // row_bytes
    found = sequence(order_of(rows, row_bytes), 1 if row_bytes < 10_000 else 16)
    batch = min(batch, rows)
    batches = found[: min(len(found) // batch, 200) * batch].reshape(-1, batch)
    perfect = [np.random.default_rng(seed).choice(rows, batch, replace=False) for seed in range(200)]
    for classes, least in [(10, 0.95), (100, 0.95), (500, 0.95), (1000, 0.75)]:
        ours, theirs = (np.mean([len(np.unique(b * classes // rows)) for b in many]) for many in (batches, perfect))
        assert ours >= least * theirs, classes


@pytest.mark.parametrize(("row_bytes", "mib"), [(3080, 260), (3080, 1024), (20_000, 300)])
@pytest.mark.parametrize("batch", [16, 17, 100])
def test_no_rank_of_up_to_64_reads_much_more_than_its_share(row_bytes, mib, batch):
    rows, block = mib * MIB // row_bytes, (128 << 10) // row_bytes
    order = order_of(rows, row_bytes)
    found = sequence(order)
    for world in (2, 3, 8, 47, 60, 63, 64):
        for rank in {0, world // 3, world - 1}:
            mine = found[Share(Steps(rows, 0, batch, world), order.lanes, rank).positions(0, rows)]
            assert len(np.unique(mine // block)) * block <= 1.3 * rows / world, (world, rank)


def test_a_run_of_windows_reads_neighbouring_blocks():
    order = order_of(10**8, 3080)
    blocks = np.stack([order.blocks_of(number)[:100] for number in range(order.run, 2 * order.run)])
    full = blocks[:, (np.ptp(blocks, axis=0) < order.run).cumprod().astype(bool)]  # up to the one short stratum
    assert order.run == 16
    assert full.size > 0
    assert (np.diff(np.sort(full, axis=0), axis=0) == 1).all()
