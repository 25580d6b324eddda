import dataclasses
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from chunkstore.packing import Config, build_datasets, transpose
from tests.packing.plain import dataset_of, device_batches, plain_batches, random_rows
from tests.sequences.promises import stored

TRAIN = random_rows([5, 0, 12, 3, 7, 1, 9, 2, 2, 2, 2, 11], items=9)
TEST = random_rows([4, 6, 1, 0, 2])
SIZES = {
    "seq_len": 3,
    "batch_size": 4,
    "num_rows_per_batch": 3,
    "transpose_batch_size": 6,
    "transpose_num_rows_per_batch": 2,
    "eval_batch_size": 5,
    "eval_num_rows_per_batch": 4,
    "ground_truth_batch_size": 2,
}


def plain_transpose(rows):
    users = {}
    for row in rows:
        for item in row["history"]:
            users.setdefault(item, []).append(row["row_id"])
    return [{"row_id": item, "history": users[item]} for item in sorted(users)]


PLAIN = [plain_batches(TRAIN, 4, 3, 3), plain_batches(plain_transpose(TRAIN), 6, 3, 2), plain_batches(TEST, 5, 3, 4, 2)]


def check(config):
    sets = build_datasets(config)
    for view, (batches, empty) in zip(sets, PLAIN, strict=True):
        assert device_batches(view) == batches + [empty] * (-len(batches) % (config.num_devices * config.world_size))
        assert view.shape == (len(view), config.num_devices)
        assert [str(dtype) for dtype in view.dtype.values()][:4] == ["int64", "int32", "int64", "int32"]
    return sets


def write_tfrecords(folder, name, records):
    """Two files, written by TensorFlow. Returns their glob."""
    import tensorflow as tf

    for part, some in enumerate([records[:2], records[2:]]):
        with tf.io.TFRecordWriter(str(folder / f"{name}-{part}.tfrecord")) as writer:
            for record in some:
                example = tf.train.Example()
                for key, value in record.items():
                    example.features.feature[key].int64_list.value.extend(np.ravel(value).tolist())
                writer.write(example.SerializeToString())
    return str(folder / f"{name}-*.tfrecord")


@pytest.fixture(scope="module")
def config():
    return Config(train_files=dataset_of(TRAIN), test_files=dataset_of(TEST), **SIZES, num_devices=2, world_size=2)


def test_the_three_sets_are_those_of_a_plain_loop(config, tmp_path):
    check(config)
    transpose(config.train_files, tmp_path / "items")
    check(dataclasses.replace(config, train_transpose_files=tmp_path / "items"))


def test_sizes_that_are_left_out_are_those_of_training():
    train, transposed, test = build_datasets(
        Config(train_files=dataset_of(TRAIN), seq_len=3, batch_size=8, num_rows_per_batch=2)
    )
    assert (train.shapes["batch"][1:], transposed.shapes["batch"][1:], test) == ((1, 8, 3), (1, 8, 3), None)


@pytest.mark.parametrize("names", [("row_id", "history", "ground_truth"), ("row_tag", "col_tag", "gt_tag")])
def test_histories_come_from_globs_of_tfrecord_files(config, tmp_path, names):
    train, test = (
        write_tfrecords(tmp_path, name, [dict(zip(names, row.values(), strict=True)) for row in rows])
        for name, rows in (("train", TRAIN), ("test", TEST))
    )
    from_files = dataclasses.replace(config, train_files=train, test_files=[test])
    # As on another rank, or after a restart.
    for view, again in zip(check(from_files), build_datasets(from_files), strict=True):
        assert view.loader(1).state_dict() == again.loader(1).state_dict()


def test_tfrecord_histories_may_all_have_one_item(tmp_path):
    files = write_tfrecords(tmp_path, "train", rows := random_rows([1] * 5))
    train = build_datasets(Config(train_files=files, **SIZES)).train
    assert device_batches(train) == plain_batches(rows, 4, 3, 3)[0]


