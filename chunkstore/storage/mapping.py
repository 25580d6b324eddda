"""Memory maps that hold no file descriptor, so that thousands can be open under a low `ulimit -n`.

Python's own `mmap` keeps a duplicate of the descriptor before 3.13, hence the C library.
"""

import ctypes
import mmap
import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
from numpy.typing import NDArray

from chunkstore.kernel.memory import address_of, memory_at

_FAILED = ctypes.c_void_p(-1).value
_MOST_MAPS = 40_000  # Linux allows a process some 65,000, and cannot give it memory or threads beyond them
_BYTES_TOGETHER = 2 << 20
_WIDE_BYTES_TOGETHER = 512 << 10  # each range may bring megabytes with it

#: The size of each map, by its address.
_mapped: dict[int, int] = {}


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return libc


@cache
def _can_map() -> bool:
    return os.name == "posix" and hasattr(mmap, "PROT_READ") and hasattr(mmap, "MADV_WILLNEED")


def map_file(descriptor: int, size: int) -> NDArray[np.uint8] | None:
    """Map the file for reading until the array and its views are dropped. None where the system will not."""
    if not _can_map() or len(_mapped) >= _MOST_MAPS:
        return None
    address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == _FAILED:
        return None
    _mapped[address] = size
    data = memory_at(address, size)
    # Not at exit, when a daemon thread may still be reading.
    weakref.finalize(data.base, _unmap, address, size).atexit = False
    return data


def _unmap(address: int, size: int) -> None:
    _mapped.pop(address, None)
    _libc().munmap(address, size)


def start_reading(address: int, size: int) -> None:
    """Have the system start to read these mapped bytes, without waiting for them."""
    if _can_map():
        slack = address % mmap.PAGESIZE
        _libc().madvise(address - slack, size + slack, mmap.MADV_WILLNEED)


class WideReads:
    """Leave, for some `seconds`, to read the huge pages around each range that is not in the page cache.

    Linux reads and maps those at a fraction of the cost of a range's own small pages. It pays only where the
    neighbouring bytes will soon be needed too.
    """

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds * hasattr(mmap, "MADV_HUGEPAGE")
        #: Whether a read has gone to the disk, so that the next need not test for it.
        self.is_cold = False
        self._advised: dict[int, NDArray[np.uint8]] = {}

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._deadline

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Apply to `reading_ahead` in this block, and in the threads that help it."""
        token = _wide_reads.set(None if self.is_over else self)
        try:
            yield
        finally:
            _wide_reads.reset(token)
            while self._advised:  # or a page that is evicted later would bring megabytes back with it
                address, data = self._advised.popitem()
                _libc().madvise(address, len(data), mmap.MADV_NOHUGEPAGE)

    def begin(self, data: NDArray[np.uint8]) -> bool:
        """Have each fault in this map read huge pages. False if it is not one whole map, or the system refuses."""
        address, self.is_cold = address_of(data), True
        if address not in self._advised:
            if _mapped.get(address) != len(data) or _libc().madvise(address, len(data), mmap.MADV_HUGEPAGE):
                return False
            self._advised[address] = data
        return True


_wide_reads: ContextVar[WideReads | None] = ContextVar("chunkstore_wide_reads", default=None)


def reading_ahead(data: NDArray[np.uint8], offsets: NDArray[np.int64], sizes: NDArray[np.int64]) -> Iterator[slice]:
    """Yield these ranges of mapped `data` a few at a time, for the caller to read.

    Asking for a range ahead costs a system call, so the rest are asked for only once one has come from the disk.
    """
    addresses, stops, wide, done = offsets + address_of(data), sizes.cumsum(), _wide_reads.get(), 0

    def take(size: int) -> slice:
        nonlocal done
        start, done = done, int(stops.searchsorted(stops[done] + size, "right"))
        return slice(start, done)

    if not (wide and wide.is_cold):
        before = _disk_reads()
        start_reading(int(addresses[0]), int(sizes[0]))
        while done < len(addresses) and _disk_reads() == before:
            yield take(_BYTES_TOGETHER)
    while done < len(addresses) and wide and not wide.is_over and wide.begin(data):
        yield take(_WIDE_BYTES_TOGETHER)
    if done < len(addresses):
        _start_all(addresses[done:], sizes[done:])
        yield slice(done, None)


def _disk_reads() -> int:
    """A counter that grows whenever this thread causes a read from disk."""
    if not _can_map():
        return 0
    import resource  # which only POSIX has

    usage = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF))
    return usage.ru_inblock + usage.ru_majflt


def _start_all(addresses: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
    stops = addresses + sizes
    is_first = np.ones(len(addresses), bool)
    is_first[1:] = addresses[1:] != stops[:-1]
    for start, stop in zip(addresses[is_first].tolist(), stops[np.roll(is_first, -1)].tolist(), strict=True):
        start_reading(start, stop - start)
