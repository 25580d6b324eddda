"""Counting the bytes that are read on one loader's behalf, in whichever thread."""

from contextvars import ContextVar
from typing import Literal, TypeAlias, get_args

from chunkstore.support.threads import Lock

#: `bytes_read` are those of the stored rows that were asked for, once decompressed. `bytes_fetched` came from a server.
#: `cache_hits` are the chunks of remote data that were needed, and were in the disk cache already.
Counted: TypeAlias = Literal["bytes_read", "bytes_fetched", "cache_hits"]


class Tally:
    """Running totals, which any thread may add to."""

    def __init__(self) -> None:
        self.totals: dict[Counted, int] = dict.fromkeys(get_args(Counted), 0)
        self._lock = Lock()

    def add(self, what: Counted, amount: int) -> None:
        with self._lock:
            self.totals[what] += int(amount)

    def add_all(self, totals: dict[Counted, int]) -> None:
        for what, amount in totals.items():
            self.add(what, amount)

    def take(self) -> dict[Counted, int]:
        """Return the totals, and count on from zero."""
        with self._lock:
            totals, self.totals = self.totals, dict.fromkeys(self.totals, 0)
        return totals


#: Where `count` adds. A loader sets it in each of its threads, and `run_on` hands it to the threads that help them.
current_tally: ContextVar[Tally | None] = ContextVar("chunkstore_tally", default=None)


def count(what: Counted, amount: int) -> None:
    """Add to the totals of the loader that this thread works for. Outside a loader, nothing is counted."""
    if tally := current_tally.get():
        tally.add(what, amount)
