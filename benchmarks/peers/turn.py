"""One peer's turn, in a process of its own: `python -m benchmarks.peers.turn SETTINGS`, where SETTINGS is JSON.

Each result is appended to a file as a line of JSON, so that those before a crash are kept.
"""

import importlib
import importlib.metadata
import json
import math
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import boto3  # noqa: F401 (imports are not timed)

from benchmarks.harness import per_second
from benchmarks.peers import measures
from benchmarks.peers.measures import Numbers
from benchmarks.peers.processes import MeasurementError, in_fork
from benchmarks.peers.readers import Data
from benchmarks.peers.roster import CHUNKSTORE, CORES, MEMORY_MAP, PEERS, Peer
from benchmarks.remote import upload
from benchmarks.workloads import WORKLOADS, Workload
from tests.servers.processes import BUCKET

#: Seconds that a reader gets after its first batch.
LIMITS = {"warm": 1.2, "cold": 1.5, "s3": 2.5}
#: chunkstore reads ahead by whole windows, which a short look could flatter. So it and its yardstick finish each epoch.
WHOLE_EPOCH = 40.0
DISK_ROUNDS = 3


def _fastest(results: list[Numbers]) -> Numbers:
    return max(results, key=lambda numbers: numbers["rate"])


class Turn:
    """A peer on one workload. The stages run in the order in which they are defined."""

    def __init__(self, peer: Peer, workload: Workload, scratch: str, folder: str, direct: str, thinning: int) -> None:
        self.peer, self.direct, self.folder = peer, direct, Path(folder, workload.name)
        self.reader = importlib.import_module(f"benchmarks.peers.readers.{peer.module}")
        self.wanted = math.ceil(workload.rows / thinning)
        step = thinning * math.ceil(self.wanted / (peer.most_rows or self.wanted))
        self.source = {name: array[::step] for name, array in workload.arrays(Path(scratch)).items()}
        self.data = Data(str(self.folder), len(self.source["label"]), workload, Path(folder, "cache"))
        self.workers = peer.workers[-1]

    def write(self) -> Numbers:
        return in_fork(measures.writing, self.reader, self.folder, self.source) | {"rows": self.data.rows}

    def warm(self) -> Numbers:
        measures.read_through(self.folder)
        best = _fastest([self._warm(workers) for workers in self.peer.workers])
        self.workers = best["workers"]
        return best

    def cold(self) -> Numbers:
        if self.peer is CHUNKSTORE:
            return self._cold_beside_the_disk()
        # Waiting for a disk can call for more workers than there are cores.
        more = [2 * CORES] if len(self.peer.workers) > 1 and not self.peer.streams else []
        return _fastest([self._cold(workers) for workers in (self.workers, *more)])

    def s3(self) -> Numbers:
        remote = replace(self.data, url=f"s3://{BUCKET}/{self.folder.name}")
        if not self.peer.files_of:
            in_fork(upload, self.folder, remote.url, self.direct)
        workers = self.peer.s3_workers
        try:
            return in_fork(measures.first_epoch, self.reader, remote, self.wanted, workers, self._limit("s3", workers))
        finally:
            shutil.rmtree(remote.cache, ignore_errors=True)

    def stages(self) -> list[Callable[[], Numbers]]:
        return [self.write] * (not self.peer.files_of) + [self.warm, self.cold] + [self.s3] * self.peer.reads_s3

    def _limit(self, stage: str, workers: int) -> float:
        return WHOLE_EPOCH if self.peer in (CHUNKSTORE, MEMORY_MAP) and not workers else LIMITS[stage]

    def _warm(self, workers: int) -> Numbers:
        limit = self._limit("warm", workers)
        return in_fork(measures.warm_epochs, self.reader, self.data, self.wanted, workers, limit, self.source)

    def _cold(self, workers: int) -> Numbers:
        measures.drop_from_cache(self.folder)
        return in_fork(measures.first_epoch, self.reader, self.data, self.wanted, workers, self._limit("cold", workers))

    def _cold_beside_the_disk(self) -> Numbers:
        rounds = []
        for _ in range(DISK_ROUNDS):
            measures.drop_from_cache(self.folder)
            disk_rate = self.wanted / measures.read_through(self.folder)
            rounds.append(self._cold(self.workers) | {"disk_rate": disk_rate})
        return {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}


def _show_progress(what: str, numbers: Numbers, taken: float) -> None:
    outcome = per_second(numbers["rate"], 1) if "rate" in numbers else numbers.get("error", "done")
    print(f"  {what}: {outcome} (took {taken:.1f} s)", flush=True)


def main(name: str, results: str, **settings: str) -> None:
    peer = next(peer for peer in PEERS if peer.name == name)
    with open(results, "a", buffering=1) as file:
        for workload in WORKLOADS:
            for stage in Turn(peer, workload, **settings).stages():
                start = time.perf_counter()
                try:
                    numbers = stage() | {"version": importlib.metadata.version(peer.package)}
                except (MeasurementError, OSError) as error:
                    numbers = {"error": str(error)}
                print(json.dumps([name, workload.name, stage.__name__, numbers]), file=file)
                _show_progress(f"{name}, {workload.name}, {stage.__name__}", numbers, time.perf_counter() - start)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
