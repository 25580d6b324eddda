"""The way from host memory to a device. All that is particular to CUDA is here: pinning, a stream and events."""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from chunkstore.arrays.types import Values
from chunkstore.loading.recycler import Recycler
from chunkstore.support.host_memory import available_memory


class Copies:
    """Work that was queued on a link. It holds the host memory that the work reads until that has ended."""

    def __init__(self) -> None:
        #: Returns when the work has ended.
        self.wait: Callable[[], object] = lambda: None


class Link:
    """To the CPU, where a copy has ended when its call returns."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._recycler = Recycler()

    def host_memory(self, size: int) -> Values:
        """Bytes to copy from. They are used again once the array and all its views are dropped."""
        return self._recycler((size,), np.dtype(np.uint8))

    @contextmanager
    def copying(self, source: object) -> Iterator[Copies]:
        """A block that queues copies from `source`, in any thread but the training one."""
        yield Copies()

    def hand_over(self, tensors: Iterable[torch.Tensor]) -> None:
        """In the training thread: take the dense tensors that such a block made, once its copies have ended."""


class CudaLink(Link):
    """Copies run on a stream of their own, so they overlap the training step."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = _copy_stream(device)

    def host_memory(self, size: int) -> Values:
        with torch.cuda.device(self.device):  # or a new thread would pin through a context on GPU 0
            # PyTorch keeps freed pinned blocks for the next request, so only the first few cost anything.
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()

    @contextmanager
    def copying(self, source: object) -> Iterator[Copies]:
        copies = Copies()
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            ended = torch.cuda.Event(blocking=True)
            try:
                yield copies
            finally:
                ended.record(self._stream)
                # It also runs if nobody waits, as after an error or a break, so `source` always outlives its copy.
                copies.wait = wait = weakref.finalize(copies, _wait_for, ended, source)
                wait.atexit = False

    def hand_over(self, tensors: Iterable[torch.Tensor]) -> None:
        # They belong to the copy stream, which would reuse a freed one while the training stream still had to read it.
        stream = torch.cuda.current_stream(self.device)
        for tensor in tensors:
            tensor.record_stream(stream)


def _wait_for(event: torch.cuda.Event, held: object) -> None:
    event.synchronize()


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """One for good, since the allocator keeps a separate store of memory for each stream."""
    return torch.cuda.Stream(device)


def link_to(device: torch.device) -> Link | None:
    """For a device from `existing`. None for other kinds of device, which get a plain `to`."""
    kind = {"cpu": Link, "cuda": CudaLink}.get(device.type)
    return kind(device) if kind else None


def existing(device: torch.device) -> torch.device:
    """The device, with its index if it is a GPU. A RuntimeError if there is no such device."""
    if device.type == "cuda":
        if not torch.cuda.is_available():
            raise RuntimeError(f"device is {str(device)!r}, but PyTorch finds no CUDA device. Leave device out.")
        index, count = torch.cuda.current_device() if device.index is None else device.index, torch.cuda.device_count()
        if index >= count:
            raise RuntimeError(
                f"device is {str(device)!r}, but PyTorch finds only {count} CUDA device(s), numbered from 0. "
                "Choose one of those, or check CUDA_VISIBLE_DEVICES."
            )
        return torch.device("cuda", index)
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:  # each backend fails in its own way
        raise RuntimeError(
            f"device is {str(device)!r}, but PyTorch cannot use it here. Choose another, or leave device out."
        ) from error


def free_memory(device: torch.device) -> int:
    """The bytes that new tensors can take. A device that does not report its own is taken to share the host's."""
    backend = getattr(torch, device.type, None)
    if backend is None or not hasattr(backend, "mem_get_info"):
        return available_memory("torch")
    cached = backend.memory_reserved(device) - backend.memory_allocated(device)
    return int(backend.mem_get_info(device)[0] + cached)
