"""What columns become, and what is refused."""

import datetime
import decimal
import json
import tempfile

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest

import chunkstore as cs
from chunkstore import Field, FormatError
from tests.arrow.tables import assert_same, of_every_sort


def test_each_column_gets_the_simplest_field_that_holds_it(tmp_path):
    ds = cs.from_arrow(tmp_path / "ds", of_every_sort())
    assert {name: ds.fields[name] for name in ("id", "score", "when", "kind", "tokens", "messages")} == {
        name: field.replace(nullable=True, chunks=ds.fields[name].chunks, shards=ds.fields[name].shards)
        for name, field in {
            "id": Field((), "int64"),
            "score": Field((), "float64"),
            "when": Field((), "datetime64[ms]"),
            "kind": Field((), "int8", classes=["cat", "dog"]),
            "tokens": Field((None,), "int32"),
            "messages": Field((), "arrow", type={"list": {"struct": {"role": "string", "content": "string"}}}),
        }.items()
    }
    assert "arrow" in json.loads((tmp_path / "ds/info.json").read_text())["needs"]
    assert ds[0]["event"]["price"] == decimal.Decimal("1.10")
    assert ds["score"][:].mask.tolist() == [False, True, False]


def test_a_plain_table_stays_in_the_first_format(tmp_path):
    table = pa.table(
        {"x": [1], "at": pa.array([0], pa.timestamp("s", "Asia/Tokyo")), "y": pa.array(["a"]).dictionary_encode()}
    )
    ds = cs.from_arrow(tmp_path / "ds", table, attrs={"by": "me"})
    assert (json.loads((tmp_path / "ds/info.json").read_text())["format"], ds.attrs["by"]) == (1, "me")


@pytest.mark.parametrize("held", [0, 1 << 20])
def test_a_stream_may_bring_a_null_or_a_category_in_its_last_batch(place, monkeypatch, tmp_path, held):
    monkeypatch.setattr("chunkstore.importers.tabular.arrow_streams._HELD_BYTES", held)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    first = pa.table({"n": [1] * 999, "c": pa.array(["b"] * 999).dictionary_encode(), "l": [[1]] * 999})
    last = pa.table([[None], ["a"], [[None]]], first.schema)
    table = pa.concat_tables([first, first, last])
    ds = cs.from_arrow(place(), table.to_reader())
    assert_same(pa.table(ds), table)
    assert (ds.fields["c"].classes, list(tmp_path.iterdir())) == (["b", "a"], [])


def test_a_stream_that_fails_leaves_the_old_dataset(tmp_path):
    def batches():
        yield pa.record_batch({"x": [2]})
        raise ZeroDivisionError

    cs.from_arrays(tmp_path / "ds", {"x": [1]})
    stream = pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), batches())
    with pytest.raises(ZeroDivisionError):
        cs.from_arrow(tmp_path / "ds", stream, overwrite=True)
    assert cs.open(tmp_path / "ds")["x"][:].tolist() == [1]


def test_too_many_categories_stay_text(place, monkeypatch):
    monkeypatch.setattr("chunkstore.importers.tabular.arrow_traits.MOST_CATEGORIES", 2)
    table = pa.table({"c": pa.array(["a", "b", "c", "a"]).dictionary_encode()})
    ds = cs.from_arrow(place(), table)
    assert (ds[2], pa.table(ds).equals(table)) == ({"c": "c"}, True)


def test_pandas_polars_and_duckdb_go_in_and_come_out(place):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["m", "s", None], ["s", "m", "l"], ordered=True),
            "bin": pd.cut([1, 9, 9], 3),
            "n": pd.array([2**53 + 1, None, 0], "Int64"),
            "at": pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo"),
        },
        index=pd.Index(["x", "y", "z"], name="key"),
    )
    ds = cs.from_arrow(place(), frame)
    assert ds.fields["size"].classes == ["s", "m", "l"]
    pd.testing.assert_frame_equal(ds.to_pandas(), frame)
    halves = ds.map(lambda row: {"n": 0.5})
    assert halves.to_pandas()["n"].tolist() == [0.5] * 3

    polars = pl.from_pandas(frame.drop(columns="bin")).with_columns(
        nested=pl.struct("n", "size"), words=pl.lit(["a", "b"])
    )
    assert pl.DataFrame(cs.from_arrow(place(), polars)).equals(polars)

    query = (
        "select range as n, [range, null] as l, {'a': 1.5} as s, interval 1 day as i, map {1: 'a'} as m from range(3)"
    )
    with duckdb.connect() as database:
        relation = database.sql(query)
        assert database.from_arrow(cs.from_arrow(place(), relation)).fetchall() == relation.fetchall()


