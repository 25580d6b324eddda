"""`to_jax`: the loader's batches as device arrays."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import jax
import numpy as np

from chunkstore.api.rows import Rows, source_of
from chunkstore.columns.batches import Batch, rows_of
from chunkstore.loading.adapting import Arrangement, adapter_options, find_ranks
from chunkstore.loading.engine import Group, read_groups
from chunkstore.loading.loader import Loader
from chunkstore.loading.plan import Plan
from chunkstore.loading.resident import ResidentRows
from chunkstore.loading.stats import LoaderStats
from chunkstore.loading.typed import AlignedMemory, TypedItems
from chunkstore.support.arguments import flag
from chunkstore_jax.placing import Placement
from chunkstore_jax.resident import ByDevice, resident_steps
from chunkstore_jax.values import Converter


def to_jax(
    data: Rows,
    transform: Any = None,
    *,
    batch_size: int | None = None,
    sharding: Any = None,
    as_tuple: Any = None,
    resident: bool = False,
    **loader_options: Any,
) -> "DeviceLoader":
    """Batches as device arrays, placed one step ahead. `Dataset.to_jax` calls this.

    Args:
        data: A dataset or a view.
        transform: A function of one row, a dict of NumPy values. It may return arrays, alone or in dicts and tuples. It
            is tried on a few rows now, to learn their shapes and types.
        batch_size: The rows in a batch, for each process. Without it, single rows are given.
        sharding: A `Sharding` or a `Device`, or a dict or tuple of them in the form of a batch.
        as_tuple: The names to yield as a tuple, such as `("image", "label")`. A list inside it gives a dict.
        resident: Copy all rows to a device once, and gather each batch there. They must be numbers of a fixed shape.
        **loader_options: Those of `Dataset.loader`, such as `shuffle`.

    Raises:
        TypeError: `data` is not a dataset or a view, or an option is unknown or has the wrong type.
        ValueError: An option is out of range, or these rows cannot be `resident`.

    Examples:
        >>> import chunkstore_jax
        >>> ds = cs.from_arrays("data", {"x": np.arange(3)})
        >>> [batch["x"].tolist() for batch in chunkstore_jax.to_jax(ds, batch_size=2)]
        [[0, 1], [2]]
    """
    source = source_of(data)
    options = adapter_options(source, batch_size, loader_options)
    if batch_size is None:
        options = dataclasses.replace(options, batch_size=1)  # so that the state counts single rows
    items = TypedItems(source, options, transform, as_tuple, _to_numpy)
    rows: ResidentRows[ByDevice] | None = None
    if flag("resident", resident):
        rows = ResidentRows(source, options, transform, Arrangement(as_tuple).names)
    return DeviceLoader(items, Placement(sharding, items, batch_size), batch_size is not None, rows)


class DeviceLoader:
    """The iterable of device arrays that `to_jax` returns.

    Each pass over it is the next epoch, or the next `epochs` of them, and `len` is the number of steps in a pass.

    Args:
        items: For the library's own use. Get one of these from `to_jax`.
        placement: For the library's own use: puts a batch on its devices.
        is_batched: For the library's own use: whether it yields batches or rows.
        resident: For the library's own use: the rows that are kept on a device.

    Examples:
        >>> len(cs.from_arrays("data", {"x": np.arange(5)}).to_jax(batch_size=2))
        3
    """

    def __init__(
        self, items: TypedItems, placement: Placement, is_batched: bool, resident: ResidentRows[ByDevice] | None = None
    ) -> None:
        self._items, self._placement, self._is_batched = items, placement, is_batched
        self._loader = Loader(items.source, items.options, partial(find_ranks, items.options, placement.ranks))
        self._converter = Converter(is_batched)
        self._resident = resident

    def __len__(self) -> int:
        """The steps in a whole pass, on every process."""
        return len(self._loader)

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in one epoch, which is the same on every rank."""
        return self._loader.steps_per_epoch

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or between passes the next one."""
        return self._loader.epoch

    def __iter__(self) -> Iterator[Any]:
        return self._loader.meter.timed(self._loader.iterate(self._read))

    def set_epoch(self, epoch: int) -> None:
        """Have the next pass begin with this epoch. If it is about to resume inside that epoch, it still does.

        Args:
            epoch: The epoch's number, from 0.

        Raises:
            ValueError: `epoch` is negative.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(4)})
            >>> batches = ds.to_jax(batch_size=2)
            >>> batches.set_epoch(3)
            >>> batches.epoch
            3
        """
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position, to save with a checkpoint: a small dict of JSON that is the same on every rank.

        It counts the batches that have been handed out, and not those read ahead.

        Examples:
            >>> import json
            >>> ds = cs.from_arrays("data", {"x": np.arange(4)})
            >>> state = ds.to_jax(batch_size=2).state_dict()
            >>> json.loads(json.dumps(state)) == state
            True
        """
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass finish the one in which a state was saved. Nothing is replayed.

        Args:
            state: A result of `state_dict`. The batch size and the number of ranks may have changed since.

        Raises:
            ValueError: The state is damaged, or is from other rows or another `shuffle` or `bucket_by`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(4)})
            >>> stopped, resumed = ds.to_jax(batch_size=2), ds.to_jax(batch_size=2)
            >>> _ = next(iter(stopped))
            >>> resumed.load_state_dict(stopped.state_dict())
            >>> [batch["x"].tolist() for batch in resumed]
            [[2, 3]]
        """
        self._loader.load_state_dict(state)

    def stats(self, *, reset: bool = False) -> LoaderStats:
        """What has been handed out and read in this process, and how much the loop has waited for it.

        Args:
            reset: Count from zero after this call.

        Returns:
            A dict with the entries of `Loader.stats`. With no `batch_size`, `batches` counts rows.

        Examples:
            >>> batches = cs.from_arrays("numbers", {"n": np.arange(1000)}).to_jax(batch_size=100)
            >>> len(list(batches)), batches.stats()["batches"]
            (10, 10)
        """
        return self._loader.stats(reset=reset)

    def _read(self, plan: Plan) -> Iterator[Any]:
        self._placement.check_steps(plan)
        if self._resident is not None:
            with closing(resident_steps(self._resident, plan, self._placement, self._converter)) as gathered:
                yield from _one_ahead(map(self._items.arranged, gathered))
            return
        groups = read_groups(plan, self._steps, allocate=AlignedMemory(), most_batches=self._items.most_batches)
        with closing(groups):
            yield from _one_ahead(self._placed(step) for steps in groups for step in steps)

    def _steps(self, group: Group) -> list[Batch]:
        group = self._items.transformed(group)
        if not self._is_batched:
            return list(rows_of(group.columns))
        return [self._items.padding(batch) for batch in group.batches()]

    def _placed(self, step: Batch) -> Any:
        return self._items.arranged(self._placement(self._converter(step)))


def _one_ahead(steps: Iterable[Any]) -> Iterator[Any]:
    """Yield each step once the next is on its way to the device. An error waits for the step before it."""
    waiting = []
    try:
        for step in steps:
            waiting.append(step)
            if len(waiting) > 1:
                yield waiting.pop(0)
    except Exception:
        yield from waiting
        raise
    yield from waiting


def _to_numpy(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, jax.Array) else value
