"""Getting items that were made on the host, such as a transform's, to a device while the training step runs."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import torch

from chunkstore_torch.links import CudaLink, Link, link_to
from chunkstore_torch.tensors import map_leaves


def _copied(link: Link, item: Any) -> tuple[Any, list[torch.Tensor]]:
    """Return when `item` is on the device, with the dense tensors that hold its values there."""
    tensors: list[torch.Tensor] = []

    def start(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        copy = pinned(value).to(link.device, non_blocking=True)
        if copy is not value:
            tensors.extend(_dense_parts(copy))
        return copy

    with link.copying(item) as copies:  # PyTorch itself keeps the blocks of `pin_memory` until they are copied
        moved = map_leaves(start, item)
    copies.wait()
    return moved, tensors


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
    """Move items to a device from `existing`. CUDA's copies run one item ahead."""
    if isinstance(link := link_to(device), CudaLink):
        with closing(_one_ahead(partial(_copied, link), items)) as copies:
            for item, tensors in copies:
                link.hand_over(tensors)
                yield item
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
