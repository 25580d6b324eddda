"""Memory, threads, files and processes stay bounded, and nothing hangs."""

import gc
import itertools
import multiprocessing
import os
import resource
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import DataLoader

import chunkstore as cs
import chunkstore_torch
from tests.torch.data import ROWS, SHUFFLED, expected, failing_on_17, flat, ids, placed, write

pytestmark = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="this needs Linux")


def held():
    """Our threads, child processes, open files, and shared memory that is mapped or was left behind."""
    gc.collect()
    names = [path.name for path in Path("/dev/shm").glob("torch_*")]
    children = {str(child.pid) for child in multiprocessing.active_children()}
    return {
        "threads": sum(thread.name.startswith("chunkstore") for thread in threading.enumerate()),
        "processes": len(children),
        "files": sum("chunkstore" in link or "/dev/shm" in link or "/rows/" in link for link in open_files()),
        "mapped": Path("/proc/self/maps").read_text().count("/dev/shm/torch"),
        "left": sum(not Path("/proc", name.split("_")[1]).exists() for name in names),
    }


def open_files():
    return [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]


@pytest.mark.slow
def test_a_thousand_loaders_dropped_half_way_leave_nothing(ds):
    def use(count):
        for number in range(count):
            options = {"shuffle": True, "start": 1}
            made = chunkstore_torch.DataLoader(ds, 8, **options) if number % 2 else ds.take(64).to_pytorch(**options)
            next(iter(made))

    use(10)
    before, objects = held(), len(gc.get_objects())
    use(1000)
    assert held() == before
    assert len(gc.get_objects()) < objects + 500


@pytest.mark.slow
@pytest.mark.parametrize("plain", [False, True])
def test_twenty_epochs_of_workers_leave_nothing(ds, plain):
    before = held()
    if plain:
        loader = DataLoader(ds.to_pytorch(batch_size=200, **SHUFFLED), batch_size=None, num_workers=2)
    else:
        loader = placed(chunkstore_torch.DataLoader(ds, 200, num_workers=2, **SHUFFLED))
    for epoch in range(20):
        assert ids(itertools.islice(loader, 2 if epoch % 2 else None))[:2] == expected(ds, 200, epoch)[:2]
    del loader
    assert held() == before


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_stops_threads_and_workers_even_while_it_is_held(ds, workers):
    loader = chunkstore_torch.DataLoader(ds, 8, transform=failing_on_17, num_workers=workers)
    before = held()
    with pytest.raises(ZeroDivisionError) as error:
        ids(loader)
    after = held()
    assert (after["threads"], after["processes"]) == (before["threads"], before["processes"]), error


def test_persistent_workers_go_on_after_an_error(ds):
    loader = chunkstore_torch.DataLoader(ds, 8, transform=failing_on_17, num_workers=2, persistent_workers=True)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError, match="row 17"):
            ids(loader)
    loader.load_state_dict(ds.loader(8, start=120).state_dict())
    assert flat(ids(loader)) == list(range(960, ROWS))


def test_damage_reaches_the_caller_from_workers(tmp_path):
    write(tmp_path / "ds")
    shard = max((tmp_path / "ds").rglob("*"), key=lambda path: path.stat().st_size)
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(cs.CorruptionError):
        list(chunkstore_torch.DataLoader(cs.open(tmp_path / "ds"), 100, num_workers=2))


@pytest.mark.slow
def test_workers_together_stay_near_the_buffer(tmp_path):
    ds = cs.from_arrays(tmp_path / "ds", {"x": np.broadcast_to(np.uint8(1), (40_000, 8192))}, compress="lz4")
    loader = chunkstore_torch.DataLoader(
        ds,
        256,
        shuffle=True,
        buffer="128MiB",
        num_workers=3,
        threads=1,
        transform=lambda row: 0,
        worker_init_fn=lambda worker: tracemalloc.start(),
        collate_fn=lambda rows: (os.getpid(), tracemalloc.get_traced_memory()[1]),
    )
    peaks = dict(iter(loader))
    assert len(peaks) == 3
    assert 64 < sum(peaks.values()) / 2**20 < 128 + 3 * 28  # each has a few groups of batches in flight


@pytest.mark.slow
def test_5000_shards_load_with_few_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    fields = {"id": cs.Field((), "int64", chunks=(1,), shards=(1,))}
    ds = cs.from_arrays(tmp_path / "ds", {"id": np.arange(5000)}, fields=fields)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert sorted(flat(ids(chunkstore_torch.DataLoader(ds, 500, shuffle=True, num_workers=2)))) == list(range(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["local", "s3"])
@pytest.mark.parametrize("codec", ["lz4", "blosc"])
def test_workers_forked_while_the_parent_is_reading_do_not_hang(request, tmp_path, place, codec):
    from numcodecs import Blosc

    url = tmp_path / "ds" if place == "local" else request.getfixturevalue("s3_url")
    write(url, Blosc() if codec == "blosc" else codec)
    ds = cs.open(url)
    busy = iter(ds.to_pytorch(batch_size=16, epochs=None, start=1, **SHUFFLED))
    assert ds["id", 7] == 7
    for loader in (
        chunkstore_torch.DataLoader(ds, 100, num_workers=2, timeout=60),
        DataLoader(ds.to_pytorch(), 100, num_workers=2, timeout=60),
        DataLoader(ds, 100, num_workers=2, timeout=60),
    ):
        next(busy)
        assert sorted(flat(ids(loader))) == list(range(ROWS))
    busy.close()
