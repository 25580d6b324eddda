"""Getting batches to a device while the training step runs."""

import functools
import math
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np
import torch

from chunkstore.arrays.types import DType, Shape, Values
from chunkstore_torch.tensors import map_leaves


class CudaCopier:
    """Copies on a stream of its own, from any thread but the training one, which then has nothing to wait for."""

    def __init__(self, device: torch.device) -> None:
        if not torch.cuda.is_available():
            raise RuntimeError(f"device is {str(device)!r}, but PyTorch finds no CUDA device. Leave device out.")
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device, self._stream = torch.device("cuda", index), _copy_stream(index)

    def allocate(self, shape: Shape, dtype: DType) -> Values:
        """A pinned buffer. It goes back into PyTorch's ring of them when the array is dropped, after its copy."""
        with torch.cuda.device(self._device):
            memory = torch.empty(math.prod(shape) * dtype.itemsize, dtype=torch.uint8, pin_memory=True)
        return np.ndarray(shape, dtype, memory.numpy())

    def copy(self, item: Any) -> tuple[Any, list[torch.Tensor]]:
        """Return when `item` is on the device, so that its memory can be reused. Pass the result to `hand_over`."""
        copies: list[torch.Tensor] = []

        def start(value: Any) -> Any:
            if not isinstance(value, torch.Tensor) or value.device == self._device:
                return value
            copy = pinned(value).to(self._device, non_blocking=True)
            copies.extend(_dense_parts(copy))
            return copy

        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            moved = map_leaves(start, item)
            done = torch.cuda.Event(blocking=True)
            done.record()
        done.synchronize()
        return moved, copies

    def hand_over(self, copied: tuple[Any, list[torch.Tensor]]) -> Any:
        """In the training thread: keep later copies out of this memory until the work queued on it has run."""
        item, copies = copied
        stream = torch.cuda.current_stream(self._device)
        for tensor in copies:
            tensor.record_stream(stream)
        return item


@functools.cache
def _copy_stream(index: int) -> torch.cuda.Stream:
    """One for good, since the allocator keeps a separate store of memory for each stream."""
    return torch.cuda.Stream(index)


def _dense_parts(tensor: Any) -> list[torch.Tensor]:
    if tensor.layout is torch.jagged:
        return [tensor.values(), tensor.offsets()]
    if tensor.is_sparse:
        return [tensor._values(), tensor._indices()]  # documented, and unlike values() fit for uncoalesced ones
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.values(), tensor.crow_indices(), tensor.col_indices()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.values(), tensor.ccol_indices(), tensor.row_indices()]
    return [tensor]


def pinned(value: Any) -> Any:
    """A dense tensor in pinned memory, where it may be already. Any other value comes back as it is."""
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided and value.is_cpu
    return value.pin_memory() if is_dense else value


def on_device(items: Iterable[Any], device: torch.device) -> Generator[Any, None, None]:
    """Move items that were made on the host. CUDA's copies run one item ahead."""
    if device.type == "cuda":
        copier = CudaCopier(device)
        with closing(_one_ahead(copier.copy, items)) as copies:
            yield from map(copier.hand_over, copies)
    else:
        yield from (moved_now(item, device) for item in items)


def moved_now(item: Any, device: torch.device) -> Any:
    return map_leaves(lambda value: value.to(device) if isinstance(value, torch.Tensor) else value, item)


def in_pinned_memory(items: Iterable[Any]) -> Generator[Any, None, None]:
    index = torch.cuda.current_device()

    def pin(item: Any) -> Any:
        with torch.cuda.device(index):
            return map_leaves(pinned, item)

    return _one_ahead(pin, items)


def _one_ahead(work: Callable[[Any], Any], items: Iterable[Any]) -> Generator[Any, None, None]:
    """`work` of each item, done in a thread. An error in `items` keeps its place among them."""
    iterator, running = iter(items), None
    with ThreadPoolExecutor(1, "chunkstore-copy") as pool:
        while True:
            try:
                item = next(iterator)
            except Exception as error:
                if running:
                    yield running.result()
                if isinstance(error, StopIteration):
                    return
                raise
            earlier, running = running, pool.submit(work, item)
            if earlier:
                yield earlier.result()
