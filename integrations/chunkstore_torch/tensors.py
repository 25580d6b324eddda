"""NumPy values as tensors, of the same type and where possible in the same memory."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from chunkstore.arrays.dtypes import is_bfloat16
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field
from chunkstore.loading.adapting import times_as_counts


def tensor_of(array: Values) -> torch.Tensor:
    """Share the memory of a writable array. Times become int64 counts."""
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(times_as_counts(array))


def sparse_of(sparse: Sparse) -> torch.Tensor:
    indices, values = tensor_of(sparse.indices.T.copy()), tensor_of(sparse.values)
    return torch.sparse_coo_tensor(indices, values, sparse.shape, is_coalesced=True, check_invariants=False)


def jagged_of(values: torch.Tensor, lengths: Ints) -> torch.Tensor:
    """Rows that lie end to end along the first axis of `values`."""
    offsets = torch.from_numpy(offsets_of(lengths))
    # Attention needs the extremes, and would otherwise wait for the device to find them.
    shortest, longest = int(lengths.min()), int(lengths.max())
    return torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=shortest, max_seqlen=longest)


def column_converter(field: Field) -> Callable[[Any], Any]:
    """What turns a batch's column into PyTorch's form. The field decides, so all batches come in one form."""
    if field.handler.holds_objects:
        return np.ndarray.tolist
    if field.sparse:
        return sparse_of
    if not field.varies:
        return torch.from_numpy if field.dtype.kind in "biufc" and not is_bfloat16(field.dtype) else tensor_of
    if None in field.shape[1:]:
        return _listed
    _load_nested_tensors()
    return _jagged


@functools.cache
def _load_nested_tensors() -> None:
    """The first one imports for seconds, which racing threads must not do, nor each epoch's forked workers again."""
    jagged_of(torch.zeros(1, device="cpu"), np.ones(1, np.int64))


def _jagged(column: Ragged) -> torch.Tensor:
    lengths = column.lengths
    return jagged_of(tensor_of(column.values.reshape(lengths.sum(), *column.shapes[0, 1:])), lengths)


def _listed(column: Ragged) -> list[torch.Tensor]:
    return [tensor_of(row) for row in column]


def converted(value: Any) -> Any:
    """One value of a row, which may come from a user's code. What is not NumPy's is left as it is."""
    if isinstance(value, Sparse):
        return sparse_of(value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.kind in "OSUT":
        return value.tolist()
    return tensor_of(np.require(np.asarray(value), value.dtype.newbyteorder("="), ["C", "W"]))


def map_leaves(fn: Callable[[Any], Any], item: Any) -> Any:
    """Apply `fn` to all that lies inside dicts, tuples and lists."""
    if isinstance(item, Mapping):
        return mapping_like(item, {name: map_leaves(fn, value) for name, value in item.items()})
    if isinstance(item, tuple | list):
        return sequence_like(item, [map_leaves(fn, value) for value in item])
    return fn(item)


def mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """Keep a mapping's own class, such as a tokenizer's output, if it can be built from a dict."""
    try:
        return items if type(model) is dict else type(model)(items)  # type: ignore[call-arg]
    except TypeError:
        return items


def sequence_like(model: tuple[Any, ...] | list[Any], items: list[Any]) -> Any:
    if isinstance(model, list):
        return items
    return type(model)(*items) if hasattr(model, "_fields") else tuple(items)
