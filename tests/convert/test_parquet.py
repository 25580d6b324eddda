import datetime
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore import Field, FormatError
from tests.convert.results import assert_holds_records


def test_real_files_hold_what_pyarrow_reads(shared_data, convert):
    paths = sorted((shared_data / "parquet").iterdir())
    assert len(paths) >= 22
    for path in paths:
        assert_holds_records(convert(path), pq.read_table(path).to_pylist())


def test_numbers_keep_their_width_and_lists_their_shape(parquet, convert):
    tensors = np.arange(24, dtype="int16").reshape(2, 3, 4)
    columns = {
        "small": pa.array([1, 2], pa.uint8()),
        "half": np.array([1, 2], "float16"),
        "ragged": pa.array([[1], [2, 3]], pa.list_(pa.int32())),
        "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "points": pa.array([[[1, 2]], []], pa.list_(pa.list_(pa.int8(), 2))),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
        "a": [{"b": {"c": True}}, {"b": {"c": False}}],
        "kind": pa.array(["x", "y"]).dictionary_encode(),
    }
    result = convert(parquet(columns))
    assert {name: (field.shape, result.types[name]) for name, field in result.fields} == {
        "small": ((), "uint8"),
        "half": ((), "float16"),
        "ragged": ((None,), "int32"),
        "fixed": ((2,), "float32"),
        "points": ((None, 2), "int8"),
        "tensor": ((3, 4), "int16"),
        "a.b.c": ((), "bool"),
        "kind": ((), "str"),
    }
    assert (result["tensor"], result["points"], result.warnings) == (tensors.tolist(), [[[1, 2]], []], [])


@pytest.mark.parametrize("statistics", [True, False])
def test_a_late_null_among_large_integers_keeps_them_exact(parquet, convert, statistics):
    values = [2**53 + 1] * 3000 + [None]
    result = convert(parquet({"id": values}, row_group_size=1000, write_statistics=statistics))
    assert result["id"] == [2**53 + 1] * 3000 + [0]
    assert result["id_valid"] == [True] * 3000 + [False]
    assert len(result.warnings) == 1


def nullable(values):
    return st.none() | values


INTEGERS = st.integers(-(2**63), 2**63 - 1)
COLUMNS = {
    pa.bool_(): st.booleans(),
    pa.float32(): st.floats(width=32),
    pa.large_string(): st.text(max_size=3),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.date32(): st.dates(),
    pa.time32("ms"): st.times().map(lambda time: time.replace(microsecond=0, fold=0)),
    pa.timestamp("us"): st.datetimes(),
    pa.decimal128(30, 4): st.decimals(-(10**20), 10**20, places=4),
    pa.list_(pa.int64()): st.lists(nullable(INTEGERS), max_size=3),
    pa.large_list(pa.float64()): st.lists(nullable(st.floats()), max_size=3),
    pa.list_(pa.bool_(), 2): st.lists(nullable(st.booleans()), min_size=2, max_size=2),
    pa.list_(pa.binary()): st.lists(nullable(st.binary(max_size=2)), max_size=2),
    pa.map_(pa.string(), pa.int64()): st.lists(st.tuples(st.sampled_from("ab"), nullable(INTEGERS)), max_size=2),
    pa.struct({"x": pa.int64(), "y": pa.string()}): st.fixed_dictionaries({"x": nullable(INTEGERS), "y": st.text()}),
}


@settings(max_examples=40)
@given(st.lists(st.tuples(*map(nullable, COLUMNS.values())), min_size=1, max_size=12))
def test_any_mixture_of_nulls_can_be_recovered(parquet, convert, rows):
    table = pa.table({f"c{at}": pa.array([row[at] for row in rows], kind) for at, kind in enumerate(COLUMNS)})
    assert_holds_records(convert(parquet(table, row_group_size=5)), table.to_pylist())


