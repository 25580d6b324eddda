"""Memory for pools and batches, used again rather than faulted in again."""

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
    """Stop glibc from handing each freed batch back to the kernel, which doubles the cost of the next one.

    It keeps freed memory up to twice the largest block that it has seen freed, if that was under 32 MiB. So show it
    one, untouched. Other allocators are unaffected.
    """
    np.empty(31 << 20, np.uint8)


class Recycler:
    """An `Allocate` whose arrays' memory comes back when they and all their views are dropped."""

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
    """Passes with a modest buffer share one, so that each finds the last one's pools. It lives while it is held."""
    return _shared.setdefault(None, Recycler()) if buffer <= _MOST_KEPT_IDLE else Recycler()
