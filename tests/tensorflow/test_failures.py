import gc
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import chunkstore as cs
from tests.tensorflow.data import failing_on_row_17, ids, loader_threads, numbered


@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_transforms_exception_reaches_the_caller_with_its_row(batch_size):
    dataset = numbered(40).to_tensorflow(failing_on_row_17, batch_size=batch_size, shuffle=True)
    for batches in (dataset, dataset.as_numpy_iterator()):
        with pytest.raises(ZeroDivisionError, match=r"no such luck.*row 17"):
            list(batches)
        assert not loader_threads()
    with pytest.raises(tf.errors.OpError, match=r"ZeroDivisionError: no such luck.*row 17"):
        list(dataset.prefetch(2))


def test_a_transform_that_raises_stop_iteration_does_not_end_the_epoch_quietly():
    dataset = numbered(40).to_tensorflow(lambda row: next(iter([row] * int(row["id"] != 35))), batch_size=4, start=1)
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(dataset)


def test_a_transform_whose_result_changes_shape_is_stopped_at_that_row():
    dataset = numbered(40).to_tensorflow(lambda row: {"x": np.zeros(2 + (row["id"] == 17))}, batch_size=4)
    with pytest.raises(ValueError, match=r"'x'.*row 17"):
        list(dataset)


def test_a_damaged_shard_is_a_corruption_error(tmp_path):
    numbered(100, tmp_path / "ds")
    shard = tmp_path / "ds/x/c/1/0"
    shard.write_bytes(b"\xff" + shard.read_bytes()[1:])
    with pytest.raises(cs.CorruptionError):
        list(cs.open(tmp_path / "ds").to_tensorflow(batch_size=8))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"transform": 32}, TypeError, "batch_size="),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"shufle": True}, TypeError, "shufle"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank is 2"),
        ({"as_tuple": ("x", "lable")}, KeyError, "lable"),
        ({"batch_size": 2, "pad": {"x": 0}}, ValueError, "pad names 'x'"),
        ({"batch_size": 2, "bucket_by": "x"}, ValueError, "bucket_by"),
        ({"transform": lambda row: (row["x"], row["id"]), "as_tuple": "x"}, TypeError, "returned a tuple"),
        ({"transform": lambda row: None}, ValueError, "None"),
        ({"input_context": 2}, TypeError, "InputContext"),
        ({"input_context": tf.distribute.InputContext(), "rank": 0}, ValueError, "leave rank"),
    ],
)
def test_a_bad_option_fails_by_name_when_the_dataset_is_built(options, error, message):
    with pytest.raises(error, match=message):
        numbered(4).to_tensorflow(**options)


def test_dropped_iterators_leave_no_thread_and_no_open_file(tmp_path):
    dataset = numbered(600, tmp_path / "ds").to_tensorflow(batch_size=4, shuffle=True, buffer="200KiB")
    ids(dataset)
    files = len(os.listdir("/dev/fd"))
    for pipeline in [dataset, dataset.prefetch(2)] * 20:
        batches = iter(pipeline)
        next(batches)
        del batches
        assert not loader_threads()
    assert len(os.listdir("/dev/fd")) <= files


def test_an_iterator_outlives_the_dataset_that_made_it():
    batches = iter(numbered(9).to_tensorflow(batch_size=8).prefetch(1))
    gc.collect()
    assert ids(batches) == [list(range(8)), [8]]
    next(iter(numbered(9).to_tensorflow(batch_size=2, shuffle=True, epochs=None)))
    assert not loader_threads()


@pytest.mark.slow
@pytest.mark.parametrize("order", [("tensorflow", "torch"), ("torch", "tensorflow")])
def test_tensorflow_and_pytorch_feed_in_one_process_which_exits_mid_epoch(order):
    script = f"""
import sys, numpy, chunkstore
ds = chunkstore.from_arrays("memory://ds", {{"n": numpy.arange(9)}})
adapters, running = {{"tensorflow": ds.to_tensorflow, "torch": ds.to_pytorch}}, []
for seed, name in enumerate({order}):
    assert name not in sys.modules
    running.append(iter(adapters[name](batch_size=9, shuffle=True, seed=seed, epochs=None)))
    assert int(next(running[-1])["n"].numpy().sum()) == 36
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_python_exits_while_tensorflow_is_fetching_ahead():
    script = """
import time, numpy, chunkstore
from chunkstore_tensorflow.blocks import BlockFormat
pack = BlockFormat.pack
BlockFormat.pack = lambda *given: time.sleep(0.3) or pack(*given)  # keeps TensorFlow's thread inside Python
ds = chunkstore.from_arrays("memory://ds", {"n": numpy.arange(9)})
batches = iter(ds.to_tensorflow(batch_size=9, shuffle=True, epochs=None).prefetch(100))
next(batches)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
