"""Nulls and nested values in a dataset that keeps its history."""

import pytest

import chunkstore as cs
from tests.kinds.nullable import FIELDS, columns, plain, row

pytestmark = pytest.mark.slow


def test_each_version_has_its_own_nulls():
    ds = cs.from_rows(cs.MemoryStorage(), map(row, range(5)), fields=FIELDS, history=True)
    ds[0] = row(1)
    ds.remove_rows([2])
    assert ds.version == 2
    assert [plain(ds.at(version)[:]) for version in range(3)] == [
        columns(numbers) for numbers in (range(5), [1, 1, 2, 3, 4], [1, 1, 3, 4])
    ]
    ds.drop("number")
    ds.restore(0)
    assert (plain(ds[:]), ds.verify()) == (columns(range(5)), [])


def test_a_new_null_is_a_difference():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": [0, 1, None]}, history=True)
    ds["x", 0] = None
    assert plain(ds.diff(0).rows) == {"x": [0]}


@pytest.mark.parametrize("overwrite", [False, True])
def test_fields_give_way_to_late_rows(tmp_path, overwrite):
    if overwrite:
        cs.from_arrays(tmp_path / "ds", {"x": [7], "tags": [[7]]}, history=True)
    rows = [{"x": 1, "tags": [], "y": None}] * 1024 + [{"x": None, "tags": ["a"], "y": 2}]
    ds = cs.from_rows(tmp_path / "ds", rows, history=True, overwrite=overwrite)
    assert (plain(cs.open(ds.url)[-2:]), ds.verify()) == ({"x": [1, None], "tags": [[], ["a"]], "y": [None, 2]}, [])
    assert len(ds.at(0)) == (1 if overwrite else 1025)
    assert plain(ds.at(0)[0])["tags"] == ([7] if overwrite else [])
