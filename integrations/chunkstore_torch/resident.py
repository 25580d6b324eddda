"""`resident=True`: batches gathered on the device, from a copy of all rows that stays there."""

from collections.abc import Generator
from contextlib import closing
from functools import partial

import torch

from chunkstore.loading.plan import Plan
from chunkstore.loading.resident import ResidentRows, bytes_in_row, row_numbers
from chunkstore_torch.devices import on_device
from chunkstore_torch.links import free_memory
from chunkstore_torch.tensors import tensor_of, torch_dtype

Tensors = dict[str, torch.Tensor]

# index_select lacks these types on some devices, so they are kept as the signed ones of the same width.
_KEPT_AS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def resident_batches(rows: ResidentRows[Tensors], plan: Plan, device: torch.device) -> Generator[Tensors, None, None]:
    """A plan's batches. Only row numbers go to the device, a window of them at a time."""
    columns = rows.on(device, partial(_copied, rows, plan, device)).items()
    dtypes = {name: torch_dtype(field.dtype) for name, field in rows.fields.items()}
    unsigned = {name: dtype for name, dtype in dtypes.items() if dtype in _KEPT_AS}
    with closing(row_numbers(plan)) as numbers:
        # The sizes go as an iterator, since `on_device` would look through a list for tensors.
        indices = ((torch.from_numpy(picked), iter(sizes)) for picked, sizes in numbers)
        with closing(on_device(indices, device)) as moved:
            for picked, sizes in moved:
                for index in picked.split_with_sizes(list(sizes)):
                    batch = {name: column.index_select(0, index) for name, column in columns}
                    for name, dtype in unsigned.items():
                        batch[name] = batch[name].view(dtype)
                    yield batch


def _copied(rows: ResidentRows[Tensors], plan: Plan, device: torch.device) -> Tensors:
    rows.check_room(sum(map(bytes_in_row, rows.fields.values())), free_memory(device), device)
    columns = {}
    for name, field in rows.fields.items():
        dtype = torch_dtype(field.dtype)
        columns[name] = torch.empty((len(rows), *field.least_shape), dtype=_KEPT_AS.get(dtype, dtype), device=device)
    with closing(rows.parts(plan)) as parts:
        for start, part in parts:
            for name, column in columns.items():
                # A blocking copy: it has ended on return, so any stream may read it.
                column[start : start + len(part[name])].copy_(tensor_of(part[name]).view(column.dtype))
    return columns
