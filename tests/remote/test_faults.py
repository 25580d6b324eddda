"""Datasets on servers that fail."""

import itertools
import json
import multiprocessing
import threading

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.storage.urls import storage_at
from tests.remote.data import BUFFER, check, epoch, write
from tests.servers.proxy import FAULTS, every

QUICK = {"timeout": 4}


@pytest.mark.slow
@pytest.mark.parametrize("cache", [None, False])
def test_with_one_request_in_ten_failing_an_epoch_is_that_of_a_clean_one(s3_url, s3_proxy, cache):
    write(s3_url)
    clean = epoch(cs.open(s3_url, cache=False), buffer="600KiB")
    s3_proxy.fault = every(10)
    for _ in range(20):  # until each kind has struck
        found = epoch(cs.open(s3_url, cache=cache, storage_options=QUICK), buffer="600KiB")
        check(found)
        np.testing.assert_array_equal(found["id"], clean["id"])
        if {request.fault for request in s3_proxy.requests} >= set(FAULTS):
            return
    pytest.fail("Some faults never struck.")


def test_a_dataset_written_through_faults_is_whole(s3_url, s3_proxy):
    s3_proxy.fault = every(3, [503, "lost", "reset", 500])
    write(s3_url)
    check(epoch(cs.open(s3_url)))


def _append(url, writer):
    ds = cs.open(url, "r+")
    for number in range(3):
        ds.append({"id": 10 * writer + number, "text": f"{writer}:{number}" * (number + 1)})


@pytest.mark.slow
def test_eight_appenders_lose_and_repeat_nothing_when_replies_to_commits_are_lost(s3_url, s3_proxy):
    cs.create(s3_url, {"id": cs.Field((), "int64"), "text": cs.Field(dtype=str)})
    puts = itertools.count()
    s3_proxy.fault = lambda request: "lost" if request.method == "PUT" and next(puts) % 3 == 0 else None
    context = multiprocessing.get_context("fork")
    writers = [context.Process(target=_append, args=(s3_url, writer)) for writer in range(8)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 8
    ds = cs.open(s3_url)
    expected = [(10 * writer + n, f"{writer}:{n}" * (n + 1)) for writer in range(8) for n in range(3)]
    assert sorted((row["id"], row["text"]) for row in ds) == expected
    assert ds.verify() == []
    applied = [one for one in s3_proxy.requests if one.fault and one.status == 200 and one.path.endswith("info.json")]
    assert any(not json.loads(one.body).get("lease") for one in applied)


@pytest.mark.slow
@pytest.mark.parametrize("cache", [None, False])
@pytest.mark.parametrize(
    ("fault", "error"), [(503, ConnectionError), ("silent", ConnectionError), (403, PermissionError)]
)
def test_a_server_that_fails_in_mid_epoch_gives_its_error_and_leaves_no_thread(s3_url, s3_proxy, cache, fault, error):
    write(s3_url)
    ds, count = cs.open(s3_url, cache=cache, storage_options={"timeout": 2}), itertools.count()
    s3_proxy.fault = lambda request: fault if next(count) > 7 else None
    with pytest.raises(error, match=s3_url):
        epoch(ds)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("chunkstore")]


def test_a_refusal_or_a_missing_bucket_is_never_no_such_dataset_or_fill(s3_url, s3_proxy):
    with pytest.raises(OSError, match="the bucket 'absent' does not exist") as caught:
        cs.open("s3://absent/set")
    assert not isinstance(caught.value, FileNotFoundError)
    with pytest.raises(FileNotFoundError, match="There is no dataset"):
        cs.open(s3_url)
    array = {"zarr_format": 2, "shape": [4], "chunks": [2], "dtype": "<i4", "order": "C", "fill_value": 7}
    storage_at(s3_url).put(".zarray", json.dumps(array | {"compressor": None, "filters": None}).encode())
    ds = cs.open(s3_url)
    s3_proxy.fault = lambda request: 403
    for read in (lambda: cs.open(s3_url), lambda: ds["data", 0], lambda: list(ds.loader(2))):
        with pytest.raises(PermissionError, match=s3_url):
            read()


def test_a_server_that_ignores_range_gives_the_right_rows(s3_url, s3_proxy):
    write(s3_url)
    s3_proxy.fault = lambda request: "no_range"
    check(epoch(cs.open(s3_url)))


@pytest.mark.parametrize("cache", [None, False])
@pytest.mark.parametrize("damage", ["deleted", "cut", "flipped"])
def test_a_damaged_remote_shard_is_corruption(s3_url, cache, damage):
    write(s3_url)
    storage, key = storage_at(s3_url), "x/c/1/0"
    data = bytearray(storage.get(key).data)
    data[1000] ^= 1
    storage.delete([key])
    if damage != "deleted":
        storage.put(key, data[:-9] if damage == "cut" else data)
    with pytest.raises(cs.CorruptionError, match=f"'x' is damaged in rows 512 to 1023.*{key}"):
        epoch(cs.open(s3_url, cache=cache))


def test_a_shard_replaced_in_mid_epoch_gives_whole_rows_of_one_version_or_the_other(s3_url):
    write(s3_url)
    ds, batches = cs.open(s3_url), []
    ds[::100]  # the indexes are kept from here on
    cs.open(s3_url, "r+")["x", ::100] = cs.open(s3_url)["x", ::100]
    for batch in ds.loader(64, shuffle=True, buffer=BUFFER, seed=3):
        batches.append(batch)
    check({name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]})
