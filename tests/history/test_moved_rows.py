"""Row numbers from before `remove_rows` or `restore` never reach the rows that have moved into their place."""

import numpy as np
import pytest

import chunkstore as cs


@pytest.fixture
def numbered(tmp_path):
    return cs.from_arrays(tmp_path / "ds", {"x": np.arange(10), "name": list("abcdefghij")}, history=True)


@pytest.mark.parametrize("keep_order", [True, False])
def test_older_views_and_handles_refuse_rows_that_moved(numbered, keep_order):
    view, other, pinned = numbered.take([1, 3]), cs.open(numbered.url), numbered.at().take([1, 3])
    numbered.remove_rows([3], keep_order=keep_order)
    for read in (lambda: view["x", 1], lambda: view["name", :], lambda: list(view), lambda: other["x", 3]):
        with pytest.raises(cs.ConflictError):
            read()
    assert (view["x", 0], other["name", 2], pinned["x", :].tolist()) == (1, "c", [1, 3])
    assert numbered.verify() == []


def test_older_views_refuse_rows_that_restore_moved_back(numbered):
    numbered.remove_rows([3])
    view = numbered.take([1, 3])
    numbered.restore(0)
    with pytest.raises(cs.ConflictError):
        view["x", 1]
    assert view["x", 0] == 1


def test_a_column_is_not_added_beside_rows_that_moved(numbered):
    other = cs.open(numbered.url, mode="r+")
    other.remove_rows([0])
    other.append({"x": 10, "name": "k"})
    with pytest.raises(cs.ConflictError):
        numbered.add("twice", np.arange(10) * 2)
    assert "twice" not in cs.open(numbered.url)
