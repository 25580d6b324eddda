"""A DataLoader that knows its position."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

import torch
import torch.utils.data

from chunkstore.api.rows import Rows
from chunkstore.loading.stats import LoaderStats
from chunkstore.support.arguments import whole_number
from chunkstore_torch.dataset import NO_RESIDENT_WORKERS, TorchDataset
from chunkstore_torch.devices import in_pinned_memory
from chunkstore_torch.hugging_face import LeftWholeByAccelerate
from chunkstore_torch.position import PassTracker
from chunkstore_torch.reading import StepStream, moved
from chunkstore_torch.workers import Workers

_WORKER_SETTINGS = (
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
)


class DataLoader(LeftWholeByAccelerate, torch.utils.data.DataLoader[Any]):
    """A PyTorch `DataLoader` that shuffles, divides rows among ranks and resumes, with no sampler.

    Its batches are the same for any `num_workers`, and its state loads on any number of ranks or workers. Use it with
    Lightning, Accelerate and the Hugging Face `Trainer`, or for a `transform` that needs workers.

    Args:
        dataset: A dataset or a view.
        batch_size: The rows in a batch, for each rank.
        transform: A function of one row, a dict of NumPy values. It returns tensors, arrays, numbers or text, alone or
            in tuples and dicts.
        num_workers: The number of worker processes. They pay only where `transform` is the slow part.
        device: Where to put the tensors, such as `"cuda"`.
        as_tuple: The names to yield as a tuple, such as `("image", "label")`. A list inside it gives a dict.
        collate_fn: Makes a batch from a list of rows, in place of the usual stacking.
        pin_memory: With no `device`, give the batches in pinned memory.
        **options: Those of `Dataset.loader`; `resident`, as in `to_pytorch`; and PyTorch's `persistent_workers`,
            `prefetch_factor`, `multiprocessing_context`, `worker_init_fn`, `generator` and `timeout`.

    Raises:
        TypeError: It is given a sampler or an unknown option, or `dataset` is not a dataset or a view.
        ValueError: An option is out of range, or `resident` is combined with workers.

    Examples:
        >>> import chunkstore_torch
        >>> ds = cs.from_arrays("data", {"x": np.arange(3)})
        >>> list(chunkstore_torch.DataLoader(ds, 2, transform=lambda row: row["x"] * 10))
        [tensor([ 0, 10]), tensor([20])]
    """

    def __init__(
        self,
        dataset: Rows | TorchDataset,
        batch_size: int,
        *,
        transform: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        device: torch.device | str | int | None = None,
        as_tuple: Any = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        **options: Any,
    ) -> None:
        if options.pop("sampler", None) is not None or options.pop("batch_sampler", None) is not None:
            raise TypeError(
                "chunkstore_torch.DataLoader shuffles, and divides rows among ranks, with no sampler. "
                "To use one, give the dataset to torch.utils.data.DataLoader."
            )
        settings = {name: options.pop(name) for name in _WORKER_SETTINGS if name in options}
        given = {"transform": transform, "device": device, "as_tuple": as_tuple}
        options |= {name: value for name, value in given.items() if value is not None}
        if isinstance(dataset, TorchDataset):  # Lightning rebuilds a loader from its `dataset`
            dataset, earlier = dataset._arguments
            options = earlier | options
        self._batches = TorchDataset(dataset, batch_size=whole_number("batch_size", batch_size, 1), **options)
        if collate_fn not in (None, torch.utils.data.default_collate):
            self._batches._reader.collate_with(collate_fn)
        self._workers: Workers | None = None
        super().__init__(
            self._batches._as_rows(),
            int(batch_size),
            num_workers=whole_number("num_workers", num_workers),
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=self._batches._reader.options.drop_last,
            **settings,
        )
        self._check_workers()
        vars(self)["sampler"] = self._batches.sampler

    def __len__(self) -> int:
        """The steps in a whole pass, on every rank, whatever `start` or a loaded state will skip."""
        return len(self._batches)

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in one epoch, which is the same on every rank."""
        return self._batches.steps_per_epoch

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or between passes the next one."""
        return self._batches.epoch

    def set_epoch(self, epoch: int) -> None:
        """Have the next pass begin with this epoch. If it is about to resume inside that epoch, it still does.

        Args:
            epoch: The epoch's number, from 0.

        Raises:
            ValueError: `epoch` is negative.

        Examples:
            >>> from chunkstore_torch import DataLoader
            >>> ds = cs.from_arrays("data", {"x": np.arange(4)})
            >>> batches = DataLoader(ds, 2)
            >>> batches.set_epoch(3)
            >>> batches.epoch
            3
        """
        self._batches.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position, to save with a checkpoint: a small dict of JSON that is the same on every rank.

        It counts the batches that have been handed out, and not those read ahead.

        Examples:
            >>> import json
            >>> from chunkstore_torch import DataLoader
            >>> ds = cs.from_arrays("data", {"x": np.arange(4)})
            >>> state = DataLoader(ds, 2).state_dict()
            >>> json.loads(json.dumps(state)) == state
            True
        """
        return self._batches.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass finish the one in which a state was saved. Nothing is replayed.

        Args:
            state: A result of `state_dict`. The batch size and the number of ranks may have changed since.

        Raises:
            ValueError: The state is damaged, or is from other rows or another `shuffle` or `bucket_by`.

        Examples:
            >>> from chunkstore_torch import DataLoader
            >>> ds = cs.from_arrays("data", {"x": np.arange(4)})
            >>> stopped, resumed = DataLoader(ds, 2), DataLoader(ds, 2)
            >>> _ = next(iter(stopped))
            >>> resumed.load_state_dict(stopped.state_dict())
            >>> [batch["x"].tolist() for batch in resumed]
            [[2, 3]]
        """
        self._batches.load_state_dict(state)

    def stats(self, *, reset: bool = False) -> LoaderStats:
        """What has been handed out and read, by the workers too, and how much the loop has waited for it.

        Args:
            reset: Count from zero after this call.

        Returns:
            A dict with the entries of `Loader.stats`.

        Examples:
            >>> import chunkstore_torch
            >>> loader = chunkstore_torch.DataLoader(cs.from_arrays("numbers", {"n": np.arange(1000)}), 100)
            >>> len(list(loader)), loader.stats()["batches"]
            (10, 10)
        """
        return self._batches.stats(reset=reset)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        position = self._batches._position
        return position.timed(position.iterate(self._read))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workers": None}

    def _skip(self, batches: int) -> None:
        self._batches._position.skip(batches)

    def _check_workers(self) -> None:
        if self.num_workers and self._batches._reader.resident is not None:
            raise ValueError(NO_RESIDENT_WORKERS)

    def _read(self, progress: PassTracker) -> StepStream:
        reader, device, plan = self._batches._reader, self._batches._device, progress.plan
        if self.num_workers:
            # Trainers change these attributes after the loader is built.
            self._check_workers()
            settings = {name: getattr(self, name) for name in ("num_workers", *_WORKER_SETTINGS)}
            workers = self._workers or Workers(reader, **settings)
            self._workers = workers if self.persistent_workers else None
            steps = workers.batches(plan) if device is None else moved(workers.batches(plan), device)
        else:
            steps = reader.batches(plan, 1, device)
        with closing(steps):
            pins = self.pin_memory and device is None and torch.cuda.is_available()
            yield from in_pinned_memory(steps) if pins else steps
