from collections.abc import Iterable, Iterator

import torch
from lance.sampler import ShardedBatchSampler

from benchmarks.peers.readers import Batch, Data
from benchmarks.peers.readers.arrow import to_arrays
from benchmarks.peers.readers.lance_rows import open_dataset


class Epochs:
    def __init__(self, data: Data) -> None:
        self.data, self.dataset = data, open_dataset(data)

    def __iter__(self) -> Iterator[Batch]:
        sampler = ShardedBatchSampler(rank=0, world_size=1, randomize=True)
        for rows in sampler(self.dataset, batch_size=self.data.workload.batch_size):
            yield {name: torch.from_numpy(array) for name, array in to_arrays(rows, self.data).items()}


def read(data: Data, workers: int) -> Iterable[Batch]:
    return Epochs(data)
