"""A stand-in for torch.cuda, so that `CudaLink` itself runs on the CPU, with copies that finish as late as they may.

Work that is queued on the copy stream runs only when an event behind it is waited for, and until then its result is
rubbish. Pinned memory turns to rubbish as soon as it is dropped, and is then given out again.
"""

import threading
import weakref
from collections import deque
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from chunkstore.kernel.memory import memory_at
from chunkstore_torch import devices, links, reading

RUBBISH = 0xA5


class FakeCuda:
    def __init__(self, monkeypatch):
        #: The size of each transfer from pinned memory, and of each from any other.
        self.pinned_transfers, self.other_transfers = [], []
        self.blocks, self._free = [], []
        #: The stream that `record_stream` was given, by the address of the tensor.
        self.recorded = {}
        self.training_stream = "training"
        self._queue, self._queued, self._done = deque(), 0, 0
        self._lock, self._local = threading.RLock(), threading.local()
        self._empty, self._to, self._split = torch.empty, torch.Tensor.to, torch.split_with_sizes_copy
        for owner, name, value in [
            (torch, "empty", self._allocate),
            (torch, "split_with_sizes_copy", self._late_split),
            (torch.Tensor, "to", lambda *arguments, **options: self._late_to(*arguments, **options)),
            (torch.Tensor, "pin_memory", lambda tensor: tensor.clone()),
            (torch.Tensor, "record_stream", lambda tensor, stream: self.recorded.update({tensor.data_ptr(): stream})),
            (torch.cuda, "device", lambda device: nullcontext()),
            (torch.cuda, "stream", self._on_stream),
            (torch.cuda, "current_stream", lambda device: self.training_stream),
            (torch.cuda, "Event", lambda blocking: _Event(self)),
            (links, "_copy_stream", lambda device: "copying"),
            (reading, "link_to", links.CudaLink),
            (devices, "link_to", links.CudaLink),
        ]:
            monkeypatch.setattr(owner, name, value)

    @property
    def unfinished(self):
        return self._queued - self._done

    def mark(self):
        return self._queued

    def run_until(self, mark):
        with self._lock:
            while self._done < mark:
                self._done += 1
                self._queue.popleft()()

    def _enqueue(self, work):
        assert getattr(self._local, "stream", None) == "copying", "this would hold up the training stream"
        with self._lock:
            self._queue.append(work)
            self._queued += 1

    @contextmanager
    def _on_stream(self, stream):
        self._local.stream = stream
        try:
            yield
        finally:
            self._local.stream = None

    def _allocate(self, *arguments, pin_memory=False, **options):
        if not pin_memory:
            return self._empty(*arguments, **options)
        (size,) = arguments
        with self._lock:
            fitting = [at for at, block in enumerate(self._free) if len(block) >= size]
            if fitting:
                block = self._free.pop(fitting[0])
            else:
                self.blocks.append(block := np.empty(size, np.uint8))
        lent = np.frombuffer(block.data, np.uint8, size)
        weakref.finalize(lent, self._release, block)
        return torch.from_numpy(lent)

    def _release(self, block):
        block[:] = RUBBISH
        self._free.append(block)

    def _rubbish_like(self, tensor):
        out = self._empty(tensor.shape, dtype=tensor.dtype)
        if out.numel():
            out.view(-1).view(torch.uint8).fill_(1 if tensor.dtype is torch.bool else RUBBISH)
        return out

    def _late_to(self, tensor, *arguments, non_blocking=False, **options):
        if not non_blocking:
            return self._to(tensor, *arguments, **options)
        out, address, size = self._rubbish_like(tensor), tensor.data_ptr(), tensor.nbytes
        if any(0 <= address - block.ctypes.data < len(block) for block in self.blocks):
            self.pinned_transfers.append(size)
            # As on a GPU, the copy knows only the address, and does not keep that memory from being reused.
            self._enqueue(lambda: np.copyto(out.numpy(), memory_at(address, size)))
        else:
            self.other_transfers.append(size)
            self._enqueue(lambda: out.copy_(tensor))
        return out

    def _late_split(self, whole, sizes):
        cuts = whole.split_with_sizes(sizes)
        outs = [self._rubbish_like(cut) for cut in cuts]
        self._enqueue(lambda: [out.copy_(cut) for out, cut in zip(outs, cuts, strict=True)])
        return outs


class _Event:
    def __init__(self, cuda):
        self._cuda, self._mark = cuda, 0

    def record(self, stream):
        assert stream == "copying"
        self._mark = self._cuda.mark()

    def synchronize(self):
        self._cuda.run_until(self._mark)
