"""`save` and `convert` on an executor store the same bytes as in one process."""

import json
import multiprocessing
import os
import pickle
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import chunkstore as cs
from chunkstore.api import saving
from chunkstore.importers.base import Part
from chunkstore.storage.services.base import PerProcess
from chunkstore.writing import job
from chunkstore.writing.driver import write_parts
from tests.cluster.data import everything, stored
from tests.durability.commits import FIELDS, columns_of, rows
from tests.durability.stores import Bucket

pytestmark = pytest.mark.usefixtures("tiny_shards")


class Twice(Executor):
    """Runs each task twice, and keeps it so that a test can run it yet again."""

    def __init__(self):
        self.tasks = []

    def submit(self, task):
        self.tasks.append(task)
        future = Future()
        try:
            task()
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(saving, "_COMPUTED_BATCH_ROWS", 5)
    with ThreadPoolExecutor(3) as pool:
        yield pool


@pytest.fixture
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        yield pool


def jitter(row, rng):
    return row | {"x": row["x"] + rng.random(3)}


def die(row, driver):
    return row if os.getpid() == driver else os._exit(1)


VIEWS = {
    "dataset": lambda ds: ds,
    "random_map": lambda ds: ds.select("x", "tokens").random_map(jitter),
    "concat": lambda ds: cs.concat([ds.take([9, 3, 3]), ds]).select("x", "text").with_index(),
    "mix": lambda ds: cs.mix([ds.take(9), ds], [1, 2]).select("label"),
    "no rows": lambda ds: ds.take(0),
}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_save_stores_the_bytes_of_one_process(view, shuffle, threads):
    source = VIEWS[view](everything(cs.MemoryStorage(), 23))
    alone, spread, reports = cs.MemoryStorage(), cs.MemoryStorage(), [(0, None)]
    source.save(alone, shuffle=shuffle, seed=3)
    saved = source.save(spread, shuffle=shuffle, seed=3, executor=threads, progress=lambda *one: reports.append(one))
    assert stored(spread) == stored(alone)
    assert len(saved) == len(source)
    assert reports[-1] == (len(source), len(source) or None)


