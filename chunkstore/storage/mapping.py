"""Memory maps that hold no file descriptor, so that thousands can be open under a low `ulimit -n`.

Python's own `mmap` keeps a duplicate of the descriptor before 3.13, hence the C library.
"""

import ctypes
import mmap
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
_TOUCHED_TOGETHER = 16


class _Bytes:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, True), "shape": (size,), "typestr": "|u1"}


class _Mapping(_Bytes):
    def __init__(self, address: int, size: int) -> None:
        super().__init__(address, size)
        # Not at exit, when a daemon thread may still be reading.
        weakref.finalize(self, _libc.munmap, address, size).atexit = False


def map_file(descriptor: int, size: int) -> NDArray[np.uint8] | None:
    """Map the file for reading until the array and its views are dropped. None where the system will not."""
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    return None if address == _FAILED else np.asarray(_Mapping(address, size))


def start_reading(address: int, size: int) -> None:
    """Have the kernel start to read these mapped bytes, without waiting for them."""
    _advise(address, size, mmap.MADV_WILLNEED)


def read_ranges(ranges: Sequence[tuple[int, int]]) -> None:
    """Wait for each mapped address and size here, without the GIL, rather than in a page fault that holds it.

    Only once one is slow are the rest started together, which costs a call each.
    """
    start_reading(*ranges[0])
    done, is_started = 0, len(ranges) == 1
    while done < len(ranges):
        part = ranges[done : done + (_TOUCHED_TOGETHER if done else 1)]
        done += len(part)
        if _touch(part) > _CACHED_SECONDS + sum(size for _, size in part) / _CACHED_BYTES_A_SECOND and not is_started:
            for later in ranges[done:]:
                start_reading(*later)
            is_started = True


def _touch(ranges: Sequence[tuple[int, int]]) -> float:
    """Read a byte of each page, which costs half of what asking the kernel to map them does. Returns the seconds."""
    page = mmap.PAGESIZE
    low, high = min(ranges)[0], max(at + size for at, size in ranges)
    low -= low % page
    places = np.concatenate([np.arange(at - at % page - low, at + size - low, page) for at, size in ranges])
    memory, began = np.asarray(_Bytes(low, high - low)), time.perf_counter()
    memory.take(places, mode="clip")
    return time.perf_counter() - began


def _advise(address: int, size: int, advice: int) -> None:
    slack = address % mmap.PAGESIZE
    _libc.madvise(address - slack, size + slack, advice)
