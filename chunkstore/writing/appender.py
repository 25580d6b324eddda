"""Writing rows past the committed counts, where nobody sees them until the commit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from chunkstore.arrays.chunks import ShardDamageError
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.tail import Tail, Uploads
from chunkstore.arrays.types import Ints
from chunkstore.columns.ragged import Ragged
from chunkstore.errors import CorruptionError
from chunkstore.kinds.base import AsStored
from chunkstore.kinds.field import Field
from chunkstore.tables.component import Component
from chunkstore.tables.info import FLAT_PARTS, Info
from chunkstore.tables.packed import Packed, length_of, pack_stored, rows_between
from chunkstore.writing.lease import Fence
from chunkstore.writing.widening import Widening

#: Gives the batches to add to a dataset, once its newest Fields are known.
Batches = Callable[[Mapping[str, Field]], Iterable[Any]]

_HELD_BYTES = 192 << 20
# Memory for buffered rows and shards being written. A bucket needs more in flight than a disk to stay busy.
_LOCAL_BYTES, _REMOTE_BYTES = 208 << 20, 320 << 20
_SLAB_BYTES = 16 << 20
_SLAB_ROWS = 512


class Appender:
    """Adds to `components` from the counts in `info`, in bounded memory. Use it as a context manager."""

    def __init__(self, components: Mapping[str, Component], info: Info, fence: Fence) -> None:
        self.info, self._fence = info, fence
        self._uploads = Uploads(fence.folder.storage.remote)
        self._most_bytes = _REMOTE_BYTES if fence.folder.storage.remote else _LOCAL_BYTES
        self._tails: dict[str, dict[str, Tail]] = {}
        self._fields: dict[str, Field] = {}
        self.include(components, info)

    def include(self, components: Mapping[str, Component], info: Info) -> None:
        """Add to these components too, from their counts in `info`."""
        self.info = info
        for name, component in components.items():
            self._fields[name] = component.field
            self._tails[name] = {
                part: Tail(array, info.count(name, part), self._fence, self._uploads)
                for part, array in component.arrays.items()
            }

    def exclude(self, names: Iterable[str]) -> None:
        """Write no more to these components."""
        for name in names:
            del self._tails[name]
        self._uploads.wait()

    def __enter__(self) -> "Appender":
        return self

    def __exit__(self, *exception: object) -> None:
        self._uploads.close()

    def add(self, batch: Mapping[str, Packed]) -> None:
        """Add rows, whose memory must not change until `finish`."""
        with self._explained():
            for name, packed in batch.items():
                if packed.shapes is None:
                    self._tails[name][""].add(packed.values)
                else:
                    self._tails[name]["index"].add(self.add_values(name, packed))
            tails = [tail for parts in self._tails.values() for tail in parts.values()]
            while (held := sum(tail.held_bytes for tail in tails)) > _HELD_BYTES:
                max(tails, key=lambda tail: tail.held_bytes).flush()
            # Any shard in flight keeps the whole of its row in memory.
            is_huge = sum(packed.nbytes for packed in batch.values()) > self._most_bytes
            self._uploads.wait_until(0 if is_huge else self._most_bytes - held)

    def add_values(self, name: str, packed: Packed) -> Ints:
        """Add only the values of rows that vary, and return their index entries."""
        assert packed.shapes is not None
        tails, field = self._tails[name], self._fields[name]
        starts = tails["values"].rows + offsets_of(packed.shapes.prod(axis=1))[:-1]
        for values in field.handler.stored_values(field, packed):
            tails["values"].add(values)
        if packed.indices is not None:
            tails["indices"].add(packed.indices)
        return np.column_stack([starts, packed.shapes])

    def add_unwritten(self, count: int, names: Iterable[str] | None = None) -> None:
        with self._explained():
            for name in self._tails if names is None else names:
                for tail in _of_rows(self._tails[name]):
                    tail.add_unwritten(count)

    def finish(self) -> Info:
        """Write all that is held, and return the info with the new counts, ready to commit."""
        with self._explained():
            for parts in self._tails.values():
                for tail in parts.values():
                    tail.flush()
            self._uploads.wait()
        rows = {name: _of_rows(parts)[0].rows for name, parts in self._tails.items()}
        values = {name: parts["values"].rows for name, parts in self._tails.items() if "values" in parts}
        return self.info.replace(rows=self.info.rows | rows, values=self.info.values | values)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ShardDamageError as damage:
            raise CorruptionError(
                f"Cannot add rows after those in {damage.url}: {damage.problem}. Restore that file from a copy."
            ) from None


def _of_rows(tails: Mapping[str, Tail]) -> list[Tail]:
    return [tail for part, tail in tails.items() if part not in FLAT_PARTS]


def check_names(fields: Mapping[str, Field], given: Any, what: str) -> None:
    """Refuse a row or columns whose names are not the dataset's components. Nullable ones may be left out."""
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a dict with the keys {list(fields)}, not a {type(given).__name__}.")
    if missing := [name for name in fields if name not in given and not fields[name].nullable]:
        raise ValueError(f"{what} lacks the component {missing[0]!r}. Give all of {list(fields)}, or make it nullable.")
    if unknown := [name for name in given if name not in fields]:
        raise ValueError(f"{what} has {unknown[0]!r}, which is not one of the components {list(fields)}.")


