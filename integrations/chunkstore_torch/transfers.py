"""Several batches in one host buffer, which goes to the device in one transfer and is cut into batches there."""

import itertools
import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.kernel.memory import address_of
from chunkstore_torch.links import Link
from chunkstore_torch.tensors import tensor_of, torch_dtype

_ALIGNMENT = 64


class Cargo(NamedTuple):
    """An array to send, and the lengths to cut it into along its first axis."""

    array: Values
    sizes: list[int]


class _HostBuffer:
    """Bytes that are given out from the front."""

    def __init__(self, memory: Values) -> None:
        self.memory, self.used, self.address = memory, 0, address_of(memory)

    def take(self, shape: Shape, dtype: DType) -> Values | None:
        """The next unused bytes as an array, or None if there are too few."""
        start, size = self.used, _rounded(math.prod(shape) * dtype.itemsize)
        if start + size > len(self.memory):
            return None
        self.used += size
        return np.ndarray(shape, dtype, self.memory, start)

    def offset_of(self, array: Values) -> int | None:
        """Where the array's values lie end to end in this buffer, if they do."""
        offset = address_of(array) - self.address
        is_inside = 0 <= offset <= self.used - array.nbytes and array.flags.c_contiguous
        return offset if is_inside and not offset % array.itemsize else None

    def put(self, array: Values) -> int:
        """Copy an array in, for which there must be room, and return its offset."""
        offset = self.used
        np.copyto(self.take(array.shape, array.dtype), array)  # type: ignore[arg-type]
        return offset


class GroupSender:
    """For one pass. A reading thread gathers a group with `allocate`, and then calls `send`.

    Buffers start at `size` bytes, and grow if a group needs more.
    """

    def __init__(self, link: Link, size: int, arrays: int) -> None:
        self._link, self._size = link, size + arrays * _ALIGNMENT
        self._filling = threading.local()

    def allocate(self, shape: Shape, dtype: DType) -> Values:
        """An array in this thread's buffer, or if that is full, one that `send` will have to copy."""
        array = self._buffer().take(shape, dtype)
        return np.empty(shape, dtype) if array is None else array

    def send(self, cargo: Sequence[Cargo]) -> Callable[[], list[Sequence[torch.Tensor]]]:
        """Start the transfer. The result, called in the training thread, waits for it and gives each array's cuts."""
        buffer, offsets = self._packed([array for array, _ in cargo])
        link = self._link
        with link.copying(buffer.memory) as copies:
            landed = torch.from_numpy(buffer.memory[: buffer.used]).to(link.device, non_blocking=True)
            cuts = [_cut(buffer, landed, offset, *one) for offset, one in zip(offsets, cargo, strict=True)]

        def receive() -> list[Sequence[torch.Tensor]]:
            copies.wait()
            link.hand_over(tensor for tensors in cuts for tensor in tensors)
            return cuts

        return receive

    def _buffer(self) -> _HostBuffer:
        if not hasattr(self._filling, "buffer"):
            self._filling.buffer = _HostBuffer(self._link.host_memory(self._size))
        buffer: _HostBuffer = self._filling.buffer
        return buffer

    def _packed(self, arrays: list[Values]) -> tuple[_HostBuffer, list[int]]:
        """Take this thread's buffer, and copy into it whatever was not gathered there, such as flags and padding."""
        buffer = self._buffer()
        del self._filling.buffer
        offsets = [buffer.offset_of(array) for array in arrays]
        outside = sum(_rounded(array.nbytes) for array, at in zip(arrays, offsets, strict=True) if at is None)
        if (needed := buffer.used + outside) > len(buffer.memory):
            size = max(needed, sum(_rounded(array.nbytes) for array in arrays)) * 9 // 8  # the next may be larger
            self._size = max(self._size, size)
            buffer, offsets = _HostBuffer(self._link.host_memory(size)), [None] * len(arrays)
        return buffer, [buffer.put(array) if at is None else at for array, at in zip(arrays, offsets, strict=True)]


def _cut(
    buffer: _HostBuffer, landed: torch.Tensor, offset: int, array: Values, sizes: list[int]
) -> Sequence[torch.Tensor]:
    """Each cut is a copy, which costs little on a GPU.

    Views would not do. One label that the caller kept would hold the memory of the whole transfer, and changing one
    batch in place would make autograd refuse the others, with which it would share a version counter.
    """
    if landed.data_ptr() == buffer.address and 2 * array.nbytes > buffer.used:
        # On the CPU, copying the bulk would halve the rate. Tensors made from NumPy have counters of their own.
        values = np.ndarray(array.shape, array.dtype, buffer.memory, offset)
        return [tensor_of(values[a:b]) for a, b in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
    dtype = torch_dtype(array.dtype)
    if array.size:
        whole = landed[offset : offset + array.nbytes].view(dtype).view(array.shape)
    else:  # no view of zero bytes can change its type
        whole = landed.new_empty(array.shape, dtype=dtype)
    # PyTorch's type stub describes only the form with `out`.
    return torch.split_with_sizes_copy(whole, sizes)  # type: ignore[func-returns-value, return-value]


def _rounded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
