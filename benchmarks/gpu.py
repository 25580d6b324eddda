"""Feeding a GPU.

The datasets are the local suite's: 1 GiB each, uncompressed and in the page cache. All epochs are whole and shuffled,
and each time runs until the device has finished. Without a GPU only `resident=True` is measured, on the CPU device.

- **Over a `DataLoader`.** On the device every row of every batch is summed and compared with the sum for its row
  number, in the timed loop, and each epoch must hold each row once. Each time is the median of five runs of three
  epochs, after a first that is not timed. The peer is `DataLoader(pin_memory=True)` with persistent workers over NumPy
  memory maps, at the best of several worker counts in a short trial, reading by row or a batch with one `take`.
- **Over the link.** The same checked epochs of large, against as many bytes copied from one pinned batch.
- **Training.** An epoch of SGD from the loader, from its start, against as many steps on one batch that is on the
  device already. The MLP has two hidden layers of 512, and the CNN three convolutions. Times are medians of three.
- **Resident.** An epoch after the one that made the copy, against `index_select` of the same tensors with a
  permutation that is on the device already. The loader works out its own order, in the timed loop. Times are medians
  of five, and another epoch is checked as above.
"""

import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks import models
from benchmarks.harness import Figure, drain, median_seconds, per_second
from benchmarks.workloads import WORKLOADS, Workload

MODELS = {
    "table": ("an MLP", models.mlp),
    "small": ("a small CNN", models.small_cnn),
    "large": ("ResNet-18", models.resnet18),
}


@dataclass(frozen=True)
class Effort:
    """How much is measured. The tests run every figure with very little."""

    epochs: int = 3
    repeats: int = 5
    trial_seconds: float = 0.5
    warm_up_steps: int = 20
    workers: tuple[int, ...] = (0, 2, 4, 8, 12, 16)


class Mapped(Dataset):
    """Indexed by one row or by an array of them."""

    def __init__(self, workload: Workload, scratch: Path) -> None:
        self.maps = {name: np.asarray(array) for name, array in workload.arrays(scratch).items()}

    def __len__(self) -> int:
        return len(self.maps["x"])

    def __getitem__(self, rows: Any) -> dict[str, Any]:
        if isinstance(rows, int):  # a view, which collating copies once, straight into shared memory
            return {name: array[rows] for name, array in self.maps.items()} | {"index": rows}
        return {name: array.take(rows, axis=0) for name, array in self.maps.items()} | {"index": np.array(rows)}


class ShuffledBatches:
    """A sampler of whole batches, with none of the Python for each row that `BatchSampler` has."""

    def __init__(self, rows: int, batch_size: int) -> None:
        self._rows, self._batch_size, self._rng = rows, batch_size, np.random.default_rng(0)

    def __iter__(self) -> Iterator[Any]:
        order, size = self._rng.permutation(self._rows), self._batch_size
        return (order[start : start + size] for start in range(0, self._rows, size))


