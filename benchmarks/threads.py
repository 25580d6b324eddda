"""More threads.

The loader's rate on the datasets of the local suite, for the default `threads` and for powers of two up to the number
of cores. Times are medians of five shuffled epochs with a warm page cache. It needs at least two cores.
The goal for two threads is 1.7 times one. With `threads=1`, one thread still stages while another gathers.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import drain, median_seconds, per_second
from benchmarks.workloads import WORKLOADS, Workload

FEWEST_CORES = 2


def row(workload: Workload, scratch: Path, compress: str | None, counts: list[int | None]) -> list[str]:
    dataset = workload.dataset(scratch, compress)
    loaders = [
        dataset.loader(workload.batch_size, shuffle=True, seed=seed, threads=threads)
        for seed, threads in enumerate(counts)
    ]
    drain(loaders[-1])
    times = median_seconds(*(partial(drain, loader) for loader in loaders))
    cells = [f"{per_second(len(dataset), taken)} ({times[0] / taken:.1f}x)" for taken in times]
    return [f"{workload.name}, {compress or 'uncompressed'}", *cells]


def run(scratch: Path) -> Iterator[str]:
    cores = len(os.sched_getaffinity(0))
    if cores < FEWEST_CORES:
        return
    counts = [*sorted({cores, *(1 << power for power in range(cores.bit_length()))}), None]
    lines = [["Threads", *(str(count or "default") for count in counts)], ["---"] + ["---:"] * len(counts)]
    lines += [row(workload, scratch, compress, counts) for compress in (None, "lz4") for workload in WORKLOADS]
    yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
