"""What an array needs from whatever holds its chunks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from chunkstore.arrays.types import DType, Ints, Shape, Values
from chunkstore.kernel.memory import memory_at
from chunkstore.support.threads import REMOTE_THREADS, run_all, usable_cores

Task: TypeAlias = Callable[[], Any]
#: A progress callback: gets the number of bytes just received, and returns whether to continue.
OnBytes: TypeAlias = Callable[[int], bool]
#: Works out, perhaps with a request, the downloads that bring some chunks into the disk cache.
DownloadPlanner: TypeAlias = Callable[[], list["Download"]]
#: Runs the tasks, perhaps side by side, and returns when all have ended.
Spread: TypeAlias = Callable[[Sequence[Task]], Any]
#: A callback for chunks that have been read: their positions in the request, and memory valid until it returns.
Use: TypeAlias = Callable[[Ints, "Located"], None]
#: Decodes some checked chunks, picked by position, one after another into contiguous memory.
Decode: TypeAlias = Callable[[Ints, Values], None]
#: For each shard in the disk cache, which chunks a loader has asked for or fetched in this epoch. Those are no hits.
MetChunks: TypeAlias = WeakKeyDictionary[Any, Values]


class LocalTasks(list[Task]):
    """Marks tasks that need no network, so that they run on no more threads than there are cores."""


class Download(NamedTuple):
    """Requests that one thread makes in turn. With none, it waits for chunks that another is fetching."""

    size: int
    requests: int
    run: Callable[[OnBytes], None]


class Fetching(NamedTuple):
    """How to plan downloads.

    A request runs on over up to `gap` unwanted bytes. The first one for each shard takes at most `first` bytes.
    """

    met: MetChunks
    gap: int
    first: int | None


class ShardDamageError(Exception):
    """A damaged shard. The component that catches it names the rows; `span` is the range along the first axis."""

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
    """A buffer to decode the requested chunks straight into.

    Those whose offset is -1 go to the `Use` callback instead.
    """

    memory: Values
    offsets: Ints


class Located(NamedTuple):
    """Where some chunks' raw values lie in this process's memory, and what keeps that memory alive."""

    addresses: Ints
    owners: list[Values]

    def values(self, at: int, chunk: Shape, dtype: DType) -> Values:
        """One of the chunks as a read-only array. Chunks of Python objects come one at a time, as their own owner."""
        if dtype.hasobject:
            return self.owners[0]
        size = math.prod(chunk) * dtype.itemsize
        return memory_at(self.addresses.item(at), size, self.owners).view(dtype).reshape(chunk)


class StoredChunks(NamedTuple):
    """Chunks that passed their checksum: their positions in the request, and each one's (offset, length) in `data`."""

    members: Ints
    data: Values
    spans: Ints


class ChunkReader(ABC):
    """Chunks of shape `chunk`, kept in files of shape `shard`. Those that were never written hold `fill`."""

    chunk: Shape
    shard: Shape
    fill: Values
    remote: bool
    #: Whether values are stored as they are in memory, so that `locate` may find them.
    is_raw: bool = False

    @abstractmethod
    def tasks(self, chunks: Ints, use: Use, into: Into | None = None) -> list[Task]:
        """Return tasks that together pass each chunk to `use` once. Each row of `chunks` is a chunk's coordinates."""

    def locate(self, numbers: Ints, spread: Spread) -> Located | None:
        """Check uncompressed chunks of whole rows, and return their addresses. None unless all are memory-mapped."""
        return None

    def locate_one(self, number: int) -> tuple[int, object] | None:
        """The address of one chunk of whole rows, if it is mapped or was read lately, and what keeps it alive."""
        return None

    def locate_recent(self, chunks: Ints, is_sparse: bool) -> Located | None:
        """Find the chunks among those read lately, or read and keep them. None where that would not pay.

        `is_sparse` says that most of what they hold is not wanted now.
        """
        return None

    def checked(self, chunks: Ints, spread: Spread) -> Decode | None:
        """Check compressed chunks and keep them as they are stored. None if only decoding can check them."""
        return None

    def plans(self, chunks: Ints, fetching: Fetching) -> list[DownloadPlanner]:
        """How to fetch the chunks ahead of their use. Empty where there is no cache to keep them in.

        The plan for a shard whose index is at hand takes no request, and is worked out now.
        """
        return []

    def forget(self) -> None:  # noqa: B027
        """Check each cached version again before it is next used."""

    def spread(self, tasks: Sequence[Task]) -> None:
        """Run the tasks for a caller with no thread pool. A few local tasks run inline, which is cheaper."""
        waits = self.remote and not isinstance(tasks, LocalTasks)
        run_all(tasks, REMOTE_THREADS if waits else min(usable_cores(), 8, len(tasks) // 4))


class ChunkWriter(ABC):
    @abstractmethod
    def patch(self, shard: Shape, patches: dict[Shape, Patch], guard: Task, appended: range | None = None) -> None:
        """Apply patches, keyed by chunk, to one shard. `guard` runs after the old shard is read and before the put.

        For an append, chunks from the first of the `appended` rows on are cleared first, and a patch with no mask may
        cover several whole chunks along the first axis.
        """
