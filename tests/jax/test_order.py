import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from tests.tensorflow.data import failing_on_row_17, flat, ids, loader_threads, numbered

pytestmark = pytest.mark.filterwarnings("ignore:This loader repeats the order")

BUFFERS = st.sampled_from(["100KiB", "256MiB"])


def through_json(state):
    return json.loads(json.dumps(state))


@settings(max_examples=25)
@given(st.integers(0, 150), st.integers(1, 20), st.integers(1, 4), st.booleans(), st.integers(0, 3), BUFFERS)
def test_each_pass_has_the_batches_of_the_numpy_loader(rows, batch, world, shuffle, start, buffer):
    ds = numbered(rows)
    options = {"shuffle": shuffle, "start": start, "buffer": buffer, "rank": rows % world, "world_size": world}
    batches, loader = ds.to_jax(batch_size=batch, **options), ds.loader(batch, **options)
    assert (len(batches), batches.steps_per_epoch) == (len(loader), loader.steps_per_epoch)
    for _ in range(2):
        assert ids(batches) == ids(loader)
    batches.set_epoch(7)
    loader.set_epoch(7)
    assert (batches.epoch, ids(batches)) == (7, ids(loader))


@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize("steps", [1, 5, 6, 19])
def test_resuming_twice_gives_the_batches_of_an_unbroken_run(batch_size, steps):
    ds, options = numbered(41), {"batch_size": batch_size, "shuffle": True, "epochs": 4, "buffer": "100KiB"}
    found, state = [], None
    for count in (steps, 2, None):
        batches = ds.to_jax(**options)
        if state:
            batches.load_state_dict(state)
        found += ids(itertools.islice(batches, count))
        state = through_json(batches.state_dict())
    assert found == ids(ds.to_jax(**options))


def test_a_state_from_eight_ranks_resumes_on_six_with_the_unseen_rows():
    ds, options = numbered(1001), {"batch_size": 25, "shuffle": True, "buffer": "1MiB"}
    before = [ds.to_jax(rank=rank, world_size=8, **options) for rank in range(8)]
    seen = flat(flat(ids(itertools.islice(batches, 2)) for batches in before))
    (state,) = {json.dumps(batches.state_dict()) for batches in before}
    after = [ds.to_jax(rank=rank, world_size=6, **options) for rank in range(6)]
    for batches in after:
        batches.load_state_dict(json.loads(state))
    steps = [ids(batches) for batches in after]
    assert {len(one) for one in steps} == {5}
    assert sorted(seen + flat(flat(steps))) == list(range(1001))


def test_a_state_is_the_numpy_loaders_and_is_refused_for_other_data():
    ds = numbered(30)
    batches, loader = ds.to_jax(lambda row: row, batch_size=4, shuffle=True, as_tuple="id"), ds.loader(4, shuffle=True)
    next(iter(batches))
    next(iter(loader))
    assert batches.state_dict() == loader.state_dict()
    with pytest.raises(ValueError, match="other data"):
        numbered(30).to_jax(batch_size=4, shuffle=True).load_state_dict(batches.state_dict())


def test_exactly_one_step_is_placed_ahead(monkeypatch):
    placed, device_put = [], jax.device_put
    monkeypatch.setattr(
        jax, "device_put", lambda values, device: placed.append(values[0]) or device_put(values, device)
    )
    for count, _ in enumerate(numbered(5).to_jax(batch_size=1, as_tuple="id"), 1):
        assert placed == list(range(min(count + 1, 5)))


def test_ranks_come_from_the_environment_when_iteration_starts(monkeypatch):
    ds = numbered(30)
    batches, rows = ds.to_jax(batch_size=4), ds.to_jax()
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(ValueError, match="no rank"):
        ids(batches)
    monkeypatch.setenv("RANK", "3")
    assert ids(batches) == ids(ds.loader(4, rank=3, world_size=4))
    assert len(ids(rows)) == len(rows) == 8


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_transforms_exception_comes_with_its_row_after_the_steps_before_it(batch_size):
    batches, found = numbered(40).to_jax(failing_on_row_17, batch_size=batch_size), []
    with pytest.raises(ZeroDivisionError, match=r"no such luck.*row 17"):
        for batch in batches:
            found += batch["id"].tolist()
    assert found == list(range(17 // batch_size * batch_size))
    assert batches.state_dict()["position"] == len(found)
    assert not loader_threads()


def test_a_damaged_shard_is_a_corruption_error(tmp_path):
    numbered(100, tmp_path / "ds")
    (tmp_path / "ds/x/c/1/0").unlink()
    with pytest.raises(cs.CorruptionError):
        list(cs.open(tmp_path / "ds").to_jax(batch_size=8))


def test_loaders_dropped_half_way_leave_no_thread_and_no_open_file(tmp_path):
    ds = numbered(600, tmp_path / "ds")
    ids(ds.to_jax(batch_size=100))
    files = len(os.listdir("/dev/fd"))
    for seed in range(30):
        next(iter(ds.to_jax(batch_size=4, shuffle=True, seed=seed, buffer="200KiB")))
        assert not loader_threads()
    assert len(os.listdir("/dev/fd")) <= files


@pytest.mark.slow
def test_the_example_trains_and_resumes(tmp_path):
    example = Path(__file__).resolve().parents[2] / "examples/jax_training.py"
    done = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) > 0.9
