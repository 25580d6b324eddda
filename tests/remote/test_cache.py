"""What a dataset's cache promises."""

import fcntl
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.storage.urls import storage_at
from tests.remote.data import ROWS, WIDTH, check, chunk_requests, columns, epoch, write
from tests.servers.web import serve_folder
from tests.storage.test_cache import bytes_in


@pytest.mark.parametrize("compress", [None, "zstd"])
def test_with_a_cache_that_fits_later_epochs_and_runs_fetch_no_chunk(s3_url, s3_proxy, tmp_path, compress):
    write(s3_url, compress=compress)
    ds = cs.open(s3_url, cache=tmp_path)
    check(epoch(ds))
    assert chunk_requests(s3_proxy)
    check(epoch(ds, 1))
    again = cs.Dataset("", storage_at(s3_url), cache=cs.Cache(tmp_path, size="1GiB"))
    check(epoch(again, 2))
    np.testing.assert_array_equal(again["x", ::-7, 5], columns()["x"][::-7, 5])
    assert chunk_requests(s3_proxy) == []


def test_indexing_fills_a_named_cache_but_not_the_temporary_one(s3_url, s3_proxy, tmp_path):
    write(s3_url)
    for cache, requests in [(tmp_path, 1), (None, 2), (False, 2)]:
        first, second = (cs.open(s3_url, cache=cache) for _ in range(2))  # which share no chunks in memory
        s3_proxy.take()
        np.testing.assert_array_equal(first["x", 3], second["x", 3])
        assert len(chunk_requests(s3_proxy)) == requests


_TRAIN = """
import glob, os, sys
import chunkstore as cs
ds = cs.open(sys.argv[1], cache=None if sys.argv[2] == "None" else False)
assert sum(len(batch["id"]) for batch in ds.loader(64)) == len(ds)
print(bool(glob.glob(os.environ["TMPDIR"] + "/*/*/*.piece")))
"""


@pytest.mark.parametrize("cache", ["None", "False"])
def test_the_default_cache_is_gone_when_the_process_ends_and_false_makes_none(s3_url, tmp_path, cache):
    write(s3_url)
    output = subprocess.check_output(
        [sys.executable, "-c", _TRAIN, s3_url, cache], env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert output.strip() == (b"True" if cache == "None" else b"False")
    assert list(tmp_path.iterdir()) == []


def test_a_dataset_rewritten_at_the_same_url_is_never_served_from_the_cache(s3_url, tmp_path):
    for seed in range(2):
        write(s3_url, seed, overwrite=True)
        check(epoch(cs.open(s3_url, cache=tmp_path)), seed)


def test_a_rewrite_is_seen_even_where_the_server_shows_the_same_size_and_time(tmp_path):
    with serve_folder(tmp_path, ranges=False) as url:
        for seed in range(2):
            write(tmp_path / "set", seed, overwrite=True)
            for file in (tmp_path / "set").rglob("*"):
                os.utime(file, (10**9, 10**9))
            check(epoch(cs.open(f"{url}/set", cache=tmp_path / "cache")), seed)


def test_own_writes_show_at_once_and_those_of_others_after_refresh(s3_url, tmp_path):
    cs.from_arrays(s3_url, {"x": np.arange(4), "text": list("abcd")})
    reader, writer = cs.open(s3_url, cache=tmp_path), cs.open(s3_url, "r+", cache=tmp_path)
    for ds in (reader, writer):
        assert next(iter(ds.loader(4)))["text"].tolist() == list("abcd")
    writer[1] = {"x": -1, "text": "new"}
    writer.append({"x": 4, "text": "e"})
    reader.refresh()
    for ds in (writer, reader):
        (batch,) = ds.loader(5)
        assert (batch["x"].tolist(), batch["text"].tolist()) == ([0, -1, 2, 3, 4], ["a", "new", "c", "d", "e"])


def _flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("damage", [_flip, lambda path: os.truncate(path, 100), lambda path: os.truncate(path, 0)])
def test_a_damaged_piece_is_fetched_again(s3_url, tmp_path, damage):
    write(s3_url)
    epoch(cs.open(s3_url, cache=tmp_path))
    for piece in tmp_path.rglob("*.piece"):
        damage(piece)
    check(epoch(cs.open(s3_url, cache=tmp_path), 1))


def test_a_damaged_piece_is_caught_where_chunks_have_no_checksum(tmp_path, http_url):
    zarr.create_array(tmp_path / "a", data=np.arange(1000), chunks=(100,), compressors=None)
    cs.open(f"{http_url}/a", cache=tmp_path / "cache")["data", :]
    pieces = list((tmp_path / "cache").rglob("*.piece"))
    assert len(pieces) == 10
    for piece in pieces:
        _flip(piece)
    np.testing.assert_array_equal(cs.open(f"{http_url}/a", cache=tmp_path / "cache")["data", :], np.arange(1000))


def test_verify_reads_the_storage_and_not_the_cache(s3_url, s3_proxy, tmp_path):
    write(s3_url)
    ds = cs.open(s3_url, cache=tmp_path)
    epoch(ds)
    s3_proxy.take()
    assert ds.verify() == []
    assert sum(request.fetched for request in chunk_requests(s3_proxy)) > ROWS * WIDTH


def test_an_epoch_goes_on_when_the_cache_is_deleted_under_it(s3_url, tmp_path):
    write(s3_url)
    batches = []
    for batch in cs.open(s3_url, cache=tmp_path / "cache").loader(64, shuffle=True, buffer="1MiB", seed=7):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        batches.append(batch)
    check({name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]})


def test_an_epoch_goes_on_when_the_cache_cannot_be_written(s3_url, tmp_path):
    write(s3_url)
    (tmp_path / "file").touch()
    with pytest.warns(cs.ChunkstoreWarning, match="Cannot write to the cache"):
        check(epoch(cs.open(s3_url, cache=tmp_path / "file/cache")))


def _train(url, cache, epochs):
    for number in epochs:
        check(epoch(cs.open(url, cache=cache), number))


def _train_until_killed(url, cache):
    renames, rename = iter(range(5)), os.rename
    os.rename = lambda *paths: os.kill(os.getpid(), signal.SIGKILL) if next(renames, None) is None else rename(*paths)
    _train(url, cache, [9])


def test_processes_share_a_cache_smaller_than_the_data_while_one_is_killed_in_mid_download(s3_url, tmp_path):
    write(s3_url)
    cache, context = cs.Cache(tmp_path, size="3MiB"), multiprocessing.get_context("fork")
    jobs = [(_train_until_killed, ()), (_train, ([0, 1],)), (_train, ([0, 2],))]
    children = [context.Process(target=job, args=(s3_url, cache, *more)) for job, more in jobs]
    for child in children:
        child.start()
    sizes = []
    while any(child.is_alive() for child in children):
        with open(tmp_path / "chunkstore.ledger", "a") as ledger:  # so that the count is of one moment
            fcntl.flock(ledger, fcntl.LOCK_EX)
            sizes.append(bytes_in(tmp_path))
        children[1].join(0.01)
    assert [child.exitcode for child in children] == [-signal.SIGKILL, 0, 0]
    assert cache.size / 2 < max(sizes) <= cache.size


def test_a_cache_smaller_than_a_run_still_fetches_each_chunk_about_once(s3_url, s3_proxy, tmp_path):
    write(s3_url)
    s3_proxy.take()
    check(epoch(cs.open(s3_url, cache=cs.Cache(tmp_path, size="4MiB"))))
    assert sum(request.fetched for request in chunk_requests(s3_proxy)) <= 1.1 * ROWS * WIDTH
