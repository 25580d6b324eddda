"""Which devices each column goes to, and which processes therefore read different rows."""

from collections import defaultdict
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from chunkstore.arrays.types import Values
from chunkstore.columns.batches import Batch
from chunkstore.loading.plan import Plan
from chunkstore.loading.typed import TypedItems
from chunkstore_jax.values import BcooArrays


class Placement:
    """The `sharding` option. Nothing here starts JAX's backend before a loader is used."""

    def __init__(self, sharding: Any, items: TypedItems, batch_size: int | None) -> None:
        fields, self._batch_size = items.padding.fields, batch_size
        self._shardings = _by_name(sharding, items.arranged({name: name for name in fields}))
        self._parts = {name: _parts_of_rows(one) for name, one in self._shardings.items()}
        self._global = [name for name, one in self._shardings.items() if not _is_local(one)]
        for name in self._global:
            if fields[name].varies or fields[name].sparse:
                raise ValueError(
                    f"{name!r} varies in size, so processes cannot join their batches of it in one global array. "
                    "Give it a fixed shape in a map, or place it on this process's own devices."
                )
        for name, one in self._shardings.items():
            field, parts = fields[name], self._parts[name]
            if field.handler.holds_objects or not isinstance(one, NamedSharding):
                continue
            if len(one.spec) > (axes := bool(batch_size) + len(field.shape)):
                raise ValueError(
                    f"sharding has a spec for {len(one.spec)} axes, but {name!r} has only {axes}. "
                    "Give a dict or a tuple of shardings, in the form of a batch."
                )
            if batch_size and batch_size % parts and name not in self._global:
                raise ValueError(
                    f"sharding cuts each batch of {name!r} into {parts} parts, so batch_size must be a multiple of "
                    f"{parts}, not {batch_size}."
                )

    def ranks(self) -> tuple[int, int] | None:
        """Processes whose devices hold the same rows of a global array are one rank."""
        if self._global and isinstance(sharding := self._shardings[self._global[0]], NamedSharding):
            starts = defaultdict(set)
            for device, (rows,) in _of_rows(sharding).devices_indices_map((sharding.num_devices,)).items():
                starts[device.process_index].add(rows.start or 0)  # type: ignore[attr-defined]
            firsts = sorted({min(held) for held in starts.values()})
            return firsts.index(min(starts[jax.process_index()])), len(firsts)
        return (jax.process_index(), jax.process_count()) if jax.process_count() > 1 else None

    def check_steps(self, plan: Plan) -> None:
        """Fail on all processes at once, rather than leave some waiting at an epoch's end."""
        is_uneven = plan.first_steps.last_steps or plan.epoch_steps.last_steps
        if self._global and self._batch_size and is_uneven:
            raise ValueError(
                f"{len(plan.source)} rows leave a short last step, which cannot be one global array over "
                f"{jax.process_count()} processes. Pass drop_last=True, or shard over each process's own devices."
            )

    def __call__(self, step: Batch) -> Batch:
        return {name: self._placed(name, column) for name, column in step.items()}

    def first_device(self, name: str) -> Any:
        """One of this process's devices that a column goes to, or None if it has no sharding."""
        sharding = self._shardings.get(name)
        if not isinstance(sharding, Sharding):
            return sharding
        return min(sharding.addressable_devices, key=attrgetter("id"))

    def spread(self, step: Batch) -> Batch:
        """Place columns that are each on their `first_device`."""
        return {name: self._put(name, column) if name in self._shardings else column for name, column in step.items()}

    def _placed(self, name: str, column: Any) -> Any:
        if isinstance(column, BcooArrays):
            values, indices = self._put(name, column.values), self._put(name, column.indices)
            return BCOO((values, indices), shape=values.shape[:-1] + column.row_shape, unique_indices=True)
        return self._put(name, column) if isinstance(column, np.ndarray) else column

    def _put(self, name: str, values: Values) -> Any:
        sharding = self._shardings.get(name)
        if name in self._global:
            return jax.make_array_from_process_local_data(sharding, values)
        if self._batch_size and isinstance(sharding, NamedSharding) and len(values) % self._parts[name]:
            sharding = _with_spec(sharding, None, *sharding.spec[1:])  # a short last batch goes whole to each device
        return jax.device_put(values, sharding)


def _by_name(sharding: Any, names: Any) -> dict[str, Any]:
    """The sharding of each column that has one. `names` is a batch with a name in place of each column."""
    found: dict[str, Any] = {}

    def note(one: Any, part: Any) -> None:
        if one is not None and not isinstance(one, Sharding | jax.Device):
            raise TypeError(
                f"sharding takes a jax.sharding.Sharding or a jax.Device, such as NamedSharding(mesh, "
                f'PartitionSpec("batch")), or a dict or tuple of them, not {one!r:.80}.'
            )
        found.update(dict.fromkeys(jax.tree.leaves(part) if one is not None else (), one))

    try:
        jax.tree.map(note, sharding, names, is_leaf=lambda one: one is None or isinstance(one, PartitionSpec))
    except ValueError:
        raise ValueError(f"sharding must be one for all components, or have the form of a batch: {names}.") from None
    return found


def _is_local(sharding: Any) -> bool:
    return not isinstance(sharding, Sharding) or sharding.is_fully_addressable


def _with_spec(sharding: NamedSharding, *axes: Any) -> NamedSharding:
    return NamedSharding(sharding.mesh, PartitionSpec(*axes), memory_kind=sharding.memory_kind)


def _of_rows(sharding: NamedSharding) -> NamedSharding:
    return _with_spec(sharding, *sharding.spec[:1])


def _parts_of_rows(sharding: Any) -> int:
    if not isinstance(sharding, NamedSharding):
        return 1
    return sharding.num_devices // _of_rows(sharding).shard_shape((sharding.num_devices,))[0]
