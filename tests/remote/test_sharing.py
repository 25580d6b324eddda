"""Processes that share a cache download each range once between them."""

import fcntl
import multiprocessing
import os
import signal
from collections import Counter
from functools import partial
from unittest import mock

import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.storage import cache
from chunkstore.storage.cache import PendingPiece
from chunkstore.storage.urls import storage_at
from tests.remote.data import ROWS, WIDTH, asked_twice, check, chunk_requests, columns, epoch, write

FORK = multiprocessing.get_context("fork")


def together(jobs):
    """The results of the jobs, which start at one moment, each in a process of its own."""
    everyone, results = FORK.Barrier(len(jobs)), FORK.Queue()

    def run(job):
        everyone.wait(60)
        results.put(job())

    processes = [FORK.Process(target=run, args=(job,)) for job in jobs]
    for process in processes:
        process.start()
    found = [results.get(timeout=60) for _ in jobs]
    for process in processes:
        process.join()
    return found


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"buffer": "64MiB"}], ids=str)
def test_ranks_download_each_byte_once_between_them(s3_url, s3_proxy, tmp_path, options):
    write(s3_url)
    ds, s3_proxy.delay = cs.open(s3_url, cache=tmp_path), 0.02  # so that their downloads overlap
    parts = together([partial(epoch, ds, rank=rank, world_size=3, **options) for rank in range(3)])
    check({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    assert asked_twice(chunk_requests(s3_proxy)) == []


def test_processes_that_index_and_load_the_same_rows_download_them_once(s3_url, s3_proxy, tmp_path):
    write(s3_url)
    ds, s3_proxy.delay = cs.open(s3_url, cache=tmp_path), 0.02
    jobs = [lambda: ds["x", :], lambda: ds["x", ::-1][::-1], lambda: epoch(ds, shuffle=False)["x"]]
    for found in together(jobs):
        assert np.array_equal(found, columns()["x"])
    assert asked_twice(chunk_requests(s3_proxy)) == []


def test_ranks_download_another_writers_chunk_files_once(s3_url, s3_proxy, tmp_path):
    zarr.create_array(tmp_path / "a", data=np.arange(1200), chunks=(200,))
    source, target = storage_at(tmp_path / "a"), storage_at(s3_url)
    for key in source.list():
        target.put(key, source.get(key).data)
    ds, s3_proxy.delay = cs.open(s3_url, cache=tmp_path / "cache"), 0.02
    s3_proxy.take()
    parts = together([partial(epoch, ds, rank=rank, world_size=2) for rank in range(2)])
    assert sorted(np.concatenate([part["data"] for part in parts])) == list(range(1200))
    bodies = Counter(request.path for request in s3_proxy.requests if request.range != "bytes=0-0")
    assert list(bodies.values()) == [1] * 6


def _halt_in_mid_download(url, folder, how):
    PendingPiece.write = lambda *_: os.kill(os.getpid(), how)
    cs.open(url, cache=folder)["x", :100]


@pytest.mark.slow
@pytest.mark.parametrize(("how", "patience"), [(signal.SIGKILL, 3600), (signal.SIGSTOP, 0.5)], ids=["dies", "stalls"])
def test_a_rank_that_halts_in_mid_download_does_not_hang_the_others(
    s3_url, s3_proxy, tmp_path, monkeypatch, how, patience
):
    write(s3_url)
    monkeypatch.setattr("chunkstore.storage.cache._STALL_SECONDS", patience)
    halted = FORK.Process(target=_halt_in_mid_download, args=(s3_url, tmp_path, how))
    halted.start()
    try:
        os.waitid(os.P_PID, halted.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        [claim] = tmp_path.rglob("*.partial")
        assert claim.stat().st_size > 100 * WIDTH
        os.utime(claim)
        s3_proxy.take()
        [found] = together([partial(epoch, cs.open(s3_url, cache=tmp_path))])
    finally:
        halted.kill()
        halted.join()
    check(found)
    assert sum(request.fetched for request in chunk_requests(s3_proxy)) < 1.01 * ROWS * WIDTH


def test_a_rank_that_stalls_while_it_counts_the_cache_is_waited_for_once(s3_url, tmp_path, monkeypatch):
    write(s3_url)
    monkeypatch.setattr(cache, "_LOCK_SECONDS", 0.3)
    monkeypatch.setattr(cache, "wait_for_lock", waits := mock.Mock(wraps=cache.wait_for_lock))
    with open(tmp_path / "chunkstore.ledger", "a") as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        with pytest.warns(cs.ChunkstoreWarning, match="another process keeps it locked"):
            check(epoch(cs.open(s3_url, cache=tmp_path)))
    assert [call.args[1] for call in waits.call_args_list if call.args[1]] == [0.3]
