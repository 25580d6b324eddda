import json

import fastavro
import pytest

from chunkstore import CorruptionError, FormatError
from tests.convert.results import assert_holds_records


def record(name="Row", **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


@pytest.fixture
def avro(tmp_path):
    def avro(schema, records, name="a.avro"):
        with (tmp_path / name).open("wb") as file:
            fastavro.writer(file, schema, records)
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


def test_a_file_cut_short_names_the_record(avro, convert):
    path = avro(record(text="string"), [{"text": "x" * 20_000}] * 10)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(CorruptionError, match=r"record 9 .*a\.avro"):
        convert(path)
