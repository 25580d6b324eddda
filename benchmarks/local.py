"""Reading and writing on a local disk.

Times are medians of nine whole shuffled epochs of small, large and table, with default settings and a warm page cache.
The yardstick is `take` of the same batches, `x` and label, from NumPy memory maps; its permutation is made beforehand
and is not timed, while the loader's is. Its files are filled through a map, so Linux caches them mostly in small pages.
Files from `np.save`, as in the peers' suite, get huge pages, and `take` of small and table is then about 1.25 times as
fast.

A cold epoch starts in a new process, from opening the dataset on, after `posix_fadvise` has dropped its files from the
page cache. It takes turns with reading those files straight through, cold too, and the times are medians of three.
"""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import chunkstore as cs
from benchmarks.harness import Figure, added_memory, drain, in_fresh_process, median_seconds, per_second
from benchmarks.peers.measures import drop_from_cache, read_through
from benchmarks.workloads import LARGE, SMALL, TABLE, WORKLOADS, Workload
from chunkstore.kernel import choice

COMPRESSIONS = (None, "lz4")
GOALS = {
    "to_pytorch": {SMALL: 1.4, LARGE: 1.6, TABLE: 1.8},
    "first": {SMALL: 0.9, LARGE: 0.9, TABLE: 1.3},
    "lz4": {SMALL: 0.55, LARGE: 0.85, TABLE: 1.3},
}


def yardstick(workload: Workload, scratch: Path) -> Any:
    maps = [np.asarray(array) for array in workload.arrays(scratch).values()]
    order, size = np.random.default_rng(0).permutation(workload.rows), workload.batch_size

    def epoch() -> None:
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            _ = [array.take(rows, axis=0) for array in maps]

    epoch()
    return epoch


def loading(workload: Workload, scratch: Path, compress: str | None) -> Iterator[Figure]:
    dataset, rows = workload.dataset(scratch, compress), workload.rows
    loader, seeds = dataset.loader(workload.batch_size, shuffle=True), iter(range(1, 99))
    tensors = dataset.to_pytorch(batch_size=workload.batch_size, shuffle=True, seed=99)
    drain(loader)

    def on_numpy() -> None:
        with mock.patch.object(choice, "kernel", choice.kernel_named("numpy")):
            drain(loader)

    limit, warm, in_torch, first, in_numpy = median_seconds(
        yardstick(workload, scratch),
        lambda: drain(loader),
        lambda: drain(tensors),
        lambda: drain(cs.open(dataset.url).loader(workload.batch_size, shuffle=True, seed=next(seeds))),
        on_numpy,
        repeats=9,
    )
    name = f"{workload.name}, {compress or 'uncompressed'}"
    detail = f"{per_second(rows, warm)} against {per_second(rows, limit)}"
    goal = GOALS["lz4"][workload] if compress else None
    yield Figure(f"{name}: loader over the yardstick", limit / warm, at_least=goal, detail=detail)
    goal = None if compress else GOALS["to_pytorch"][workload]
    yield Figure(f"{name}: `to_pytorch` over the yardstick", limit / in_torch, at_least=goal)
    if compress is None:
        yield Figure(f"{name}: first epoch, which checks each chunk", limit / first, at_least=GOALS["first"][workload])
    yield Figure(f"{name}: loader on the NumPy kernel", limit / in_numpy)


def cold_epoch(url: str, batch_size: int) -> tuple[float, float]:
    """The seconds to the first batch, and to the last."""
    start = time.perf_counter()
    batches = iter(cs.open(url).loader(batch_size, shuffle=True))
    next(batches)
    first = time.perf_counter() - start
    drain(batches)
    return first, time.perf_counter() - start


