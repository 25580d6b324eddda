"""What an array needs from whatever holds its chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.support.threads import REMOTE_THREADS, run_all, usable_cores

Task: TypeAlias = Callable[[], Any]
#: Is told how many more bytes have come, and returns whether to go on.
Progress: TypeAlias = Callable[[int], bool]
#: Works out, perhaps with a request, the downloads that bring some chunks into the disk cache.
Plan: TypeAlias = Callable[[], list["Download"]]
#: Runs the tasks, perhaps side by side, and returns when all have ended.
Spread: TypeAlias = Callable[[Sequence[Task]], Any]
#: Takes the number of a requested chunk and its values, which are read-only and valid only during the call.
Use: TypeAlias = Callable[[int, Values], None]
#: Decodes chunks that were fetched, given their numbers, end to end into contiguous memory.
Decode: TypeAlias = Callable[[Sequence[int], Values], None]


SHORT_ROW = 1024  # rows of fewer bytes are gathered faster from a pool than from where they are mapped
TINY_CHUNK = 8 << 10  # threads that share such chunks spend longer handing over the GIL than decoding


def in_turn(tasks: list[Task]) -> list[Task]:
    """The same work as one task."""
    return [partial(run_all, tasks, 1)] if len(tasks) > 1 else tasks


class LocalTasks(list[Task]):
    """Tasks that wait on no server, even where storage is remote, and so want no more threads than there are cores."""


class Download(NamedTuple):
    size: int
    run: Callable[[Progress], None]


class ShardDamageError(Exception):
    """Raised by readers, for the component to report in its own terms. `span` is along the array's first axis."""

    def __init__(self, url: str, problem: str, span: range) -> None:
        super().__init__(url, problem, span)
        self.url, self.problem, self.span = url, problem, span


@dataclass
class Patch:
    """New values for one chunk: all of them, or those where `mask` holds."""

    values: Values
    mask: Values | None = None

    def over(self, old: Values) -> Values:
        return self.values if self.mask is None else np.where(self.mask, self.values, old)


class Into(NamedTuple):
    """Bytes into which each requested chunk may be decoded, in place of a call to `Use`, unless its offset is -1."""

    memory: Values
    offsets: Ints


class Located(NamedTuple):
    """Where some chunks' raw values lie in this process's memory, and what keeps that memory alive."""

    addresses: Ints
    owners: list[Values]


class ChunkReader(ABC):
    """Chunks of shape `chunk`, kept in files of shape `shard`. Those that were never written hold `fill`."""

    chunk: Shape
    shard: Shape
    fill: Values
    remote: bool

    @abstractmethod
    def tasks(self, chunks: Ints, use: Use, into: Into | None = None) -> list[Task]:
        """Tasks that together hand over each chunk, given as a row of coordinates, once."""

    def read_one(self, chunk: Shape, use: Use) -> None:
        """Hand over one chunk, in this thread."""
        for task in self.tasks(np.array([chunk]), use):
            task()

    def locate(self, chunks: Ints, spread: Spread) -> Located | None:
        """Check the chunks and find them in memory. None unless they are mapped and uncompressed."""
        return None

    def locate_decoded(self, chunks: Ints) -> Located | None:
        """The same for tiny compressed chunks, which are kept decoded for a while: their other rows are soon wanted."""
        return None

    def plans(self, chunks: Ints) -> list[Plan]:
        """How to fetch the chunks ahead of their use. Empty where there is no cache to keep them in.

        The plan for a shard whose index is at hand takes no request, and is worked out now.
        """
        return []

    def fetch(self, chunks: Ints, spread: Spread) -> Decode | None:
        """Check the chunks and keep them as they are stored. None unless they are compressed and have checksums."""
        return None

    def fetch_unchecked(self, chunks: Ints, spread: Spread) -> Decode | None:
        """The same for uncompressed, mapped chunks, unless all are checked already.

        Each is checked just after it is copied, from the processor's cache, which takes a third of the time.
        """
        return None

    def is_mapped(self, chunk: Shape) -> bool:
        """Whether `fetch` would leave that chunk in a file's pages, and so take no memory."""
        return False

    def forget(self) -> None:  # noqa: B027
        """Check each cached version again before it is next used."""

    def spread(self, tasks: Sequence[Task]) -> None:
        """The `Spread` for callers that have no threads of their own. A few local tasks do not pay for any."""
        waits = self.remote and not isinstance(tasks, LocalTasks)
        run_all(tasks, REMOTE_THREADS if waits else min(usable_cores(), 8, len(tasks) // 4))


class ChunkWriter(ABC):
    @abstractmethod
    def patch(self, shard: Shape, patches: dict[Shape, Patch], guard: Task, appended: range | None = None) -> None:
        """Apply patches, keyed by chunk, to one shard. `guard` runs after the old shard is read and before the put.

        Where rows are `appended`, chunks that start at or past the first are emptied, and a patch with no mask may go
        on through further whole chunks along the first axis.
        """
