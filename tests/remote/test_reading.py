"""Reading datasets where they lie, and what that costs in requests."""

import multiprocessing
import pickle
import shutil
import threading

import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.loading.engine import read_groups
from chunkstore.storage.urls import storage_at
from tests.remote.data import BUFFER, ROWS, WIDTH, check, chunk_requests, columns, epoch, stored_bytes, write
from tests.servers.web import serve_folder
from tests.storage.places import CLOUDS, writable_place


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local") / "set"
    write(folder)
    return folder


@pytest.mark.parametrize("kind", [*CLOUDS, "fsspec"])
def test_a_dataset_lives_its_whole_life_on_each_storage(kind, request):
    url, options = writable_place(kind, request)
    ds = cs.from_arrays(url, {"x": np.arange(6), "text": list("abcdef")}, storage_options=options)
    ds.append({"x": 6, "text": "größe"})
    ds["x", 1], ds["text", 2] = -1, "changed"
    ds = cs.open(url, storage_options=options)
    (batch,) = ds.loader(7)
    assert batch["x"].tolist() == [0, -1, 2, 3, 4, 5, 6]
    assert batch["text"].tolist() == ["a", "b", "changed", "d", "e", "f", "größe"]
    assert ds.verify() == []
    cs.delete(url, storage_options=options)
    assert list(storage_at(url, options).list()) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["set", "set.zip"])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_web_server_gives_the_epoch_that_the_folder_gives(local, name, ranges):
    if name == "set.zip" and not (local.parent / name).exists():
        shutil.make_archive(local, "zip", local.parent, "set")
    with serve_folder(local.parent, ranges=ranges) as url:
        found = epoch(cs.open(f"{url}/{name}"))
    check(found)
    np.testing.assert_array_equal(found["id"], epoch(cs.open(local.parent / name))["id"])


def test_opening_costs_a_few_requests_and_no_listing(s3_url, s3_proxy):
    write(s3_url)
    s3_proxy.take()
    ds = cs.open(s3_url)
    assert (len(ds), ds.shapes["x"]) == (ROWS, (ROWS, WIDTH))
    paths = [request.path.split("/", 3)[3] for request in s3_proxy.take()]
    assert sorted(paths) == ["id/zarr.json", "info.json", "x/zarr.json"]
    for row in (0, 40, 80):
        np.testing.assert_array_equal(ds["x", row], columns()["x"][row])
    assert len(s3_proxy.take()) == 4  # the index is kept


@pytest.mark.slow
@pytest.mark.parametrize("compress", [None, "lz4"])
@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("cache", [None, False])
def test_an_epoch_fetches_little_more_than_is_stored(s3_url, s3_proxy, cache, shuffle, compress):
    write(s3_url, compress=compress)
    stored = stored_bytes(storage_at(s3_url))
    s3_proxy.take()
    check(epoch(cs.open(s3_url, cache=cache), shuffle=shuffle))
    assert sum(request.fetched for request in s3_proxy.requests) <= 1.1 * stored


@pytest.mark.slow
@pytest.mark.parametrize(
    "view",
    [lambda ds: ds, lambda ds: ds.take(slice(None, None, 2)).with_index().map(dict), lambda ds: cs.concat([ds])],
    ids=["dataset", "take and map", "concat"],
)
def test_a_shuffled_epoch_fetches_runs_of_blocks_not_single_ones(s3_url, s3_proxy, view):
    write(s3_url)
    rows = view(cs.open(s3_url))
    s3_proxy.take()
    found = epoch(rows)
    np.testing.assert_array_equal(found["x"], columns()["x"][found["id"]])
    assert len([request for request in chunk_requests(s3_proxy) if "/x/" in request.path]) <= 24  # of 64 blocks


def test_on_a_slow_link_the_first_batch_waits_for_one_window_only(s3_url, s3_proxy, monkeypatch):
    monkeypatch.setattr("chunkstore.loading.downloader._GRACE_SECONDS", 0)
    write(s3_url)
    rows = cs.open(s3_url).map(dict)  # which is gathered a batch at a time
    assert list(rows.dtype) == ["x", "id"]
    started, blocks = threading.Event(), []

    def hold_back(request):
        if "/x/c/" in request.path and not request.range.startswith("bytes=-"):
            blocks.append(request)
            if len(blocks) > 4:
                assert started.wait(30)

    s3_proxy.fault = hold_back
    batches = iter(rows.loader(64, shuffle=True, buffer=BUFFER, seed=5))
    assert len(next(batches)["id"]) == 64
    fetched = sum(request.fetched for request in blocks)
    started.set()
    batches.close()
    assert fetched < 5 * 32 * WIDTH
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("chunkstore")]


