"""Memory maps that hold no file descriptor, so that thousands can be open under a low `ulimit -n`.

Python's own `mmap` keeps a duplicate of the descriptor before 3.13, hence the C library.
"""

import ctypes
import mmap
import sys
import time
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_CACHED_SECONDS, _CACHED_BYTES_A_SECOND = 50e-6, 4e9  # mapping pages that are in memory is faster than this
_FAILED = ctypes.c_void_p(-1).value
_POPULATE_READ = 22  # Linux 5.14; older kernels refuse it, which does no harm


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, True), "shape": (size,), "typestr": "|u1"}
        # Not at exit, when a daemon thread may still be reading.
        weakref.finalize(self, _libc.munmap, address, size).atexit = False


def map_file(descriptor: int, size: int) -> NDArray[np.uint8] | None:
    """Map the file for reading until the array and its views are dropped. None where the system will not."""
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    return None if address == _FAILED else np.asarray(_Mapping(address, size))


def start_reading(address: int, size: int) -> None:
    """Have the kernel start to read these mapped bytes, without waiting for them."""
    _advise(address, size, mmap.MADV_WILLNEED)


def finish_reading(address: int, size: int) -> None:
    """Wait for these mapped bytes here, where the GIL is released, rather than in a page fault that holds it."""
    if sys.platform == "linux":
        _advise(address, size, _POPULATE_READ)


def read_ranges(ranges: Sequence[tuple[int, int]]) -> None:
    """Wait for each address and size. Only once one is slow are the rest started together, which costs a call each."""
    started = 1
    start_reading(*ranges[0])
    for at, (address, size) in enumerate(ranges):
        began = time.perf_counter()
        finish_reading(address, size)
        if started < len(ranges) and time.perf_counter() - began > _CACHED_SECONDS + size / _CACHED_BYTES_A_SECOND:
            for later in ranges[at + 1 :]:
                start_reading(*later)
            started = len(ranges)


def _advise(address: int, size: int, advice: int) -> None:
    slack = address % mmap.PAGESIZE
    _libc.madvise(address - slack, size + slack, advice)
