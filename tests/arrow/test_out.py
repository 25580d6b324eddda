"""Datasets that did not come from Arrow, as tables and files."""

import gzip
import json

import duckdb
import ml_dtypes
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import chunkstore as cs
from chunkstore import Field
from chunkstore.cli import main
from tests.arrow.tables import assert_same, of_every_sort

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
#: A Field, a row of it, and what Arrow has for both.
KINDS = {
    "flag": (Field((), bool), True, "bool", True),
    "grid": (Field((2, 1), "int8"), [[1], [2]], "fixed_size_list<item: fixed_size_list<item: int8>[1]>[2]", [[1], [2]]),
    "both": (
        Field((None, None), "uint8"),
        [[1, 2, 3], [4, 5, 6]],
        "list<item: list<item: uint8>>",
        [[1, 2, 3], [4, 5, 6]],
    ),
    "inner": (Field((1, None), "uint8"), [[1, 2]], "fixed_size_list<item: list<item: uint8>>[1]", [[1, 2]]),
    "text": (Field((), str), "naïve", "string", "naïve"),
    "blob": (Field((), bytes), b"a\0", "binary", b"a\0"),
    "free": (Field((), "json"), {"a": [1, "b"]}, "extension<arrow.json>", '{"a":[1,"b"]}'),
    "words": (Field((), "arrow", type={"list": "string"}), ["a"], "list<item: string>", ["a"]),
    "label": (Field((), "uint8", classes=["a", "b"]), 1, "dictionary<values=string, indices=uint8, ordered=0>", "b"),
    "month": (Field((), "M8[M]"), np.datetime64("2024-02"), "date32[day]", np.datetime64("2024-02-01").item()),
    "hours": (Field((), "m8[h]"), np.timedelta64(2, "h"), "duration[s]", np.timedelta64(2, "h").item()),
    "complex": (Field((), "complex64"), 1 + 2j, "struct<real: float, imag: float>", {"real": 1, "imag": 2}),
    "brain": (Field((), ml_dtypes.bfloat16), 1.5, "float", 1.5),
    "sparse": (
        Field((4,), "int8", sparse=True),
        cs.Sparse([2], np.int8([7]), 4),
        "struct<indices: list<item: int64>, values: list<item: int8>>",
        {"indices": [2], "values": [7]},
    ),
}


