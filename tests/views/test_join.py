import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from tests.sequences.promises import check_loading_promises, stored
from tests.views.curated import check_refuses_state, each_kind, numbered, of_kind, plain, rows_of, wide

PAIRS = st.tuples(st.none() | st.integers(-1, 2), st.sampled_from([None, "", "a"]))


def keyed(pairs, dtype):
    fields = {"number": cs.Field((), dtype, nullable=True), "text": cs.Field((), str, nullable=True)}
    columns = {"number": [number for number, _ in pairs], "text": [text for _, text in pairs]}
    return numbered(fields, **columns), pd.DataFrame(columns).astype({"number": "Int64", "text": "string"})


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(PAIRS, max_size=20), st.lists(PAIRS, unique=True))
def test_a_join_is_a_left_merge_in_which_nulls_match_nothing(ours, theirs):
    (left, left_frame), (right, right_frame) = keyed(ours, "int8"), keyed(theirs, "int64")
    expected = left_frame.merge(right_frame.dropna().reset_index(), how="left")["index"]
    joined = left.select("number", "text").join(right, ["number", "text"])
    assert joined.keys() == ["number", "text", "row"]
    assert rows_of(joined) == [None if pd.isna(row) else row for row in expected]


@each_kind
def test_any_kind_is_a_key(kind):
    right = of_kind(kind, [None, 2, None, 0], row=np.arange(4))
    assert rows_of(of_kind(kind, [0, 1, None, 2, 0]).join(right, "value")) == [3, None, None, 1, 3]


@each_kind
@pytest.mark.parametrize("picks", [[0, 1, 2], pytest.param([None, 1, 2], marks=pytest.mark.slow)])
def test_any_kind_is_joined_and_can_be_loaded_saved_and_added(kind, picks):
    ids, right = [2, 9, 0, 1, 2, 9], of_kind(kind, picks, id=np.arange(3))
    left = stored({"id": ids})
    joined, expected = left.join(right, "id"), [plain(right["value", at]) if at < 3 else None for at in ids]
    assert [plain(row["value"]) for row in joined] == expected
    assert [plain(joined["value", at]) for at in range(6)] == expected
    assert [plain(row["value"]) for row in left.join(right.map(dict), "id").take([1, 5])] == [None, None]
    assert sum(len(batch["value"]) for batch in joined.loader(4, shuffle=True)) == 6
    left.add("value", joined["value"])
    for copy in (left, joined.save(cs.MemoryStorage())):
        assert [plain(value) for value in copy["value"]] == expected
        assert copy["value"].field.replace(chunks=None, shards=None) == right["value"].field.replace(
            nullable=True, chunks=None, shards=None
        )


def labels(names, classes):
    return names, cs.Field((), "int8", classes=classes)


def typed(values, dtype):
    return np.array(values, dtype), None


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (typed([256, 1, -255], "int64"), typed([0, 1], "uint8"), [None, 1, None]),
        (typed([-1, 2**53 + 1], "int64"), typed([2**64 - 1, 2**53, 2**53 + 1], "uint64"), [None, 2]),
        (typed([2**64 - 1, 3], "uint64"), typed([-1, 3], "int8"), [None, 1]),
        (typed([0, 1, 2], "int32"), typed([True], "bool"), [None, 0, None]),
        (typed([0.5, 0.1, 1e300, np.nan], "f8"), typed([np.nan, 0.1, 0.5, np.inf], "f4"), [2, None, None, 0]),
        (typed([1000, 1001], "M8[ms]"), typed([0, 1], "M8[s]"), [1, None]),
        (typed([1], "M8[D]"), typed([1, 86400], "M8[s]"), [1]),
        (typed([[5], [6]], "int8"), typed([6], "int8"), [None, 0]),
        (labels(["cat", "dog", "eel"], ["cat", "dog", "eel"]), labels(["dog", "cat"], ["dog", "cat"]), [1, 0, None]),
        (labels([0, 1, -1], ["cat", "dog"]), (["dog", "eel"], None), [None, 0, None]),
        ((["dog", "eel", None], None), labels([0, 1, -1], ["cat", "dog"]), [1, None, None]),
        (labels(["dog"], ["cat", "dog"]), typed([1, 0], "int64"), [0]),
    ],
)
def test_keys_of_different_types_match_by_their_values(ours, theirs, expected):
    left = stored({"key": ours[0]}, fields=ours[1] and {"key": ours[1]})
    right = numbered(theirs[1] and {"key": theirs[1]}, key=theirs[0])
    assert rows_of(left.join(right, "key")) == expected


