"""How long an epoch takes, when there is not always time to finish one."""

import bisect
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

#: Towards its end an epoch only empties its buffers, which says nothing about its pace.
STEADY_PART = 0.85

#: Closing an unfinished epoch would wait for its workers. They are killed with the process instead.
_begun: list[Iterator[Any]] = []


@dataclass(frozen=True)
class Pass:
    """The start of an epoch, or all of it."""

    first_batch: float
    marks: list[tuple[float, int]]  # seconds and rows so far, after each round of one batch from every worker

    @property
    def seconds(self) -> float:
        return self.marks[-1][0]

    @property
    def rows(self) -> int:
        return self.marks[-1][1]

    def rate(self, stored: int, wanted: int) -> float:
        """Rows a second over an epoch of `wanted` rows, of which the reader had `stored`.

        The rows that were not read are charged at the pace of the second half of the time since the first batch. So
        starting up is paid for once, and rows that were read ahead meanwhile do not set the pace.
        """
        if self.rows == wanted:
            return wanted / self.seconds
        steady = [mark for mark in self.marks if mark[1] <= STEADY_PART * stored]
        if len(steady) < 2:
            return self.rows / self.seconds
        halfway = (steady[0][0] + steady[-1][0]) / 2
        (start, before), (end, after) = steady[bisect.bisect_left(steady, (halfway, 0)) - 1], steady[-1]
        return wanted / (self.seconds + (wanted - self.rows) * (end - start) / (after - before))


def timed_pass(
    begin: Callable[[], Iterable[Any]], workers: int, limit: float, inspect: Callable[[Any], None] | None = None
) -> Pass:
    """Read what `begin` returns until it ends, or for `limit` seconds beyond the first round of batches."""
    start, rows, first, marks = time.perf_counter(), 0, 0.0, []
    in_round = max(workers, 1)
    _begun.append(iter(begin()))
    for count, batch in enumerate(_begun[-1], 1):
        rows += batch["label"].shape[0]
        now = time.perf_counter() - start
        first = first or now
        if inspect:
            inspect(batch)
        if count % in_round == 0:
            marks.append((now, rows))
            if now - marks[0][0] > limit:
                return Pass(first, marks)
    return Pass(first, [*marks, (time.perf_counter() - start, rows)])
