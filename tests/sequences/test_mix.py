import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from chunkstore.views.sampling.draws import MixSchedule
from tests.sequences.promises import check_loading_promises, chunks_read, stored


def source(number, count, width=1, **options):
    ids = np.arange(count) + 1_000_000 * number
    return stored({"id": ids, "x": np.tile(ids[:, None], width)}, **options)


def ids_of(loader):
    return np.concatenate([batch["id"] for batch in loader])


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 4)), min_size=1, max_size=4),
    st.integers(20, 90),
    st.integers(0, 9),
)
def test_weights_count_rows_and_each_source_is_used_up_before_it_repeats(parts, rows, seed):
    counts, weights = zip(*parts, strict=True)
    view = cs.mix([source(at, count, 2000) for at, count in enumerate(counts)], weights, rows=rows, seed=seed)
    epochs = ids_of(view.select("id").loader(rows, epochs=4)).reshape(4, rows)
    np.testing.assert_array_equal(view["id", ::-1], epochs[0, ::-1])
    for at, (count, weight) in enumerate(parts):
        is_own = epochs // 1_000_000 == at
        assert (abs(is_own.sum(axis=1) - rows * weight / sum(weights)) < 1).all()
        assert (abs(is_own[0].cumsum() - np.arange(1, rows + 1) * is_own[0].mean()) < 2).all()
        drawn = epochs[is_own] % 1_000_000
        for start in range(0, len(drawn), count):
            one_round = drawn[start : start + count]
            assert len(set(one_round)) == len(one_round)
            assert one_round.max() < count


def test_rows_default_to_the_sum_and_a_weight_of_zero_gives_none():
    view = cs.mix([source(0, 10), source(1, 0), source(2, 20), source(3, 10)], [3, 0, 1, 0])
    assert np.bincount(view["id", :] // 1_000_000).tolist() == [30, 0, 10]
    assert list(cs.mix([source(0, 10)], [1], rows=0).loader(2, shuffle=True)) == []


def test_the_draws_are_frozen_and_follow_the_seed():
    parts = [source(0, 5), source(1, 40, 1), source(2, 3)]
    found = [ids_of(cs.mix(parts, [2, 1, 1], rows=6, seed=seed).loader(6, epochs=2)).tolist() for seed in (0, 1)]
    found.append(cs.mix([source(0, 100, 2000)], [1], rows=30)["id", ::5].tolist())
    assert found == [
        [1000037, 3, 1000022, 0, 2000002, 1, 1000034, 2, 1000025, 4, 2000000, 1],
        [2000002, 1, 1000003, 3, 1000034, 0, 2000000, 4, 1000012, 2, 1000014, 2],
        [66, 69, 36, 32, 10, 89],
    ]


@pytest.fixture(scope="module")
def parts():
    return [source(at, count, 64, compress="lz4") for at, count in enumerate([9000, 3000, 70])]


def test_a_mix_keeps_the_loading_promises(parts):
    view = cs.mix([parts[0].split({"a": 0.7, "b": 0.3})["a"], *parts[1:]], [5, 3, 1], rows=4000).select("id")
    check_loading_promises(view, "1MiB")
    check_loading_promises(view.take(slice(None, None, 3)), "512KiB")


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_mix_reads_whole_blocks_about_once(parts, shuffle):
    with chunks_read() as seen:
        assert len(ids_of(cs.mix(parts[:2], [2, 1], rows=6000).loader(100, shuffle=shuffle, buffer="3MB"))) == 6000
    reads = sum(count for key, count in seen.items() if key[0] == "x")
    assert reads <= 6000 / parts[0].chunks["x"][0] + 7


def test_views_chosen_by_value_keep_their_rows_in_every_epoch(parts):
    view = cs.mix(parts, [1, 1, 1], rows=90).filter(lambda row: row["id"] % 2 == 0)
    first, second = ids_of(view.loader(100, epochs=2)).reshape(2, -1)
    np.testing.assert_array_equal(first, second)
    assert not (first % 2).any()


def test_random_views_under_a_mix_change_with_the_epoch():
    noisy = source(0, 4).random_map(lambda row, rng: {"id": rng.integers(1 << 40)})
    assert len(set(ids_of(cs.mix([noisy], [1]).loader(4, epochs=2)))) == 8


def test_a_state_from_another_mix_is_refused(parts):
    state = cs.mix(parts, [1, 1, 1]).loader(8).state_dict()
    for other in (cs.mix(parts, [1, 2, 1]), cs.mix(parts, [1, 1, 1], seed=1)):
        with pytest.raises(ValueError, match="other rows"):
            other.loader(8).load_state_dict(state)


def test_interleaving_is_exact_for_trillions_of_rows():
    counts = np.array([7 * 10**12 + 1, 3 * 10**12 + 7, 11])
    interleaving, rows = MixSchedule(counts, 12345678901234567), 9 * 10**12 + np.arange(1000)
    draws = interleaving.draws_at(rows)
    np.testing.assert_array_equal(interleaving.rows_of(draws), rows)
    firsts = draws[draws < counts[0]]
    assert abs(len(firsts) - 700) <= 1
    assert (np.diff(firsts) == 1).all()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"id": [1]}, "component 'x' is in only one"),
        ({"id": [1.5], "x": [[1]]}, "component 'id' is int64"),
        ({"id": [1], "x": [[1, 2]]}, r"component 'x' has rows of shape \(1,\)"),
    ],
)
def test_datasets_that_do_not_match_are_refused_by_component(other, message):
    with pytest.raises(ValueError, match=message):
        cs.mix([source(0, 3), stored(other)], [1, 1])


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")], "ab", None, {"a": 1, "b": 2}])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="a weight for each of its 2 datasets"):
        cs.mix([source(0, 3), source(1, 3)], weights)


def test_weights_that_cannot_be_met_are_reported():
    with pytest.raises(ValueError, match="Dataset 1 has a weight but no rows"):
        cs.mix([source(0, 3), source(1, 0)], [1, 1])
    with pytest.warns(cs.ChunkstoreWarning, match=r"datasets \[1\] none of the 6 rows"):
        cs.mix([source(0, 3), source(1, 3)], [1000, 1])
