"""Memory maps that hold no file descriptor, so that thousands can be open under a low `ulimit -n`.

Python's own `mmap` keeps a duplicate of the descriptor before 3.13, hence the C library.
"""

import ctypes
import mmap
import os
import weakref
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from chunkstore.kernel.memory import memory_at

_FAILED = ctypes.c_void_p(-1).value
_MOST_MAPS = 40_000  # Linux allows a process some 65,000, and cannot give it memory or threads beyond them
_BYTES_TOGETHER = 2 << 20

_mapped: set[int] = set()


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
    _mapped.add(address)
    data = memory_at(address, size)
    # Not at exit, when a daemon thread may still be reading.
    weakref.finalize(data.base, _unmap, address, size).atexit = False
    return data


def _unmap(address: int, size: int) -> None:
    _mapped.discard(address)
    _libc().munmap(address, size)


def start_reading(address: int, size: int) -> None:
    """Have the system start to read these mapped bytes, without waiting for them."""
    if _can_map():
        slack = address % mmap.PAGESIZE
        _libc().madvise(address - slack, size + slack, mmap.MADV_WILLNEED)


def reading_ahead(addresses: NDArray[np.int64], sizes: NDArray[np.int64]) -> Iterator[slice]:
    """Yield these mapped ranges a few at a time, for the caller to read.

    Asking for a range ahead costs a system call, so the rest are asked for only once one has come from the disk.
    """
    before, stops = _disk_reads(), sizes.cumsum()
    start_reading(int(addresses[0]), int(sizes[0]))
    done = 0
    while done < len(addresses) and _disk_reads() == before:
        stop = int(stops.searchsorted(stops[done] + _BYTES_TOGETHER, "right"))
        yield slice(done, stop)
        done = stop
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
