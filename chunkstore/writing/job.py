"""What the tasks of an executor do to write one new dataset. Any of them may run twice, even at the same time.

In the first round, a task writes the shards that lie wholly within its rows, where it is known which rows those are.
All else goes to a temporary part, named for the attempt. The second round assembles the other shards from the parts.
"""

import dataclasses
import itertools
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import ShardDamageError
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.shards.remote_reader import reader_for
from chunkstore.arrays.shards.shard_reader import ShardReader
from chunkstore.arrays.shards.shard_writer import ShardWriter
from chunkstore.arrays.tail import Tail, Uploads
from chunkstore.arrays.types import Values
from chunkstore.errors import ConflictError, CorruptionError
from chunkstore.support.threads import REMOTE_THREADS, run_all
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.companions import without_companions
from chunkstore.tables.component import Component
from chunkstore.tables.history.viewpoints import Uncommitted
from chunkstore.tables.info import FLAT_PARTS, Info
from chunkstore.tables.packed import Packed
from chunkstore.writing.appender import Appender, packed_slabs
from chunkstore.writing.lease import Fence
from chunkstore.writing.removal import PARTS, stop_sign

#: A round has about this many tasks at most (the second, for each array), which bounds the driver's memory.
MOST_TASKS = 1 << 14
_CHECK_SECONDS = 10


class StoppedError(ConflictError):
    """The job that a task belongs to has ended."""


@dataclass(frozen=True)
class JobFence(Fence):
    """Fails a task once the driver has stopped the job, by changing the dataset's id or by recording a stop sign."""

    id: str

    def __call__(self) -> None:
        try:
            now = self.folder.read_info()[0]
        except FileNotFoundError:
            raise StoppedError(
                f"A worker cannot find the dataset that is being written at {self.folder.url}. Write to a bucket or a "
                "shared folder that every worker reaches, and pass its endpoint in storage_options."
            ) from None
        if (now.lease, now.id) != (self.token, self.id) or stop_sign(self.token) in now.removing:
            raise StoppedError(*self.lost().args)


class Written(NamedTuple):
    """What a first-round task returns.

    `placed` are its rows, counted from its first, that it wrote straight to shards.
    """

    attempt: str
    rows: int
    values: dict[str, int]
    placed: dict[str, range]


class _RowSpan(NamedTuple):
    """The rows from `start` to `stop` of one array, which begin at the row `at` of a part."""

    start: int
    stop: int
    attempt: str
    at: int
    earlier_values: int = 0


