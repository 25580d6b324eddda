import gzip
import io
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore import records
from chunkstore.errors import ChunkstoreError, CorruptionError, FormatError
from chunkstore.importers.recordio import detect_format, read_examples, read_payloads
from chunkstore.importers.recordio.tfrecord import _masked_crc

PAYLOADS = [b"first", b"", b"third\0\0", bytes(range(40))]


@pytest.fixture(scope="module")
def framed(tmp_path_factory):
    path = tmp_path_factory.mktemp("tfrecord") / "scratch"

    def write(payloads, compression=""):
        with tf.io.TFRecordWriter(str(path), compression) as writer:
            for payload in payloads:
                writer.write(payload)
        return path.read_bytes()

    return write


def payloads_of(data):
    return list(read_payloads(io.BytesIO(data), "some.file"))


def plain(values):
    return values.tolist() if isinstance(values, np.ndarray) else values


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return kind and list(getattr(feature, kind).value)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("payloads", [PAYLOADS, [], [np.random.default_rng(0).bytes(200_000), bytes(500_000), b"x"]])
def test_compression_is_told_from_the_content(framed, compression, payloads):
    data = framed(payloads, compression)
    assert detect_format(io.BytesIO(data)) == "tfrecord"
    assert payloads_of(data) == payloads


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_plain_file_whose_first_length_looks_like_gzip_or_zlib_is_read_as_plain(framed, length):
    assert payloads_of(framed([bytes(length)])) == [bytes(length)]


def test_gzip_files_joined_end_to_end_give_all_their_records(framed):
    assert payloads_of(framed(PAYLOADS, "GZIP") + framed([], "GZIP") + framed([b"z"], "GZIP")) == [*PAYLOADS, b"z"]


def test_every_cut_and_flipped_bit_names_the_file_and_the_record(framed):
    data = framed(PAYLOADS)
    ends = np.cumsum([len(payload) + 16 for payload in PAYLOADS])
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        for broken in [flipped] if at in (0, *ends) else [flipped, data[:at]]:
            with pytest.raises(ChunkstoreError, match=rf"record {np.searchsorted(ends, at, 'right')}\b") as caught:
                payloads_of(broken)
            assert "some.file" in str(caught.value)


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_a_compressed_file_cut_anywhere_is_an_error(framed, compression):
    data = framed(PAYLOADS, compression)
    for at in range(1, len(data)):
        with pytest.raises(CorruptionError, match=r"record \d .* of some.file"):
            payloads_of(data[:at])


@settings(max_examples=300)
@given(
    compression=st.sampled_from(["", "GZIP", "ZLIB"]), at=st.integers(0, 120), cut=st.integers(0, 9), noise=st.binary()
)
def test_a_mangled_file_never_gives_a_record_that_was_not_written(framed, compression, at, cut, noise):
    data = framed(PAYLOADS, compression)
    got = []
    try:
        got.extend(read_payloads(io.BytesIO(data[:at] + noise + data[at + cut :]), "some.file"))
    except ChunkstoreError as error:
        assert "some.file" in str(error)
    assert got == PAYLOADS[: len(got)]


def test_a_huge_stated_length_is_not_allocated(tmp_path):
    length = struct.pack("<Q", 2**63 + 5)
    (tmp_path / "a").write_bytes(length + struct.pack("<I", _masked_crc(length)) + b"short")
    tracemalloc.start()
    try:
        with pytest.raises(CorruptionError, match="cut short"):
            list(records.read(tmp_path / "a"))
        assert tracemalloc.get_traced_memory()[1] < 64 * 2**20
    finally:
        tracemalloc.stop()


features = st.one_of(
    st.lists(st.binary()).map(lambda values: {"bytes_list": {"value": values}}),
    st.lists(st.floats(width=32, allow_nan=False)).map(lambda values: {"float_list": {"value": values * 20}}),
    st.lists(st.integers(-(2**63), 2**63 - 1)).map(lambda values: {"int64_list": {"value": values}}),
    st.just({}),
)


@settings(max_examples=40)
@given(
    context=st.dictionaries(st.text(), features, max_size=3),
    lists=st.dictionaries(st.text(), st.lists(features, max_size=3), max_size=2),
)
def test_examples_decode_to_what_tensorflow_wrote(framed, context, lists):
    example = tf.train.Example(features={"feature": context})
    feature_lists = {"feature_list": {name: {"feature": steps} for name, steps in lists.items()}}
    sequence = tf.train.SequenceExample(context={"feature": context}, feature_lists=feature_lists)
    first, second = read_examples(io.BytesIO(framed([example.SerializeToString(), sequence.SerializeToString()])), "f")
    expected = {name: values_of(feature) for name, feature in example.features.feature.items()}
    for got in first, second:
        assert {name: plain(values) for name, values in got.features.items()} == expected
    assert first.feature_lists == {}
    assert {name: [plain(step) for step in steps] for name, steps in second.feature_lists.items()} == {
        name: [values_of(step) for step in steps.feature] for name, steps in sequence.feature_lists.feature_list.items()
    }


@pytest.mark.parametrize("payload", [b"plain text", tf.io.serialize_tensor([1.0, 2.0]).numpy(), b"\x18\x01"])
def test_records_of_another_message_are_refused_rather_than_read_as_empty(framed, payload):
    with pytest.raises(FormatError, match=r"Record 1 .* of f is not an Example"):
        list(read_examples(io.BytesIO(framed([b"", payload])), "f"))


def test_a_feature_list_keeps_its_values_beside_a_context_feature_of_the_same_name(framed, tmp_path):
    sequence = tf.train.SequenceExample()
    sequence.context.feature["x"].bytes_list.value.append(b"context")
    sequence.feature_lists.feature_list["x"].feature.add().bytes_list.value.append(b"step")
    (tmp_path / "a").write_bytes(framed([sequence.SerializeToString()]))
    assert list(records.read(tmp_path / "a")) == [{"x": [b"context"], "x_2": [[b"step"]]}]


def test_records_before_the_damage_are_still_given(framed, tmp_path):
    (tmp_path / "a").write_bytes(framed([b""] * 5)[:-1])
    reader = records.read(tmp_path / "a", num_parallel_reads=2, num_parallel_calls=2)
    assert [next(reader) for _ in range(4)] == [{}] * 4
    with pytest.raises(CorruptionError, match="record 4"):
        next(reader)


def test_real_files_read_as_tensorflow_reads_them(shared_data):
    paths = [path for path in (shared_data / "tfrecord").rglob("*") if path.is_file()]
    assert len(paths) >= 5
    for path in paths:
        payloads = tf.data.TFRecordDataset(str(path), "GZIP" if path.suffix == ".gz" else "").as_numpy_iterator()
        for got, payload in zip(records.read(path), payloads, strict=True):
            message = tf.train.SequenceExample.FromString(payload)
            for name, steps in message.feature_lists.feature_list.items():
                assert [plain(step) for step in got.pop(name)] == [values_of(step) for step in steps.feature]
            assert {name: plain(values) for name, values in got.items()} == {
                name: values_of(feature) for name, feature in message.context.feature.items()
            }
            assert all(isinstance(values, list) or values.dtype in ("float32", "int64") for values in got.values())


def test_reading_imports_no_tensorflow(framed, tmp_path):
    example = tf.train.Example(features={"feature": {"n": {"int64_list": {"value": [7]}}}})
    (tmp_path / "a").write_bytes(gzip.compress(framed([example.SerializeToString()])))
    script = "import sys, chunkstore; print(list(chunkstore.records.read('a')), 'tensorflow' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "[{'n': array([7])}] False\n"
