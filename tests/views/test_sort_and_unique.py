import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from chunkstore.views.curating import equality
from tests.sequences.promises import check_loading_promises
from tests.views.curated import check_refuses_state, each_kind, numbered, of_kind, plain, png, rows_of, wide

FLOATS = [-np.inf, -2.5, -0.0, 0.0, 1e-4, 3, np.inf, np.nan, -np.nan]
NUMBERS = [
    np.array([False, True]),
    np.array([-128, -1, 0, 127], np.int8),
    np.array([-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1]),
    np.array([0, 1, 2**63 - 1, 2**63, 2**64 - 1], np.uint64),
    np.array([2**64 - 2, 2**64 - 1], np.uint64),
    *(np.array(FLOATS, dtype) for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)),
    *(np.array([-(2**63) + 1, 0, 5, 2**63 - 1, -(2**63)]).view(dtype) for dtype in ("M8[ns]", "m8[ns]")),
]


@pytest.mark.parametrize("pool", NUMBERS, ids=lambda pool: str(pool.dtype))
def test_numbers_sort_and_repeat_as_in_pandas(pool):
    values = np.random.default_rng(0).choice(pool, 60)
    ds, series = numbered(key=values), pd.Series(values.astype(float) if values.itemsize == 2 else values)
    for descending in (False, True):
        expected = series.sort_values(ascending=not descending, kind="stable").index.tolist()
        assert rows_of(ds.sort("key", descending=descending)) == expected
    assert rows_of(ds.unique("key")) == series.drop_duplicates().index.tolist()


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.none() | st.integers(-2, 2), st.sampled_from([None, "", "a", "Z", "é", "\uffff", "😀"])),
        max_size=30,
    ),
    st.permutations(["number", "text"]),
    st.tuples(st.booleans(), st.booleans()),
)
def test_several_components_with_nulls_agree_with_pandas(pairs, names, descending):
    columns = {"number": [number for number, _ in pairs], "text": [text for _, text in pairs]}
    ds = numbered({"number": cs.Field((), "int8", nullable=True), "text": cs.Field((), str, nullable=True)}, **columns)
    frame = pd.DataFrame(columns).astype({"number": "Int8", "text": "string"})
    expected = frame.sort_values(names, ascending=[not one for one in descending], kind="stable")
    assert rows_of(ds.sort(names, descending=descending)) == expected.index.tolist()
    assert rows_of(ds.unique(names)) == frame.drop_duplicates().index.tolist()


@pytest.mark.slow
def test_more_rows_than_are_worked_on_at_a_time():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"few": rng.integers(2, size=140_000), "many": rng.integers(50_000, size=140_000) * 0.1})
    ds = numbered(few=frame.few.to_numpy(), many=frame.many.to_numpy())
    for names in (["few"], ["few", "many"]):
        assert rows_of(ds.sort(names)) == frame.sort_values(names, kind="stable").index.tolist()
        assert rows_of(ds.unique(names)) == frame.drop_duplicates(names).index.tolist()


def test_nan_comes_after_the_numbers_and_before_the_nulls():
    ds = numbered(key=np.ma.MaskedArray([9, np.nan, 2, 9, 1], [1, 0, 0, 1, 0]))
    assert rows_of(ds.sort("key")) == [4, 2, 1, 0, 3]
    assert rows_of(ds.sort("key", descending=True)) == [2, 4, 1, 0, 3]
    assert rows_of(ds.unique("key")) == [0, 1, 2, 4]


def test_classes_sort_by_their_numbers():
    ds = numbered({"size": cs.Field((), "uint8", classes=["small", "large"])}, size=["large", "small"])
    assert rows_of(ds.sort("size")) == [1, 0]
    assert ds.sort("size")["size"].classes == ["small", "large"]


@each_kind
def test_unique_keeps_the_first_row_of_each_value_of_any_kind(kind):
    ds = of_kind(kind, [1, 1, None, 0, 1, None, 2, 0, 2], row=np.arange(9))
    assert rows_of(ds.unique("value")) == [0, 2, 3, 6]
    assert rows_of(ds.take(slice(None, None, -1)).map(dict).unique("value")) == [8, 7, 5, 4]
    assert not len(ds.take(0).unique("value"))
    assert [plain(row["value"]) for row in ds.sort("row", descending=True)] == [plain(row["value"]) for row in ds][::-1]


def test_values_that_read_as_equal_are_one_value():
    pixels = np.zeros((20, 20, 3), np.uint8)
    ds = numbered(
        {"image": cs.Field((None, None, 3), "uint8", compress="png"), "counts": cs.Field(3, "int8", sparse=True)},
        floats=np.array([[0.0, np.nan], [-0.0, -np.nan]]),
        nested=[{"a": 1, "b": 2}, {"b": 2, "a": 1}],
        image=[png(pixels, 0), png(pixels, 9)],
        counts=[cs.Sparse([0, 1], [5, 0], 3), cs.Sparse([0], [5], 3)],
    )
    assert rows_of(ds.unique(["floats", "nested", "image", "counts"])) == [0]


def test_values_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(equality, "_hash", lambda data: len(data) % 2)
    texts = ["x" * 200 + str(number) for number in np.random.default_rng(0).integers(30, size=100)]
    ds = numbered(text=texts)
    unique = ds.unique("text")
    assert rows_of(unique) == pd.Series(texts).drop_duplicates().index.tolist()
    assert rows_of(ds.select("text").join(unique, "text")) == [texts.index(text) for text in texts]


@pytest.mark.parametrize("call", ["sort", "unique"])
def test_the_loaders_promises_hold(call):
    keys = np.random.default_rng(0).integers(1000, size=(2, 600))
    ds = wide(key=keys[0], other=keys[1])
    check_loading_promises(getattr(ds, call)("key"), "1MiB")
    check_refuses_state(getattr(ds, call)("key").take(100), getattr(ds, call)("other"))


def test_a_sort_of_a_mix_stays_sorted_in_later_epochs():
    view = cs.mix([numbered(key=np.arange(50))], [1], rows=20).sort("key")
    first, second = (batch["key"].tolist() for batch in view.loader(20, epochs=2))
    assert first == second == sorted(first)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda ds: ds.sort("nothing"), KeyError, "nothing"),
        (lambda ds: ds.sort([]), TypeError, "by takes the name"),
        (lambda ds: ds.sort(len), TypeError, r"map\(\)"),
        (lambda ds: ds.sort("tokens"), ValueError, "'tokens' has the shape"),
        (lambda ds: ds.sort("id", descending="yes"), TypeError, "True or False"),
        (lambda ds: ds.sort("id", descending=[True, False]), ValueError, "for each of"),
        (lambda ds: of_kind("complex", [0, 1]).sort("value"), ValueError, "no order"),
        (lambda ds: of_kind("json", [0, 1]).sort("value"), ValueError, "no order"),
        (lambda ds: ds.unique(None), TypeError, "on takes the name"),
        (lambda ds: ds.select("id").unique("label"), KeyError, "label"),
    ],
)
def test_bad_options_are_named(ds, call, error, words):
    with pytest.raises(error, match=words):
        call(ds)
