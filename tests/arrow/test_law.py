"""`from_arrow(url, table).to_arrow().read_all()` has the schema and the values of `table`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given, settings

import chunkstore as cs
from tests.arrow.tables import assert_same, of_every_sort, tables


def check_the_law(table, place, path):
    ds = cs.from_arrow(place, table)
    assert_same(cs.open(place).to_arrow().read_all(), table)
    for name, field in ds.fields.items():
        if field.kind == "arrow":
            assert repr(ds[name][:].tolist()) == repr(table[name].to_pylist())
    ds.export(path, overwrite=True)
    assert_same(pa.ipc.open_file(pa.py_buffer(path.read_bytes())).read_all(), table)


@settings(max_examples=30)
@given(tables())
def test_the_law_holds_for_any_table(place, tmp_path, table):
    check_the_law(table, place(), tmp_path / "out.arrow")


@pytest.mark.slow
@settings(max_examples=400)
@given(tables())
def test_the_law_holds_for_many_more(place, tmp_path, table):
    check_the_law(table, place(), tmp_path / "out.arrow")


def test_the_law_holds_for_other_writers_parquet(shared_data, place, tmp_path):
    paths = sorted((shared_data / "parquet").iterdir())
    assert len(paths) >= 22
    for path in paths:
        table = pq.read_table(path)
        assert_same(cs.from_arrow(place(), table).to_arrow().read_all(), table, metadata=False)  # maps' inner names
        cs.convert(path, place(), exact=True).export(tmp_path / path.name)
        assert_same(pq.read_table(tmp_path / path.name), table, metadata=False)


RARE = {
    "runs": pa.RunEndEncodedArray.from_arrays(pa.array([2, 3], pa.int16()), [["a"], None]),
    "number runs": pa.RunEndEncodedArray.from_arrays([1, 3], [None, 1.5]),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(18, dtype="int16").reshape(3, 2, 3)),
    "bool8": pa.ExtensionArray.from_storage(pa.bool8(), pa.array([1, 0, None], pa.int8())),
    "json": pa.array(['{"a": [1,\n 2]}', None, '"x"'], pa.json_()),
    "opaque": pa.ExtensionArray.from_storage(pa.opaque(pa.binary(), "point", "us"), pa.array([b"a", b"", None])),
    "the least time": pa.array([-(2**63), 0, None], pa.timestamp("ns")),
    "far times": pa.array([[2**62], [-(2**62)], []], pa.list_(pa.timestamp("s"))),
    "ordered numbers": pa.DictionaryArray.from_arrays([2, 0, None], [30, 10, 20, 40], ordered=True),
    "time categories": pa.array([5, 1, 5], pa.timestamp("s", "UTC")).dictionary_encode(),
    "unused names": pa.DictionaryArray.from_arrays([2, 0, None], ["", "b", "a", "z"], ordered=True),
    "no items": pa.array([[], None, []], pa.list_(pa.int8(), 0)),
    "null among fixed": pa.array([[[1, 2]], None, [[3, 4]]], pa.list_(pa.list_(pa.float32(), 2), 1)),
    "": pa.array([1, 2, 3]),
}


@pytest.mark.parametrize("name", RARE)
def test_the_law_holds_for_rare_types(place, name):
    table = pa.table({name: RARE[name]})
    assert cs.from_arrow(place(), table).to_arrow().read_all().equals(table, check_metadata=True)


def test_columns_with_one_name_come_back_with_it(place):
    table = pa.table([[1], ["a"]], names=["x", "x"])
    with pytest.warns(cs.ChunkstoreWarning, match="'x_2'"):
        assert cs.from_arrow(place(), table).to_arrow().read_all().equals(table)


def test_types_follow_their_columns_through_views_and_saving(place):
    table = of_every_sort()
    ds = cs.from_arrow(storage := place(), table)
    assert_same(pa.table(ds.take([2, 0]).select("when", "event")), table.take([2, 0]).select(["when", "event"]))
    assert_same(pa.table(cs.concat([ds, ds]).save(place(), compress="zstd")), pa.concat_tables([table, table]))
    assert_same(pa.table(cs.convert(storage, place())), table)
    ds.extend(ds.take(2))
    ds.append(table.to_pylist()[2])
    assert_same(pa.table(ds), pa.concat_tables([table, table]))


def test_zarr_reads_every_array_with_no_plug_in(tmp_path):
    cs.from_arrow(tmp_path / "ds", of_every_sort())
    arrays = {path: node[:] for path, node in zarr.open_group(tmp_path / "ds").members(None) if hasattr(node, "shape")}
    assert arrays["id"][[0, 2]].tolist() == [2**53 + 1, 3]
    assert arrays["messages/values"].tobytes() == b'[{"role":"user","content":"say \\"hi\\"\\n"}][]'
