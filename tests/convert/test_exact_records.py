"""`exact=True` for CSV, JSON, Avro and TFRecord."""

import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore import Field, records
from chunkstore.importers.records import tfrecord_features
from chunkstore.importers.textual import json_reading
from tests.convert.test_avro import logical, read, record
from tests.convert.test_jsonl import VALUES, lines_of
from tests.convert.test_tfrecord import example, framed
from tests.records.files import avro_bytes, avro_of


def rows_of(result):
    """The rows as Arrow gives them, with JSON parsed."""
    rows = result.dataset.to_arrow().read_all().to_pylist()
    nested = {name: result.dataset[name][:] for name, field in result.fields if field.kind == "json"}
    return [row | {name: column[at] for name, column in nested.items()} for at, row in enumerate(rows)]


def test_csv_gaps_are_nulls_and_change_no_type(saved, convert):
    result = convert(saved("a.csv", "id,n,x,name,ok,day\n1,,,,,\n2,5,0.5,a,true,2024-01-15\n"), exact=True)
    assert list(result.types.values()) == ["int64", "int64", "float64", "str", "bool", "datetime64[D]"]
    assert [field.nullable for _, field in result.fields] == [False] + [True] * 5
    assert list(result.dataset[0].values()) == [1] + [None] * 5
    assert list(rows_of(result)[1].values()) == [2, 5, 0.5, "a", True, datetime.date(2024, 1, 15)]
    assert not result.warnings


def test_real_csv_files_have_the_nulls_that_pandas_finds(shared_data, convert):
    path = shared_data / "csv" / "penguins.csv"
    expected = pd.read_csv(path, dtype_backend="pyarrow").to_dict("records")
    assert rows_of(convert(path, exact=True)) == expected


CHAT = [
    {"id": 1, "messages": [{"role": "user", "content": "Hi"}], "meta": {"a": 1}, "tokens": [1, 2], "rating": None},
    {"id": 2, "messages": [], "meta": {"b": None}, "tokens": None, "rating": 4},
]


def test_json_reads_back_as_it_was_written(saved, convert):
    path = saved("a.jsonl", lines_of(*CHAT))
    result = convert(path, exact=True)
    assert (rows_of(result), result.warnings) == (CHAT, [])
    assert [field.kind for _, field in result.fields] == ["fixed", "json", "json", "ragged", "fixed"]
    default = convert(path)
    assert default.warned("_valid", "exact=True")
    assert default.warned("JSON text", "exact=True")


def test_fields_and_select_choose_how_far_json_is_opened(saved, convert):
    path = saved("a.jsonl", lines_of(*CHAT))
    assert rows_of(convert(path, exact=True, select="meta.a")) == [{"meta.a": 1}, {"meta.a": None}]
    assert rows_of(convert(path, fields=convert(path, exact=True).dataset.fields)) == CHAT
    assert convert(path, fields={"id": Field((), "json")})["id"] == [1, 2]
    combined = convert(path, exact=True, combine="rest", apart="id")
    assert [{"id": row["id"]} | row["rest"] for row in rows_of(combined)] == CHAT


@settings(max_examples=30)
@given(st.lists(st.fixed_dictionaries({"a": VALUES}, optional={"b": VALUES}), min_size=1, max_size=4))
def test_any_json_records_come_back(saved, convert, monkeypatch, rows):
    monkeypatch.setattr(json_reading, "_BLOCK", 24)
    result = convert(saved("a.jsonl", lines_of(*rows)), exact=True, orient="records")
    np.testing.assert_equal(rows_of(result), [dict.fromkeys(result.names) | row for row in rows])


def test_a_json_number_that_float64_would_change_is_kept_as_text(saved, convert):
    result = convert(saved("a.jsonl", '{"x": 0.5}\n{"x": 1e999}\n'), exact=True)
    assert result["x"] == [0.5, "1e999"]
    assert result.warned("1e999", "text")


def test_a_table_schema_gives_times_and_classes_matched_by_name(saved, convert):
    times = pd.to_datetime(["2024-01-15 10:00:00.123456", None]).as_unit("ns")
    frames = [
        pd.DataFrame(
            {"kind": pd.Categorical(kinds), "at": times + pd.Timedelta(1), "oslo": times.tz_localize("Europe/Oslo")}
        )
        for kinds in (["dog", "cat"], ["eel", "dog"])
    ]
    paths = [saved(f"{n}.json", frame.to_json(orient="table", date_unit="ns")) for n, frame in enumerate(frames)]
    result = convert(paths, exact=True)
    assert result.dataset.fields["kind"].classes == ["cat", "dog", "eel"]
    found = result.dataset.to_pandas().astype({"kind": str})
    pd.testing.assert_frame_equal(found, pd.concat(frames, ignore_index=True).astype({"kind": str}))


def test_a_partition_with_no_value_is_null(saved, tmp_path, convert):
    for folder in ("n=1/at=a", "n=__HIVE_DEFAULT_PARTITION__/at=__HIVE_DEFAULT_PARTITION__"):
        saved(f"in/{folder}/0.csv", "x\n5\n")
    expected = [{"x": 5, "n": 1, "at": "a"}, {"x": 5, "n": None, "at": None}]
    assert rows_of(convert(tmp_path / "in", exact=True)) == expected


