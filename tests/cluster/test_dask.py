"""A real cluster of processes, over S3."""

import os
import signal

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.api import saving
from chunkstore.storage.remote import RemoteStorage
from tests.cluster.data import everything, stored

da = pytest.importorskip("dask.array")


@pytest.fixture
def no_data_here(monkeypatch):
    """Call it to make any read or write of a shard by this process an error, until `undo()` on its result."""

    def guarded(method):
        def call(self, key, *arguments, **options):
            assert "/c/" not in key, f"the driver touched {key}"
            return method(self, key, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:

        def begin():
            for name in ("get", "put"):
                patch.setattr(RemoteStorage, name, guarded(getattr(RemoteStorage, name)))
            return patch

        yield begin


@pytest.mark.slow
def test_a_save_with_a_worker_killed_part_way_equals_that_of_one_process(
    client, s3_url, s3_options, tmp_path, no_data_here, monkeypatch
):
    monkeypatch.setattr(saving, "_TASKS_IN_A_WINDOW", 5)
    ds = everything(f"{s3_url}/source", 90, storage_options=s3_options)
    marker, driver, calls = tmp_path / "killed", os.getpid(), []

    def transform(row, rng):
        calls.append(None)
        if os.getpid() != driver and row["label"] == 70 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return row | {"x": row["x"] + rng.random(3)}

    view = ds.random_map(transform)
    view.save(tmp_path / "alone", shuffle=True, seed=5)
    calls.clear()
    guard = no_data_here()
    view.save(f"{s3_url}/saved", shuffle=True, seed=5, executor=client, storage_options=s3_options)
    guard.undo()
    assert marker.exists()
    assert not calls
    assert stored(f"{s3_url}/saved") == stored(tmp_path / "alone")


def test_convert_equals_that_of_one_process(client, s3_url, s3_options, tmp_path, no_data_here):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    for number in range(3):
        numbers = range(25 * number, 25 * number + 25)
        pq.write_table(
            pa.table({"n": numbers, "ids": [[n] * (n % 4) for n in numbers]}), tmp_path / f"{number}.parquet"
        )
    options = {"chunks": 5, "shards": 20, "compress": "lz4"}
    cs.convert(tmp_path / "*.parquet", tmp_path / "alone", **options)
    guard = no_data_here()
    ds = cs.convert(tmp_path / "*.parquet", s3_url, executor=client, storage_options=s3_options, **options)
    guard.undo()
    assert ds["n"][:].tolist() == list(range(75))
    assert stored(s3_url) == stored(tmp_path / "alone")


def test_a_failing_task_raises_its_error_and_leaves_nothing(client, s3_url, s3_options, tmp_path):
    view = cs.from_arrays(tmp_path, {"n": np.arange(1000)}).map(lambda row: {"y": 1 // (int(row["n"]) - 17)})
    with pytest.raises(ZeroDivisionError, match="row 17"):
        view.save(s3_url, executor=client, storage_options=s3_options)
    assert stored(s3_url) == {}


@pytest.mark.slow
def test_with_a_client_the_workers_read_and_write_dask_arrays(client, s3_url, s3_options, tmp_path, no_data_here):
    x, names = np.arange(90).reshape(30, 3), [f"name {n}" for n in range(30)]
    fields = {"x": cs.Field((3,), "int64", chunks=(2, 3), shards=(4, 3))}
    source = cs.from_arrays(f"{s3_url}/source", {"x": x}, storage_options=s3_options)
    guard = no_data_here()
    with client.as_current():
        columns = {"x": source["x"].to_dask((11, 2)) + 1, "name": names}
        cs.from_arrays(f"{s3_url}/new", columns, fields=fields, storage_options=s3_options)
    guard.undo()
    cs.from_arrays(tmp_path, {"x": x + 1, "name": names}, fields=fields)
    assert stored(f"{s3_url}/new") == stored(tmp_path)


@pytest.mark.slow
def test_workers_overwrite_a_dataset_that_has_a_history(client, tmp_path):
    with client.as_current():
        cs.from_arrays(tmp_path, {"x": da.arange(9, chunks=4)}, history=True)
        ds = cs.from_arrays(tmp_path, {"x": da.ones((50, 2), chunks=7)}, overwrite=True)
    assert (ds.version, ds["x"][:].sum(), ds.at(0)["x"][:].tolist()) == (1, 100, list(range(9)))
