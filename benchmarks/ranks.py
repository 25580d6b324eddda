"""Many ranks, and resuming.

The datasets are those of the local suite, shuffled with default settings. A start is the time from opening the dataset
to the first batch of `chunkstore_torch.DataLoader`, as a median of five; a resume also loads a state from 90% of the
way through the epoch. A rank's bytes are all that it asks of the storage in one epoch, indexes and metadata included,
with memory maps turned off so that each is counted; its share is an eighth of the stored bytes. Planning is all that
comes before the first read, in a new process, for a dataset of a billion rows of table's shape that holds only `fill`.
"""

import statistics
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import chunkstore as cs
from benchmarks.harness import MIB, Figure, added_memory, drain, in_fresh_process
from benchmarks.workloads import TABLE, WORKLOADS, Workload

RANKS = 8


class CountingStorage(cs.LocalStorage):
    def __init__(self, root: Path) -> None:
        super().__init__(root, mmap=False)
        self.bytes_read, self._counting = 0, threading.Lock()

    def get(self, *arguments: Any, **options: Any) -> Any:
        blob = super().get(*arguments, **options)
        with self._counting:
            self.bytes_read += len(blob.data)
        return blob


def resuming(workload: Workload, scratch: Path, compress: str | None) -> Figure:
    import chunkstore_torch  # not at the top, where the process that plans would import it too

    dataset, size = workload.dataset(scratch, compress), workload.batch_size

    def first_batch(state: dict[str, Any], times: list[float]) -> None:
        start = time.perf_counter()
        loader = chunkstore_torch.DataLoader(cs.open(dataset.url), size, shuffle=True)
        if state:
            loader.load_state_dict(state)
        loader.set_epoch(0)
        for _ in loader:
            times.append(time.perf_counter() - start)  # before the threads are stopped
            break

    late = dataset.loader(size, shuffle=True, start=int(0.9 * workload.rows / size)).state_dict()
    starts, resumes = [], []
    for _ in range(6):
        first_batch({}, starts)
        first_batch(late, resumes)
    fresh, resumed = statistics.median(starts[1:]), statistics.median(resumes[1:])
    what = f"{workload.name}, {compress or 'uncompressed'}: time to resume at 90% over a fresh start"
    return Figure(what, resumed / fresh, at_most=2, detail=f"{resumed * 1e3:.0f} ms against {fresh * 1e3:.0f} ms")


def reading(workload: Workload, scratch: Path) -> Figure:
    folder = Path(workload.dataset(scratch, "lz4").url)
    share = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / RANKS
    read = []
    for rank in range(RANKS):
        storage = CountingStorage(folder.parent)
        dataset = cs.Dataset(folder.name, storage, "r")
        drain(dataset.loader(workload.batch_size, shuffle=True, rank=rank, world_size=RANKS))
        read.append(storage.bytes_read)
    assert sum(read) > 0.99 * RANKS * share, "some reads were not counted"
    what = f"{workload.name}, lz4: most bytes that one of {RANKS} ranks reads, over its share"
    detail = f"{min(read) / MIB:.0f} to {max(read) / MIB:.0f} MiB against {share / MIB:.0f} MiB"
    return Figure(what, max(read) / share, at_most=1.3, detail=detail)


def planning_cost(url: str, world_size: int) -> tuple[float, float]:
    dataset = cs.open(url)
    with added_memory() as growth:
        start = time.perf_counter()
        loader = dataset.loader(TABLE.batch_size, shuffle=True, rank=0, world_size=world_size)
        next(next(loader.next_plan().epochs()).windows())
        taken = time.perf_counter() - start
    return taken, growth.mib


def planning(scratch: Path) -> Iterator[Figure]:
    fields = {"x": cs.Field(TABLE.row_shape, TABLE.dtype), "label": cs.Field((), "int64")}
    url = cs.create(scratch / "billion", fields, rows=10**9, overwrite=True).url
    for world_size in (1, RANKS):
        taken, added = in_fresh_process(planning_cost, url, world_size)
        what = f"Planning a billion rows, {'one rank' if world_size == 1 else f'one of {world_size} ranks'}"
        yield Figure(f"{what}: time", taken, "s", at_most=1)
        yield Figure(f"{what}: memory", added, "MiB", at_most=100)
    cs.delete(url)


def run(scratch: Path) -> Iterator[Figure]:
    yield from (resuming(workload, scratch, compress) for compress in (None, "lz4") for workload in WORKLOADS)
    yield from (reading(workload, scratch) for workload in WORKLOADS)
    yield from planning(scratch)
