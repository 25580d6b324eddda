"""Nulls and nested values in TensorFlow's batches."""

import json

import pytest
import tensorflow as tf

import chunkstore as cs
from tests.kinds.nullable import loaded, make


@pytest.fixture(scope="module")
def holes(tmp_path_factory):
    return make(tmp_path_factory.mktemp("holes") / "holes", 6)


@pytest.mark.parametrize("transform", [None, dict])
def test_batches_have_fill_and_flags_and_json_is_text(holes, transform):
    (batch,) = data = holes.to_tensorflow(transform, batch_size=6)
    expected = loaded(range(6))
    assert set(batch) == set(expected)
    assert data.element_spec["number_valid"] == tf.TensorSpec((None,), tf.bool)
    for name in [*(name for name in expected if name.endswith("_valid")), "number", "float", "matrix", "icon", "blob"]:
        assert batch[name].numpy().tolist() == expected[name], name
    assert batch["ragged"].to_list() == expected["ragged"]
    assert tf.sparse.to_dense(batch["sparse"]).numpy().tolist() == expected["sparse"]
    assert [json.loads(text) for text in batch["chat"].numpy()] == expected["chat"]


def test_rows_padding_and_tuples(holes):
    rows = holes.to_tensorflow(as_tuple=("float", "float_valid")).as_numpy_iterator()
    assert list(rows)[:3] == [(0, True), (0.25, True), (-1, False)]
    (batch,) = holes.select("ragged").to_tensorflow(batch_size=6, pad=9)
    assert batch["ragged_length"].numpy().tolist() == [0, 1, 2, 0, 0, 1]
    assert batch["ragged_valid"].numpy().tolist() == loaded(range(6))["ragged_valid"]


def test_a_dict_passes_through_a_transform_whole():
    values = [{"a": 1}, {"b": [None]}]
    (batch,) = cs.from_arrays(cs.MemoryStorage(), {"meta": values}).to_tensorflow(dict, batch_size=2)
    assert [json.loads(text) for text in batch["meta"].numpy()] == values


def test_a_null_is_not_dropped_from_a_tuple(holes):
    with pytest.raises(ValueError, match=r"result\[0\] None.*dict"):
        holes.to_tensorflow(lambda row: (row["number"], row["n"]), batch_size=6)
