import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from tests.sequences.promises import check_loading_promises, stored
from tests.views.curated import check_refuses_state, each_kind, numbered, of_kind, rows_of, wide

TENTHS = dict.fromkeys(range(10), 0.1)


def parts_of(ds, key="value", **options):
    """The number of each row's part, out of ten."""
    found = np.full(len(ds), -1)
    for part, view in ds.with_index().split(TENTHS, key=key, **options).items():
        assert (found[view["index", :]] == -1).all()
        found[view["index", :]] = part
    assert found.min(initial=0) >= 0
    return found.tolist()


def test_a_row_keeps_its_part_after_appends_removals_and_a_sort():
    ds = stored({"value": np.arange(200)}, history=True)
    before = parts_of(ds)
    ds.extend({"value": np.arange(200, 300)})
    assert parts_of(ds)[:200] == before
    ds.remove_rows(np.setdiff1d(np.arange(300), np.arange(0, 200, 3)))
    assert parts_of(ds.sort("value", descending=True)) == before[::3][::-1]


@pytest.mark.parametrize("keys", [np.arange(70_000), np.arange(5000) << 40, [f"id-{n}" for n in range(5000)]])
def test_parts_are_as_large_and_as_independent_as_by_chance(keys):
    ds = stored({"value": keys})
    pairs = np.bincount(np.multiply(parts_of(ds), 10) + parts_of(ds, seed=1))
    assert 60 < ((pairs - len(keys) / 100) ** 2 / (len(keys) / 100)).sum() < 150  # chi-squared, 99 degrees


@pytest.mark.parametrize(
    ("values", "dtypes"),
    [
        (np.arange(100), ["uint8", "int16", ">i4", "uint64", "float16", "float64"]),
        (-np.arange(100), ["int8", "int64", "float32"]),
        (np.arange(100) / 8, ["float16", "float32", "float64"]),
        (np.arange(-50, 50).astype("M8[D]"), ["M8[h]", "M8[s]", "M8[ns]"]),
        (np.arange(-50, 50).astype("m8[ms]"), ["m8[us]", "m8[ns]"]),
        (np.arange(100).reshape(50, 2), ["uint8", "int32", "float32"]),
    ],
)
def test_the_type_that_stores_a_key_does_not_matter(values, dtypes):
    expected = parts_of(stored({"value": values}))
    assert len(set(expected)) == 10
    assert all(parts_of(stored({"value": values.astype(dtype)})) == expected for dtype in dtypes)


def test_a_class_counts_as_its_name():
    names = [f"site {n}" for n in range(30)]
    labelled = stored({"value": names}, fields={"value": cs.Field((), "int8", classes=names[::-1])})
    assert parts_of(labelled) == parts_of(stored({"value": names}))


RECORDED_PARTS = {
    "integer": [9, 0, 0, 9, 9, 0, 4, 5],
    "complex": [2, 8, 1, 9, 7, 3, 5, 5],
    "time": [0, 9, 8, 9, 4, 4, 5, 5],
    "class": [8, 3, 3, 9, 8, 2, 5, 5],
    "fixed": [3, 5, 6, 9, 4, 0, 8, 5],
    "null items": [9, 5, 2, 9, 1, 6, 9, 5],
    "ragged": [2, 3, 2, 9, 8, 9, 0, 5],
    "sparse": [0, 5, 3, 9, 3, 1, 6, 5],
    "text": [3, 4, 1, 9, 6, 6, 2, 5],
    "bytes": [3, 5, 9, 9, 6, 4, 5, 5],
    "json": [6, 5, 6, 9, 2, 7, 8, 5],
    "arrow": [1, 3, 9, 9, 8, 5, 2, 5],
}


@each_kind
def test_a_split_by_key_is_the_same_in_every_release(kind):
    ds = of_kind(kind, [0, 1, 2, None])
    if kind == "image":  # whose files differ with the version of zlib, so fixed bytes stand for them
        files = stored({"value": [ds["value"].encoded[row] for row in range(3)]})
        as_arrays = files.map(lambda row: {"value": np.frombuffer(row["value"], np.uint8)})
        assert parts_of(ds.take(3)) == parts_of(as_arrays)
    else:
        assert parts_of(ds) + parts_of(ds, seed=5) == RECORDED_PARTS[kind]


def test_a_key_of_several_components_is_the_same_in_every_release():
    ds = stored({"site": list("aaaabbbb"), "number": [0, 1, 0.5, np.nan] * 2})
    assert parts_of(ds, ["site", "number"]) == [9, 3, 7, 8, 4, 1, 6, 8]


