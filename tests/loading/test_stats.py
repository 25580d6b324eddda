"""`stats()` counts what one loader has done, and nothing else."""

import itertools
import json

import numpy as np
import pytest

import chunkstore as cs
from tests.loading.clock import Clock

NOTHING = {"batches": 0, "bytes_read": 0, "bytes_fetched": 0, "cache_hits": 0, "seconds": 0.0, "waiting": 0.0}


@pytest.mark.parametrize("compress", [None, "lz4"])
@pytest.mark.parametrize("width", [8, 1 << 17])
def test_a_loader_counts_its_own_batches_and_bytes(tmp_path, compress, width):
    ds = cs.from_arrays(tmp_path, {"x": np.ones((40, width), np.uint8), "id": np.arange(40)}, compress=compress)
    loader, other = ds.loader(16, shuffle=True), ds.select("id").loader(1)
    assert loader.stats() == NOTHING
    for epoch in (1, 2):
        for _ in loader:
            list(other), ds["x", 3:9]
        stats = loader.stats()
        assert (stats["batches"], stats["bytes_read"]) == (3 * epoch, 40 * (width + 8) * epoch)
        assert (stats["bytes_fetched"], stats["cache_hits"]) == (0, 0)
    assert other.stats()["bytes_read"] == 6 * 40 * 8
    assert json.loads(json.dumps(loader.stats(reset=True))) == stats
    assert loader.stats() == NOTHING


def test_batches_are_counted_when_they_are_handed_out():
    loader = cs.from_arrays(cs.MemoryStorage(), {"id": np.arange(100)}).loader(2)
    list(itertools.islice(loader, 7))
    assert loader.stats()["batches"] == 7


def test_waiting_is_the_share_of_the_loops_time_spent_in_the_loader(monkeypatch):
    def slowly(row):
        clock.now += 3
        return row

    clock = Clock(monkeypatch)
    loader = cs.from_arrays(cs.MemoryStorage(), {"id": np.arange(4)}).map(slowly).loader(4)
    assert loader.source.fields  # for which the function is tried on a few rows
    for _ in range(2):
        clock.now += 100  # between loops, which is no loop's time
        for _ in loader:
            clock.now += 36
    assert (loader.stats()["seconds"], loader.stats()["waiting"]) == (96, 0.25)
