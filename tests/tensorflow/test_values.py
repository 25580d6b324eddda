import collections

import numpy as np
import pytest
import tensorflow as tf

import chunkstore as cs
from tests.tensorflow.data import extremes, ids, numbered, padded, varied

RAGGED = ("tokens", "frames", "image", "stereo")


def test_numbers_keep_their_type_and_value():
    columns = extremes()
    (batch,) = cs.from_arrays(cs.MemoryStorage(), columns).to_tensorflow(batch_size=2)
    for name, column in columns.items():
        assert (batch[name].dtype.name, batch[name].numpy().tobytes()) == (name, column.tobytes())


def test_times_are_counts_of_their_own_unit():
    columns = {"day": np.array(["1970-01-03", "NaT"], "datetime64[D]"), "wait": np.array([5, -1], "timedelta64[ms]")}
    (batch,) = cs.from_arrays(cs.MemoryStorage(), columns).to_tensorflow(batch_size=2).as_numpy_iterator()
    assert (batch["day"].tolist(), batch["wait"].tolist()) == ([2, -(2**63)], [5, -1])


@pytest.mark.parametrize(("options", "lead"), [({}, ()), ({"batch_size": 4}, (None,)), ({"drop_last": True}, (4,))])
def test_shapes_are_static(options, lead):
    options = options and {"batch_size": 4} | options
    spec = numbered(9).to_tensorflow(**options).element_spec
    assert spec == {"x": tf.TensorSpec((*lead, 1024), tf.int32), "id": tf.TensorSpec(lead, tf.int64)}
    ds, _ = varied()
    spec = ds.to_tensorflow(**options).element_spec
    assert {name: tuple(one.shape) for name, one in spec.items()} == {
        name: lead + field.shape for name, field in ds.fields.items()
    }


def test_an_axis_of_length_zero_loads():
    ds = cs.from_arrays(cs.MemoryStorage(), {"nothing": np.zeros((5, 0, 2))})
    assert [tuple(batch["nothing"].shape) for batch in ds.to_tensorflow(batch_size=4)] == [(4, 0, 2), (1, 0, 2)]


@pytest.mark.parametrize("names", [(*RAGGED, "text", "blob", "counts"), ("tokens", "stereo", "text", "blob", "counts")])
def test_batches_of_varying_rows_are_ragged_sparse_and_string_tensors(names):
    ds, columns = varied()
    batches = list(ds.select(*names).with_index().to_tensorflow(batch_size=5, shuffle=True, seed=len(names)))
    assert sum(len(batch["index"]) for batch in batches) == len(ds)
    for batch in batches:
        rows = batch["index"].numpy()
        for name in set(RAGGED) & set(names):
            assert isinstance(batch[name], tf.RaggedTensor)
            assert batch[name].to_list() == [columns[name][row].tolist() for row in rows]
        assert batch["text"].numpy().tolist() == [columns["text"][row].encode() for row in rows]
        assert batch["blob"].numpy().tolist() == [columns["blob"][row] for row in rows]
        np.testing.assert_array_equal(tf.sparse.to_dense(batch["counts"]), columns["counts"][rows], strict=True)


def test_single_rows_that_vary_are_plain_tensors():
    ds, columns = varied()
    rows = list(ds.to_tensorflow())
    for name in RAGGED:
        for row, expected in zip(rows, columns[name], strict=True):
            np.testing.assert_array_equal(row[name].numpy(), expected, strict=True)
    assert [row["blob"].numpy() for row in rows] == columns["blob"]
    np.testing.assert_array_equal([tf.sparse.to_dense(row["counts"]) for row in rows], columns["counts"])


@pytest.mark.parametrize("names", [RAGGED, ("tokens", "stereo")])
def test_each_batch_is_padded_to_its_own_longest_row(names):
    ds, columns = varied()
    dataset = ds.select(*names).to_tensorflow(batch_size=3, pad=7)
    assert dataset.element_spec["stereo"] == tf.TensorSpec((None, 2, None), tf.float32)
    for start, batch in zip(range(0, len(ds), 3), dataset, strict=True):
        for name in names:
            rows = columns[name][start : start + 3]
            np.testing.assert_array_equal(batch[name].numpy(), padded(rows, 7), strict=True)
            assert batch[f"{name}_length"].numpy().tolist() == [len(row) for row in rows]


def test_as_tuple_arranges_components_and_reads_no_others(tmp_path):
    ds = numbered(20, tmp_path / "ds").with_index()
    for shard in (tmp_path / "ds/x/c").rglob("*"):
        if shard.is_file():
            shard.unlink()
    features, label = next(iter(ds.to_tensorflow(batch_size=3, as_tuple=(["id", "index"], "id"))))
    assert list(features) == ["id", "index"]
    assert label.numpy().tolist() == features["index"].numpy().tolist() == [0, 1, 2]
    lengths = varied()[0].to_tensorflow(batch_size=6, pad=0, as_tuple="tokens_length")
    assert next(iter(lengths)).numpy().tolist() == [0, 1, 2, 3, 4, 0]


def test_a_transform_may_return_tensors_in_tuples_and_dicts():
    pair = collections.namedtuple("pair", "features label")

    def transform(row):
        features = {"half": tf.cast(row["x"][:2], tf.float32) / 2, "name": tf.strings.as_string(row["id"])}
        return pair(features | {"hot": tf.SparseTensor([[row["id"]]], [1.0], [9])}, int(row["id"]))

    dataset = numbered(9).to_tensorflow(transform, batch_size=4)
    assert dataset.element_spec.features["half"] == tf.TensorSpec((None, 2), tf.float32)
    features, label = list(dataset)[1]
    assert label.numpy().tolist() == [4, 5, 6, 7]
    assert features["half"].numpy()[:, 1].tolist() == [2, 2.5, 3, 3.5]
    assert features["name"].numpy().tolist() == [b"4", b"5", b"6", b"7"]
    np.testing.assert_array_equal(tf.sparse.to_dense(features["hot"]), np.eye(9)[4:8])


def test_a_transform_may_return_one_array_or_a_list_of_them():
    ds = numbered(3)
    assert [row.numpy().tolist() for row in ds.to_tensorflow(lambda row: row["x"][:1])] == [[0], [1], [2]]
    ((x, label),) = ds.to_tensorflow(lambda row: [row["x"][:1], row["id"]], batch_size=3)
    assert (x.numpy().tolist(), label.numpy().tolist()) == ([[0], [1], [2]], [0, 1, 2])


def test_pad_and_as_tuple_apply_to_what_the_transform_returns():
    def words(row):
        return {"codes": np.frombuffer(row["text"][:2].encode() + row["blob"][:1], np.uint8)}

    dataset = varied()[0].to_tensorflow(words, batch_size=2, pad=0, as_tuple=("codes", "codes_length"))
    codes, lengths = next(iter(dataset))
    assert (codes.numpy().tolist(), lengths.numpy().tolist()) == ([[0, 0, 0], list(b"naa")], [0, 3])


def test_earlier_batches_and_the_store_stay_intact(tmp_path):
    ds = numbered(600, tmp_path / "ds")
    # Blocks of megabytes, whose memory is used again unless a batch is kept.
    kept = list(ds.to_tensorflow(batch_size=7, shuffle=True, epochs=20).shard(200, 0))
    kept[0]["x"].numpy()[:] = -1
    assert ids(kept) == ids(ds.loader(7, shuffle=True, epochs=20, threads=1))[::200]