def test_a_shuffle_of_many_windows_is_that_of_one_process(threads, monkeypatch):
    monkeypatch.undo()  # the real sizes, with a buffer that holds a tenth of the rows
    real = saving.LoaderOptions
    monkeypatch.setattr(saving, "LoaderOptions", lambda **options: real(**options | {"buffer": 1 << 20}))
    monkeypatch.setattr(saving, "_TASKS_IN_A_WINDOW", 1)
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": np.arange(2560 * 512).reshape(-1, 512)})
    view = ds.map(lambda batch: {"row": batch["x"][:, 0] // 512}, batched=True)
    alone, spread = (view.save(cs.MemoryStorage(), shuffle=True, executor=one)["row"][:] for one in (None, threads))
    assert spread.tolist() == alone.tolist() != list(range(2560)) == sorted(spread)


@settings(max_examples=15, phases=[Phase.generate])
@given(st.lists(st.tuples(st.integers(0, 11), st.sampled_from([True, True, False])), max_size=4), st.integers(1, 3))
def test_parts_of_any_sizes_known_or_not_may_each_run_twice(sizes, most_tasks):
    edges = np.cumsum([0, *(size for size, _ in sizes)]).tolist()
    parts = [
        Part(
            partial(list, [rows(start, start + size // 2), rows(start + size // 2, start + size)]),
            size if known else None,
        )
        for start, (size, known) in zip(edges, sizes, strict=False)
    ]
    alone, spread = {}, {}
    cs.create(Bucket(alone), FIELDS).extend(rows(0, edges[-1]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "MOST_TASKS", most_tasks)
        write_parts(Bucket(spread), FIELDS, parts, Twice())
    assert columns_of(cs.open(Bucket(spread))) == rows(0, edges[-1])
    assert stored(Bucket(spread)) == stored(Bucket(alone))


def test_whole_shards_of_known_rows_are_written_once(threads):
    bucket = Bucket({})
    cs.from_arrays(cs.MemoryStorage(), {"x": np.ones((50, 4))}).save(bucket, executor=threads)
    puts = [key for kind, key in bucket.seen if kind == "put" and "/c/" in key]
    assert sorted(puts) == sorted(key for key in bucket.objects if "/c/" in key)


def test_a_task_that_runs_after_the_commit_changes_nothing():
    executor, bucket = Twice(), Bucket({})
    everything(cs.MemoryStorage(), 5).save(bucket, executor=executor)["x", 0] = 7
    before = dict(bucket.objects)
    for task in executor.tasks:
        assert isinstance(task(), cs.ConflictError)
    assert bucket.objects == before


def test_a_failing_task_raises_its_error_and_leaves_nothing(tmp_path, threads):
    view = everything(cs.MemoryStorage()).select("label").map(lambda row: {"y": 1 // (int(row["label"]) - 17)})
    with pytest.raises(ZeroDivisionError, match="row 17"):
        view.save(tmp_path / "new", executor=threads)
    assert list(tmp_path.iterdir()) == []


def test_a_part_with_other_rows_than_it_said_is_refused(threads):
    bucket = Bucket({})
    with pytest.raises(cs.ConflictError, match="a part of 9 rows gave 8"):
        write_parts(bucket, FIELDS, [Part(lambda: [rows(0, 8)], 9)], threads)
    assert bucket.objects == {}


def test_a_damaged_part_is_never_assembled():
    def damage(number, kind, key):
        if key.startswith(".parts/") and "/tokens/values/" in key:
            bucket.objects[key] = b"\xff" + bucket.objects[key][1:]

    bucket = Bucket({}, after=damage)
    with pytest.raises(cs.CorruptionError, match="checksum"):
        write_parts(bucket, FIELDS, [Part(lambda: [rows(0, 8)])], Twice())
    assert bucket.objects == {}


def test_the_parts_of_a_killed_driver_go_when_the_dataset_is_written_again(threads):
    killed, bucket = {}, Bucket({})
    write_parts(bucket, FIELDS, [Part(lambda: [rows(0, 8)])], threads, when_read=lambda: killed.update(bucket.objects))
    assert any(key.startswith(".parts/") for key in killed)
    write_parts(Bucket(killed), FIELDS, [Part(lambda: [rows(0, 8)])], threads)
    assert sorted(killed) == sorted(bucket.objects)


def test_convert_on_processes_widens_types_and_warns_as_one_process_does(tmp_path, processes):
    for number in range(3):
        records = [{"n": 0.5 if number == 2 else n, "ids": [n] * n, "k": n or None} for n in range(6)]
        (tmp_path / f"{number}.jsonl").write_text("\n".join(map(json.dumps, records)))
    for name, executor in (("alone", None), ("spread", processes)):
        with pytest.warns(cs.ChunkstoreWarning, match="k_valid"):
            ds = cs.convert(tmp_path / "*.jsonl", tmp_path / name, executor=executor)
    assert ds["n"][:].tolist() == [*range(6), *range(6), *[0.5] * 6]
    assert stored(tmp_path / "spread") == stored(tmp_path / "alone")


def test_a_pool_that_loses_a_process_fails_and_leaves_nothing(tmp_path, processes):
    view = everything(tmp_path / "old", 5).map(partial(die, driver=os.getpid()))
    with pytest.raises(BrokenProcessPool):
        view.save(tmp_path / "new", executor=processes)
    assert not (tmp_path / "new").exists()


def test_what_workers_cannot_do_is_refused_before_anything_is_overwritten(tmp_path, processes):
    ds, old = everything(tmp_path / "source", 5), cs.from_arrays(tmp_path / "old", {"x": [1]})
    with pytest.raises(TypeError, match="executor must be"):
        ds.save(old.url, overwrite=True, executor=4)
    with pytest.raises(Exception, match=r"pickle|local object"):
        ds.map(lambda row: row).save(old.url, overwrite=True, executor=processes)
    with pytest.raises(ValueError, match="lacks the component"):
        write_parts(cs.LocalStorage(old.url), FIELDS, [Part(partial(list, [{"x": [1]}]))], processes, overwrite=True)
    with pytest.raises(ValueError, match="Other processes cannot write"):
        ds.save(cs.MemoryStorage(), executor=processes)
    assert cs.open(old.url)["x"][:].tolist() == [1]


def test_the_tasks_that_reach_one_process_share_their_connection():
    sent = pickle.dumps(PerProcess(object))
    first, second, other = pickle.loads(sent), pickle.loads(sent), pickle.loads(pickle.dumps(PerProcess(object)))
    connection = first()
    assert second() is connection is not other()
    second.forget()
    assert first() is not connection
