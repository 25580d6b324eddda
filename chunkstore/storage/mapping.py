"""Memory maps that hold no file descriptor, so that thousands can be open under a low `ulimit -n`.

Python's own `mmap` keeps a duplicate of the descriptor before 3.13, hence the C library.
"""

import ctypes
import mmap
import resource
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_FAILED = ctypes.c_void_p(-1).value
_POPULATE_READ = 22  # Linux 5.14; older kernels refuse it, which does no harm
_PAGES_TOGETHER = (2 << 20) // mmap.PAGESIZE


class _Memory:
    def __init__(self, interface: dict[str, Any], owners: object) -> None:
        self.__array_interface__, self.owners = interface, owners


def memory_at(address: int, shape: tuple[int, ...], owners: object = None, typestr: str = "|u1") -> NDArray[Any]:
    """This process's memory as an array that keeps `owners` alive. Only the parts that are mapped may be read.

    Every axis steps by one byte, so an item or a line may start anywhere.
    """
    layout = {"shape": shape, "strides": (1,) * len(shape), "typestr": typestr}
    return np.asarray(_Memory({"version": 3, "data": (address, True), **layout}, owners))


def map_file(descriptor: int, size: int) -> NDArray[np.uint8] | None:
    """Map the file for reading until the array and its views are dropped. None where the system will not."""
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == _FAILED:
        return None
    data = memory_at(address, (size,))
    # Not at exit, when a daemon thread may still be reading.
    weakref.finalize(data.base, _libc.munmap, address, size).atexit = False
    return data


def start_reading(address: int, size: int) -> None:
    """Have the kernel start to read these mapped bytes, without waiting for them."""
    _advise(address, size, mmap.MADV_WILLNEED)


def finish_reading(address: int, size: int) -> None:
    """Wait for these mapped bytes here, where the GIL is released, rather than in a page fault that holds it."""
    if sys.platform == "linux":
        _advise(address, size, _POPULATE_READ)


def as_read(addresses: NDArray[np.int64], sizes: NDArray[np.int64]) -> Iterator[slice]:
    """The same for one range or more. Yields which have come, a few megabytes at a time.

    Only once one has to come from the disk are the rest started together, which costs a call each.
    """
    firsts = addresses // mmap.PAGESIZE
    counts = np.where(sizes > 0, (addresses + sizes - 1) // mmap.PAGESIZE + 1 - firsts, 0)
    edges, low = np.append(0, counts.cumsum()), int(firsts.min())
    places = (np.repeat(firsts - low - edges[:-1], counts) + np.arange(edges[-1])) * mmap.PAGESIZE
    memory = memory_at(low * mmap.PAGESIZE, (int(places.max(initial=0)) + 1,))
    start, is_started, before = 0, False, _disk_reads()
    start_reading(int(addresses[0]), int(sizes[0]))
    while start < len(addresses):
        stop = max(start + 1, int(edges.searchsorted(edges[start] + _PAGES_TOGETHER * bool(start), "right")) - 1)
        # A byte of each page: half the cost of asking the kernel to map them.
        memory.take(places[edges[start] : edges[stop]], mode="clip")
        if not is_started and _disk_reads() != before:
            _start_all(addresses[stop:], sizes[stop:])
            is_started = True
        yield slice(start, stop)
        start = stop


def read_if_absent(addresses: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
    """Wait for these ranges, unless the first is in memory. Then the rest likely are too, and are left to fault in."""
    before = _disk_reads()
    for _ in as_read(addresses, sizes):
        if _disk_reads() == before:
            return


def _disk_reads() -> int:
    """A count that grows whenever this thread has a file read."""
    usage = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF))
    return usage.ru_inblock + usage.ru_majflt


def _start_all(addresses: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
    stops = addresses + sizes
    is_first = np.ones(len(addresses), bool)
    is_first[1:] = addresses[1:] != stops[:-1]
    for start, stop in zip(addresses[is_first].tolist(), stops[np.roll(is_first, -1)].tolist(), strict=True):
        start_reading(start, stop - start)


def _advise(address: int, size: int, advice: int) -> None:
    slack = address % mmap.PAGESIZE
    _libc.madvise(address - slack, size + slack, advice)