def cold(workload: Workload, folder: Path) -> Figure:
    """This process must not have the files mapped, or they would stay in the page cache."""
    rounds = []
    for _ in range(3):
        drop_from_cache(folder)
        straight = read_through(folder)
        drop_from_cache(folder)
        rounds.append((straight, *in_fresh_process(cold_epoch, str(folder), workload.batch_size)))
    limit, first, ours = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{ours:.2f} s against {limit:.2f} s; the first batch after {first:.2f} s"
    what = f"{workload.name}: cold epoch over reading the files straight through"
    return Figure(what, limit / ours, at_least=0.7, detail=detail)


def writing(workload: Workload, scratch: Path) -> Figure:
    arrays = {name: np.array(array) for name, array in workload.arrays(scratch).items()}
    folder, runs = scratch / "written", iter(range(99))

    def with_numpy() -> None:
        for name, array in arrays.items():
            with (folder / f"{name}{next(runs)}.npy").open("wb") as file:
                np.save(file, array)
                file.flush()
                os.fsync(file.fileno())

    def clear() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        os.sync()

    _, limit, _, ours = median_seconds(
        clear, with_numpy, clear, lambda: cs.from_arrays(folder / "ds", arrays), repeats=3
    )
    shutil.rmtree(folder)
    detail = f"{ours:.2f} s against {limit:.2f} s"
    return Figure(
        f"{workload.name}: `from_arrays` over `np.save` and `fsync`", limit / ours, at_least=0.7, detail=detail
    )


def random_reads(workload: Workload, scratch: Path, compress: str | None) -> Figure:
    import zarr

    dataset = workload.dataset(scratch, compress)
    for path in Path(dataset.url).rglob("*"):  # the kernel may have dropped its pages since it was last read
        if path.is_file():
            path.read_bytes()
    array, rng, count = zarr.open_array(f"{dataset.url}/x", mode="r"), np.random.default_rng(0), 200
    theirs, ours = median_seconds(
        lambda: [array[row] for row in rng.integers(workload.rows, size=count).tolist()],
        lambda: [dataset["x", row] for row in rng.integers(workload.rows, size=count).tolist()],
    )
    detail = f"{ours / count * 1e6:.0f} µs against {theirs / count * 1e6:.0f} µs"
    what = f'{workload.name}, {compress or "uncompressed"}: time of `ds["x", i]` over zarr\'s'
    return Figure(what, ours / theirs, at_most=0.1, detail=detail)


def loader_memory(url: str, batch_size: int) -> float:
    dataset = cs.open(url)
    with added_memory() as growth:
        drain(dataset.loader(batch_size, shuffle=True, epochs=2))
    return growth.mib


def memory(scratch: Path) -> Iterator[Figure]:
    for workload in WORKLOADS:
        added = in_fresh_process(loader_memory, workload.dataset(scratch, "lz4").url, workload.batch_size)
        yield Figure(f"{workload.name}, lz4: memory that the loader adds", added, "MiB", at_most=400)
    tenfold = cs.concat([TABLE.dataset(scratch)] * 10).save(scratch / "tenfold", compress="lz4", progress=False)
    added = in_fresh_process(loader_memory, tenfold.url, TABLE.batch_size)
    cs.delete(tenfold.url)
    yield Figure("table, lz4, ten times the rows: memory that the loader adds", added, "MiB", at_most=400)


def run(scratch: Path) -> Iterator[Figure]:
    yield from (cold(workload, Path(workload.dataset(scratch).url)) for workload in WORKLOADS)
    for compress in COMPRESSIONS:
        for workload in WORKLOADS:
            yield from loading(workload, scratch, compress)
    yield from (writing(workload, scratch) for workload in WORKLOADS)
    yield from (random_reads(workload, scratch, compress) for compress in COMPRESSIONS for workload in WORKLOADS)
    yield from memory(scratch)
    compileall.compile_dir(Path(cs.__file__).parent, quiet=1)  # as installing the wheel does
    script = f"import chunkstore; chunkstore.open({SMALL.dataset(scratch, 'lz4').url!r}).shapes"
    (taken,) = median_seconds(lambda: subprocess.run([sys.executable, "-c", script], check=True))
    yield Figure("Starting Python, importing chunkstore and opening a dataset", taken, "s", at_most=0.5)