def test_nested_nanoseconds_and_zones_are_kept_or_named(parquet, convert):
    columns = {
        "events": pa.array([[{"at": 1}]], pa.list_(pa.struct({"at": pa.timestamp("ns")}))),
        "local": pa.array([datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)], pa.timestamp("ms", "Asia/Tokyo")),
    }
    result = convert(parquet(columns))
    assert json.loads(result["events"][0]) == [{"at": "1970-01-01 00:00:00.000000001"}]
    assert result["local"] == [datetime.datetime(2024, 1, 1)]
    assert result.warned("'local'", "Asia/Tokyo")


def test_a_late_decimal_too_long_for_a_float_makes_the_column_text(parquet, convert):
    short, long = Decimal("0.10"), Decimal("1234567890123456789.01")
    assert convert(parquet({"x": pa.array([short], pa.decimal128(38, 18))}))["x"] == [0.1]
    result = convert(parquet({"x": [short] * 300 + [long]}))
    assert result["x"][-2:] == ["0.10", str(long)]
    assert result.warned("'x'", "text")


def test_names_that_collide_all_survive(parquet, convert):
    result = convert(parquet({"a.b": [1, 2], "a": [{"b": 3}, {"b": 4}], "n": [5, None], "n_valid": ["x", "y"]}))
    assert [result[name] for name in result.names] == [[1, 2], [3, 4], [5, 0], [True, False], ["x", "y"]]
    assert result.warned("'a.b_2'")
    assert result.warned("'n_valid_2'")


def test_a_partitioned_folder_keeps_the_columns_in_its_names(tmp_path, convert):
    table = pa.table({"x": [1.5, 2.5, 3.5], "year": [2023, 2023, 2024], "city": ["a b", "c/d", "a b"]})
    pq.write_to_dataset(table, tmp_path / "sales", ["year", "city"])
    (tmp_path / "sales" / "_SUCCESS").touch()
    assert_holds_records(convert(tmp_path / "sales"), table.to_pylist())


def test_files_that_differ_in_columns_get_one_schema(parquet, convert):
    first = parquet({"x": pa.array([1], pa.int32()), "y": ["a"]})
    result = convert([first, parquet({"z": [0.5], "x": [2**40]}, "b.parquet")])
    assert (result["x"], result["y"], result["y_valid"], result["z"][1]) == ([1, 2**40], ["a", ""], [True, False], 0.5)
    with pytest.raises(FormatError, match=r"c\.parquet"):
        convert([first, parquet({"x": ["text"]}, "c.parquet")])


def test_a_shard_of_each_of_many_columns_fits_in_memory_at_once(parquet, convert):
    result = convert(parquet({f"c{n}": [0.5] for n in range(20)}))
    assert 16 << 20 < sum(field.shards[0] * 8 for _, field in result.fields) <= 64 << 20


def test_no_rows_still_give_the_schema(parquet, convert):
    result = convert(parquet({"x": pa.array([], pa.int16()), "y": pa.array([], pa.string())}))
    assert (len(result.dataset), result.types) == (0, {"x": "int16", "y": "str"})


def test_fields_decide_how_nulls_and_lists_are_stored(parquet, convert):
    columns = {
        "n": [1, None],
        "kind": [None, "b"],
        "v": [[1, 2], [3, 4]],
        "m": [[[1], [2]], [[3], [4]]],
        "f": [1.0, None],
    }
    fields = {
        "n": Field((), "float32"),
        "kind": Field((), "uint8", classes=["a", "b"]),
        "v": Field((2,), "uint8"),
        "m": Field((2, 1), "float16"),
        "f": Field((), "int8"),
    }
    result = convert(parquet(columns), fields=fields)
    assert result.names == ["n", "kind", "kind_valid", "v", "m", "f", "f_valid"]
    np.testing.assert_equal(
        [result[name] for name in fields], [[1, np.nan], [0, 1], columns["v"], columns["m"], [1, 0]]
    )
    assert not result.warned("JSON")


def test_a_file_cut_short_is_named(parquet, convert):
    path = parquet({"x": range(100)})
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FormatError, match=r"a\.parquet as Parquet"):
        convert(path)
