"""Threads and locks that survive a fork."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

REMOTE_THREADS = 32


class Lock:
    """A reentrant lock that is free in a forked child and in a pickled copy."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()


_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


def _free_locks() -> None:
    for lock in _locks:
        lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_locks)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(tasks: Sequence[Callable[[], T]], threads: int, name: str = "chunkstore") -> list[T]:
    """Run the tasks and return their results in order. No thread outlives the call, even after an error.

    Once a task has failed no later one starts, since each might wait out a time limit of its own.
    """
    if threads <= 1 or len(tasks) <= 1:
        return [task() for task in tasks]
    failed: list[int] = []

    def run(number: int) -> T:
        if failed and number > failed[0]:
            raise CancelledError  # never seen, as the failure comes first
        try:
            return tasks[number]()
        except BaseException:
            failed.append(number)
            raise

    pool = ThreadPoolExecutor(threads, name)
    try:
        return [future.result() for future in [pool.submit(run, number) for number in range(len(tasks))]]
    finally:
        pool.shutdown(cancel_futures=True)
