import base64
import gzip
import json
import struct

import google_crc32c
import numpy as np
import pytest
from PIL import Image

from chunkstore import CorruptionError, Field, records
from chunkstore.importers.records import tfrecord_features


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def nested(number, *parts):
    return varint(number << 3 | 2) + varint(sum(map(len, parts))) + b"".join(parts)


def feature(values):
    if values and isinstance(values[0], bytes):
        return nested(1, *(nested(1, value) for value in values))
    if values and isinstance(values[0], float):
        return nested(2, nested(1, np.array(values, "<f4").tobytes()))
    return nested(3, nested(1, *(varint(value % 2**64) for value in values)))


def example(lists=None, **features):
    """The wire format of a SequenceExample, written out so that the tests need no TensorFlow."""
    context = [nested(1, nested(1, name.encode()), nested(2, feature(values))) for name, values in features.items()]
    steps = {name: [nested(1, feature(step)) for step in values] for name, values in (lists or {}).items()}
    return nested(1, *context) + nested(2, *(nested(1, nested(1, n.encode()), nested(2, *steps[n])) for n in steps))


def framed(*payloads):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return b"".join(checked(struct.pack("<Q", len(payload))) + checked(payload) for payload in payloads)


@pytest.fixture(autouse=True)
def a_batch_for_each_record(monkeypatch):
    monkeypatch.setattr(tfrecord_features, "BATCH_BYTES", 1)


def flat(value):
    if isinstance(value, str):
        value = json.loads(value)
    if isinstance(value, list | np.ndarray):
        return [item for each in value for item in ([each.encode()] if isinstance(each, str) else flat(each))]
    return [value]


def test_real_files_hold_what_the_record_reader_gives(shared_data, convert):
    paths = sorted(path for path in (shared_data / "tfrecord").rglob("*") if path.is_file())
    assert len(paths) >= 5
    for path in paths:
        for stored, expected in zip(convert(path).dataset, records.read(path), strict=True):
            assert {name: flat(stored[name]) for name in stored} == {name: flat(expected[name]) for name in expected}


def test_gzip_is_detected_under_any_name(saved, convert):
    for name in ("data", "a.csv.gz", "folder/part-00000-of-00001"):
        path = saved(name, gzip.compress(framed(example(n=[-1], v=[0.5, 1.5], b=[b"\0"]))))
        result = convert(path.parent if "/" in name else path)
        assert (result.types, result["n"], result["v"]) == (
            {"b": "bytes", "n": "int64", "v": "float32"},
            [-1],
            [[0.5, 1.5]],
        )


def test_features_that_are_missing_or_vary_give_empty_and_ragged_rows(saved, convert):
    content = framed(example(gone=[1], grows=[1], text=[b"a"]), example(grows=[1, 2**53 + 1], late=[0.5]))
    result = convert(saved("a.tfrecord", content))
    assert {name: result[name] for name in result.names} == {
        "gone": [[1], []],
        "grows": [[1], [1, 2**53 + 1]],
        "late": [[], [0.5]],
        "text": [b"a", b""],
        "text_valid": [True, False],
    }


def test_feature_lists_keep_their_steps(saved, convert):
    first = example({"ids": [[1], [2]], "xy": [[1, 2]], "odd": [[1], [2, 3]], "n": [[5]]}, n=[4], words=[b"a", b"b"])
    result = convert(saved("a.tfrecord", framed(first, example(n=[6], words=[b"c"], raw=[b"\xff", b"a"]))))
    assert (result["ids"], result["xy"], result["odd"]) == ([[1, 2], []], [[[1, 2]], []], ["[[1], [2, 3]]", "[]"])
    assert (result["n"], result["n_2"], result["words"]) == ([4, 6], [[5], []], ['["a", "b"]', '["c"]'])
    assert list(map(base64.b64decode, json.loads(result["raw"][1]))) == [b"\xff", b"a"]
    assert result.warned("'raw'", "base64")


def test_fields_make_images_text_and_shapes(saved, convert, tmp_path):
    Image.new("RGB", (3, 2), "red").save(tmp_path / "a.png")
    content = framed(example(image=[(tmp_path / "a.png").read_bytes()], name=["é".encode()], m=[1, 2, 3, 4], ids=[7]))
    fields = {
        "image": Field((None, None, 3), "uint8", compress="png"),
        "name": Field((), str),
        "m": Field((2, 2), "uint8"),
        "ids": Field((None,), "int32"),
    }
    result = convert(saved("a.tfrecord", content), fields=fields)
    assert [result[name][0] for name in fields] == [[[[255, 0, 0]] * 3] * 2, "é", [[1, 2], [3, 4]], [7]]


def test_a_file_cut_short_names_the_record(saved, convert):
    with pytest.raises(CorruptionError, match=r"record 2 .*a\.tfrecord"):
        convert(saved("a.tfrecord", framed(*[example(n=[1])] * 3)[:-2]))