@pytest.mark.parametrize("nullable", [False, True])
def test_every_kind_has_an_arrow_type(place, tmp_path, nullable):
    ds = cs.create(place(), {name: kind[0].replace(nullable=nullable) for name, kind in KINDS.items()})
    row, expected = ({name: kind[at] for name, kind in KINDS.items()} for at in (1, 3))
    for one in (row, {} if nullable else row, row):
        ds.append(one or dict.fromkeys(row))
    rows = [expected, dict.fromkeys(row) if nullable else expected, expected]
    for view in (ds, ds.map(lambda one: one, fields=ds.fields)):
        table = view.to_arrow().read_all()
        table.validate(full=True)
        assert (list(map(str, table.schema.types)), table.to_pylist()) == ([kind[2] for kind in KINDS.values()], rows)
    assert ds.take(0).to_arrow().read_all().schema == table.schema
    ds.export(tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == rows


@pytest.mark.parametrize("ending", ["arrow", "parquet"])
@pytest.mark.parametrize("name", [name for name in KINDS if name != "complex"])
def test_an_export_comes_back_with_its_own_fields(place, tmp_path, name, ending):
    field, row, _, expected = KINDS[name]
    ds = cs.from_rows(place(), [{name: row}, {name: None}], fields={name: field.replace(nullable=True)})
    ds.export(path := tmp_path / f"a.{ending}")
    back = cs.convert(path, place(), exact=True, fields=ds.fields)
    assert (back.shapes, back.dtype) == (ds.shapes, ds.dtype)
    assert pa.table(back)[name].to_pylist() == [expected, None]


def test_sparse_records_are_checked_against_the_field(place):
    dense = np.float32([[[0, 2], [3, 0]], [[0, 0], [0, 0]]])
    fields = {"x": Field((2, 2), "float32", sparse=True)}
    table = pa.table(cs.from_arrays(place(), {"x": dense}, fields=fields))
    assert np.array_equal(cs.from_arrow(place(), table, fields=fields)["x", :].to_dense(), dense)
    with pytest.raises(ValueError, match=r"Row 0 of 'x'.*\[1, 0\] lies outside"):
        cs.from_arrow(place(), table, fields={"x": Field((1, 2), "float32", sparse=True)})


def test_views_export_their_own_rows(place):
    ds = cs.from_arrays(place(), {"x": np.arange(70_000), "t": [str(n % 7) for n in range(70_000)]})
    assert pa.table(ds).to_pydict() == {name: column.tolist() for name, column in ds[:].items()}
    assert pa.table(ds.take(3).windows(2)).to_pydict() == {"x": [[0, 1], [1, 2]], "t": [["0", "1"], ["1", "2"]]}
    drawn = ds.take(600).random_map(lambda row, rng: {"x": rng.integers(99)})
    assert pa.table(drawn)["x"].to_pylist() == drawn["x"][:].tolist()


def test_other_writers_zarr_exports(tmp_path):
    group = zarr.open_group(tmp_path / "z")
    group.create_array("tiled", data=np.arange(4).reshape(2, 2), chunks=(2, 1))
    group.create_array("text", shape=(2,), dtype=str)[:] = ["a", "é"]
    assert pa.table(cs.open(tmp_path / "z")).to_pydict() == {"tiled": [[0, 1], [2, 3]], "text": ["a", "é"]}
    assert pa.table(cs.open(tmp_path / "z").select("tiled")).to_pydict() == {"tiled": [[0, 1], [2, 3]]}


def test_nulls_stay_in_their_places_in_windows_and_maps(place):
    table = pa.table(
        {"n": [1, None, 3], "v": pa.array([[1], [2], None], pa.list_(pa.int8(), 1)), "s": [{"a": 1}, None, {}]}
    )
    ds = cs.from_arrow(place(), table.append_column("j", pa.array(["[]", None, "1"], pa.json_())))
    expected = {name: [rows[:2], rows[1:]] for name, rows in pa.table(ds).to_pydict().items()}
    assert pa.table(ds.windows(2)).to_pydict() == expected
    late = cs.from_arrays(place(), {"x": np.arange(999)}).map(lambda row: {"x": None if row["x"] == 777 else row["x"]})
    assert pa.table(late)["x"].to_pylist()[776:779] == [776, None, 778]


def test_images_leave_as_they_are_stored_and_come_back_as_images(place, tmp_path):
    ds = cs.from_arrays(place(), {"image": [PIXELS]}, fields={"image": Field((None, None, 3), "uint8", compress="png")})
    ds.export(tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet")["image"][0]["bytes"].as_py().startswith(b"\x89PNG")
    back = cs.convert(tmp_path / "a.parquet", place(), exact=True)
    assert (back.fields, back[0]["image"].tolist()) == (ds.fields, PIXELS.tolist())
    assert (
        pa.table(ds.resize_images("image", (1, 1)))["image"].to_pylist()
        == ds.resize_images("image", (1, 1))["image"][:].tolist()
    )


@pytest.mark.filterwarnings("ignore::chunkstore.ChunkstoreWarning")
def test_classes_with_an_unnamed_number_leave_as_numbers_with_their_names(place):
    ds = cs.from_arrays(place(), {"y": [1, -1]}, fields={"y": Field((), "int64", classes=["a", "b"])})
    back = cs.from_arrow(place(), ds)
    assert (pa.table(ds)["y"].to_pylist(), back.fields["y"].classes) == ([1, -1], ["a", "b"])


def test_duckdb_and_polars_query_a_dataset_directly(place):
    ds = cs.from_arrow(place(), of_every_sort())
    with duckdb.connect() as database:
        query = "select a.kind, a.messages[1].role, a.event.price::text from ds a join ds b using (id) where id > 3"
        assert database.sql(query).fetchall() == [("dog", "user", "1.10")]
    assert pl.DataFrame(ds.select("id", "tokens")).rows() == [(2**53 + 1, [1, 2]), (None, None), (3, [])]


def test_to_pandas_keeps_large_integers_beside_nulls(place):
    frame = cs.from_arrow(place(), of_every_sort().append_column("l", [[[2**53 + 1, None]] * 3])).to_pandas()
    assert (str(frame["id"].dtype), frame["id"][0], frame["l"][0][0]) == ("Int64", 2**53 + 1, 2**53 + 1)
    assert list(frame["kind"].cat.categories) == ["cat", "dog"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_json_lines_hold_readable_values(place, tmp_path, name):
    table = of_every_sort().append_column("free", pa.array(['{"a":\n1}', None, "2"], pa.json_()))
    cs.from_arrow(place(), table).export(tmp_path / name)
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name) as file:
        first, second, _ = (json.loads(line, parse_constant=str) for line in file)
    noon = "2024-06-01T14:00:00.000+0200"
    assert first == {
        "id": 2**53 + 1,
        "score": "NaN",
        "when": noon,
        "kind": "dog",
        "tokens": [1, 2],
        "messages": [{"role": "user", "content": 'say "hi"\n'}],
        "event": {"at": noon, "price": "1.10", "raw": "AP8="},
        "counts": {"a": 1, "b": None},
        "key": "00000000-0000-0000-0000-000000000000",
        "free": {"a": 1},
    }
    assert (second["id"], second["event"], second["counts"], second["free"]) == (None, None, {}, None)


def test_export_goes_to_any_storage_and_replaces_nothing_unasked(place, tmp_path):
    ds = cs.from_arrow(tmp_path / "ds", of_every_sort())
    url = f"memory://{tmp_path.name}/out/a.arrow"
    ds.export(url)
    assert_same(pa.table(cs.convert(url, place())), of_every_sort())
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ds.export(url)
    with pytest.raises(ValueError, match="their own source"):
        ds.export(tmp_path / "ds/info.json", overwrite=True)
    for name, message in (("a.csv", r"\.parquet, \.arrow or \.jsonl"), ("a.parquet.gz", "Only JSON Lines")):
        with pytest.raises(ValueError, match=message):
            ds.export(tmp_path / name)


def test_a_failed_export_leaves_the_old_file_and_nothing_else(place, tmp_path):
    ds = cs.from_arrays(place(), {"x": np.arange(2000), "fine": np.zeros(2000, "m8[ps]")})
    (path := tmp_path / "a.parquet").write_text("old")
    with pytest.raises(ZeroDivisionError):
        ds.map(lambda row: {"x": 1 // (int(row["x"]) - 1234)}).export(path, overwrite=True)
    with pytest.raises(ValueError, match="no type for 'fine'"):
        ds.export(path, overwrite=True)
    with pytest.raises(ValueError, match="Parquet cannot hold 'empty'"):
        cs.from_arrow(place(), pa.table({"empty": [{}]})).export(path, overwrite=True)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_saving_under_a_files_name_points_to_export(place, tmp_path):
    with pytest.warns(cs.ChunkstoreWarning, match=r"export\("):
        assert len(cs.from_arrays(place(), {"x": [1]}).save(tmp_path / "out.parquet")) == 1


def test_the_command_exports_and_converts_exactly(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pq.write_table(of_every_sort(), "in.parquet")
    assert main(["convert", "in.parquet", "ds", "--exact"]) == main(["export", "ds", "out.parquet"]) == 0
    assert_same(pq.read_table("out.parquet"), pq.read_table("in.parquet"))
    assert main(["export", "ds", "out.parquet"]) == 1
    assert "Pass --overwrite" in capsys.readouterr().err
    assert main(["export", "ds", "out.parquet", "--overwrite", "-s", "id", "--format", "jsonl"]) == 0
    assert (tmp_path / "out.parquet").read_text() == '{"id":9007199254740993}\n{"id":null}\n{"id":3}\n'
    for command in (["info", "ds"], ["head", "ds"], ["verify", "ds"], ["preview", "ds"], ["head", "ds", "--json"]):
        capsys.readouterr()
        assert main(command) == 0
    assert json.loads(capsys.readouterr().out)[0]["event"]["price"] == "1.10"


def test_parquet_takes_tensors_that_name_the_order_of_their_axes(tmp_path):
    table = pa.table({"t": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(2, 2, 3))})
    cs.from_arrow(tmp_path / "ds", table).export(tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == table.to_pylist()


def test_a_decimal_that_parquet_lacks_is_named(tmp_path):
    ds = cs.from_arrow(tmp_path / "ds", pa.table({"hundreds": pa.nulls(1, pa.decimal128(5, -2))}))
    with pytest.raises(ValueError, match="Parquet cannot hold 'hundreds'"):
        ds.export(tmp_path / "out.parquet")