@dataclass(frozen=True)
class Job:
    """`info` has the new components, with no rows."""

    fence: JobFence
    info: Info

    def write(self, read: Callable[[], Iterable[Mapping[str, Any]]], rows: range | None, is_last: bool) -> Written:
        """Store the batches that `read` gives. `rows` are their numbers in the dataset, if those are known."""
        self.fence()
        attempt, components = secrets.token_hex(8), self._components()
        fields = {name: components[name].field for name in without_companions(components, self.info.needs)}
        placed = {name: _whole_shards(one, rows, is_last) for name, one in components.items()}
        parts = {
            name: dataclasses.replace(one, arrays={part: self._part(attempt, a) for part, a in one.arrays.items()})
            for name, one in components.items()
        }
        first, count, checked = rows.start if rows else 0, 0, time.monotonic()
        with Appender(parts, self.info, self.fence) as spare, self._uploads() as uploads:
            # These are put only when full, or a late second attempt could cut short a shard that the first completed.
            tails = {
                name: Tail(components[name].arrays[""], first + span.start, self.fence, uploads)
                for name, span in placed.items()
                if span
            }
            for batch in read():
                for slab in packed_slabs(fields, batch, first + count):
                    size = next(iter(slab.values())).rows
                    for name, tail in tails.items():
                        cuts = [max(0, edge - count) for edge in (placed[name].start, placed[name].stop)]
                        before, inside, after = np.split(slab[name].values, cuts)
                        tail.add(inside)
                        slab[name] = Packed(np.concatenate([before, after]))
                    spare.add(slab)
                    count += size
                if time.monotonic() - checked > _CHECK_SECONDS:
                    self.fence()
                    checked = time.monotonic()
            if rows is not None and count != len(rows):
                raise ConflictError(
                    f"The source changed while it was being read: a part of {len(rows)} rows gave {count}. Try again."
                )
            for tail in tails.values():
                tail.flush()
            return Written(attempt, count, spare.finish().values, placed)

    def assemblies(self, written: Sequence[Written]) -> Iterator[Callable[[], None]]:
        """The tasks of the second round, given the results of the first in the order of their rows."""
        for name, component in self._components().items():
            for part, array in component.arrays.items():
                pieces = list(_pieces(written, name, part))
                step = array.shard[0] * -(-(pieces[-1].stop if pieces else 1) // (array.shard[0] * MOST_TASKS))
                cut = (one for piece in pieces for one in _cut(piece, step))
                for _, group in itertools.groupby(cut, lambda piece: piece.start // step):  # noqa: B023
                    yield partial(self._assemble, name, part, list(group))

    def result(self, written: Sequence[Written]) -> Info:
        """The commit that ends the job."""
        return self.info.replace(
            rows=dict.fromkeys(self.info.rows, sum(one.rows for one in written)),
            values={name: sum(one.values[name] for one in written) for name in self.info.values},
        )

    def _assemble(self, name: str, part: str, pieces: list[_RowSpan]) -> None:
        self.fence()
        array = self._components([name])[name].arrays[part]
        threads, size = REMOTE_THREADS if array.reader.remote else 1, array.shard[0]
        cut = (one for piece in pieces for one in _cut(piece, size))
        with self._uploads() as uploads:
            for number, group in itertools.groupby(cut, lambda piece: piece.start // size):
                tail = Tail(array, number * size, self.fence, uploads)
                for values in run_all([partial(self._read, array, piece) for piece in group], threads):
                    tail.add(values)
                tail.flush()

    def _read(self, array: ChunkedArray, piece: _RowSpan) -> Values:
        stop = piece.at + piece.stop - piece.start
        try:
            values = self._part(piece.attempt, array).read(Selection(slice(piece.at, stop), (stop, *array.row_shape)))
        except ShardDamageError as damage:
            self.fence()
            raise CorruptionError(f"The part {damage.url} cannot be read: {damage.problem}. Try again.") from None
        values = values.reshape(stop - piece.at, *array.row_shape)
        if piece.earlier_values:
            values[:, 0] += piece.earlier_values
        return values

    def _components(self, names: Sequence[str] | None = None) -> dict[str, Component]:
        draft = Uncommitted(self.info) if self.info.history else None
        return Catalog(self.fence.folder, viewpoint=draft).components(self.info, names)

    def _part(self, attempt: str, array: ChunkedArray) -> ChunkedArray:
        """That attempt's rows of an array. They are not compressed, since a codec may be slow or lose detail."""
        assert isinstance(array.reader, ShardReader)
        folder, layout = self.fence.folder, dataclasses.replace(array.reader.layout, compressor=None)
        key = folder.key(PARTS, attempt, array.reader.path[len(folder.path) :].lstrip("/"))
        reader = reader_for(folder.storage, key, layout, complete=True)
        return ChunkedArray(reader, ShardWriter(reader), array.row_shape)

    @contextmanager
    def _uploads(self) -> Iterator[Uploads]:
        with closing(Uploads(self.fence.folder.storage.remote)) as uploads:
            yield uploads
            uploads.wait()


def _whole_shards(component: Component, rows: range | None, is_last: bool) -> range:
    if not rows or "" not in component.arrays:
        return range(0)
    size = component.arrays[""].shard[0]
    start, stop = -rows.start % size, len(rows) - (0 if is_last else rows.stop % size)
    return range(start, stop) if start < stop else range(0)


def _pieces(written: Sequence[Written], name: str, part: str) -> Iterator[_RowSpan]:
    """All of one array that is in parts, in order."""
    first = values = 0
    for one in written:
        count, placed = one.values[name] if part in FLAT_PARTS else one.rows, one.placed[name]
        if placed.start:
            yield _RowSpan(first, first + placed.start, one.attempt, 0)
        if placed.stop < count:
            yield _RowSpan(first + placed.stop, first + count, one.attempt, placed.start, values)
        first += count
        values += one.values[name] if part == "index" else 0


def _cut(piece: _RowSpan, step: int) -> Iterator[_RowSpan]:
    """Cut a piece at each multiple of `step`."""
    edges = [piece.start, *range((piece.start // step + 1) * step, piece.stop, step), piece.stop]
    for start, stop in itertools.pairwise(edges):
        yield piece._replace(start=start, stop=stop, at=piece.at + start - piece.start)
