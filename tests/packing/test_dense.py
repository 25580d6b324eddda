import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from chunkstore.packing import dense_batches
from tests.packing.plain import dataset_of, device_batches, plain_batches, random_rows
from tests.sequences.promises import check_loading_promises, chunks_read, stored

SIZES = {"batch_size": 4, "seq_len": 3, "num_rows_per_batch": 3}


@settings(max_examples=80)
@given(st.data(), *[st.integers(1, 4)] * 3, st.none() | st.integers(1, 3), st.integers(1, 3), st.integers(1, 2))
def test_batches_are_those_of_a_plain_loop(data, lines, width, slots, held_out, devices, ranks):
    pairs = data.draw(st.lists(st.tuples(st.integers(0, lines * width), st.integers(0, (held_out or 9) * width))))
    rows = random_rows([pair[0] for pair in pairs], [pair[1] for pair in pairs])
    sizes = {"batch_size": lines, "seq_len": width, "num_rows_per_batch": slots, "ground_truth_batch_size": held_out}
    with mock.patch("chunkstore.packing.dense._PLANNED_TOGETHER", data.draw(st.sampled_from([1, 3, 100]))):
        view = dense_batches(dataset_of(rows), **sizes, num_devices=devices, world_size=ranks)
    expected, empty = plain_batches(rows, **sizes)
    assert view.shapes["batch"] == (-(-len(expected) // (devices * ranks)) * ranks, devices, lines, width)
    assert device_batches(view) == expected + [empty] * (len(view) * devices - len(expected))
    for name in view.keys():  # noqa: SIM118
        np.testing.assert_array_equal(view[name, ::-1], view[:][name][::-1], strict=True)


@pytest.mark.parametrize("width", [128, 129, 300])
def test_long_lines_are_those_of_a_plain_loop_in_any_order_of_batches(width):
    rows = random_rows([0, 700, 1, 0, width, 2 * width + 1, 299, 0, 3, 1, 2])
    sizes = {"batch_size": 6, "seq_len": width, "num_rows_per_batch": 2}
    view, order = dense_batches(dataset_of(rows), **sizes), [5, 0, 5, 3, 4]
    assert device_batches(view.take(order)) == [plain_batches(rows, **sizes)[0][at] for at in order]
    assert view["batch", :0].shape == (0, 1, 6, width)


def test_a_worked_example():
    ds = stored({"user": [7, 8, 9], "seen": [[1, 2, 3, 4], [], [5, 6, 7]]})
    row = dense_batches(ds, **SIZES | {"num_rows_per_batch": 4}, row_id="user", history="seen")[0]
    assert {name: array.tolist() for name, array in row.items()} == {
        "batch": [[[1, 2, 3], [4, -1, -1], [5, 6, 7], [-1, -1, -1]]],
        "batch_ids": [[0, 0, 2, -1]],
        "row_ids": [[7, 8, 9, -1]],
        "item_lengths": [[4, 0, 3, 0]],
    }


def test_views_of_histories_pack_as_their_rows_do():
    rows = random_rows([5, 0, 12, 3, 7, 1])
    ds, order = dataset_of(rows), [11, 0, 7, 2, 2, 9]
    view = cs.concat([ds, ds.map(dict)]).take(order)
    assert device_batches(dense_batches(view, **SIZES)) == plain_batches([(rows * 2)[at] for at in order], **SIZES)[0]


@pytest.mark.parametrize(("dtype", "packed"), [("int32", "int32"), ("uint8", "int16"), ("uint64", "int64")])
def test_ids_keep_their_type_unless_it_lacks_minus_one(dtype, packed):
    rows = random_rows([4, 2], items=256)
    view = dense_batches(dataset_of(rows, dtype), **SIZES)
    assert [str(array.dtype) for array in view[0].values()] == [packed, "int32", packed, "int32"]
    assert device_batches(view) == plain_batches(rows, **SIZES)[0]


def test_planning_reads_no_items():
    ds = dataset_of(random_rows([5] * 50)).save(cs.MemoryStorage(), compress="lz4")
    with chunks_read() as seen:
        assert len(dense_batches(ds, **SIZES, ground_truth_batch_size=3)) == 25
    assert {key[0] for key in seen} <= {"history/index", "ground_truth/index"}


def test_without_padding_the_last_step_is_dropped_with_a_warning():
    rows = random_rows([12] * 11)
    with pytest.warns(cs.ChunkstoreWarning, match="only 3 of its 4 batches.* 3 of the 11 histories"):
        view = dense_batches(dataset_of(rows), **SIZES, num_devices=2, world_size=2, to_pad=False)
    assert device_batches(view) == plain_batches(rows, **SIZES)[0][:8]
    assert len(dense_batches(dataset_of(rows[:8]), **SIZES, num_devices=2, world_size=2, to_pad=False)) == 4


def test_dense_batches_keep_the_loading_promises():
    ds = dataset_of(random_rows(np.random.default_rng(1).integers(0, 60, 1500)))
    view = dense_batches(ds, batch_size=16, seq_len=16, num_rows_per_batch=8, num_devices=2, world_size=3)
    check_loading_promises(view, "300KiB")


def test_memory_follows_the_buffer_when_batches_are_large():
    ds = dataset_of(random_rows([1] * 400))
    view = dense_batches(ds, batch_size=1024, seq_len=128, num_rows_per_batch=1)
    tracemalloc.start()
    try:
        assert sum(1 for _ in view.loader(1, buffer="16MiB", threads=1)) == 400
        assert tracemalloc.get_traced_memory()[1] < 40e6  # of 420 MB
    finally:
        tracemalloc.stop()


def steps_through(adapter, view, **options):
    if adapter == "loader":
        return [{name: array[0] for name, array in batch.items()} for batch in view.loader(1, **options)]
    return list(getattr(view, adapter)(**options))


@pytest.mark.parametrize("adapter", ["loader", "to_pytorch", "to_tensorflow", "to_jax"])
def test_each_rank_gets_its_own_row_of_each_step(adapter):
    rows = random_rows([7, 12, 2, 5] * 10)
    view = dense_batches(dataset_of(rows, "int32"), **SIZES, num_devices=2, world_size=3)
    expected, empty = plain_batches(rows, **SIZES)
    expected += [empty] * (-len(expected) % 6)
    for rank in range(3):
        mine = [batch for at, batch in enumerate(expected) if at // 2 % 3 == rank]
        assert device_batches(steps_through(adapter, view, rank=rank, world_size=3)) == mine
    shuffled = [device_batches(steps_through(adapter, view, rank=r, world_size=3, shuffle=True)) for r in range(3)]
    assert [len(batches) for batches in shuffled] == [len(expected) // 3] * 3
    assert sorted(batch["row_ids"] for one in shuffled for batch in one) == sorted(one["row_ids"] for one in expected)


def test_a_history_that_is_too_long_is_named_before_any_batch():
    ds = dataset_of(random_rows([3, 13, 20, 2], [1, 1, 1, 7]))
    with pytest.raises(ValueError, match=r"row_id 106.* 20 items and needs batch_size=7 .* batch_size is 4"):
        dense_batches(ds, **SIZES)
    with pytest.raises(ValueError, match=r"'ground_truth' of row_id 109.* needs ground_truth_batch_size=3"):
        dense_batches(ds, **SIZES | {"batch_size": 7}, ground_truth_batch_size=2)


@pytest.mark.parametrize("chunk", [0, 1, 17, 38])
def test_damage_to_any_chunk_of_a_long_run_of_items_is_an_error(tmp_path, chunk):
    cs.from_arrays(tmp_path, {"row_id": np.arange(40), "history": cs.Ragged.from_array(np.ones((40, 4096), np.int32))})
    with (tmp_path / "history/values/c/0").open("r+b") as shard:
        shard.seek(chunk * 16_388 + 100)
        shard.write(b"\x02")
    view = dense_batches(cs.open(tmp_path), batch_size=1024, seq_len=16, num_rows_per_batch=4)
    with pytest.raises(cs.CorruptionError, match="fails its checksum"):
        view[:]


def test_a_history_that_has_outgrown_its_batch_is_an_error():
    ds = dataset_of(random_rows([6, 6, 6]))
    view = dense_batches(ds, **SIZES)
    ds["history", 1] = np.arange(9)
    with pytest.raises(cs.ConflictError, match="'history'"):
        view[0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"seq_len": 0}, ValueError, "seq_len must be at least 1"),
        ({"num_devices": 1.0}, TypeError, "num_devices must be a whole number"),
        ({"history": "scores"}, ValueError, "'scores' must hold a list of integers"),
        ({"row_id": "history"}, ValueError, "'history' must hold one integer"),
        ({"ground_truth_batch_size": 2}, KeyError, "no component 'ground_truth'"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    ds = stored({"row_id": [1, 2], "history": [[1], [2, 3]], "scores": [[0.5], [1.0, 2.0]]})
    with pytest.raises(error, match=message):
        dense_batches(ds, **SIZES | options)