def test_ragged_rows_are_fetched_ahead_once(s3_url, s3_proxy):
    rng = np.random.default_rng(0)
    rows = [rng.integers(0, 2**31, length, np.int32) for length in rng.integers(0, 2000, 2000)]
    cs.from_arrays(s3_url, {"tokens": rows, "id": np.arange(2000)})
    stored = stored_bytes(storage_at(s3_url))
    s3_proxy.take()
    seen = []
    for batch in cs.open(s3_url).loader(100, shuffle=True, buffer=BUFFER):
        seen += batch["id"].tolist()
        assert all(np.array_equal(row, rows[number]) for row, number in zip(batch["tokens"], batch["id"], strict=True))
    assert sorted(seen) == list(range(2000))
    assert sum(request.fetched for request in s3_proxy.requests) <= 1.1 * stored
    assert len(chunk_requests(s3_proxy)) <= 24


def test_each_rank_fetches_about_its_own_share(s3_url, s3_proxy):
    write(s3_url)
    parts = []
    for rank in range(2):
        s3_proxy.take()
        parts.append(epoch(cs.open(s3_url, cache=None).select("x", "id"), rank=rank, world_size=2, buffer="4300KiB"))
        assert sum(request.fetched for request in chunk_requests(s3_proxy)) <= 1.3 * ROWS * WIDTH / 2
    check({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _work(plan, worker, results):
    results.put([group.columns for group in read_groups(plan, lambda group: group, worker=worker, workers=3)])


@pytest.mark.slow
@pytest.mark.parametrize("compress", [None, "lz4"])
def test_workers_forked_after_a_read_share_the_fetching(s3_url, s3_proxy, compress):
    write(s3_url, compress=compress)
    ds, context = cs.open(s3_url), multiprocessing.get_context("fork")
    assert pickle.loads(pickle.dumps(ds))[5]["id"] == ds[5]["id"] == 5
    s3_proxy.take()
    plan, results = ds.loader(16, shuffle=True, buffer=BUFFER).next_plan(), context.Queue()
    workers = [context.Process(target=_work, args=(plan, worker, results)) for worker in range(3)]
    for worker in workers:
        worker.start()
    groups = [group for _ in workers for group in results.get(timeout=60)]
    for worker in workers:
        worker.join()
    check({name: np.concatenate([group[name] for group in groups]) for name in groups[0]})
    assert sum(request.fetched for request in chunk_requests(s3_proxy)) <= 1.1 * ROWS * WIDTH


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_another_writers_chunk_files_cost_one_request_each_and_absent_ones_are_fill(
    s3_url, s3_proxy, tmp_path, zarr_format
):
    array = zarr.create_array(
        tmp_path / "a", shape=(40, 6), chunks=(10, 4), dtype="i4", fill_value=7, zarr_format=zarr_format
    )
    array[:30] = np.arange(180).reshape(30, 6)
    source, target = storage_at(tmp_path / "a"), storage_at(s3_url)
    for key in source.list():
        target.put(key, source.get(key).data)
    for bodies in (6, 0):
        ds = cs.open(s3_url, cache=tmp_path / "cache")
        s3_proxy.take()
        np.testing.assert_array_equal(epoch(ds, shuffle=False)["data"], array[:])
        assert len(s3_proxy.requests) == 8
        assert sum(request.status == 200 for request in s3_proxy.requests) == bodies


@pytest.mark.slow
def test_no_cached_batch_is_handed_out_once_the_dataset_has_been_replaced(request, tmp_path):
    url, options = writable_place("moto", request)
    cs.from_arrays(url, {"x": np.arange(600)}, storage_options=options)
    loader = cs.open(url, cache=tmp_path, storage_options=options).loader(100)
    assert len(list(loader)) == 6
    cs.from_arrays(url, {"x": -np.arange(600)}, storage_options=options, overwrite=True)
    with pytest.raises(cs.ConflictError, match="overwritten"):
        next(iter(loader))


def test_while_the_first_check_is_awaited_batches_pile_up_only_within_the_buffer(s3_url, s3_proxy, tmp_path):
    x = np.arange(4096 * 256, dtype="int32").reshape(4096, 256)
    cs.from_arrays(s3_url, {"x": x})
    loader = cs.open(s3_url, cache=tmp_path).loader(64, buffer="1MiB", threads=1)
    list(loader)
    made, has_piled_up, made_meanwhile = [], threading.Event(), []

    def finish(group):
        made.append(group)
        if len(made) == 8:  # half the buffer, where three are the usual lead
            has_piled_up.set()
        return group.columns["x"]

    def hold_the_check(_):
        has_piled_up.wait(20)
        made_meanwhile.append(len(made))

    s3_proxy.fault = hold_the_check
    np.testing.assert_array_equal(np.concatenate(list(read_groups(loader.next_plan(), finish))), x)
    assert made_meanwhile == [8]
