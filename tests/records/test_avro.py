import io
import json

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore import records
from chunkstore.errors import ChunkstoreError, CorruptionError, FormatError
from chunkstore.importers.recordio import AvroFile
from tests.records.files import avro_bytes, encode, record_schema

SCHEMA = record_schema(n="long", text=["null", "string"])
ROWS = [{"n": 2**53 + n, "text": None if n % 3 else f"row {n}"} for n in range(12)]
CODECS = ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"]


def avro_file(data, reader_schema=None):
    return AvroFile(io.BytesIO(data), "some.avro", reader_schema)


def blocks_of(data):
    return list(fastavro.block_reader(io.BytesIO(data)))


def test_real_files_read_as_fastavro_reads_them(shared_data):
    paths = sorted((shared_data / "avro").rglob("*.avro"))
    assert len(paths) > 20
    for path in paths:
        reader = fastavro.reader(io.BytesIO(path.read_bytes()))
        expected = list(reader)
        assert list(records.read(path)) == expected
        serialized = [record for block in avro_file(path.read_bytes()).serialized() for record in block]
        assert [fastavro.schemaless_reader(io.BytesIO(data), reader.writer_schema) for data in serialized] == expected


@pytest.mark.parametrize("codec", CODECS)
def test_a_cut_anywhere_but_between_blocks_names_the_file_and_the_first_lost_record(codec):
    data = avro_bytes(SCHEMA, ROWS, codec=codec, sync_interval=30)
    blocks = blocks_of(data)
    for at in set(range(4, len(data))) - {block.offset for block in blocks}:
        whole = sum(block.num_records for block in blocks if block.offset + block.size <= at)
        with pytest.raises(CorruptionError, match=rf"record {whole} .* of some.avro: .*cut short"):
            list(avro_file(data[:at]))


def test_a_cut_within_a_count_of_two_bytes_is_noticed():
    data = avro_bytes(SCHEMA, ROWS * 20)
    with pytest.raises(CorruptionError, match="cut short"):
        list(avro_file(data[: blocks_of(data)[0].offset + 1]))


def test_a_count_that_is_too_low_does_not_lose_records_silently():
    data = bytearray(avro_bytes(SCHEMA, ROWS))
    data[blocks_of(data)[0].offset] -= 2
    with pytest.raises(CorruptionError, match="more than the count"):
        list(avro_file(data))


def test_a_changed_value_in_a_snappy_block_fails_its_checksum():
    data = avro_bytes(SCHEMA, ROWS[:1], codec="snappy").replace(b"row 0", b"row 1")
    with pytest.raises(CorruptionError, match="checksum"):
        list(avro_file(data))


@pytest.mark.slow
@settings(max_examples=400)
@given(codec=st.sampled_from(CODECS), at=st.integers(0, 500), noise=st.binary(min_size=1, max_size=12))
def test_a_mangled_file_gives_every_record_or_an_error_that_names_it(codec, at, noise):
    data = avro_bytes(SCHEMA, ROWS, codec=codec, sync_interval=30)
    at %= len(data)
    for read in AvroFile.blocks, AvroFile.serialized:
        try:
            count = sum(map(len, read(avro_file(data[:at] + noise + data[at + len(noise) :]))))
        except ChunkstoreError as error:
            assert "some.avro" in str(error)
        else:
            assert count == len(ROWS)


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_a_reader_schema_drops_widens_and_adds_fields(tmp_path, form):
    schema = record_schema(n="double")
    schema["fields"].append({"name": "weight", "type": "float", "default": 1.5})
    (tmp_path / "a").write_bytes(avro_bytes(SCHEMA, [{"n": 3, "text": "x"}]))
    assert list(records.read(tmp_path / "a", reader_schema=form(schema))) == [{"n": 3.0, "weight": 1.5}]


def test_serialized_records_are_encoded_under_the_reader_schema():
    colour = {"type": "enum", "name": "Colour", "symbols": ["RED", "BLUE"]}
    written = record_schema(at={"type": "long", "logicalType": "timestamp-micros"}, n="int", tag=["string", colour])
    wanted = record_schema(tag=["null", "string", colour], at="long", n="double")
    wanted["fields"].append({"name": "raw", "type": ["bytes", "null"], "default": "\xff"})
    data = avro_bytes(written, [{"at": 2**62, "n": 3, "tag": ("Colour", "BLUE")}])
    expected = encode(wanted, {"at": 2**62, "n": 3.0, "tag": ("Colour", "BLUE"), "raw": b"\xff"})
    assert list(avro_file(data, wanted).serialized()) == [[expected]]


def test_a_reader_schema_that_does_not_fit_or_parse_is_named():
    with pytest.raises(FormatError, match=r"reader_schema does not fit record 0 .* of some.avro.*missing"):
        list(avro_file(avro_bytes(SCHEMA, ROWS), record_schema(missing="int")))
    with pytest.raises(ValueError, match="reader_schema is not a valid Avro schema"):
        records.read([], reader_schema='{"type": "record"}')


def test_a_failing_storage_is_not_reported_as_damage():
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() > 200:
                raise ConnectionError("reset")
            return super().read(size)

    with pytest.raises(ConnectionError):
        list(AvroFile(Failing(avro_bytes(SCHEMA, ROWS, sync_interval=30)), "some.avro"))


def test_values_that_are_not_records_come_as_dicts(tmp_path):
    (tmp_path / "a").write_bytes(avro_bytes("long", [1, 2]))
    assert list(records.read(tmp_path / "a")) == [{"value": 1}, {"value": 2}]


@pytest.mark.parametrize(("name", "data"), [("a.avro", b""), ("a.csv", b"x,y\n1,2\n3,4\n5,6\n"), ("a", b"Ob")])
def test_a_file_of_another_kind_is_named(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(FormatError, match=f"{name} is (not|neither) an Avro"):
        list(records.read(tmp_path / name))
