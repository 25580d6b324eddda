import json

import fastavro
import numpy as np
import pytest

from chunkstore import CorruptionError, FormatError, records
from tests.convert.results import assert_holds_records
from tests.records.files import avro_of, encode


def record(name="Row", **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


@pytest.fixture
def avro(tmp_path):
    def avro(schema, rows, name="a.avro", **options):
        with (tmp_path / name).open("wb") as file:
            fastavro.writer(file, schema, rows, **options)
        return tmp_path / name

    return avro


def read(path, reader_schema=None):
    with path.open("rb") as file:
        return list(fastavro.reader(file, reader_schema))


def test_real_files_hold_what_fastavro_reads(shared_data, convert):
    paths = sorted((shared_data / "avro").rglob("*.avro"))
    assert len(paths) >= 24
    for path in paths:
        assert_holds_records(convert(path), read(path))


@pytest.mark.parametrize("union", [["null", "long"], ["long", "null"], ["int", "null", "long"]])
def test_a_late_null_keeps_large_integers_exact(avro, convert, union):
    values = [2**53 + 1] * 12_000 + [None]
    result = convert(avro(record(id=union, never=union), [{"id": value, "never": 1} for value in values]))
    assert result.names == ["id", "id_valid", "never"]
    assert (result["id"], result["id_valid"]) == ([*values[:-1], 0], [True] * 12_000 + [False])


def test_named_recursive_and_mixed_types_hold_what_fastavro_reads(avro, convert):
    point = record("geo.Point", x="float", tag={"type": "enum", "name": "Tag", "symbols": ["A", "B"]}, again="Tag")
    schema = record(start=point, end=["null", "geo.Point"], either=["long", "string"], next=["null", "Row"])
    here = {"x": 0.5, "tag": "A", "again": "B"}
    inner = {"start": here, "end": None, "either": "1", "next": None}
    path = avro(schema, [inner, {"start": here, "end": here, "either": 1, "next": inner}])
    result = convert(path)
    assert_holds_records(result, read(path))
    assert (result.types["end.x"], [json.loads(text) for text in result["either"]]) == ("float32", ["1", 1])


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy"])
def test_floats_side_by_side_hold_what_fastavro_reads(avro, convert, codec):
    tag = {"type": "enum", "name": "Tag", "symbols": ["A", "B"]}
    schema = record("geo.Row", a="float", b="double", c="float", tag=tag, d="double", again="Tag", e="float", f="float")
    numbers = np.random.default_rng(0).normal(size=(5000, 6))
    numbers[:6] = np.array([np.nan, np.inf, -np.inf, -0.0, 1e-45, 3e38])[:, None]
    rows = [dict(zip("abcdef", row, strict=True)) | {"tag": "A", "again": "B"} for row in numbers.tolist()]
    path = avro(schema, rows, codec=codec)
    result = convert(path)
    assert_holds_records(result, read(path))
    assert result.names == ["a", "b", "c", "tag", "d", "again", "e", "f"]
    assert [result.types[name] for name in "abc"] == ["float32", "float64", "float32"]


@pytest.mark.parametrize("inner", ["Row", record("Row_", z="int"), record("FloatRun1", z="int")])
def test_floats_side_by_side_survive_recursion_and_any_names(avro, convert, inner):
    last = {"x": 1.5, "y": 2.5, "next": None}
    held = last if inner == "Row" else {"z": 3}
    path = avro(record(x="float", y="float", next=["null", inner]), [last, last | {"next": held}])
    assert_holds_records(convert(path), read(path))


def test_nulls_keep_their_rows_across_blocks_and_batches(avro, convert):
    items = {"type": "array", "items": ["null", "int"]}
    schema = record(x=["null", "float"], items=["null", items], inner=["null", record("Inner", a="long", b="string")])
    rows = [
        {
            "x": n if n % 2500 else None,
            "items": [n, None if n == 4001 else -n][: n % 3] if n % 7 else None,
            "inner": {"a": n, "b": str(n)} if n % 1100 else None,
        }
        for n in range(1, 15_000)
    ]
    path = avro(schema, rows, sync_interval=700)
    assert_holds_records(convert(path), read(path))


def test_a_reader_schema_joins_files_and_fills_defaults(avro, convert):
    paths = [avro(record(x="int"), [{"x": 1}]), avro(record(x="long", y="string"), [{"x": 2, "y": "b"}], "b.avro")]
    schema = record(x="long", y="string")
    schema["fields"][1]["default"] = "none"
    assert_holds_records(
        convert(paths, reader_schema=json.dumps(schema)), read(paths[0], schema) + read(paths[1], schema)
    )
    with pytest.raises(FormatError, match=r"b\.avro.*reader_schema"):
        convert(paths)


def test_values_that_are_not_records_are_the_component_data(avro, convert):
    assert convert(avro({"type": "array", "items": "int"}, [[1, 2], []]))["data"] == [[1, 2], []]


@pytest.mark.parametrize("floats", [{}, {"x": "float", "y": "float"}])
def test_a_file_cut_short_names_the_record(avro, convert, floats):
    path = avro(record(text="string", **floats), [{"text": "x" * 20_000, "x": 1, "y": 2}] * 10)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(CorruptionError, match=r"record 9 .*a\.avro"):
        convert(path)


def logical(base, name, **details):
    return {"type": base, "logicalType": name} | details


@pytest.mark.parametrize(
    ("kind", "dtype", "counts"),
    [
        (logical("long", "timestamp-millis"), "M8[ms]", [1, 2**62, -(2**62), 253402300800000]),
        (logical("long", "local-timestamp-micros"), "M8[us]", [1, 2**63 - 1, -62135596800000001]),
        (logical("int", "date"), "M8[D]", [1, 2**31 - 1, -(2**31), 2932897]),
        (logical("int", "time-millis"), "m8[ms]", [1, 86_400_000, -5]),
    ],
)
def test_times_beyond_pythons_keep_their_values(avro, convert, kind, dtype, counts):
    schema = record(t=kind, ts={"type": "array", "items": kind}, by_name={"type": "map", "values": kind})
    path = avro(schema, [{"t": count, "ts": [count], "by_name": {"k": count}} for count in counts])
    expected = np.array(counts).astype(dtype)
    for options in ({}, {"reader_schema": schema}):
        dataset = convert(path, **options).dataset
        np.testing.assert_array_equal(dataset["t"][:], expected, strict=True)
        np.testing.assert_array_equal(dataset["ts"][:].values, expected, strict=True)
        assert json.loads(dataset["by_name"][1]) == {"k": str(expected[1].astype(str))}
    assert [row["t"] for row in records.read(path)][1:] == list(expected[1:])


def test_the_one_time_that_numpy_reads_as_nat_is_named(avro, convert):
    path = avro(record(t=logical("long", "timestamp-micros")), [{"t": 2**40}] * 20_000 + [{"t": -(2**63)}])
    assert convert(path).warned("'t'", "NaT", "exact=True")
    assert convert(path, exact=True).dataset.to_arrow().read_all()["t"][-1].value == -(2**63)


def test_times_of_files_that_differ_in_meaning_are_never_mixed_up(avro, convert):
    names = ["timestamp-millis", "timestamp-micros", "timestamp-nanos", "local-timestamp-millis"]
    millis, micros, nanos, local = schemas = [record(t=logical("long", name)) for name in names]
    paths = [avro(schema, [{"t": 1001}], f"{n}.avro") for n, schema in enumerate(schemas)]
    assert convert(paths[:3], reader_schema=nanos)["t"] == [1001 * 10**6, 1001 * 10**3, 1001]
    for path, schema in ((paths[1], millis), (paths[2], micros), (paths[3], record(t="long"))):
        with pytest.raises(FormatError, match=r"'t' is a timestamp.*reader_schema"):
            convert(path, reader_schema=schema)
    with pytest.raises(FormatError, match="differ in schema"):
        convert([paths[0], paths[3]])
    assert convert([paths[0], paths[3]], reader_schema=local).types == {"t": "datetime64[ms]"}


@pytest.mark.parametrize(
    ("field", "base", "value", "expected"),
    [
        ({"type": ["long", "null"], "default": "none"}, ["long", "null"], 5, 5),
        ({"type": logical("string", "uuid")}, "string", "not a UUID", "not a UUID"),
        ({"type": logical("bytes", "decimal", precision=2, scale=3)}, "bytes", b"\x01", b"\x01"),
    ],
)
def test_what_other_writers_allow_is_not_called_damage(saved, convert, field, base, value, expected):
    schema = record() | {"fields": [{"name": "x"} | field]}
    assert convert(saved("a.avro", avro_of(schema, 1, encode(base, value))))["x"] == [expected]


def test_a_decimal_with_more_digits_than_declared_is_not_rounded(saved, convert):
    schema = record(x=logical("bytes", "decimal", precision=3, scale=2))
    path = saved("a.avro", avro_of(schema, 1, encode("bytes", (12345).to_bytes(2))))
    assert [str(row["x"]) for row in records.read(path)] == ["123.45"]
    with pytest.raises(FormatError, match="precision"):
        convert(path)


def test_a_whole_table_in_one_block_keeps_its_rows(avro, convert):
    path = avro(record(x="int"), [{"x": n} for n in range(2 * 8192)], sync_interval=1 << 30)
    assert convert(path)["x"] == list(range(2 * 8192))
