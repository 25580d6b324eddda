"""Ragged against a list of arrays, and Sparse against a dense array and SciPy."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from chunkstore import Ragged, Sparse
from tests.varying.common import assert_same, assert_same_rows


@st.composite
def arrays(draw):
    shape = st.tuples(*[st.integers(0, 4)] * draw(st.integers(1, 3)))
    shapes = draw(st.lists(shape, min_size=1, max_size=6))
    return [np.arange(np.prod(shape), dtype=np.int16).reshape(shape) + 100 * n for n, shape in enumerate(shapes)]


def row_keys(length):
    return st.slices(length) | st.lists(st.integers(-length, length - 1), max_size=8) | hnp.arrays(bool, length)


@given(arrays(), st.data())
def test_a_ragged_is_indexed_as_a_list_of_its_rows(rows, data):
    ragged, key = Ragged.from_rows(rows), data.draw(row_keys(len(rows)))
    assert_same_rows(ragged, rows)
    assert_same_rows([ragged[n] for n in range(-len(rows), len(rows))], rows * 2)
    assert_same_rows(ragged[key], [rows[n] for n in np.arange(len(rows))[key]])
    assert_same_rows(pickle.loads(pickle.dumps(ragged)), rows)
    assert ragged.offsets.tolist() == np.cumsum([0] + [row.size for row in rows]).tolist()


@given(arrays(), st.sampled_from([0, 1, 300]))
def test_padding_is_what_numpy_pads(rows, extra):
    target = np.max([row.shape for row in rows], axis=0)
    target[0] += extra
    padded, lengths = Ragged.from_rows(rows).pad(-1, target[0] if extra else None)
    expected = [np.pad(row, [(0, n) for n in target - row.shape], constant_values=-1) for row in rows]
    assert_same(padded, np.stack(expected))
    assert lengths.tolist() == [len(row) for row in rows]


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: Ragged([1, 2, 3]), TypeError, "offsets or shapes"),
        (lambda: Ragged([1, 2, 3], [0, 2]), ValueError, "must match"),
        (lambda: Ragged([1, 2, 3], [1, 4]), ValueError, "must match"),
        (lambda: Ragged([1, 2, 3], [0, 4, 3]), ValueError, "rising offsets"),
        (lambda: Ragged.from_rows([[1], [[1]]]), ValueError, "number of axes"),
        (lambda: Ragged.from_rows([1, 2]), ValueError, "one or more lengths"),
        (lambda: Ragged([1, 2, 3], [0, 1, 3]).pad(shape=1), ValueError, r"up to \(2,\)"),
        (lambda: Ragged([1, 2, 3], [0, 1, 3]).pad(0.5), ValueError, "would change the value"),
        (lambda: Ragged([1, 2, 3], [0, 1, 3])[2], IndexError, "out of range"),
        (lambda: np.asarray(Ragged([1, 2, 3], [0, 1, 3])), ValueError, r"\.pad\(\)"),
        (lambda: Sparse([5], [1.0], 5), ValueError, "outside"),
        (lambda: Sparse([-1], [1.0], 5), ValueError, "outside"),
        (lambda: Sparse([0.5], [1.0], 5), ValueError, "would change the value"),
        (lambda: Sparse([0, 1], [1.0], 5), ValueError, "flat values"),
    ],
)
def test_parts_that_do_not_fit_are_refused(make, error, words):
    with pytest.raises(error, match=words):
        make()


@given(hnp.arrays(np.int8, hnp.array_shapes(max_dims=3), elements=st.sampled_from([0, 0, 1, -7])), st.data())
def test_a_sparse_is_indexed_as_its_dense_array(array, data):
    sparse, key = Sparse.of(array), data.draw(row_keys(len(array)))
    assert_same(sparse[key], array[key])
    assert_same(sparse[-1], array[-1])
    assert_same_rows(sparse, array)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(1, 9)), max_size=20))
def test_entries_are_sorted_and_summed_as_in_scipy(entries):
    table = np.array(entries, np.int64).reshape(-1, 3)
    sparse = Sparse(table[:, :2], table[:, 2], (4, 5))
    theirs = scipy.sparse.coo_array((table[:, 2], table[:, :2].T), (4, 5))
    assert_same(sparse, theirs.toarray())
    assert sparse.indices.tolist() == np.argwhere(theirs.toarray()).tolist()


@pytest.mark.parametrize("dtype", ["datetime64[s]", "timedelta64[D]"])
def test_dense_times_keep_only_their_entries(dtype):
    dense = np.array([[0, 5], [np.iinfo(np.int64).min, 0]]).view(dtype)
    assert Sparse.of(dense).indices.tolist() == [[0, 1], [1, 0]]
    assert Sparse.of(dense).to_dense().tobytes() == dense.tobytes()