class Bench:
    """The figures of one workload on one device."""

    def __init__(self, workload: Workload, scratch: Path, device: torch.device, effort: Effort) -> None:
        self.workload, self.device, self.effort = workload, device, effort
        self._dataset, self._data = workload.dataset(scratch), Mapped(workload, scratch)
        self._pins, self._seeds = device.type == "cuda", itertools.count()
        x, label = self._data.maps["x"], self._data.maps["label"]
        self._sums = torch.from_numpy(x.reshape(len(x), -1).view(np.int64).sum(axis=1) + label).to(device)

    def over_dataloader(self) -> Iterator[Figure]:
        name, rows = self.workload.name, self.effort.epochs * self.workload.rows
        counts = [count for count in self.effort.workers if count <= len(os.sched_getaffinity(0))]
        workers, by_batch = max(itertools.product(counts, (False, True)), key=lambda pair: self._trial_rate(*pair))
        works = [partial(self._checked_epochs, one) for one in (self._peer(workers, by_batch), self._ours(True))]
        self._times(*works, repeats=1)
        theirs, ours, *link = self._times(*works, *[self._link()] * (name == "large"))
        size = rows * self._data.maps["x"][0].nbytes / 1e9
        detail = (
            f"{per_second(rows, ours)} ({size / ours:.1f} GB/s) against {per_second(rows, theirs)} with {workers} "
            f"workers, reading {'by batch' if by_batch else 'by row'}"
        )
        yield Figure(f"{name}: `to_pytorch` over the best `DataLoader`", theirs / ours, at_least=2, detail=detail)
        for taken in link:
            detail = f"{size / ours:.1f} GB/s against {size / taken:.1f} GB/s"
            yield Figure(f"{name}: `to_pytorch` over the link", taken / ours, at_least=0.6, detail=detail)

    def training(self) -> Figure:
        title, make = MODELS[self.workload.name]
        model, loader = make().to(self.device), self._ours(drop_last=True)
        optimizer, ready = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), next(iter(loader))

        def train(batches: Iterable[dict[str, Any]]) -> None:
            for batch in batches:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(batch["x"]), batch["label"]).backward()
                optimizer.step()

        train(itertools.islice(loader, self.effort.warm_up_steps))
        loader.stats(reset=True)
        steps, repeats = len(loader), min(3, self.effort.repeats)
        limit, ours = self._times(partial(train, [ready] * steps), partial(train, loader), repeats=repeats)
        detail = (
            f"{per_second(steps, ours, 'steps')} against {per_second(steps, limit, 'steps')}; "
            f"`waiting` is {loader.stats()['waiting']:.3f}"
        )
        what = f"{self.workload.name}: steps of {title} over those on a ready batch"
        return Figure(what, limit / ours, at_least=0.97, detail=detail)

    def resident(self) -> Figure:
        self._checked_epochs(self._ours(True, resident=True), 1)
        rows, loader = self.workload.rows, self._ours(resident=True)
        tensors = [torch.tensor(array, device=self.device) for array in self._data.maps.values()]
        order = torch.randperm(rows, device=self.device)

        def selected() -> None:
            for index in order.split(self.workload.batch_size):
                _ = [tensor.index_select(0, index) for tensor in tensors]

        works = selected, partial(drain, loader)
        self._times(*works, repeats=1)
        limit, ours = self._times(*works)
        detail = f"{per_second(rows, ours)} against {per_second(rows, limit)}"
        what = f"{self.workload.name}: `resident=True` over `index_select`"
        return Figure(what, limit / ours, at_least=0.8, detail=detail)

    def _ours(self, with_index: bool = False, **options: Any) -> Any:
        rows, size = self._dataset.with_index() if with_index else self._dataset, self.workload.batch_size
        return rows.to_pytorch(batch_size=size, shuffle=True, seed=next(self._seeds), device=self.device, **options)

    def _peer(self, workers: int, by_batch: bool) -> DataLoader:
        settings = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": self._pins}
        data, size = self._data, self.workload.batch_size
        if by_batch:
            return DataLoader(data, None, sampler=ShuffledBatches(len(data), size), **settings)
        return DataLoader(data, size, shuffle=True, **settings)

    def _trial_rate(self, workers: int, by_batch: bool) -> float:
        """Batches a second, once the workers have started and their first batches are used up."""
        batches = itertools.chain.from_iterable(itertools.repeat(self._peer(workers, by_batch)))
        drain(itertools.islice(batches, 2 * workers + 1))
        count, start = 0, time.perf_counter()
        while (taken := time.perf_counter() - start) < self.effort.trial_seconds:
            next(batches)["x"].to(self.device, non_blocking=True)
            count += 1
        return count / taken

    def _link(self) -> Callable[[], None]:
        x, size = self._data.maps["x"], self.workload.batch_size
        host = torch.empty(x[:size].nbytes, dtype=torch.uint8, pin_memory=self._pins).zero_()
        target = torch.empty_like(host, device=self.device)
        lengths = [min(len(host), x.nbytes - start) for start in range(0, x.nbytes, len(host))]

        def copies() -> None:
            for length in lengths * self.effort.epochs:
                target[:length].copy_(host[:length], non_blocking=True)

        return copies

    def _checked_epochs(self, loader: Iterable[dict[str, Any]], epochs: int | None = None) -> None:
        for _ in range(epochs or self.effort.epochs):
            rows, found = [], []
            for batch in loader:
                x, label, index = (batch[name].to(self.device, non_blocking=True) for name in ("x", "label", "index"))
                found.append(x.flatten(1).view(torch.int64).sum(dim=1) + label)
                rows.append(index)
            ordered, order = torch.cat(rows).sort()
            every_row = torch.arange(self.workload.rows, device=self.device)
            assert torch.equal(ordered, every_row), "a row is missing or repeated"
            assert torch.equal(torch.cat(found)[order], self._sums), "a row arrived damaged"

    def _times(self, *works: Callable[[], None], repeats: int | None = None) -> list[float]:
        def to_its_end(work: Callable[[], None]) -> None:
            work()
            torch.get_device_module(self.device).synchronize()

        return median_seconds(*(partial(to_its_end, work) for work in works), repeats=repeats or self.effort.repeats)


def every_figure(bench: Bench) -> Iterator[Figure]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        yield from bench.over_dataloader()
    yield bench.training()
    yield bench.resident()


def run(scratch: Path) -> Iterator[Figure | str]:
    has_gpu = torch.cuda.is_available()
    where = f"The GPU is an {torch.cuda.get_device_name()}" if has_gpu else "There is no GPU, so the device is the CPU"
    yield f"{where}, under PyTorch {torch.__version__}."
    for workload in WORKLOADS:
        bench = Bench(workload, scratch, torch.device("cuda" if has_gpu else "cpu"), Effort())
        yield from every_figure(bench) if has_gpu else [bench.resident()]