def test_a_polars_enum_gains_the_classes_that_are_added(place):
    ds = cs.from_arrow(place(), pl.DataFrame({"x": pl.Series(["é"], dtype=pl.Enum(["a", "é"]))}))
    ds["x"].add_classes(["größe"])
    ds.append({"x": "größe"})
    assert (pl.DataFrame(ds)["x"].to_list(), pl.DataFrame(ds)["x"].dtype) == (
        ["é", "größe"],
        pl.Enum(["a", "é", "größe"]),
    )


def test_fields_and_select_apply(place):
    table = of_every_sort()
    fields = {
        "id": Field((), str, nullable=True),
        "kind": Field((), "uint8", classes=["dog", "eel", "cat"], nullable=True),
        "messages": Field((), "json", nullable=True),
        "counts": Field((), "json", nullable=True),
        "event.price": Field((), "float64", nullable=True),
    }
    with pytest.warns(cs.ChunkstoreWarning, match="decimals"):
        ds = cs.from_arrow(place(), table, fields=fields, select=list(fields))
    assert [list(row.values()) for row in ds] == [
        [str(2**53 + 1), 0, table["messages"][0].as_py(), 1.1, {"a": 1, "b": None}],
        [None, None, [], None, {}],
        ["3", 0, None, None, None],
    ]


def test_one_datasets_fields_fit_another_file(parquet, convert):
    table = of_every_sort()
    train = convert(parquet(table), exact=True)
    assert train.warnings == []
    narrow = table.slice(1, 1).set_column(5, "messages", pa.array([[]], pa.list_(pa.null())))
    for exact in (True, False):
        test = convert(parquet(narrow, "test.parquet"), fields=train.dataset.fields, exact=exact)
        assert (test.dataset.fields, test.warnings) == (train.dataset.fields, [])
        assert test.dataset.to_arrow().read_all().to_pylist() == table.slice(1, 1).to_pylist()


def test_parquet_with_late_surprises_is_read_exactly(parquet, convert):
    first = pa.table({"l": [[1]] * 999, "c": pa.array(["b"] * 999).dictionary_encode()})
    paths = [parquet(first), parquet(pa.table([[[None]], ["a"]], first.schema).append_column("n", [[1]]), "b.parquet")]
    result = convert(paths, exact=True)
    assert list(result.dataset.take([0, -1])) == [{"l": [1], "c": 0, "n": None}, {"l": [None], "c": 1, "n": 1}]
    assert convert(paths).warned("_valid", "exact=True")


def test_arrow_files_of_every_form_convert_exactly(tmp_path, convert):
    table = of_every_sort()
    pyarrow.feather.write_feather(table, tmp_path / "a.feather", chunksize=2)
    with pa.ipc.new_stream(tmp_path / "stream", table.schema) as writer:
        writer.write_table(table)
    result = convert([tmp_path / "a.feather", tmp_path / "stream"])
    assert_same(pa.table(result.dataset), pa.concat_tables([table, table]))
    assert result.warnings == []
    (tmp_path / "cut.arrow").write_bytes((tmp_path / "a.feather").read_bytes()[:-30])
    with pytest.raises(FormatError, match=r"cut\.arrow as Arrow"):
        convert(tmp_path / "cut.arrow")


