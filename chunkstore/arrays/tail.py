"""Adding rows to the end of an array, a shard at a time."""

import bisect
import itertools
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import Patch, Task
from chunkstore.arrays.types import Shape, Values

_BYTES_IN_FLIGHT = 200 << 20
_WRITES_IN_FLIGHT = 64


class Uploads:
    """Writes shards in the background, holding the caller back once enough is in flight."""

    def __init__(self, remote: bool) -> None:
        self._pool = ThreadPoolExecutor(16 if remote else 4, "chunkstore-write")
        self._running: deque[tuple[Future[None], int]] = deque()

    def submit(self, write: Task, size: int) -> "Future[None]":
        while self._running and (
            len(self._running) >= _WRITES_IN_FLIGHT or size + sum(n for _, n in self._running) > _BYTES_IN_FLIGHT
        ):
            self._running.popleft()[0].result()
        self._running.append((self._pool.submit(write), size))
        return self._running[-1][0]

    def wait(self) -> None:
        while self._running:
            self._running.popleft()[0].result()

    def close(self) -> None:
        """Drop what has not started, and wait for the rest."""
        self._pool.shutdown(cancel_futures=True)


class Tail:
    """Rows on their way to the end of one array that has `rows` rows. Arrays given to it must not change."""

    def __init__(self, array: ChunkedArray, rows: int, guard: Task, uploads: Uploads) -> None:
        self._array, self._guard, self._uploads = array, guard, uploads
        self.rows = self._written = rows
        self._parts: list[Values] = []
        self._unfinished: list[Future[None]] = []

    @property
    def held_bytes(self) -> int:
        return (self.rows - self._written) * self._array.row_bytes

    def add(self, values: Values) -> None:
        size, at = self._array.shard[0], 0
        while at < len(values):
            part = values[at : at + size - self.rows % size]
            self._parts.append(part)
            self.rows, at = self.rows + len(part), at + len(part)
            if self.rows % size == 0:
                self.flush()

    def add_unwritten(self, count: int) -> None:
        """Add rows that read as the fill value. Only the chunk that holds the last old row needs any written."""
        array = self._array
        blank = min(count, -self.rows % array.chunk[0])
        self.add(np.broadcast_to(array.reader.fill, (blank, *array.row_shape)))
        start, stop = self._written, self.rows + count - blank
        self._write(start, stop, self._parts)
        self.rows = self._written = stop
        self._parts = []

    def flush(self) -> None:
        """Start to write what is held, even if it does not fill its shard."""
        self._write(self._written, self.rows, self._parts)
        self._written, self._parts = self.rows, []

    def _write(self, start: int, stop: int, parts: list[Values]) -> None:
        if start == stop:
            return
        for write in self._unfinished:  # the same shard is about to be read back
            write.result()
        array, size = self._array, sum(part.nbytes for part in parts)
        across = max(1, len(list(array.shards(start, start + 1))))
        self._unfinished = []
        for shard in array.shards(start, stop):
            mine = parts if shard[0] == start // array.shard[0] else []
            write = self._uploads.submit(partial(self._write_shard, shard, start, mine), size // across if mine else 0)
            if (shard[0] + 1) * array.shard[0] > stop:
                self._unfinished.append(write)

    def _write_shard(self, shard: Shape, start: int, parts: list[Values]) -> None:
        array = self._array
        edges = list(itertools.accumulate(map(len, parts), initial=start))
        rows = array.chunk[0]
        across = [
            range(n * whole // size, -(-min((n + 1) * whole, length) // size))
            for n, whole, size, length in zip(shard[1:], array.shard[1:], array.chunk[1:], array.row_shape, strict=True)
        ]
        patches = {}
        for number in range(start // rows, -(-edges[-1] // rows) if parts else 0):
            low, high = max(start, number * rows), min(edges[-1], (number + 1) * rows)
            first, last = bisect.bisect_right(edges, low) - 1, bisect.bisect_left(edges, high)
            cuts = [parts[i][max(0, low - edges[i]) : high - edges[i]] for i in range(first, last)]
            values = cuts[0] if len(cuts) == 1 else np.concatenate(cuts)
            for others in itertools.product(*across):
                patches[number, *others] = self._patch(values, others, low - number * rows)
        array.writer.patch(shard, patches, self._guard, kept_rows=start)

    def _patch(self, rows: Values, others: Shape, skipped: int) -> Patch:
        """One chunk of new rows. It keeps `skipped` old rows, and resets all that lies past the new ones."""
        chunk = self._array.chunk
        values = rows[:, *(slice(n * size, (n + 1) * size) for n, size in zip(others, chunk[1:], strict=True))]
        if values.shape == chunk:
            return Patch(values)
        padded = np.full(chunk, self._array.reader.fill)
        padded[skipped:][tuple(map(slice, values.shape))] = values
        mask = (np.arange(chunk[0]) >= skipped).reshape(-1, *[1] * len(others))
        return Patch(padded, mask if skipped else None)