def test_windows_warn_only_after_a_key_that_scatters_the_rows():
    ds, halves = numbered(day=np.arange(200) // 20), {"a": 0.5, "b": 0.5}
    assert len(ds.split(halves, key="day")["a"].windows(3))
    with pytest.warns(UserWarning, match="leak"):
        ds.split(halves, key="row")["a"].windows(3)
    with pytest.warns(UserWarning, match="leak"):
        ds.windows(3).folds(2)


@pytest.mark.slow
@settings(max_examples=25, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=20, max_size=60), st.integers(2, 5), st.integers(0, 9))
@pytest.mark.filterwarnings("ignore:The least populated class")
def test_folds_have_the_sizes_that_scikit_learn_gives(labels, k, seed):
    from sklearn.model_selection import KFold, StratifiedKFold

    ds, labels = numbered(label=labels), np.array(labels)
    for stratify, peer in ((None, KFold(k)), ("label", StratifiedKFold(k))):
        folds, theirs = ds.folds(k, seed=seed, stratify=stratify), [test for _, test in peer.split(labels, labels)]
        tests = [rows_of(test) for _, test in folds]
        assert sorted(np.concatenate(tests)) == list(range(len(labels)))
        assert all(rows_of(train) == np.setdiff1d(rows_of(ds), rows_of(test)).tolist() for train, test in folds)
        assert list(map(len, tests)) == list(map(len, theirs))
        for label in range(4 if stratify else 0):
            counts = [sorted((labels[test] == label).sum() for test in some) for some in (tests, theirs)]
            assert counts[0] == counts[1]


@pytest.mark.slow
def test_folds_of_groups_are_about_as_even_as_those_of_scikit_learn():
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    rng = np.random.default_rng(0)
    users = rng.permutation(np.arange(120).repeat(rng.geometric(0.15, 120)))
    labels = users % 7 // 5
    ds = numbered(user=users.astype(str), label=labels)
    for stratify, peer, counted in ((None, GroupKFold(5), labels >= 0), ("label", StratifiedGroupKFold(5), labels)):
        tests = [rows_of(test) for _, test in ds.folds(5, stratify=stratify, group="user")]
        assert sum(len(set(users[test])) for test in tests) == 120
        theirs = [test for _, test in peer.split(labels, labels, users)]
        assert np.ptp([counted[test].sum() for test in tests]) <= np.ptp([counted[test].sum() for test in theirs]) + 2


@pytest.mark.parametrize("stratify", [None, "label"])
def test_no_fold_is_empty_however_uneven_the_groups(stratify):
    ds = numbered(user=[0] * 50 + [None, 2], label=[0] * 51 + [1])
    assert sorted(len(test) for _, test in ds.folds(3, stratify=stratify, group="user")) == [1, 1, 50]


@pytest.mark.parametrize(
    ("options", "first_test"),
    [
        ({}, [0, 2, 7, 10, 18]),
        ({"seed": 7}, [1, 2, 4, 10, 12]),
        ({"stratify": "label"}, [0, 7, 11, 13, 16]),
        ({"group": "user"}, [0, 1, 3, 4, 17]),
        ({"stratify": "label", "group": "user"}, [6, 7, 12, 13, 14]),
    ],
)
def test_folds_are_the_same_in_every_release(options, first_test):
    ds = numbered(label=np.arange(20) // 8, user=np.arange(20) * 2 // 3)
    assert rows_of(ds.folds(4, **options)[0][1]) == first_test


def test_a_split_of_many_rows_is_the_same_as_in_the_first_release():
    ds = numbered(label=np.arange(150_000) ** 2 % 11, user=np.arange(150_000) * 7 % 100_003 * 0.5)
    every = ({}, {"stratify": "label"}, {"group": "user"}, {"stratify": "label", "group": "user", "shuffle": False})
    every += ({"stratify": "label", "group": "user"}, {"stratify": "user"})
    sums = [ds.split({"a": 0.2, "b": 0.5, "c": 0.3}, **options)["b"]["row", :].sum() for options in every]
    assert sums == [5625608504, 5625545248, 5619682417, 6037152494, 5619490030, 5616766911]


def test_the_loaders_promises_hold():
    ds, fractions = wide(), {"train": 0.8, "test": 0.2}
    for make in (
        lambda seed: ds.split(fractions, key="row", seed=seed)["train"],
        lambda seed: ds.folds(4, seed=seed)[1][0],
    ):
        check_loading_promises(make(0), "1MiB")
        check_refuses_state(make(0), make(1))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda ds: ds.split(TENTHS, key="id", stratify="label"), ValueError, "key excludes"),
        (lambda ds: ds.split(TENTHS, key="id", group="label"), ValueError, "key excludes"),
        (lambda ds: ds.split(TENTHS, key="id", shuffle=False), ValueError, "key excludes"),
        (lambda ds: ds.split({"a": 0.5}, key="id"), ValueError, "sum to 1"),
        (lambda ds: ds.split(TENTHS, key="nothing"), KeyError, "nothing"),
        (lambda ds: ds.folds(1), ValueError, "at least 2"),
        (lambda ds: ds.folds(2.5), TypeError, "whole number"),
        (lambda ds: ds.folds(121), ValueError, "121 rows, but there are 120"),
        (lambda ds: ds.folds(4, group="label"), ValueError, "4 values of 'label', but there are 3"),
        (lambda ds: ds.folds(2, stratify="x"), ValueError, "stratify needs one value"),
    ],
)
def test_bad_options_are_named(ds, call, error, words):
    with pytest.raises(error, match=words):
        call(ds)
