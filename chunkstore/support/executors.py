"""Running tasks on a user's executor."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")

_IN_FLIGHT = 2048
_DRAIN_SECONDS = 60


def as_executor(given: Any) -> Executor:
    """Accept an Executor or a Dask client.

    A client is recognised by its method, so that Dask is never imported here.
    """
    if isinstance(given, Executor):
        return given
    if not isinstance(given, type) and hasattr(given, "get_executor"):
        executor: Executor = given.get_executor(pure=False)
        return executor
    raise TypeError(f"executor must be a concurrent.futures.Executor or a dask.distributed.Client, not {given!r:.80}.")


class Tasks:
    """Keeps a bounded number of tasks on an executor, which it never shuts down."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._running: dict[Future[Any], int] = {}

    def run(self, tasks: Iterable[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        """Yield each task's number and result as it ends. The first failure is raised; then call `drain`."""
        numbered = enumerate(tasks)
        while True:
            for number, task in itertools.islice(numbered, _IN_FLIGHT - len(self._running)):
                self._running[self._executor.submit(task)] = number
            if not self._running:
                return
            for future in sorted(wait(self._running, return_when=FIRST_COMPLETED).done, key=self._running.__getitem__):
                yield self._running.pop(future), future.result()

    def drain(self) -> None:
        """Wait, for a limited time, until no task is running."""
        from concurrent.futures import ProcessPoolExecutor  # which imports multiprocessing, and that is slow

        # Others, such as Dask's, report a task as cancelled while it still runs.
        if isinstance(self._executor, ThreadPoolExecutor | ProcessPoolExecutor):
            self._running = {future: number for future, number in self._running.items() if not future.cancel()}
        for future in wait(self._running, _DRAIN_SECONDS).not_done:
            future.cancel()
        self._running = {}