def plain(value):
    """What fastavro or Arrow gives, in one form."""
    if isinstance(value, dict):
        return [[key, plain(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return str(value) if isinstance(value, uuid.UUID) else getattr(value, "value", value)  # nanoseconds of pandas


def test_real_avro_files_hold_what_fastavro_reads(shared_data, convert):
    paths = [path for path in sorted((shared_data / "avro").rglob("*.avro")) if "duration" not in path.name]
    assert len(paths) >= 23
    for path in paths:
        result = convert(path, exact=True)
        assert not result.warnings, path.name
        assert plain(rows_of(result)) == plain(read(path)), path.name


def test_nested_avro_values_keep_their_types(saved, convert):
    at, money = logical("long", "timestamp-micros"), logical("bytes", "decimal", precision=30, scale=2)
    schema = record(
        inner=["null", record("Inner", data="bytes", at=at, price=money, id=logical("string", "uuid"))],
        tags={"type": "array", "items": ["null", "string"]},
        counts={"type": "map", "values": "long"},
        files=["null", {"type": "map", "values": "bytes"}],
        either=["null", "long", "string"],
        x=["null", "float"],
    )
    when, price = datetime.datetime(2024, 1, 15, tzinfo=datetime.UTC), decimal.Decimal("1234567890123456789.01")
    inner = {"data": b"\xff", "at": when, "price": price, "id": str(uuid.UUID(int=5))}
    rows = [
        {"inner": inner, "tags": ["a", None], "counts": {"k": 1}, "files": {"f": b"\0"}, "either": "1", "x": None},
        {"inner": None, "tags": [], "counts": {}, "files": None, "either": 1, "x": 0.5},
        {"inner": None, "tags": [], "counts": {}, "files": {}, "either": None, "x": 0.5},
    ]
    result = convert(saved("a.avro", avro_bytes(schema, rows)), exact=True)
    assert (plain(rows_of(result)), result.warnings) == (plain(rows), [])
    assert (result.dataset[0]["inner"], result.dataset[0]["counts"]) == (inner, {"k": 1})


def test_avro_enums_are_classes_matched_by_name(saved, convert):
    def file(name, symbols, values):
        schema = record(kind=["null", {"type": "enum", "name": "Kind", "symbols": symbols}])
        return saved(name, avro_bytes(schema, [{"kind": value} for value in values]))

    paths = [file("a.avro", ["dog", "cat"], ["cat", None]), file("b.avro", ["cat", "eel"], ["cat", "eel"])]
    result = convert(paths, exact=True)
    assert (result.dataset.fields["kind"].classes, result["kind"]) == (["dog", "cat", "eel"], [1, None, 1, 2])


def test_avro_durations_keep_their_parts_and_bytes_in_a_union_are_named(saved, convert):
    schema = record(span=logical("fixed", "duration", size=12) | {"name": "Span"}, any=["bytes", "int"])
    result = convert(
        saved("a.avro", avro_of(schema, 1, np.array([1, 2, 3], "<u4").tobytes() + b"\0\2\xff")), exact=True
    )
    assert result.dataset[0] == {"span": {"months": 1, "days": 2, "milliseconds": 3}, "any": "/w=="}
    assert result.warned("'any'", "base64")


def test_a_tfrecord_feature_that_is_absent_is_null_and_an_empty_one_is_not(saved, convert, monkeypatch):
    monkeypatch.setattr(tfrecord_features, "BATCH_BYTES", 1)
    payloads = [
        example(
            {"steps": [[1], [2, 3]], "points": [[0.5, 1.5]]}, label=[3], box=[1.0, 2.0], ids=[4], files=[b"\xff", b""]
        ),
        example({"steps": []}, name=[b"a"], ids=[], files=[]),
        example(),
    ]
    result = convert(saved("a.tfrecord", framed(*payloads)), exact=True)
    assert {name: [row[name] for row in rows_of(result)] for name in result.names} == {
        "box": [[1, 2], None, None],
        "files": [[b"\xff", b""], [], None],
        "ids": [[4], [], None],
        "label": [3, None, None],
        "name": [None, b"a", None],
        "points": [[[0.5, 1.5]], None, None],
        "steps": [[[1], [2, 3]], [], None],
    }
    assert (result.dataset.fields["points"].shape, result.warnings) == ((None, 2), [])


@pytest.mark.slow
def test_real_tfrecord_files_hold_what_the_record_reader_gives(shared_data, convert):
    paths = [path for path in sorted((shared_data / "tfrecord").rglob("*")) if ".tfrecord" in path.name]
    assert len(paths) >= 3
    for path in paths:
        for row, expected in zip(rows_of(convert(path, exact=True)), records.read(path), strict=True):
            assert {name for name, value in row.items() if value is not None} == set(expected)
            np.testing.assert_equal([flat(row[name]) for name in expected], list(map(flat, expected.values())))


def flat(value):
    return [item for part in value for item in flat(part)] if isinstance(value, list | np.ndarray) else [value]
