"""The IterableDataset that `to_pytorch` returns."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, NoReturn

import torch
from torch.utils.data import IterableDataset, get_worker_info

from chunkstore.api.rows import Rows, source_of
from chunkstore.loading.adapting import adapter_options
from chunkstore.loading.loader import Loader
from chunkstore.loading.order import Order
from chunkstore.loading.plan import Plan
from chunkstore.loading.stats import LoaderStats
from chunkstore.loading.steps import Share
from chunkstore.support.arguments import flag
from chunkstore_torch.devices import moved_now
from chunkstore_torch.links import existing
from chunkstore_torch.position import PassTracker, Position
from chunkstore_torch.ranks import Ranks
from chunkstore_torch.reading import Reader, StepStream, reseed_worker

NO_RESIDENT_WORKERS = "resident=True gathers on the device, which leaves nothing for workers to do. Pass num_workers=0."


def to_pytorch(
    data: Rows,
    transform: Callable[[Any], Any] | None = None,
    *,
    batch_size: int | None = None,
    device: torch.device | str | int | None = None,
    as_tuple: Any = None,
    resident: bool = False,
    **options: Any,
) -> "TorchDataset":
    """An `IterableDataset` of batches of tensors. `Dataset.to_pytorch` calls this.

    Args:
        data: A dataset or a view.
        transform: A function of one row, a dict of NumPy values. It returns tensors, arrays, numbers or text, alone or
            in tuples and dicts.
        batch_size: The rows in a batch, for each rank. Without it, single rows are given.
        device: Where to put the tensors, such as `"cuda"`.
        as_tuple: The names to yield as a tuple, such as `("image", "label")`. A list inside it gives a dict.
        resident: Copy all rows to `device` once, and gather each batch there. They must be numbers of a fixed shape.
        **options: Those of `Dataset.loader`, such as `shuffle`.

    Raises:
        TypeError: `data` is not a dataset or a view, or an option is unknown or has the wrong type.
        ValueError: An option is out of range, or these rows cannot be `resident`.

    Examples:
        >>> import chunkstore_torch
        >>> ds = cs.from_arrays("data", {"x": np.arange(3)})
        >>> list(chunkstore_torch.to_pytorch(ds, batch_size=2))
        [{'x': tensor([0, 1])}, {'x': tensor([2])}]
    """
    return TorchDataset(
        data, transform, batch_size=batch_size, device=device, as_tuple=as_tuple, resident=resident, **options
    )


class TorchDataset(IterableDataset[Any]):
    """The `IterableDataset` that `to_pytorch` returns. Iterate it, or give it to any `DataLoader`.

    Each pass is a new epoch, which ranks and workers divide among them. `len` is the number of items in a pass.

    Args:
        data: A dataset or a view.
        transform: A function of one row, a dict of NumPy values. It returns tensors, arrays, numbers or text, alone or
            in tuples and dicts.
        batch_size: The rows in a batch, for each rank. Without it, single rows are given.
        device: Where to put the tensors, such as `"cuda"`.
        as_tuple: The names to yield as a tuple, such as `("image", "label")`. A list inside it gives a dict.
        resident: Copy all rows to `device` once, and gather each batch there. They must be numbers of a fixed shape.
        **options: Those of `Dataset.loader`, such as `shuffle`.

    Raises:
        TypeError: `data` is not a dataset or a view, or an option is unknown or has the wrong type.
        ValueError: An option is out of range, or these rows cannot be `resident`.

    Examples:
        >>> import chunkstore_torch
        >>> ds = cs.from_arrays("data", {"x": np.arange(3)})
        >>> len(chunkstore_torch.TorchDataset(ds, batch_size=2, shuffle=True))
        2
    """

    def __init__(
        self,
        data: Rows,
        transform: Callable[[Any], Any] | None = None,
        *,
        batch_size: int | None = None,
        device: torch.device | str | int | None = None,
        as_tuple: Any = None,
        resident: bool = False,
        **options: Any,
    ) -> None:
        source = source_of(data)
        if misplaced := sorted(options.keys() & {"num_workers", "collate_fn", "pin_memory"}):
            raise TypeError(f"to_pytorch() takes no {misplaced[0]}. Pass it to chunkstore_torch.DataLoader instead.")
        self._device = None if device is None else torch.device(device)
        self._yields_rows = batch_size is None
        loader_options = adapter_options(source, batch_size, options)
        self._reader = reader = Reader(source, loader_options, transform, as_tuple, flag("resident", resident))
        self._position = Position(Loader(reader.source, reader.options, Ranks(reader.options)))
        given = {"transform": transform, "device": device, "as_tuple": as_tuple, "resident": resident}
        self._arguments = (data, given | options)

    def __len__(self) -> int:
        """The batches, or the rows, that this rank gets in a whole pass."""
        loader = self._position.loader
        if not self._yields_rows or loader.options.epochs is None:
            return len(loader)
        return loader.options.epochs * _rows_an_epoch(loader.next_plan())

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError("What to_pytorch() returns can only be iterated. Index or split() the dataset itself.")

    @property
    def steps_per_epoch(self) -> int:
        """What `len` is for one epoch, which an endless pass has too."""
        loader = self._position.loader
        return _rows_an_epoch(loader.next_plan()) if self._yields_rows else loader.steps_per_epoch

    @property
    def epoch(self) -> int:
        """The epoch of the pass that this process is in, and otherwise of the next."""
        return self._position.loader.epoch

    @property
    def sampler(self) -> "PassCounter":
        """Where trainers such as Lightning look for `set_epoch`."""
        return PassCounter(self._position)

    def set_epoch(self, epoch: int) -> None:
        """Have the next pass begin with this epoch. If it is about to resume inside that epoch, it still does.

        Args:
            epoch: The epoch's number, from 0.

        Raises:
            ValueError: `epoch` is negative.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(4)})
            >>> batches = ds.to_pytorch(batch_size=2)
            >>> batches.set_epoch(3)
            >>> batches.epoch
            3
        """
        self._position.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position, to save with a checkpoint: a small dict of JSON that is the same on every rank.

        It counts the batches that have been handed out, and not those read ahead.

        Raises:
            RuntimeError: A plain `DataLoader`'s workers made the last pass, so the position is unknown.

        Examples:
            >>> import json
            >>> ds = cs.from_arrays("data", {"x": np.arange(4)})
            >>> state = ds.to_pytorch(batch_size=2).state_dict()
            >>> json.loads(json.dumps(state)) == state
            True
        """
        return self._position.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass finish the one in which a state was saved. Nothing is replayed.

        Args:
            state: A result of `state_dict`. The batch size and the number of ranks may have changed since.

        Raises:
            ValueError: The state is damaged, or is from other rows or another `shuffle` or `bucket_by`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(4)})
            >>> stopped, resumed = ds.to_pytorch(batch_size=2), ds.to_pytorch(batch_size=2)
            >>> _ = next(iter(stopped))
            >>> resumed.load_state_dict(stopped.state_dict())
            >>> [batch["x"].tolist() for batch in resumed]
            [[2, 3]]
        """
        self._position.load_state_dict(state)

    def stats(self, *, reset: bool = False) -> LoaderStats:
        """What has been handed out and read, and how much the loop has waited for it.

        Args:
            reset: Count from zero after this call.

        Returns:
            A dict with the entries of `Loader.stats`. With no `batch_size`, `batches` counts rows.

        Raises:
            RuntimeError: If a plain `DataLoader`'s workers made the last pass, since they report nothing back.

        Examples:
            >>> batches = cs.from_arrays("numbers", {"n": np.arange(1000)}).to_pytorch(batch_size=100)
            >>> len(list(batches)), batches.stats()["batches"]
            (10, 10)
        """
        return self._position.stats(reset)

    def __iter__(self) -> Iterator[Any]:
        worker, position = get_worker_info(), self._position
        if worker is None:
            if self._yields_rows:
                return position.timed(_chained(position.iterate(self._rows_by_step, in_rows=True)))
            return position.timed(
                position.iterate(lambda progress: self._reader.batches(progress.plan, 1, self._device))
            )
        if self._reader.resident is not None and not self._yields_rows:
            raise ValueError(NO_RESIDENT_WORKERS)
        if self._device is not None and self._device.type != "cpu":
            raise ValueError(
                f"A DataLoader's workers cannot copy to {self._device}. "
                "Use chunkstore_torch.DataLoader(data, batch_size, num_workers=..., device=...), or no workers."
            )
        progress = self._position.join_workers(worker.id, worker.num_workers, self._yields_rows)
        reseed_worker(progress.plan, worker.id)
        return _chained(self._rows_by_step(progress)) if self._yields_rows else self._counted_batches(progress)

    def _counted_batches(self, progress: PassTracker) -> StepStream:
        with closing(self._reader.batches(progress.plan, progress.stride)) as batches:
            for batch in batches:
                progress.steps += 1
                yield batch

    def _rows_by_step(self, progress: PassTracker) -> StepStream:
        device = None if self._device is None else existing(self._device)

        def counted(count: int, rows: Iterator[Any]) -> Iterator[Any]:
            for row in rows:
                progress.rows += 1
                if progress.rows == count:
                    progress.steps, progress.rows = progress.steps + 1, 0
                yield row if device is None else moved_now(row, device)

        with closing(self._reader.rows(progress.plan, progress.stride, progress.rows)) as steps:
            for count, rows in steps:
                yield counted(count, rows)

    def _as_rows(self) -> "TorchDataset":
        """The same steps at the same position, a row at a time."""
        rows = copy.copy(self)
        rows._yields_rows, rows._device = True, None
        return rows


class PassCounter:
    """Takes a trainer's count of passes as a sampler would, but never goes back, since some count from 0 on resuming.

    It lets a run that was saved after a pass's last step go straight on to the next pass.
    """

    def __init__(self, position: Position) -> None:
        self._position = position

    def set_epoch(self, passes: int) -> None:
        loader = self._position.loader
        if loader.options.epochs is not None:
            epoch = loader.options.epoch + passes * loader.options.epochs
            if epoch > loader.next_plan().place.epoch:
                self._position.set_epoch(epoch)


def _rows_an_epoch(plan: Plan) -> int:
    steps = plan.epoch_steps
    last = dataclasses.replace(steps, position=steps.position_after(steps.full))
    return steps.full * steps.batch_size + sum(Share(last, Order.lanes, plan.rank).batch_sizes())


def _chained(steps: StepStream) -> StepStream:
    with closing(steps):
        for rows in steps:
            yield from rows