def common_length(columns: Mapping[str, Any]) -> int:
    lengths = {name: length_of(name, column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns must all have the same number of rows, but they have {lengths}.")
    return next(iter(lengths.values()))


def packed_slab(fields: Mapping[str, Field], columns: Mapping[str, Any], numbers: Sequence[int]) -> dict[str, Packed]:
    """What is stored for those rows of each component, and of its companions."""
    slab: dict[str, Packed] = {}
    for name, field in fields.items():
        slab |= pack_stored(name, field, columns[name], numbers)
    return slab


def packed_batches(
    fields: Mapping[str, Field], batches: Iterable[Any], first_row: int, widening: Widening | None = None
) -> Iterator[dict[str, Packed]]:
    for batch in batches:
        for slab in packed_slabs(fields, batch, first_row, widening):
            first_row += next(iter(slab.values())).rows
            yield slab
        batch = slab = {}  # a large row must be freed before the next is read


def packed_slabs(
    fields: Mapping[str, Field], columns: Any, first_row: int, widening: Widening | None = None
) -> Iterator[dict[str, Packed]]:
    """Check and convert columns a few megabytes at a time. Errors number the rows from `first_row`."""
    if widening:
        widening.admit(columns, first_row)
        fields = widening.fields
    check_names(fields, columns, "The batch")
    count, start = common_length(columns) if columns else 0, 0
    nulls = np.broadcast_to(np.array(None), count)
    columns = {name: columns.get(name, nulls) for name in fields}
    step = max(1, _SLAB_BYTES // max(1, sum(field.row_bytes for field in fields.values())))
    is_sized = all(field.handler.is_fixed for field in fields.values())
    if not is_sized and all(
        field.handler.is_fixed or isinstance(columns[name], Ragged | AsStored) for name, field in fields.items()
    ):
        flat_bytes = sum(columns[name].nbytes for name, field in fields.items() if not field.handler.is_fixed)
        is_sized = count <= step and flat_bytes <= _SLAB_BYTES
    step = step if is_sized else min(step, 16)
    while start < count:
        stop = min(start + step, count)
        numbers = range(first_row + start, first_row + stop)
        parts = {name: rows_between(columns[name], start, stop, field) for name, field in fields.items()}
        slab = widening.packed(parts, numbers) if widening else packed_slab(fields, parts, numbers)
        yield slab
        if not is_sized:  # the size of rows that vary is learnt as they come
            fitting = _SLAB_BYTES * len(numbers) // max(1, sum(packed.nbytes for packed in slab.values()))
            step = max(1, min(fitting, max(_SLAB_ROWS, 16 * step)))
        start = stop
