import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import chunkstore as cs
from tests.arrays.indices import any_index, assert_same

VALUES = np.arange(5 * 4 * 6, dtype="int32").reshape(5, 4, 6)
KEYS = [
    np.s_[::-2],
    np.s_[5:5],
    [],
    [3, 1, 3],
    np.array([True, False, True, True, False]),
    VALUES % 7 == 0,
    np.s_[[0, 2], :, [1, 3]],
    np.s_[1, :, [1, 3]],
    np.s_[:, [0], ..., [1, 2]],
    np.s_[..., None],
    np.uint64(2),
    np.array([4, 0], "uint64"),
    np.s_[1, 2, 3],
    np.s_[1, 2, 3, ...],
    (),
]


def stored(values, **options):
    field = cs.Field(values.shape[1:], values.dtype, **options)
    return cs.from_arrays(cs.MemoryStorage(), {"a": values}, fields={"a": field})


@st.composite
def stored_arrays(draw):
    shape = draw(npst.array_shapes(max_dims=4, min_side=0, max_side=7))
    values = np.arange(np.prod(shape), dtype="int16").reshape(shape)
    chunks = [draw(st.integers(1, 4)) for _ in shape]
    if draw(st.booleans()):
        chunks[1:] = [max(1, n) for n in shape[1:]]
    shards = [n * draw(st.integers(1, 3)) for n in chunks]
    return values, stored(values, chunks=chunks, shards=shards, compress=draw(st.sampled_from([None, "lz4"])))


@settings(max_examples=400)
@given(stored_arrays(), st.data())
def test_any_index_reads_and_writes_as_numpy_does(array, data):
    values, ds = array
    key = data.draw(any_index(values.shape))
    try:
        expected = values[key]
    except IndexError:
        with pytest.raises(IndexError):
            ds["a"][key]
        return
    assert_same(ds["a"][key], expected)
    assert_same(ds.take(slice(None))["a"][key], expected)
    new = -1 - np.arange(expected.size, dtype="int16").reshape(expected.shape)
    values[key] = ds["a"][key] = new if data.draw(st.booleans()) else -7
    assert_same(ds["a"][...], values)


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
@pytest.mark.parametrize("options", [{}, {"chunks": (2, 3, 4), "shards": (4, 3, 8), "compress": "zstd"}])
def test_awkward_indices_match_numpy(key, options):
    ds, values = stored(VALUES, **options), VALUES.copy()
    result = ds["a"][key]
    assert_same(result, values[key])
    assert np.isscalar(result) or (result.flags.writeable and result.flags.c_contiguous)
    values[key] = ds["a"][key] = -values[key]
    assert_same(np.asarray(ds["a"]), values)


@given(st.data(), st.sampled_from([None, "lz4"]), st.sampled_from([1, 300]), st.booleans())
def test_every_way_of_reading_rows_gives_the_same_rows(data, compress, width, hold):
    """Runs, scattered rows and gathers by address take different paths, as do rows held in memory."""
    values = np.arange(200 * width, dtype="float64").reshape(200, width)
    ds = stored(values, chunks=(16, width), shards=(48, width), compress=compress)
    ds.resize(230)
    values = np.concatenate([values, np.zeros((30, width))])
    runs = data.draw(st.lists(st.tuples(st.integers(0, 229), st.integers(1, 60)), max_size=8))
    rows = np.array([row for start, count in runs for row in range(start, min(start + count, 230))], int)
    with ds.buffered():
        if hold:
            values[40:45] = ds["a", 40:45] = 0.5
        assert_same(ds["a", rows], values[rows])
        assert_same(ds.take(rows)[:]["a"], values[rows])


@pytest.mark.parametrize(
    "key", [5, -6, [0, 5], (0, 0, 0, 0), 1.5, [0.5], (..., ...), [True, False], ([0, 1], [0, 1, 2])]
)
def test_a_bad_index_is_an_index_error_and_changes_nothing(key):
    ds = stored(VALUES)
    with pytest.raises(IndexError):
        ds["a"][key]
    with pytest.raises(IndexError):
        ds["a"][key] = 0
    assert_same(ds["a"][:], VALUES)


def test_a_value_of_the_wrong_shape_names_the_component_and_both_shapes():
    with pytest.raises(ValueError, match=r"\(3,\).*'a'.*\(4, 6\)"):
        stored(VALUES)["a", 0] = [1, 2, 3]


def test_a_read_is_the_callers_own():
    ds = stored(VALUES)
    first = ds["a", 0]
    first[:] = -1
    assert_same(ds["a", 0], VALUES[0])
    assert (first == -1).all()
