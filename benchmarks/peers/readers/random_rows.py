"""Epochs for the peers that can fetch any rows. As for the local suite's yardstick, one permutation serves them all."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch

from benchmarks.peers.readers import Batch, Data

#: Opens the files, and returns a function from row numbers to a dict of arrays.
Opener = Callable[[], Callable[[Any], Batch]]


class RandomBatches(torch.utils.data.Dataset):
    def __init__(self, data: Data, opener: Opener) -> None:
        self.order, self.size = np.random.default_rng(0).permutation(data.rows), data.workload.batch_size
        self.opener = opener

    @cached_property
    def take(self) -> Callable[[Any], Batch]:
        """Each worker opens the files for itself."""
        return self.opener()

    def __len__(self) -> int:
        return -(-len(self.order) // self.size)

    def __getitem__(self, step: int) -> Batch:
        arrays = self.take(self.order[step * self.size : (step + 1) * self.size])
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))


class ReadAhead:
    def __init__(self, batches: RandomBatches, threads: int) -> None:
        self.batches, self.threads = batches, threads

    def __iter__(self) -> Iterator[Batch]:
        pool, pending = ThreadPoolExecutor(self.threads), deque[Future[Batch]]()
        for step in range(len(self.batches)):
            pending.append(pool.submit(self.batches.__getitem__, step))
            if len(pending) == 2 * self.threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
        pool.shutdown()


def in_processes(data: Data, opener: Opener, workers: int) -> Iterable[Batch]:
    batches = RandomBatches(data, opener)
    if not workers:
        return batches
    return torch.utils.data.DataLoader(batches, batch_size=None, num_workers=workers, persistent_workers=True)


def in_threads(data: Data, take: Callable[[Any], Batch], workers: int) -> Iterable[Batch]:
    """For libraries that release the GIL and do not survive a fork."""
    batches = RandomBatches(data, lambda: take)
    return ReadAhead(batches, workers) if workers else batches
