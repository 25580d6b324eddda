"""Reusing the memory of pools and batches, which avoids page faults."""

import math
import weakref
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.support.threads import Lock

_WORTH_KEEPING = 1 << 20
_MOST_SPARE = 4  # an epoch's short last window takes a whole one's memory, which the next epoch needs again
_MOST_KEPT_IDLE = 256 << 20


@cache
def keep_freed_batches() -> None:
    """Stop glibc from returning each freed batch to the kernel, which doubles the cost of the next one.

    glibc keeps freed memory up to twice the largest block under 32 MiB that it has seen freed, so this allocates and
    frees one such block. Other allocators are unaffected.
    """
    np.empty(31 << 20, np.uint8)


class Recycler:
    """An `Allocate` that reuses an array's memory once the array and all its views are dropped."""

    def __init__(self) -> None:
        self._free: list[Values] = []
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return recycler_for, (0,)  # a loader sent to another process shares the one there

    def __call__(self, shape: Shape, dtype: DType) -> Values:
        size = math.prod(shape) * dtype.itemsize
        if size < _WORTH_KEEPING:
            return np.empty(shape, dtype)
        with self._lock:
            memory = self._reused(size)
        # Through a memoryview, so that views keep this array alive and not only the memory under it.
        array = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(array, self._free.append, memory).atexit = False
        return array.view(dtype).reshape(shape)

    def _reused(self, size: int) -> Values:
        sizes = {
            len(memory): at for at, memory in enumerate(list(self._free)) if size <= len(memory) <= size * _MOST_SPARE
        }
        if sizes:
            return self._free.pop(sizes[min(sizes)])
        released = 0
        with suppress(IndexError):
            while released < size:
                released += len(self._free.pop(0))
        return _with_slack(size)


def _with_slack(size: int) -> Values:
    return np.empty(size + size // 32, np.uint8)  # the next window may be a little larger


_shared: "weakref.WeakValueDictionary[None, Recycler]" = weakref.WeakValueDictionary()


def recycler_for(buffer: int) -> Recycler:
    """The Recycler for a pass.

    Those with a small buffer share one, and so reuse each other's pools while it is held.
    """
    return _shared.setdefault(None, Recycler()) if buffer <= _MOST_KEPT_IDLE else Recycler()
