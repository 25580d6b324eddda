"""The rows that take, filter and split keep."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from tests.varying.common import counted


def numbered(**columns):
    count = len(next(iter(columns.values())))
    return cs.from_arrays("memory://choosing", {"id": np.arange(count), **columns}, overwrite=True)


def ids(splits):
    return {name: view["id", :].tolist() for name, view in splits.items()}


@pytest.mark.parametrize(
    "key", [[], [3, -1, 3], range(5, 0, -2), range(-2, 2), np.arange(120) % 50 == 0, np.uint8([9])]
)
def test_take_picks_what_numpy_picks(ds, key):
    assert ds.take(key)["id", :].tolist() == np.arange(120)[key].tolist()


def test_a_number_takes_the_first_so_many(ds):
    assert [len(ds.take(n)) for n in (0, 7, 999)] == [0, 7, 120]
    assert ds.take(3)["id", :].tolist() == [0, 1, 2]


def test_a_view_does_not_change_with_the_array_that_chose_its_rows(ds):
    chosen = np.array([4, 5])
    view = ds.take(chosen)
    chosen[:] = 0
    assert view["id", :].tolist() == [4, 5]


def test_filter_is_worked_out_once_from_only_the_named_components(ds):
    seen = []
    view = ds.filter(lambda row: seen.append(list(row)) or row["text"], on=["text", "id"])
    assert [row["id"] for row in view] == [n for n in range(120) if n % 5]
    assert seen == [["text", "id"]] * 120


def test_labels_beside_wide_rows_are_read_many_at_a_time(tmp_path):
    cs.create(tmp_path, {"x": cs.Field(1 << 20, "uint8")}, rows=256).add("y", np.arange(256) % 2)
    ds, storage = counted(tmp_path)
    assert len(ds.filter(lambda row: row["y"], on="y")) == 128
    assert len(ds.split({"a": 0.5, "b": 0.5}, stratify="y")["a"]) == 128
    assert storage.taken()[0] <= 3


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda ds: ds.take(-1), ValueError, "at least 0"),
        (lambda ds: ds.take([120]), IndexError, "120"),
        (lambda ds: ds.take(range(121)), IndexError, "120"),
        (lambda ds: ds.take([True, False]), IndexError, "120"),
        (lambda ds: ds.take([[1]]), IndexError, "flat list"),
        (lambda ds: ds.filter("label"), TypeError, "function"),
        (lambda ds: ds.filter(bool, on="nothing"), KeyError, "nothing"),
        (lambda ds: ds.filter(lambda row: 1 / int(row["id"] - 17)), ZeroDivisionError, "row 17"),
        (lambda ds: ds.filter(lambda row: row["x"] > 0), ValueError, "row 0"),
        (lambda ds: ds.filter(lambda batch: batch["id"], batched=True), ValueError, "one bool for each"),
        (lambda ds: ds.split([0.5, 0.5]), ValueError, '"train": 0.9'),
        (lambda ds: ds.split({"a": 0.5, "b": 0.4}), ValueError, "sum to 1"),
        (lambda ds: ds.split({"a": 1.5, "b": -0.5}), ValueError, "sum to 1"),
        (lambda ds: ds.split({"a": 1}, stratify="x"), ValueError, "stratify needs one value"),
        (lambda ds: ds.split({"a": 1}, group="nothing"), KeyError, "nothing"),
    ],
)
def test_a_bad_choice_of_rows_fails_at_once(ds, make, error, words):
    with pytest.raises(error, match=words):
        make(ds)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 20)), max_size=80),
    st.lists(st.integers(0, 9), min_size=1, max_size=4).filter(any),
    st.booleans(),
    st.sampled_from([None, "label"]),
    st.sampled_from([None, "user"]),
)
def test_splits_cover_every_row_once_in_the_shares_asked_for(pairs, weights, shuffle, stratify, group):
    labels, users = np.array(pairs, np.int64).reshape(-1, 2).T
    fractions = {str(n): weight / sum(weights) for n, weight in enumerate(weights)}
    ds = numbered(label=labels, user=users.astype(str))
    found = ids(ds.split(fractions, shuffle=shuffle, stratify=stratify, group=group))
    assert sorted(itertools.chain(*found.values())) == list(range(len(pairs)))
    for name, rows in found.items():
        assert rows == sorted(rows)
        assert fractions[name] or not rows
        if group:
            assert np.isin(users, users[rows]).sum() == len(rows)
        if not (group and stratify):
            slack = np.bincount(users).max(initial=0) if group else 0
            assert abs(len(rows) - fractions[name] * len(pairs)) <= 1 + slack
        if stratify and not group:
            expected = fractions[name] * np.bincount(labels, minlength=6)
            assert np.abs(np.bincount(labels[rows], minlength=6) - expected).max() < 2


def test_classes_of_one_row_are_still_divided_by_the_fractions_and_the_seed():
    ds, fractions = numbered(label=np.arange(1000)), {"a": 0.7, "b": 0.05, "c": 0.25}
    one, other = (ids(ds.split(fractions, stratify="label", seed=seed)) for seed in (0, 1))
    assert [len(rows) for rows in one.values()] == [700, 50, 250]
    assert one["b"] != other["b"]


def test_groups_and_classes_are_kept_at_once():
    ds = numbered(user=np.arange(600) // 3, label=np.arange(600) >= 540)
    test = ds.split({"train": 0.8, "test": 0.2}, stratify="label", group="user")["test"]
    assert np.bincount(test["label", :]).tolist() == [108, 12]
    assert set(np.bincount(test["user", :])) == {0, 3}


def test_every_row_is_as_likely_to_be_held_out(ds):
    held = [ds.split({"train": 0.75, "test": 0.25}, seed=seed)["test"]["id", :] for seed in range(200)]
    counts = np.bincount(np.concatenate(held), minlength=120)
    assert 25 < counts.min() <= counts.max() < 75  # four standard deviations


@pytest.mark.parametrize(
    ("options", "held_out"),
    [
        ({"shuffle": False}, [15, 16, 17, 18, 19]),
        ({}, [1, 6, 9, 10, 14]),
        ({"seed": 7}, [4, 8, 9, 15, 17]),
        ({"stratify": "label"}, [1, 6, 10, 14, 18]),
        ({"group": "user"}, [2, 3, 12, 13]),
        ({"stratify": "label", "group": "user"}, [2, 3, 12, 13]),
    ],
)
def test_a_split_is_the_same_in_every_release(options, held_out):
    ds = numbered(label=np.arange(20) // 8, user=np.arange(20) // 2)
    assert ids(ds.split({"train": 0.75, "test": 0.25}, **options))["test"] == held_out
