"""One named column of a dataset, and the options with which it is read."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import Decode, ShardDamageError, Spread
from chunkstore.arrays.documents import Document
from chunkstore.arrays.types import Allocate, DType, Ints, Shape, Values
from chunkstore.arrays.wanted import Wanted
from chunkstore.columns.batches import Column
from chunkstore.errors import CorruptionError
from chunkstore.kinds.field import Field
from chunkstore.tables.description import OWN

#: Copies some of one component's staged rows into a column that is the caller's own.
Gather: TypeAlias = Callable[[Ints, Allocate | None], Column]


@dataclass(frozen=True)
class ReadOptions:
    """How to read: the threads and the memory to use, and the encoded components to give as a Ragged of bytes."""

    spread: Spread | None = None
    allocate: Allocate = np.empty
    encoded: frozenset[str] = frozenset()
    #: Ragged components that will only be sliced and padded, so that their values need not be copied before that.
    padded: frozenset[str] = frozenset()
    #: Whether the rows are for a loader, which fills in nulls. Masks may then be read-only, and columns must match
    #: their Fields exactly: a map may not return a null that its trial rows never showed.
    typed: bool = False
    #: If given, this is a dry run: tables pass it the rows that they would read, and their stages cannot be gathered.
    note: Callable[["Component", Ints], None] | None = None

    def with_encoded(self, names: Sequence[str] | frozenset[str]) -> "ReadOptions":
        return dataclasses.replace(self, encoded=frozenset(names))

    def decoded(self) -> "ReadOptions":
        """These options with nothing left encoded or unread, for rows that a user's function will see."""
        return dataclasses.replace(self, encoded=frozenset(), padded=frozenset(), typed=False)


@dataclass(eq=False)
class Component(ABC):
    """One named column. It does not know how many rows it has, since each commit has its own count.

    `arrays` are its Zarr arrays by their folder in it. `check_current` raises ConflictError if it has been replaced.
    """

    name: str
    field: Field
    arrays: dict[str, ChunkedArray]
    dims: tuple[str | None, ...] | None
    attrs: Document
    check_current: Callable[[], None]
    #: Attributes that another writer keeps elsewhere in its metadata, and that a copy must state.
    implied_attrs: Document = dataclasses.field(default_factory=dict, kw_only=True)

    @property
    @abstractmethod
    def chunk(self) -> tuple[int | None, ...]: ...

    @property
    def dtype(self) -> DType:
        return self.field.dtype

    def shape(self, rows: int) -> tuple[int | None, ...]:
        return (rows, *self.field.shape)

    @abstractmethod
    def width(self, rows: int, values: int) -> tuple[float, int | None]:
        """The mean stored size of a row, and the rows in a chunk where that is fixed."""

    @abstractmethod
    def stage(self, rows: Wanted, reading: ReadOptions) -> Gather: ...

    def learn_classes(self, document: Document) -> None:
        """Pick up any classes that its zarr.json has gained since it was loaded."""
        known, classes = self.field.classes or [], document.get("attributes", {}).get(OWN, {}).get("classes") or []
        if len(classes) > len(known) and classes[: len(known)] == known and self.dtype.kind in "iu":
            self.field = self.field.replace(classes=classes)

    def drop_held(self) -> None:
        """Forget the assignments that are being held in memory."""
        for array in self.arrays.values():
            array.drop_held()

    def problems(self, rows: int, values: int, check_id: Callable[[], None]) -> Iterator[str]:
        """Read every chunk, and describe each damaged shard."""
        for part, array in self.arrays.items():
            count = rows if part in ("", "index") else values
            for shard in array.shards(0, count) if array.chunk else ():
                try:
                    with self.explained(rows, check_id, part):
                        _read_shard(array, shard, count)
                except CorruptionError as error:
                    yield str(error)

    @contextmanager
    def explained(self, length: int, check_id: Callable[[], None], part: str = "") -> Iterator[None]:
        """Report damage to a shard in terms of this component, unless `check_id` finds that the rows are gone."""
        try:
            yield
        except ShardDamageError as damage:
            raise self.explain(damage, length, check_id, part) from None

    def explain(
        self, damage: ShardDamageError, length: int, check_id: Callable[[], None], part: str = ""
    ) -> CorruptionError:
        self.check_current()
        check_id()
        return CorruptionError(
            f"The component {self.name!r} is damaged in {self._rows_in(damage.span, length, part)}. "
            f"Its file {damage.url} cannot be read: {damage.problem}. "
            "Restore that file from a copy; verify() lists all damaged files."
        )

    def _rows_in(self, span: range, length: int, part: str) -> str:
        stop = max(span.start + 1, min(span.stop, length))
        return f"rows {span.start} to {stop - 1}"


class FixedComponent(Component):
    """One Zarr array. Another writer's may have no axes at all, or hold text."""

    @property
    def array(self) -> ChunkedArray:
        return self.arrays[""]

    @property
    def chunk(self) -> Shape:
        return self.array.chunk

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    def shape(self, rows: int) -> Shape:
        return (rows, *self.array.row_shape) if self.chunk else ()

    def width(self, rows: int, values: int) -> tuple[float, int | None]:
        return self.array.row_bytes, self.chunk[0] if self.chunk else 1

    def stage(self, rows: Wanted, reading: ReadOptions) -> Gather:
        if self.dtype.kind in "OUS":
            text = self.array.read_rows(rows, reading.spread)
            return lambda picks, allocate: text[picks].astype(object)
        if decode := self.array.stage_compressed(rows.starts, reading.spread):
            return partial(self._decoded, decode, int(rows.starts.max(initial=0)) + 1)
        return self.array.stage(rows, reading.spread, reading.allocate)

    def _decoded(self, decode: Decode, length: int, picks: Ints, allocate: Allocate | None) -> Values:
        out = (allocate or np.empty)((len(picks), *self.array.row_shape), self.dtype)
        with self.explained(length, self.check_current):
            decode(picks, out)
        return out


def _read_shard(array: ChunkedArray, shard: Shape, rows: int) -> None:
    spans = [
        np.arange(n * whole // size, -(-min((n + 1) * whole, length) // size))
        for n, whole, size, length in zip(shard, array.shard, array.chunk, (rows, *array.row_shape), strict=True)
    ]
    chunks = np.stack(np.meshgrid(*spans, indexing="ij"), axis=-1).reshape(-1, len(shard))
    array.reader.spread(array.reader.tasks(chunks, lambda places, located: None))
