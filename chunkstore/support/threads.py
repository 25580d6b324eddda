"""Threads and locks that survive a fork."""

import contextvars
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(
    tasks: Sequence[Callable[[], T]], threads: int, name: str = "chunkstore", stopped: threading.Event | None = None
) -> list[T]:
    """As `run_on`, with a pool of its own. No thread outlives the call, even after an error."""
    if (threads <= 1 or len(tasks) <= 1) and not stopped:
        return [task() for task in tasks]
    with ThreadPoolExecutor(max(1, threads), name) as pool:
        return run_on(pool, tasks, threads, stopped)


def run_on(pool: Executor, tasks: Sequence[Callable[[], T]], threads: int, stopped: threading.Event | None) -> list[T]:
    """Run the tasks in that many threads, this one included. Return their results in order, or raise the first error.

    Once one has failed no other starts, since each might wait out a time limit of its own. Once `stopped` is set, the
    next one fails with CancelledError. All see the caller's context variables.
    """
    # threads share one iterator: a future for each task would cost as much as reading a chunk
    waiting = iter(list(enumerate(tasks)))
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        for number, task in waiting:
            try:
                if stopped and stopped.is_set():
                    raise CancelledError
                results[number] = task()
            except BaseException as error:
                errors[number] = error
                deque(waiting, maxlen=0)

    try:
        helpers = [pool.submit(contextvars.copy_context().run, work) for _ in range(min(threads, len(tasks)) - 1)]
        work()
        for helper in helpers:
            helper.result()
        if errors:  # a KeyboardInterrupt is raised ahead of other errors
            raise errors[min(errors, key=lambda number: (isinstance(errors[number], Exception), number))]
    finally:
        deque(waiting, maxlen=0)
        errors.clear()  # their tracebacks hold this frame
    return [results[number] for number in range(len(tasks))]
