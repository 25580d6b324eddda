"""NumPy values as tensors, of the same type and where possible in the same memory."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from chunkstore.arrays.dtypes import is_bfloat16
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import DType, Ints, Values
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field
from chunkstore.loading.adapting import times_as_counts


def tensor_of(array: Values) -> torch.Tensor:
    """Share the memory of a writable array. Times become int64 counts."""
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(times_as_counts(array))


@functools.cache
def torch_dtype(dtype: DType) -> torch.dtype:
    """The type that `tensor_of` gives an array of this one."""
    return tensor_of(np.empty(0, dtype)).dtype


def jagged_of(values: torch.Tensor, lengths: Ints, offsets: torch.Tensor | None = None) -> torch.Tensor:
    """Rows that lie end to end along the first axis of `values`. Off the CPU, `offsets` must be given too."""
    offsets = torch.from_numpy(offsets_of(lengths)) if offsets is None else offsets
    # Attention needs the extremes, and would otherwise wait for the device to find them.
    shortest, longest = int(lengths.min()), int(lengths.max())
    return torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=shortest, max_seqlen=longest)


class ColumnForm(NamedTuple):
    """How a batch's column takes PyTorch's form: its `arrays` become tensors, on any device, and `build` joins them."""

    arrays: Callable[[Any], Sequence[Values]]
    build: Callable[[Any, Sequence[torch.Tensor]], Any]

    def on_host(self, column: Any) -> Any:
        return self.build(column, [tensor_of(array) for array in self.arrays(column)])


def _sparse(column: Sparse, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    indices, values = tensors
    return torch.sparse_coo_tensor(
        indices, values, column.shape, device=values.device, is_coalesced=True, check_invariants=False
    )


def _jagged_arrays(column: Ragged) -> list[Values]:
    lengths = column.lengths
    return [column.values.reshape(lengths.sum(), *column.shapes[0, 1:]), offsets_of(lengths)]


DENSE = ColumnForm(lambda column: [column], lambda column, tensors: tensors[0])
_OBJECTS = ColumnForm(lambda column: [], lambda column, tensors: column.tolist())
_SPARSE = ColumnForm(lambda column: [column.indices.T.copy(), column.values], _sparse)
_LISTED = ColumnForm(list, lambda column, tensors: list(tensors))
_JAGGED = ColumnForm(_jagged_arrays, lambda column, tensors: jagged_of(tensors[0], column.lengths, tensors[1]))


def column_form(field: Field) -> ColumnForm:
    """The field decides, so all batches come in one form."""
    if field.handler.holds_objects:
        return _OBJECTS
    if field.sparse:
        return _SPARSE
    if not field.varies:
        return DENSE
    if None in field.shape[1:]:
        return _LISTED
    _load_nested_tensors()
    return _JAGGED


def host_converter(form: ColumnForm, dtype: DType) -> Callable[[Any], Any]:
    """`form.on_host`, or for plain numbers a quicker call that does the same."""
    if form is not DENSE:
        return form.on_host
    return torch.from_numpy if dtype.kind in "biufc" and not is_bfloat16(dtype) else tensor_of


@functools.cache
def _load_nested_tensors() -> None:
    """Trigger nested tensors' imports once.

    They take seconds, and must not race in threads or repeat in each worker.
    """
    jagged_of(torch.zeros(1, device="cpu"), np.ones(1, np.int64))


def converted(value: Any) -> Any:
    """One value of a row, which may come from a user's code. What is not NumPy's is left as it is."""
    if isinstance(value, Sparse):
        return _SPARSE.on_host(value)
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
