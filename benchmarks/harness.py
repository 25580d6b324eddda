"""What every suite shares: timing, memory, and the figures that end up in docs/benchmarks.md.

A suite is a module with a docstring, whose first line is its title and whose rest is its method, and a function
`run(scratch)` that yields a `Figure` for each result, or Markdown text to show as it is.
"""

import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

MIB = 1 << 20
GIB = 1 << 30


@dataclass(frozen=True)
class Figure:
    """One result. `detail` gives the raw numbers behind a ratio."""

    what: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    def cells(self) -> list[str]:
        goal, is_met = "", True
        if self.at_least is not None:
            goal, is_met = f"at least {self._shown(self.at_least)}", self.value >= self.at_least
        if self.at_most is not None:
            goal, is_met = f"at most {self._shown(self.at_most)}", self.value <= self.at_most
        return [self.what, self._shown(self.value), goal if is_met else f"**missed**: {goal}", self.detail]

    def _shown(self, value: float) -> str:
        number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{number}{self.unit}" if self.unit in ("x", "%") else f"{number} {self.unit}"


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(*works: Callable[[], Any], repeats: int = 5) -> list[float]:
    """The median time of each piece of work. They take turns, so that a slow spell falls on all alike."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def per_second(count: float, time_taken: float, what: str = "rows") -> str:
    rate = count / time_taken
    return f"{rate / 1e6:.3g}M {what}/s" if rate >= 1e6 else f"{rate:,.0f} {what}/s"


def anonymous_bytes(process: int | str = "self") -> int:
    """Memory that is not page cache. Linux only."""
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(status.partition("RssAnon:")[2].split()[0])


@dataclass
class Growth:
    mib: float = 0.0


@contextmanager
def added_memory() -> Iterator[Growth]:
    """Sample this process's anonymous memory, and record how far it rises. Use it inside `in_fresh_process`."""
    growth, before, done = Growth(), anonymous_bytes(), threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            growth.mib = max(growth.mib, (anonymous_bytes() - before) / MIB)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield growth
    finally:
        done.set()
        watcher.join()


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
