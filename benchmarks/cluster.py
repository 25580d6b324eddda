"""Saving on a Dask cluster.

A function of about a millisecond of pure Python is mapped over 10,240 rows of 1 KiB, and gives a fixed and a ragged
component, which are saved to a local disk. The cluster has two worker processes of one thread each; the driver and the
scheduler share the machine with them. Times are medians of three whole saves, both rounds and the commit included.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster

import chunkstore as cs
from benchmarks.harness import Figure, median_seconds, per_second

ROWS = 10_240
_ROUNDS = 40


def digest(row: dict[str, Any]) -> dict[str, Any]:
    state, values = 0, row["x"].tolist()
    for value in values * _ROUNDS:
        state = (state * 31 + value) % 1_000_003
    return {"x": row["x"] ^ state, "tokens": row["x"][: 1 + state % 64]}


def run(scratch: Path) -> Iterator[Figure]:
    folder = scratch / "cluster"
    x = np.random.default_rng(0).integers(0, 1 << 20, (ROWS, 256), np.int32)
    source = cs.from_arrays(folder / "source", {"x": x}, overwrite=True)
    view = source.map(digest, fields={"tokens": cs.Field((None,), "int32")})
    where = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster, Client(cluster) as client:
        view.take(1024).save(folder / "two", overwrite=True, executor=client)  # the workers import what they need
        first = client.get_executor(workers=[min(client.nthreads())], pure=False)
        alone, one, two = median_seconds(
            lambda: view.save(folder / "alone", overwrite=True),
            lambda: view.save(folder / "one", overwrite=True, executor=first),
            lambda: view.save(folder / "two", overwrite=True, executor=client),
            repeats=3,
        )
    expected, found = (cs.open(folder / name)[:] for name in ("alone", "two"))
    assert np.array_equal(found["x"], expected["x"])
    assert np.array_equal(found["tokens"].values, expected["tokens"].values)
    shutil.rmtree(folder)
    for what, other, goal in (("one worker", one, 1.6), ("no executor", alone, None)):
        detail = f"{per_second(ROWS, two)} against {per_second(ROWS, other)}"
        yield Figure(f"map and save on two workers, to {what}", other / two, at_least=goal, detail=detail)
