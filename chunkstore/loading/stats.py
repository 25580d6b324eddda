"""What `stats()` reports, and the stopwatch behind it."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import TypedDict, TypeVar

from chunkstore.support.arguments import flag
from chunkstore.support.tally import Tally

T = TypeVar("T")


class LoaderStats(TypedDict):
    """The result of `stats()`. docs/loading.md explains each entry."""

    batches: int
    bytes_read: int
    bytes_fetched: int
    cache_hits: int
    seconds: float
    waiting: float


class Meter:
    """Counts what a loader hands out, and how long the loop waits for it. The reading threads add to `tally`."""

    def __init__(self) -> None:
        self.tally = Tally()
        self._batches, self._waiting, self._working = 0, 0.0, 0.0

    def timed(
        self, items: Generator[T, None, None], batches_in: Callable[[T], int] | None = None
    ) -> Generator[T, None, None]:
        """Yield `items`. The time to get each is waiting, and the time until the next is asked for is the loop's."""
        clock = time.perf_counter
        with closing(items):
            asked = clock()
            for item in items:
                given = clock()
                self._waiting += given - asked
                self._batches += batches_in(item) if batches_in else 1
                yield item
                asked = clock()
                self._working += asked - given
            self._waiting += clock() - asked

    def stats(self, reset: bool) -> LoaderStats:
        totals = self.tally.take() if flag("reset", reset) else self.tally.totals
        seconds = self._waiting + self._working
        stats = LoaderStats(
            batches=self._batches,
            bytes_read=totals["bytes_read"],
            bytes_fetched=totals["bytes_fetched"],
            cache_hits=totals["cache_hits"],
            seconds=seconds,
            waiting=self._waiting / seconds if seconds else 0.0,
        )
        if reset:
            self._batches, self._waiting, self._working = 0, 0.0, 0.0
        return stats
