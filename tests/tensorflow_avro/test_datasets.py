import io
import json

import fastavro
import pytest
import tensorflow as tf

from chunkstore.storage.urls import storage_at
from chunkstore_tensorflow import AvroRecordDataset, make_avro_record_dataset, parse_avro
from tests.records.files import NUMBERED, avro_bytes, encode, interleaved_by_tensorflow, numbered_files, record_schema

FEATURES = {"file": tf.io.FixedLenFeature([], tf.int32), "n": tf.io.FixedLenFeature([], tf.int64)}
LENGTHS = [5, 0, 2, 6]
STORED = [(file, n) for file, length in enumerate(LENGTHS) for n in range(length)]


@pytest.fixture
def paths(tmp_path):
    return numbered_files(tmp_path, LENGTHS)


def places(dataset):
    decoded = [fastavro.schemaless_reader(io.BytesIO(data), NUMBERED) for data in dataset.as_numpy_iterator()]
    return [(record["file"], record["n"]) for record in decoded]


def batches(dataset):
    return [list(zip(b["file"].tolist(), b["n"].tolist(), strict=True)) for b in dataset.as_numpy_iterator()]


def joined(dataset):
    return [place for batch in batches(dataset) for place in batch]


def test_file_names_may_be_paths_strings_a_tensor_or_a_dataset(paths):
    names = [str(path) for path in paths]
    for filenames in paths, names, tf.reshape(names, [2, 2]), tf.data.Dataset.from_tensor_slices(names):
        dataset = AvroRecordDataset(filenames)
        assert isinstance(dataset, tf.data.Dataset)
        assert dataset.element_spec == tf.TensorSpec([], tf.string)
        assert places(dataset) == STORED
    assert places(AvroRecordDataset(names[0], buffer_size=0, reader_schema="").repeat(2)) == STORED[:5] * 2
    assert places(AvroRecordDataset([])) == []


@pytest.mark.parametrize(("reads", "calls", "block"), [(2, None, 1), (3, 2, 2), (tf.constant(2), -1, 3), (-1, 50, 1)])
def test_the_order_is_that_of_interleave(paths, reads, calls, block):
    dataset = AvroRecordDataset(paths, num_parallel_reads=reads, num_parallel_calls=calls, block_length=block)
    assert places(dataset) == interleaved_by_tensorflow(LENGTHS, int(reads), block, calls and min(calls, 2))


def test_without_determinism_every_record_comes_once(paths):
    assert sorted(places(AvroRecordDataset(paths, None, 3, 3, None, False))) == STORED


@pytest.mark.parametrize(("reads", "calls"), [(1, 0), (1, 2), (None, 1), (None, -1), (2, -2)])
def test_bad_parallelism_is_a_value_error(reads, calls):
    with pytest.raises(ValueError, match="num_parallel_calls"):
        AvroRecordDataset("absent", num_parallel_reads=reads, num_parallel_calls=calls, reader_schema="not a schema")


def test_names_that_are_not_scalar_strings_are_a_type_error():
    for filenames in [1, 2], tf.data.Dataset.range(2), tf.data.Dataset.from_tensors(["a", "b"]):
        with pytest.raises(TypeError, match="ile names"):
            AvroRecordDataset(filenames)


def test_records_keep_their_stored_bytes_on_any_storage():
    schema = record_schema(choice=["int", "long"], zero="int")
    rows = [{"choice": ("long", 1), "zero": 0}, {"choice": ("int", 1), "zero": 0}]
    storage_at("memory://avro-bytes").put("a.avro", avro_bytes(schema, rows, codec="deflate"))
    for reader_schema in None, json.dumps(schema | {"doc": "The same, in other words."}):
        dataset = AvroRecordDataset("memory://avro-bytes/a.avro", reader_schema=reader_schema)
        assert list(dataset.as_numpy_iterator()) == [encode(schema, row) for row in rows]


def test_a_reader_schema_resolves_records_for_parse_avro(paths):
    schema = record_schema(n="double")
    schema["fields"].append({"name": "weight", "type": "float", "default": 0.5})
    text = tf.constant(json.dumps(schema))
    features = {"n": tf.io.FixedLenFeature([], tf.float64), "weight": tf.io.FixedLenFeature([], tf.float32)}
    dataset = AvroRecordDataset(paths[2], reader_schema=text).batch(2)
    (batch,) = dataset.map(lambda data: parse_avro(data, json.dumps(schema), features)).as_numpy_iterator()
    assert (batch["n"].tolist(), batch["weight"].tolist()) == ([0.0, 1.0], [0.5, 0.5])


def test_it_can_be_built_inside_another_datasets_function(paths):
    assert (
        places(tf.data.Dataset.from_tensor_slices([str(path) for path in paths]).flat_map(AvroRecordDataset)) == STORED
    )


def test_a_cut_or_missing_file_fails_the_iteration_with_its_name(paths):
    paths[0].write_bytes(paths[0].read_bytes()[:-3])
    with pytest.raises(tf.errors.OpError, match=r"record 3 .* of .*part-00\.avro"):
        places(AvroRecordDataset(paths))
    with pytest.raises(tf.errors.OpError, match=r"absent\.avro"):
        places(AvroRecordDataset(paths[0].with_name("absent.avro")))


def test_batches_span_epochs_and_keep_or_drop_the_last(paths):
    options = {"file_pattern": str(paths[0].with_name("*.avro")), "features": FEATURES, "reader_schema": NUMBERED}
    expected = [(STORED * 2)[at : at + 4] for at in range(0, 26, 4)]
    assert batches(make_avro_record_dataset(**options, batch_size=4, num_epochs=2, shuffle=False)) == expected
    dropping = make_avro_record_dataset(
        **options, batch_size=4, num_epochs=2, shuffle=False, drop_final_batch=True, prefetch_buffer_size=0
    )
    assert batches(dropping) == expected[:-1]


def test_the_default_is_endless_with_a_static_batch_size_and_a_new_order_each_epoch(paths):
    def three_epochs(seed):
        dataset = make_avro_record_dataset(paths, FEATURES, len(STORED), json.dumps(NUMBERED), shuffle_seed=seed)
        assert dataset.element_spec["n"] == tf.TensorSpec([len(STORED)], tf.int64)
        return batches(dataset.take(3))

    epochs = three_epochs(1)
    assert [sorted(epoch) for epoch in epochs] == [STORED] * 3
    assert len(set(map(tuple, epochs))) == 3
    assert epochs == three_epochs(1) != three_epochs(2)


def test_parallel_reads_give_blocks_of_as_many_records(paths):
    dataset = make_avro_record_dataset(paths, FEATURES, 3, NUMBERED, num_epochs=1, shuffle=False, num_parallel_reads=2)
    assert joined(dataset) == interleaved_by_tensorflow(LENGTHS, 2, 2)
    dataset = make_avro_record_dataset(paths, FEATURES, 3, NUMBERED, num_epochs=1, num_parallel_reads=tf.data.AUTOTUNE)
    assert sorted(joined(dataset)) == STORED


def test_a_pattern_that_matches_nothing_is_an_error_at_the_call(tmp_path):
    with pytest.raises(FileNotFoundError):
        make_avro_record_dataset(str(tmp_path / "*.avro"), FEATURES, 1, NUMBERED)
