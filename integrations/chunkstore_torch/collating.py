"""One batch from what a transform returned for each of its rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from chunkstore.arrays.dtypes import cast_exactly
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field
from chunkstore_torch.tensors import converted, jagged_of, mapping_like, sequence_like

_NUMBERS = (int, float, complex, np.number, np.bool_)


class Collator:
    """Stacks what agrees in shape, and gives the rest the forms that stored ragged components have.

    `pad` is the loader's option, which here applies to the results. As one value, it is for the ragged `fields`.
    """

    def __init__(self, pad: Any, fields: Mapping[str, Field]) -> None:
        ragged = [name for name, field in fields.items() if field.varies]
        self._nested = {repr(name) for name, field in fields.items() if field.dtype == object}
        self._pads, self._are_named = pad is not None, isinstance(pad, dict)
        self._values: dict[str, Any] = pad if self._are_named else dict.fromkeys(ragged if self._pads else (), pad)

    def __call__(self, results: list[Any], numbers: list[int]) -> Any:
        """`numbers` are those of the rows, for errors."""
        first = results[0]
        if first is None:
            raise TypeError(f"The transform returned None for row {numbers[0]}. It must return the new row.")
        if not self._pads:
            return self._joined(results, numbers, "its result")
        if not isinstance(first, Mapping):
            raise TypeError(f"pad needs the transform to return a dict, not a {type(first).__name__}.")
        if self._are_named and (missing := [name for name in self._values if name not in first]):
            raise ValueError(f"pad names {missing[0]!r}, but the transform returns {list(first)}.")
        _check_alike(results, numbers, "its result")
        batch = {}
        for name in first:
            values = [result[name] for result in results]
            if name not in self._values:
                batch[name] = self._joined(values, numbers, repr(name))
            elif f"{name}_length" in first:
                raise ValueError(f"Padding {name!r} adds {name + '_length'!r}, which the transform returns too.")
            else:
                batch[name], batch[f"{name}_length"] = _padded(
                    _tensors(values, numbers, repr(name)), self._values[name]
                )
        return mapping_like(first, batch)

    def _joined(self, values: list[Any], numbers: list[int], what: str) -> Any:
        first = values[0]
        if all(isinstance(value, list) and all(isinstance(one, str | bytes) for one in value) for value in values):
            return values
        if what in self._nested and not isinstance(first, np.ndarray | np.generic | torch.Tensor):
            return values  # as the component's batches are with no transform
        if any(value is None for value in values) and any(map(_is_numeric, values)):
            row = numbers[next(at for at, value in enumerate(values) if value is None)]
            raise ValueError(
                f"The transform made {what} None for row {row}, which no tensor can hold. Return a number and a flag, "
                "or use map() with a nullable Field, which adds the flag."
            )
        if isinstance(first, Mapping):
            _check_alike(values, numbers, what)
            columns = {name: self._joined([value[name] for value in values], numbers, repr(name)) for name in first}
            return mapping_like(first, columns)
        if isinstance(first, tuple) or (isinstance(first, list) and not _is_numeric(first)):
            _check_alike(values, numbers, what)
            parts = enumerate(zip(*values, strict=True))
            return sequence_like(
                first, [self._joined(list(part), numbers, f"item {at} of {what}") for at, part in parts]
            )
        if not _is_numeric(first):
            return [converted(value) for value in values]
        if isinstance(first, np.ndarray | np.generic | int | float) and all(_is_like(first, one) for one in values):
            return converted(np.array(values))
        tensors = _tensors(values, numbers, what)
        if len({tensor.shape for tensor in tensors}) == 1:
            return _stacked_sparse(tensors) if tensors[0].is_sparse else torch.stack(tensors)
        if self._pads and not self._are_named:
            raise ValueError(f"The transform makes {what} vary in shape. To pad it, name it: pad={{name: value}}.")
        if len({tensor.shape[1:] for tensor in tensors}) > 1 or tensors[0].is_sparse:
            return tensors
        return jagged_of(torch.cat(tensors), np.array([len(tensor) for tensor in tensors]))


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "OSUT"
    if isinstance(value, list):
        return not value or (isinstance(value[0], (list, *_NUMBERS)) and _is_numeric(value[0]))
    return isinstance(value, (torch.Tensor, Sparse, *_NUMBERS))


def _is_like(first: Any, value: Any) -> bool:
    return type(value) is type(first) and (type(first) is not np.ndarray or value.shape == first.shape)


def _check_alike(values: list[Any], numbers: list[int], what: str) -> None:
    def form(value: Any) -> Any:
        if isinstance(value, Mapping):
            return value.keys()
        return len(value) if isinstance(value, tuple | list) else None

    expected = form(values[0])
    for value, number in zip(values, numbers, strict=True):
        if form(value) != expected:
            raise _unlike(what, numbers[0], values[0], number, value)


def _tensors(values: list[Any], numbers: list[int], what: str) -> list[torch.Tensor]:
    """Tensors of one type, with one number of axes."""
    tensors: list[torch.Tensor] = []
    for value, number in zip(values, numbers, strict=True):
        tensor = converted(np.asarray(value) if isinstance(value, list | int | float | complex) else value)
        if not isinstance(tensor, torch.Tensor) or (tensors and tensor.ndim != tensors[0].ndim):
            raise _unlike(what, numbers[0], values[0], number, value)
        tensors.append(tensor)
    # An empty list has no type of its own, and must not turn integers into floats.
    dtype, *others = {tensor.dtype for tensor in tensors if tensor.numel()} or {tensors[0].dtype}
    for other in others:
        dtype = torch.promote_types(dtype, other)
    return [tensor.to(dtype) for tensor in tensors]


def _stacked_sparse(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Coalesced rows make a coalesced batch. PyTorch would sort it again, which it cannot for uint16 and wider."""
    rows = [tensor.coalesce() for tensor in tensors]
    indices = [torch.nn.functional.pad(row.indices(), (0, 0, 1, 0), value=at) for at, row in enumerate(rows)]
    values, shape = torch.cat([row.values() for row in rows]), (len(rows), *rows[0].shape)
    return torch.sparse_coo_tensor(torch.cat(indices, 1), values, shape, is_coalesced=True, check_invariants=False)


def _padded(tensors: list[torch.Tensor], value: Any) -> tuple[torch.Tensor, torch.Tensor]:
    first = tensors[0]
    if not first.ndim:
        raise ValueError("pad names a result of the transform that is a single number, and has no axis to pad.")
    if not (first.is_floating_point() or first.is_complex()):
        cast_exactly(value, first.new_empty(0, device="cpu").numpy().dtype, "the padding")
    shapes = np.array([tensor.shape for tensor in tensors], np.int64)
    padded = first.new_full((len(tensors), *shapes.max(axis=0).tolist()), value)
    for slot, tensor in zip(padded, tensors, strict=True):
        slot[tuple(map(slice, tensor.shape))] = tensor
    return padded, torch.from_numpy(shapes[:, 0].copy())


def _unlike(what: str, first_number: int, first: Any, number: int, value: Any) -> ValueError:
    def described(one: Any) -> str:
        if isinstance(one, Mapping):
            return f"a dict of {list(one)}"
        if isinstance(one, tuple | list):
            return f"a {type(one).__name__} of {len(one)}"
        return f"of shape {tuple(one.shape)}" if hasattr(one, "shape") else f"a {type(one).__name__}"

    return ValueError(
        f"The transform made {what} {described(first)} for row {first_number}, but {described(value)} for row "
        f"{number}, so they cannot share a batch."
    )
