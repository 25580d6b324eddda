"""Feeding a GPU.

Whole shuffled epochs of large (224x224x3 uint8 with a label, batches of 64, 1 GiB, uncompressed, in the page cache)
are brought to the device. There every row of every batch is summed and compared with the sum for its row number, in
the timed loop, and each epoch must hold each row once. Each time is the median of five runs of three epochs, after a
first that is not timed. The peer is `DataLoader(pin_memory=True)` with persistent workers over NumPy memory maps, at
the best of several worker counts, reading either row by row or a batch with one `take`.
"""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler

from benchmarks.harness import Figure, median_seconds, per_second
from benchmarks.workloads import LARGE

EPOCHS = 3


class Mapped(Dataset):
    """Indexed by one row or by a list of them."""

    def __init__(self, scratch: Path) -> None:
        self.maps = {name: np.asarray(array) for name, array in LARGE.arrays(scratch).items()}

    def __len__(self) -> int:
        return LARGE.rows

    def __getitem__(self, rows: Any) -> dict[str, Any]:
        if isinstance(rows, int):  # a view, which collating copies once, straight into shared memory
            return {name: array[rows] for name, array in self.maps.items()} | {"index": rows}
        return {name: array.take(rows, axis=0) for name, array in self.maps.items()} | {"index": np.array(rows)}


def peer(data: Mapped, workers: int, by_batch: bool) -> DataLoader:
    settings = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": True}
    if by_batch:
        return DataLoader(data, None, sampler=BatchSampler(RandomSampler(data), LARGE.batch_size, False), **settings)
    return DataLoader(data, LARGE.batch_size, shuffle=True, **settings)


def checker(data: Mapped) -> Callable[[Iterable[dict[str, Any]]], None]:
    sums = torch.from_numpy(data.maps["x"].reshape(LARGE.rows, -1).view(np.int64).sum(axis=1)).cuda()
    sums += torch.tensor(data.maps["label"]).cuda()

    def checked_epochs(loader: Iterable[dict[str, Any]]) -> None:
        for _ in range(EPOCHS):
            rows, found = [], []
            for batch in loader:
                x, label, index = (batch[name].cuda(non_blocking=True) for name in ("x", "label", "index"))
                found.append(x.flatten(1).view(torch.int64).sum(dim=1) + label)
                rows.append(index)
            ordered, order = torch.cat(rows).sort()
            assert torch.equal(ordered, torch.arange(LARGE.rows, device="cuda")), "a row is missing or repeated"
            assert torch.equal(torch.cat(found)[order], sums), "a row arrived damaged"

    return checked_epochs


def run(scratch: Path) -> Iterator[Figure | str]:
    if not torch.cuda.is_available():
        return
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    data, cores = Mapped(scratch), len(os.sched_getaffinity(0))
    check, times = checker(data), {}
    for setting in [(workers, by_batch) for workers in (0, 2, 4, 8, 12, 16) if workers <= cores for by_batch in (0, 1)]:
        epochs = partial(check, peer(data, *setting))
        epochs()
        (times[setting],) = median_seconds(epochs, repeats=1)
    workers, by_batch = min(times, key=times.get)
    ours = LARGE.dataset(scratch).with_index().to_pytorch(batch_size=LARGE.batch_size, shuffle=True, device="cuda")
    works = partial(check, peer(data, workers, by_batch)), partial(check, ours)
    median_seconds(*works, repeats=1)
    theirs, taken = median_seconds(*works)
    rows = EPOCHS * LARGE.rows
    yield f"The GPU is an {torch.cuda.get_device_name()}, under PyTorch {torch.__version__}."
    detail = (
        f"{per_second(rows, taken)} ({rows * data.maps['x'][0].nbytes / taken / 1e9:.1f} GB/s) against "
        f"{per_second(rows, theirs)} with {workers} workers, reading {'by batch' if by_batch else 'by row'}"
    )
    yield Figure(
        'large: `to_pytorch(device="cuda")` over the best `DataLoader`', theirs / taken, at_least=2, detail=detail
    )
