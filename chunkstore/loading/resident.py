"""`resident=True`, apart from any framework: all rows go to a device once, and each epoch is only their numbers."""

import dataclasses
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, Generic, TypeVar

import numpy as np

from chunkstore.arrays.types import Ints
from chunkstore.columns.batches import Batch
from chunkstore.kinds.field import Field
from chunkstore.loading.engine import read_groups
from chunkstore.loading.filling import Filling
from chunkstore.loading.options import LoaderOptions
from chunkstore.loading.plan import Epoch, Plan
from chunkstore.loading.state import Place
from chunkstore.support.cores import cores_for_this_rank
from chunkstore.tables.source import Source
from chunkstore.views.derived import Select

T = TypeVar("T")

_THREAD_PREFIX = "chunkstore-order"
_PART_BYTES = 8 << 20
_MOST_STEPS_TOGETHER = 4096
_MOST_ORDERING_THREADS = 4  # each holds the row numbers of a window


class ResidentRows(Generic[T]):
    """Checks that `names`, or with None all that a batch has, can be resident, and keeps an adapter's copy of them.

    `fields` describes a row of each array to keep. Null flags are among them, as `<name>_valid`.
    """

    def __init__(self, source: Source, options: LoaderOptions, transform: Any, names: Sequence[str] | None) -> None:
        if options.even:
            raise ValueError("resident=True gathers whole batches on the device, so it needs a batch_size.")
        if transform is not None:
            raise ValueError(
                "resident=True keeps the rows on the device, where a transform cannot see them. Use map(), which "
                "then runs once for each row, or change each batch in the loop."
            )
        if any(source.at(options.seed, epoch) is not source for epoch in (0, 1)):
            raise ValueError(
                "This view is drawn anew in each epoch, as random_map, sample, mix and other random views are, so it "
                "cannot be resident. Leave resident out, or save() one draw of it and load that."
            )
        stored = {
            name: field
            for name, field in source.fields.items()
            if names is None or name in names or any(name + suffix in names for suffix in _added_to(field))
        }
        for name, field in stored.items():
            if field.varies or field.sparse or field.handler.holds_objects:
                raise ValueError(
                    f"{name!r} cannot be resident: only numbers of a fixed shape can, and it is {field}. Leave it out "
                    "with select() or as_tuple, give it a fixed shape in a map(), or leave resident out."
                )
        self._source, self._filling = Select(source, list(stored)), Filling(stored)
        self.fields: Mapping[str, Field] = self._filling.fields
        self._kept: tuple[object, T] | None = None

    def __len__(self) -> int:
        return len(self._source)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}  # another process makes its own copy

    def on(self, device: object, copy: Callable[[], T]) -> T:
        """The result of `copy`, which is called again only for another device, or if this process assigned values."""
        key = device, [table.catalog.revision for table in self._source.tables()]
        if self._kept is None or self._kept[0] != key:
            self._kept = None  # its memory is free for the new copy
            self._kept = key, copy()
        return self._kept[1]

    def check_room(self, row_bytes: int, free: int, device: object) -> None:
        """Raise a MemoryError unless all rows, of `row_bytes` each, fit in the `free` bytes of the device."""
        if (needed := len(self) * row_bytes) > free:
            raise MemoryError(
                f"resident=True needs {_size(needed)} for {len(self):,} rows, but {device} has {_size(free)} free. "
                "Leave resident out, or keep fewer components with select() or as_tuple."
            )

    def parts(self, plan: Plan) -> Generator[tuple[int, Batch], None, None]:
        """All rows in stored order, a few megabytes at a time, each part with the number of its first row."""
        row_bytes = sum(map(bytes_in_row, self.fields.values()))
        part_rows = max(1, min(_PART_BYTES, plan.options.buffer // 4) // max(1, row_bytes))
        options = LoaderOptions(batch_size=part_rows, buffer=plan.options.buffer, threads=plan.options.threads)
        whole = dataclasses.replace(
            plan, source=self._source, options=options, rank=0, world_size=1, place=Place(0, 0, 0)
        )
        with closing(read_groups(whole, lambda group: self._filling(group.columns), most_batches=1)) as parts:
            yield from zip(itertools.count(0, part_rows), parts)


def bytes_in_row(field: Field) -> int:
    """The size of one row of a fixed shape."""
    return math.prod(field.least_shape) * field.dtype.itemsize


def row_numbers(plan: Plan) -> Generator[tuple[Ints, list[int]], None, None]:
    """The rows of a plan's batches, many batches at a time: their numbers end to end, and the size of each batch."""
    with closing(_windows_ahead(plan)) as windows:
        current, carried = None, np.zeros(0, np.int64)
        for epoch, rows in windows:
            if epoch is not current:
                current, sizes = epoch, epoch.share.batch_sizes()
                upcoming = next(sizes, 0)
            rows = np.concatenate([carried, rows]) if len(carried) else rows
            while 0 < upcoming <= len(rows):
                # No batch is longer than batch_size, so that many more are sure to fit.
                more = min(_MOST_STEPS_TOGETHER, (len(rows) - upcoming) // epoch.share.batch_size)
                taken = [upcoming, *itertools.islice(sizes, more)]
                ready, rows = np.split(rows, [sum(taken)])
                upcoming = next(sizes, 0)
                yield ready, taken
            carried = rows


def _windows_ahead(plan: Plan) -> Generator[tuple[Epoch, Ints], None, None]:
    """The rows of each window in turn. Threads work them out, since a device gathers faster than one core shuffles."""

    def rows_in(epoch: Epoch, number: int) -> tuple[Epoch, Ints]:
        return epoch, np.ascontiguousarray(epoch.rows_in(number), np.int64)

    threads = min(plan.options.threads or cores_for_this_rank(), _MOST_ORDERING_THREADS)
    pool = ThreadPoolExecutor(threads, _THREAD_PREFIX)
    try:
        started: Iterator[Future[tuple[Epoch, Ints]]] = (
            pool.submit(rows_in, epoch, number) for epoch in plan.epochs() for number in epoch.window_numbers()
        )
        running = deque(itertools.islice(started, threads))
        while running:
            window = running.popleft().result()
            running.extend(itertools.islice(started, 1))
            yield window
    finally:
        # The garbage collector may close a generator from one of these threads, which cannot wait for itself.
        pool.shutdown(not threading.current_thread().name.startswith(_THREAD_PREFIX), cancel_futures=True)


def _added_to(field: Field) -> list[str]:
    """The suffixes of the columns that a loader may add beside a component."""
    return ["_valid"] * field.nullable + ["_length"] * field.varies


def _size(count: int) -> str:
    return f"{count:,} bytes ({count / (1 << 30):.3g} GiB)"
