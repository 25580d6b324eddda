"""Take records from several sources in turn, in the order of `tf.data.Dataset.interleave`."""

import operator
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from chunkstore.support.arguments import flag
from chunkstore.support.threads import usable_cores

T = TypeVar("T")

#: Records come in lists, so that a thread is handed work for many at once.
RecordLists: TypeAlias = Generator[list[T], None, None]

AUTOTUNE = -1
"""As `num_parallel_reads`, a file for each core. As `num_parallel_calls`, a thread for each open file."""


@dataclass(frozen=True)
class InterleaveOptions:
    """The options of an interleave. A bad number, or a bad mixture, raises ValueError."""

    num_parallel_reads: int | None = None
    num_parallel_calls: int | None = None
    block_length: int = 1
    deterministic: bool = True

    def __post_init__(self) -> None:
        reads, calls = self.num_parallel_reads, self.num_parallel_calls
        for name, value in [("num_parallel_calls", calls), ("num_parallel_reads", reads)]:
            if value is not None and _whole(value) != AUTOTUNE and _whole(value) < 1:
                raise ValueError(f"{name} must be None, AUTOTUNE (-1) or a positive whole number, not {value!r}.")
        if calls is not None and (reads is None or AUTOTUNE < reads < calls):
            raise ValueError(
                f"num_parallel_calls={calls} needs num_parallel_reads to be at least as large, or AUTOTUNE (-1), "
                f"not {reads}: each thread reads a file of its own."
            )
        if _whole(self.block_length) < 1:
            raise ValueError(f"block_length must be a positive whole number, not {self.block_length!r}.")
        flag("deterministic", self.deterministic)

    @property
    def cycle_length(self) -> int:
        """How many sources are open at once. AUTOTUNE is settled as tf.data settles it."""
        if self.num_parallel_reads != AUTOTUNE:
            return self.num_parallel_reads or 1
        calls = self.num_parallel_calls
        return usable_cores() if calls is None or calls == AUTOTUNE else min(calls, usable_cores())

    @property
    def threads(self) -> int:
        return self.cycle_length if self.num_parallel_calls == AUTOTUNE else self.num_parallel_calls or 0


def _whole(value: Any) -> int:
    """The value, or 0 where it is not a whole number."""
    return operator.index(value) if hasattr(value, "__index__") and not isinstance(value, bool) else 0


def interleave(sources: Iterable[RecordLists[T]], options: InterleaveOptions) -> Generator[T, None, None]:
    """Yield every record of every source. However it ends, the sources are closed and the threads are gone."""
    pool = ThreadPoolExecutor(options.threads, "chunkstore-records") if options.threads else None
    waiting = iter(sources)
    cycle: deque[_Lane[T]] = deque()
    overtaking = pool is not None and not options.deterministic
    try:
        while len(cycle) < options.cycle_length and (source := next(waiting, None)):
            cycle.append(_Lane(source, pool))
        while cycle:
            if overtaking:
                _turn_to_ready_lane(cycle)
            lane = cycle[0]
            yield from lane.take(options.block_length, patient=not overtaking)
            cycle.rotate(-1)
            # As in tf.data, a source's end shows only when it is asked for more, and its successor waits for the next
            # round.
            if lane.ended:
                cycle.pop()
                if source := next(waiting, None):
                    cycle.append(_Lane(source, pool))
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)
        for lane in cycle:
            lane.source.close()


class _Lane(Generic[T]):
    """One open source. With a pool, its next list is read while the last is handed out."""

    def __init__(self, source: RecordLists[T], pool: ThreadPoolExecutor | None) -> None:
        self.source = source
        self.ended = False
        self._pool = pool
        self._records: deque[T] = deque()
        self.ahead = self._read_ahead()

    @property
    def ready(self) -> bool:
        return bool(self._records) or self.ahead is None or self.ahead.done()

    def take(self, count: int, patient: bool) -> Iterator[T]:
        """Yield `count` records, or fewer at the end or, unless `patient`, where it would have to wait."""
        for _ in range(count):
            while not self._records:
                if not patient and not self.ready:
                    return
                records = self.ahead.result() if self.ahead else next(self.source, None)
                if records is None:
                    self.ended = True
                    return
                self._records.extend(records)
                self.ahead = self._read_ahead()
            yield self._records.popleft()

    def _read_ahead(self) -> Future[list[T] | None] | None:
        return self._pool.submit(lambda: next(self.source, None)) if self._pool else None


def _turn_to_ready_lane(cycle: deque[_Lane[T]]) -> None:
    if not any(lane.ready for lane in cycle):
        wait([lane.ahead for lane in cycle if lane.ahead], return_when=FIRST_COMPLETED)
    while not cycle[0].ready:
        cycle.rotate(-1)