def test_an_arrow_file_with_a_wrong_offset_is_refused(tmp_path, convert):
    pyarrow.feather.write_feather(pa.table({"x": ["a" * 77, "b"]}), tmp_path / "a.arrow", compression="uncompressed")
    sound, wrong = (np.int32([0, middle, 78]).tobytes() for middle in (77, 2**30))
    (tmp_path / "a.arrow").write_bytes((tmp_path / "a.arrow").read_bytes().replace(sound, wrong))
    with pytest.raises(FormatError, match="damaged"):
        convert(tmp_path / "a.arrow")


def test_a_delta_tables_current_rows_come_through_its_own_reader(tmp_path, place, convert):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path / "delta", pa.table({"x": [1, 2, 3]}))
    deltalake.DeltaTable(tmp_path / "delta").delete("x = 2")
    with pytest.raises(FormatError, match=r"Delta.*DeltaTable\(path\)\.scan\(\)"):
        convert(tmp_path / "delta")
    assert cs.from_arrow(place(), deltalake.DeltaTable(tmp_path / "delta").scan())["x"][:].tolist() == [1, 3]


def nested(depth):
    array = pa.array([1])
    for _ in range(depth):
        array = pa.ListArray.from_arrays([0, 1], array)
    return array


UNION = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])])
NOT_TEXT = pa.ListArray.from_arrays([0, 1], pa.array([b"\xff"]).view(pa.string()))


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        (UNION, {}, "any row of 'x'.*sparse_union.*Cast it"),
        (pa.StructArray.from_arrays([[1], [2]], ["a", "a"]), {}, "'x'.*same name"),
        (nested(129), {}, "'x'.*over 128 deep.*max_depth"),
        (pa.array([b"a", b"\xff"]).view(pa.string()), {}, "Row 1 of 'x'.*not UTF-8"),
        (NOT_TEXT, {}, "Row 0 of 'x'.*not UTF-8"),
        (pa.array(["1", None, "{"], pa.json_()), {}, r"Row 2 of 'x'.*Field\(\(\), str\)"),
        (pa.array([1, None]), {"fields": {"x": Field((), "int64")}}, "Row 1 of 'x'.*nullable"),
        (pa.array([1]), {"select": "y"}, "select names 'y'"),
    ],
)
def test_what_cannot_be_kept_is_named_and_nothing_is_stored(tmp_path, column, options, message):
    with pytest.raises(ValueError, match=message):
        cs.from_arrow(tmp_path / "ds", pa.table({"x": column}), **options)
    assert list(tmp_path.iterdir()) == []


def test_the_deepest_type_allowed_is_kept(place):
    table = pa.table({"x": nested(128)})
    assert cs.from_arrow(place(), table).to_arrow().read_all().equals(table)


def test_what_is_no_table_is_refused(place):
    for data in ({"x": [1]}, "a.parquet", pa.chunked_array([[1]])):
        with pytest.raises(TypeError, match="from_arrow"):
            cs.from_arrow(place(), data)
    with pytest.raises(FormatError, match="no columns"):
        cs.from_arrow(place(), pa.table({}))


@pytest.mark.parametrize(
    "change",
    [
        {"other": 1},
        {"n": 1.5},
        {"n": 300},
        {"f": 1e300},
        {"words": "abc"},
        {"words": [b"a"]},
        {"at": datetime.datetime(2024, 1, 1, microsecond=1, tzinfo=datetime.UTC)},
        {"at": datetime.datetime(2024, 1, 1)},
        {"price": decimal.Decimal("0.001")},
    ],
    ids=repr,
)
def test_a_nested_value_that_its_type_would_change_is_refused(place, change):
    members = {
        "n": "int8",
        "f": "float32",
        "words": {"list": "string"},
        "at": "timestamp[s, tz=UTC]",
        "price": "decimal(5, 2)",
    }
    ds = cs.create(place(), {"x": Field((), "arrow", type={"struct": members})})
    ds.append({"x": {"n": np.int64(1), "f": 0.1, "words": ("a",)}})
    with pytest.raises(ValueError, match=r"Row 2 of 'x'.*does not fit struct<n: int8"):
        ds.extend({"x": [{}, change]})
    assert ds["x"][:].tolist() == [{"n": 1, "f": float(np.float32(0.1)), "words": ["a"], "at": None, "price": None}]