def test_components_keep_their_meaning_and_are_nullable_only_if_a_row_has_no_match():
    left = stored({"id": [1, 0, 5]}, attrs={"side": "left"})
    right = stored({"id": [0, 1], "depth": [2.5, 3.5], "tokens": [[7], [8, 9]]}, attrs={"side": "right"})
    right["depth"].attrs["units"] = "m"
    joined = left.join(right, "id")
    assert (joined.attrs, joined["depth"].attrs) == ({"side": "left"}, {"units": "m"})
    assert joined["depth", :].tolist() == [3.5, 2.5, None]
    assert (joined["tokens", 0, 1], joined["tokens", 2, 0]) == (9, None)
    assert joined.source.lengths("tokens", np.arange(3)).tolist() == [2, 1, 0]
    assert type(left.take(2).join(right, "id")["depth", :]) is np.ndarray


def test_the_loaders_promises_hold():
    rng = np.random.default_rng(0)
    left = wide(id=rng.integers(60, size=600))
    right = stored({"id": rng.permutation(60), "y": rng.random((60, 3)), "tokens": [[7] * n for n in range(1, 61)]})
    check_loading_promises(left.join(right, "id"), "1MiB", bucket_by="tokens")
    check_loading_promises(left.join(right.take(40).select("id", "y"), "id"), "1MiB")
    check_refuses_state(left.join(right, "id"), left.join(right.take(40), "id"))
    check_refuses_state(left.join(right, "id"), left.join(right.save(cs.MemoryStorage()), "id"))


def test_a_joined_column_is_one_more_version_of_a_dataset_with_a_history():
    ds = stored({"id": [3, 4]}, history=True)
    ds.add("row", ds.join(numbered(id=[4]), "id")["row"])
    assert (rows_of(ds), ds.version, ds.at(0).keys()) == ([None, 0], 1, ["id"])


def test_wide_rows_joined_to_narrow_ones_are_still_scanned_in_small_parts():
    left = cs.create(cs.MemoryStorage(), {"id": cs.Field((), "int8"), "x": cs.Field(1 << 20, "uint8")})
    left.resize(100)
    assert max(map(len, left.join(numbered(id=[0]), "id").source.parts())) <= 8


def test_a_dataset_cannot_be_saved_over_the_one_that_it_is_joined_to(tmp_path):
    joined = stored({"id": [0]}).join(cs.from_arrays(tmp_path, {"id": [0], "y": [1]}), "id")
    with pytest.raises(ValueError, match="their own source"):
        joined.save(tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("other", "error", "words"),
    [
        ({"id": [4, 7, 5, 7], "y": [0] * 4}, ValueError, r"Rows 1 and 3 .* id=7, .*unique\(\['id'\]\)"),
        ({"id": [0], "label": [0]}, ValueError, r"Both datasets have \['label'\]"),
        ({"ID": [0]}, KeyError, "other dataset has no component 'id'"),
        ({"id": ["0"]}, ValueError, "'id' is .*int64.* here, but .*str"),
        ({"id": [0.0]}, ValueError, "cannot be compared"),
        ({"id": [[0, 1]]}, ValueError, "cannot be compared"),
    ],
)
def test_a_join_that_has_no_one_answer_is_refused(ds, other, error, words):
    with pytest.raises(error, match=words):
        ds.join(stored(other), "id")


def test_only_a_dataset_or_a_view_can_be_joined(ds):
    with pytest.raises(TypeError, match="Dataset or View"):
        ds.join({"id": [0]}, "id")
