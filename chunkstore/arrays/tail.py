"""Adding rows to the end of an array, a shard at a time."""

import bisect
import itertools
import mmap
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import Patch, Task
from chunkstore.arrays.types import Shape, Values

_BYTES_IN_FLIGHT = 200 << 20
_WRITES_IN_FLIGHT = 64
_PATCH_BYTES = 1 << 20
_COPIED_PAST = 256 << 10  # bytes held by one tail
_COPIED_BELOW = 6 << 20  # bytes in one part
_ROOM_BYTES = 64 << 20
_LARGE_PAGE = 2 << 20


class Uploads:
    """Writes shards in the background, holding the caller back once enough is in flight."""

    def __init__(self, remote: bool) -> None:
        self._pool = ThreadPoolExecutor(16 if remote else 4, "chunkstore-write")
        self._running: deque[tuple[Future[None], int]] = deque()

    def submit(self, write: Task, size: int) -> "Future[None]":
        self.wait_until(_BYTES_IN_FLIGHT - size, _WRITES_IN_FLIGHT - 1)
        self._running.append((self._pool.submit(write), size))
        return self._running[-1][0]

    def wait_until(self, size: int, count: int = _WRITES_IN_FLIGHT) -> None:
        """Return once at most `size` bytes are in flight, in at most `count` writes."""
        while self._running and (len(self._running) > count or sum(n for _, n in self._running) > size):
            self._running.popleft()[0].result()

    def wait(self) -> None:
        self.wait_until(0, 0)

    def close(self) -> None:
        """Drop what has not started, and wait for the rest."""
        self._pool.shutdown(cancel_futures=True)


def _own_pages(size: int) -> Values:
    """An anonymous memory map: it takes memory only where it is written, and frees it as soon as it is dropped."""
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if size > _LARGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        # Huge pages are faster. The start is left out, since a small write may touch nothing else.
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE, _LARGE_PAGE)
    return np.frombuffer(pages, np.uint8)


class Tail:
    """Buffers rows that are appended to an array of `rows` rows. Arrays given to it must not be changed afterwards."""

    def __init__(self, array: ChunkedArray, rows: int, guard: Task, uploads: Uploads) -> None:
        self._array, self._guard, self._uploads = array, guard, uploads
        self.rows = self._written = rows
        self._parts: list[Values] = []
        self._room: Values | None = None
        self._unfinished: list[Future[None]] = []

    @property
    def held_bytes(self) -> int:
        return (self.rows - self._written) * self._array.row_bytes

    def add(self, values: Values) -> None:
        size, at = self._array.shard[0], 0
        while at < len(values):
            part = values[at : at + size - self.rows % size]
            is_copied = part.nbytes < _COPIED_BELOW and self.held_bytes + part.nbytes > _COPIED_PAST
            self._parts.append(self._copied(part) if is_copied else part)
            self.rows, at = self.rows + len(part), at + len(part)
            if self.rows % size == 0:
                self.flush()

    def add_unwritten(self, count: int) -> None:
        """Add rows that read as the fill value. Only the chunk that holds the last old row needs any written."""
        array = self._array
        blank = min(count, -self.rows % array.chunk[0])
        self.add(np.broadcast_to(array.reader.fill, (blank, *array.row_shape)))
        self.rows += count - blank
        self.flush()

    def flush(self) -> None:
        """Start to write what is held, even if it does not fill its shard."""
        self._write(self._written, self.rows, self._parts)
        self._written, self._parts, self._room = self.rows, [], None

    def _copied(self, part: Values) -> Values:
        """Copy a small part into one buffer. Many separate ones would hold about twice their size in the allocator."""
        if self._room is None or len(self._room) < len(part):
            size, row_bytes = self._array.shard[0], part.nbytes // len(part)
            rows = min(size - self.rows % size, _ROOM_BYTES // row_bytes)
            self._room = _own_pages(rows * row_bytes).view(part.dtype).reshape(rows, *part.shape[1:])
        copy, self._room = self._room[: len(part)], self._room[len(part) :]
        copy[:] = part
        return copy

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
            write = self._uploads.submit(
                partial(self._write_shard, shard, range(start, stop), mine), size // across if mine else 0
            )
            if (shard[0] + 1) * array.shard[0] > stop:
                self._unfinished.append(write)

    def _write_shard(self, shard: Shape, appended: range, parts: list[Values]) -> None:
        array, start = self._array, appended.start
        edges = list(itertools.accumulate(map(len, parts), initial=start))
        rows = array.chunk[0]
        across = [
            range(n * whole // size, -(-min((n + 1) * whole, length) // size))
            for n, whole, size, length in zip(shard[1:], array.shard[1:], array.chunk[1:], array.row_shape, strict=True)
        ]
        patches: dict[Shape, Patch] = {}
        number, origin = start // rows, (0,) * len(across)
        # The common case: whole chunks of whole rows within one part need no cutting, and go several to a patch.
        most = max(1, _PATCH_BYTES // (rows * array.row_bytes)) if array.chunk[1:] == array.row_shape else 0
        while parts and number * rows < edges[-1]:
            low, high = max(start, number * rows), min(edges[-1], (number + 1) * rows)
            first, last = bisect.bisect_right(edges, low) - 1, bisect.bisect_left(edges, high)
            count = min(most, (edges[first + 1] - low) // rows) if low % rows == 0 else 0
            if count:
                patches[number, *origin] = Patch(parts[first][low - edges[first] :][: count * rows])
            else:
                cuts = [parts[i][max(0, low - edges[i]) : high - edges[i]] for i in range(first, last)]
                values = cuts[0] if len(cuts) == 1 else np.concatenate(cuts)
                for others in itertools.product(*across):
                    patches[number, *others] = self._patch(values, others, low - number * rows)
            number += count or 1
        array.writer.patch(shard, patches, self._guard, appended)

    def _patch(self, rows: Values, others: Shape, skipped: int) -> Patch:
        """The patch for one chunk of new rows.

        It keeps the `skipped` old rows before them, and clears what lies after.
        """
        chunk = self._array.chunk
        values = rows[:, *(slice(n * size, (n + 1) * size) for n, size in zip(others, chunk[1:], strict=True))]
        if values.shape == chunk:
            return Patch(values)
        padded = np.full(chunk, self._array.reader.fill)
        padded[skipped:][tuple(map(slice, values.shape))] = values
        mask = (np.arange(chunk[0]) >= skipped).reshape(-1, *[1] * len(others))
        return Patch(padded, mask if skipped else None)
