"""The single measurements. Each runs in a fork of its own, and returns a dict of numbers."""

import math
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from benchmarks.harness import MIB
from benchmarks.peers.processes import family_memory
from benchmarks.peers.readers import Batch, Data
from benchmarks.peers.timing import Pass, timed_pass
from benchmarks.workloads import CLASSES

Numbers = dict[str, float]

#: Short epochs are repeated for this long.
REPEAT_SECONDS = 1.2


def _files(folder: Path) -> Iterator[BinaryIO]:
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                yield file


def drop_from_cache(folder: Path) -> None:
    for file in _files(folder):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_through(folder: Path) -> float:
    """Seconds to read every file from start to end."""
    buffer, start = bytearray(4 * MIB), time.perf_counter()
    for file in _files(folder):
        while file.readinto(buffer):
            pass
    return time.perf_counter() - start


def writing(reader: ModuleType, folder: Path, source: Batch) -> Numbers:
    x, label = np.array(source["x"]), np.array(source["label"])
    start = time.perf_counter()
    reader.write(folder, x, label)
    for file in _files(folder):
        os.fsync(file.fileno())
    taken, raw = time.perf_counter() - start, x.nbytes + label.nbytes
    stored = sum(os.fstat(file.fileno()).st_size for file in _files(folder))
    return {"speed": raw / MIB / taken, "size": stored / raw, "mib": stored / MIB}


class Inspector:
    """Watches an epoch for the classes in its batches, and for its memory once it is under way."""

    def __init__(self, data: Data, limit: float) -> None:
        self.data, self.limit, self.before = data, limit, family_memory()
        self.classes: list[int] = []
        self.rows, self.began, self.added = 0, 0.0, None

    def __call__(self, batch: Batch) -> None:
        labels = np.asarray(batch["label"])
        if not self.rows:
            self.began, self.sample = time.perf_counter(), (np.array(batch["x"][-1]), labels[-1])
        self.rows += len(labels)
        if len(labels) == self.data.workload.batch_size:
            self.classes.append(np.count_nonzero(np.bincount(labels)))
        if self.added is None and (2 * self.rows > self.data.rows or time.perf_counter() - self.began > self.limit / 2):
            self.added = family_memory() - self.before

    def shuffle_quality(self) -> float:
        rows, size = self.data.rows, self.data.workload.batch_size
        absent = math.prod(1 - rows / CLASSES / (rows - drawn) for drawn in range(size))
        return float(np.mean(self.classes)) / (CLASSES * (1 - absent))

    def check_sample(self, source: Batch) -> None:
        x, label = self.sample
        start, stop = np.searchsorted(source["label"], [label, label + 1])
        rows = source["x"][start:stop]
        if (x.shape, x.dtype) != (rows.shape[1:], rows.dtype) or not (rows == x).reshape(len(rows), -1).all(1).any():
            raise ValueError("it gave a row that was not written")


def _numbers(passes: list[Pass], data: Data, wanted: int, limit: float) -> Numbers:
    for one in passes:
        if one.rows > data.rows or (one.rows < data.rows and one.seconds < limit):
            raise ValueError(f"its epoch had {one.rows:,} rows instead of {data.rows:,}")
    rate = statistics.median(one.rate(data.rows, wanted) for one in passes)
    return {"rate": rate, "is_projected": any(one.rows < wanted for one in passes)}


def first_epoch(reader: ModuleType, data: Data, wanted: int, workers: int, limit: float) -> Numbers:
    """From opening the files on."""
    one = timed_pass(lambda: reader.read(data, workers), workers, limit)
    return _numbers([one], data, wanted, limit) | {"first_batch": one.first_batch, "workers": workers}


def warm_epochs(reader: ModuleType, data: Data, wanted: int, workers: int, limit: float, source: Batch) -> Numbers:
    """If the first epoch ends in time it is a warm-up, and more are run."""
    inspector, opened = Inspector(data, limit), []

    def begin() -> Any:
        opened.append(reader.read(data, workers))
        return opened[0]

    first, later = timed_pass(begin, workers, limit, inspector), []
    while (later or [first])[-1].rows == data.rows and sum(one.seconds for one in later) < REPEAT_SECONDS:
        later.append(timed_pass(lambda: opened[0], workers, limit))
    inspector.check_sample(source)
    return _numbers(later or [first], data, wanted, limit) | {
        "first_batch": first.first_batch,
        "workers": workers,
        "memory": max(inspector.added, 0) / MIB,
        "shuffle": inspector.shuffle_quality(),
    }
