"""`resident=True`: batches gathered on a device, from a copy of all rows that stays there."""

import itertools
import math
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from chunkstore.arrays.dtypes import cast_exactly
from chunkstore.columns.batches import Batch
from chunkstore.loading.plan import Plan
from chunkstore.loading.resident import ResidentRows, row_numbers
from chunkstore.support.host_memory import available_memory
from chunkstore_jax.placing import Placement
from chunkstore_jax.values import Converter, device_dtype

#: The arrays on each device. None stands for JAX's default device, to which arrays are not committed.
ByDevice = dict[Any, Batch]


def resident_steps(
    rows: ResidentRows[ByDevice], plan: Plan, placement: Placement, converter: Converter
) -> Generator[Batch, None, None]:
    """A plan's batches, placed. Each component is gathered on one device, and spread from there if it is sharded."""
    dtypes = [device_dtype(field.dtype) for field in rows.fields.values()]
    kept = rows.on((_default_device(), dtypes), partial(_copied, rows, plan, placement, converter))
    index_type = device_dtype(np.dtype(np.int64))
    with closing(row_numbers(plan)) as numbers:
        for picked, sizes in numbers:
            indices = cast_exactly(picked, index_type, "the row numbers in JAX")
            for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
                step: Batch = {}
                for columns in kept.values():
                    step |= _gathered(columns, indices[start:stop])
                yield placement.spread(step)


def _copied(rows: ResidentRows[ByDevice], plan: Plan, placement: Placement, converter: Converter) -> ByDevice:
    forms: ByDevice = defaultdict(dict)
    for name, field in rows.fields.items():
        forms[placement.first_device(name)][name] = field.least_shape, device_dtype(field.dtype)
    _check_room(rows, forms)
    kept = {
        device: {name: jnp.zeros((len(rows), *shape), dtype, device=device) for name, (shape, dtype) in own.items()}
        for device, own in forms.items()
    }
    with closing(rows.parts(plan)) as parts:
        for start, part in parts:
            values = converter(part)
            for device, columns in kept.items():
                # Waiting keeps the parts from piling up in JAX's queue.
                kept[device] = jax.block_until_ready(_written(columns, {name: values[name] for name in columns}, start))
    return kept


def _check_room(rows: ResidentRows[ByDevice], forms: ByDevice) -> None:
    row_bytes: dict[Any, int] = defaultdict(int)
    for device, own in forms.items():
        row_bytes[device or _default_device()] += sum(math.prod(shape) * one.itemsize for shape, one in own.values())
    for device, size in row_bytes.items():
        rows.check_room(size, free_memory(device), device)


def free_memory(device: Any) -> int:
    """The bytes that new arrays can take. A device that does not report its own is taken to share the host's."""
    stats = device.memory_stats() or {}
    return int(stats["bytes_limit"] - stats["bytes_in_use"]) if "bytes_limit" in stats else available_memory("jax")


def _default_device() -> Any:
    return jax.device_put(np.int8(0)).device


@partial(jax.jit, donate_argnums=0)
def _written(columns: Batch, part: Batch, start: int) -> Batch:
    """Write rows from `start` on. The columns are donated, so that this happens in place."""
    return {name: jax.lax.dynamic_update_slice_in_dim(one, part[name], start, 0) for name, one in columns.items()}


@jax.jit
def _gathered(columns: Batch, indices: Any) -> Batch:
    return {name: column.at[indices].get(mode="promise_in_bounds") for name, column in columns.items()}