@pytest.mark.parametrize(("devices", "ranks"), [(2, 2), (1, 1), (3, 5)])
def test_saved_batches_equal_those_packed_on_the_fly_for_any_devices(config, tmp_path, devices, ranks):
    for name, view in build_datasets(config)._asdict().items():
        view.save(tmp_path / name)
    files = {"train_files": tmp_path / "train", "test_files": cs.open(tmp_path / "test")}
    saved = Config(**files, **SIZES, num_devices=devices, world_size=ranks, is_pre_batched=True)
    check(saved)
    check(dataclasses.replace(saved, train_transpose_files=str(tmp_path / "transposed")))


def test_batches_in_the_tfrecord_form_of_alx_are_read(tmp_path):
    def as_alx(batch):
        def owners(name):
            return [max(0, *batch[name]) if owner < 0 else owner for owner in batch[name]]

        record = {"batched_history": batch["batch"], "batch_ids": owners("batch_ids"), "row_ids": batch["row_ids"]}
        record["item_lengths"] = [
            1 if batch["row_ids"][0] < 0 else batch["item_lengths"][0],
            *batch["item_lengths"][1:],
        ]
        if "ground_truth" in batch:
            record["batched_ground_truths"] = batch["ground_truth"]
            record["ground_truth_batch_ids"] = owners("ground_truth_ids")
        return record

    options = ("train_files", "train_transpose_files", "test_files")
    files = {
        option: write_tfrecords(tmp_path, option, [as_alx(batch) for batch in [*batches, empty, empty]])
        for option, (batches, empty) in zip(options, PLAIN, strict=True)
    }
    check(Config(**files, **SIZES, num_devices=2, is_pre_batched=True))


def test_a_config_is_frozen_and_checked(config):
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.seq_len = 4
    for name in (*SIZES, "num_devices", "world_size"):
        with pytest.raises(ValueError, match=f"^{name} must be at least 1"):
            dataclasses.replace(config, **{name: 0})


def test_files_that_do_not_suit_the_config_are_named(config, tmp_path):
    batches = build_datasets(config).train
    for changes, error, message in [
        ({"transpose_batch_size": 1}, ValueError, "needs transpose_batch_size="),
        ({"eval_batch_size": 1}, ValueError, "row_id 103.* needs eval_batch_size=2"),
        ({"is_pre_batched": True}, ValueError, "train_files must hold saved batches"),
        ({"train_files": batches}, ValueError, "pass is_pre_batched=True"),
        ({"train_files": batches, "is_pre_batched": True, "seq_len": 2}, ValueError, r"'batch' .* shape \(4, 2\)"),
        ({"test_files": config.test_files.select("row_id", "history")}, ValueError, "test_files lacks .'ground_truth"),
        ({"train_files": tmp_path / "*.tfrecord"}, FileNotFoundError, "tfrecord"),
    ]:
        with pytest.raises(error, match=message):
            build_datasets(dataclasses.replace(config, **changes))


@settings(max_examples=30)
@given(st.lists(st.lists(st.sampled_from([0, 1, 2, 3, 70, 2**62]), max_size=9)), st.sampled_from([1, 200, 700, "1MiB"]))
def test_transpose_is_that_of_a_dict_whatever_the_buffer(histories, buffer):
    rows = [{"row_id": 7 * at % 31, "history": one, "ground_truth": []} for at, one in enumerate(histories)]
    result = transpose(dataset_of(rows), cs.MemoryStorage(), buffer=buffer)
    assert [{name: value.tolist() for name, value in row.items()} for row in result] == plain_transpose(rows)


def test_transpose_holds_far_less_than_all_the_pairs(tmp_path):
    items = np.random.default_rng(0).integers(5000, size=(10_000, 200))
    ds = stored({"row_id": np.arange(10_000, dtype=np.int16), "history": items})
    tracemalloc.start()
    try:
        result = transpose(cs.concat([ds] * 4), tmp_path / "items", buffer="8MiB")
        assert tracemalloc.get_traced_memory()[1] < 45e6  # of 80 MB
    finally:
        tracemalloc.stop()
    assert result["history", 17].tolist() == np.nonzero(items == 17)[0].tolist() * 4
