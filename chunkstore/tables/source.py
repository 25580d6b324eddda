"""The protocol that tables and views share. Loaders use nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Batch, Row, lengths_of, rows_of
from chunkstore.kinds.field import Field
from chunkstore.tables.blocks import Blocks
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.constants import Constant
from chunkstore.tables.description import dims_of
from chunkstore.tables.row_index import index_rows
from chunkstore.tables.snapshot import Snapshot, check_names

#: The rows in a block of each table.
BlockRows: TypeAlias = Callable[[Snapshot], int]

_SCAN_BYTES = 8 << 20
_SCAN_ROWS = 1 << 16


class NotReadError(Exception):
    """Raised by a dry run, which records the rows to read without reading them."""


class Stage(ABC):
    """Rows whose stored bytes are at hand. Decoding and transforms wait until they are picked, in any thread.

    `picks` are places in the rows that were staged.
    """

    @abstractmethod
    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        """Those rows as a batch that is the caller's own. Fixed-shape columns go in `allocate`'s memory if they can."""

    def batches(self, picks: Ints, cuts: Sequence[slice], allocate: Allocate | None = None) -> Iterator[Batch]:
        """What `gather` gives for each of those cuts of `picks`, each computed when it is asked for."""
        return (self.gather(picks[cut], allocate) for cut in cuts)

    def rows(self, picks: Ints) -> Iterator[Row]:
        return rows_of(self.gather(picks))


class Source(ABC):
    """An immutable sequence of rows."""

    @property
    @abstractmethod
    def fields(self) -> Mapping[str, Field]: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def tables(self) -> list[Snapshot]:
        """The tables underneath, in order."""

    @property
    @abstractmethod
    def row_bytes(self) -> float:
        """The mean size of a staged row, with every stored component counted whether it is selected or not."""

    @abstractmethod
    def blocks(self, block_rows: BlockRows) -> Blocks: ...

    @abstractmethod
    def fingerprint(self, rows: int) -> str:
        """Text that is equal just when the first `rows` rows are the same stored rows, in the same order."""

    @abstractmethod
    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        """Do all the I/O for those components of those rows, which may repeat and come in any order."""

    @property
    def names(self) -> list[str]:
        return list(self.fields)

    @property
    def gathered_bytes(self) -> float:
        """The mean size of a row in a batch, before any decoding. It passes `row_bytes` where rows overlap."""
        return self.row_bytes

    @property
    def holds_steps(self) -> bool:
        """Whether each row is a whole step of one rank, so that rows must be dealt to the ranks one by one."""
        return False

    @abstractmethod
    def attrs_of(self, name: str | None) -> Document:
        """The user's attributes that still hold for a component, or with None those of the whole."""

    def constants(self) -> dict[str, Constant]:
        """The arrays without the row axis that still hold for these rows."""
        return {}

    def axis_lengths(self, names: Sequence[str] | None = None) -> set[tuple[str, int | None]]:
        """Each named axis inside the rows of those components, or of all, with its length."""
        named = ((self.dims_of(name) or (), self.fields[name].shape) for name in names or self.names)
        return {(dim, n) for dims, shape in named for dim, n in zip(dims[1:], shape, strict=False) if dim}

    def constants_along(self, axes: Callable[[], set[tuple[str, int | None]]]) -> dict[str, Constant]:
        """Its constants, less those along any of its axes that `axes()` no longer has."""
        constants = self.constants()
        lost = {dim for dim, _ in self.axis_lengths()} - {dim for dim, _ in axes()} if constants else set()
        return {name: one for name, one in constants.items() if lost.isdisjoint(one.dims)}

    def fitting(self, constants: Mapping[str, Constant]) -> dict[str, Constant]:
        """Those constants whose names are no component's, and whose axes have no other length in any component."""
        axes = self.axis_lengths() if constants else set()
        return {
            name: one
            for name, one in constants.items()
            if name not in self.fields
            and all(dict(zip(one.dims, one.shape, strict=True)).get(dim, n) == n for dim, n in axes)
        }

    def dims_of(self, name: str) -> tuple[str | None, ...] | None:
        """A name for each of a component's axes, the rows' included."""
        return dims_of(name, self.fields[name])

    def field_with_dims(self, name: str) -> Field:
        """A component's Field, with any names that another writer gave its axes."""
        field = self.fields[name]
        if field.dims or not field.handler.is_fixed or not all(table.catalog.is_foreign for table in self.tables()):
            return field
        dims = self.dims_of(name) or ()
        are_names = all(isinstance(dim, str) and dim for dim in dims) and len(set(dims)) == len(field.shape) + 1
        return field.replace(dims=dims) if are_names and dims != dims_of(name, field) else field

    def block_span(self, block_rows: int) -> int:
        """How many consecutive rows are best read together, if the tables' blocks have `block_rows`."""
        return block_rows

    def computes(self, names: Sequence[str]) -> bool:
        """Whether gathering those components decodes or transforms rows, rather than only copying them."""
        return any(self.fields[name].handler.is_media for name in names)

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> "Source":
        """This source as one epoch sees it: itself, unless something in it is random.

        With `same_rows`, transforms may change but each row must still come from the same stored row.
        """
        return self

    def lengths(self, name: str, rows: Ints) -> Ints:
        """The length of each of those rows of a component that varies. Tables answer from the index alone."""
        parts = [lengths_of(self.read(part, [name])[name]) for part in self.parts(rows)]
        return np.concatenate([np.zeros(0, np.int64), *parts])

    def read(self, rows: Ints, names: Sequence[str] | None = None, reading: ReadOptions | None = None) -> Batch:
        stage = self.stage(rows, self.names if names is None else names, reading or ReadOptions())
        return stage.gather(np.arange(len(rows)))

    def index(self, name: str, key: Any) -> Any:
        """Index one component, rows first, as NumPy would."""
        return index_rows(self.fields[name], len(self), key, lambda rows: self.read(rows, [name])[name])

    def parts(self, rows: Ints | None = None) -> Iterator[Ints]:
        """Cut `rows`, or all rows, into parts of a few megabytes that hold whole blocks."""
        block = self.block_span(max(table.block_rows for table in self.tables()))
        size = max(1, min(_SCAN_ROWS, int(_SCAN_BYTES / max(self.gathered_bytes, 1))) // block) * block
        count = len(self) if rows is None else len(rows)
        for start in range(0, count, size):
            yield np.arange(start, min(start + size, count)) if rows is None else rows[start : start + size]

    def iterate(self, names: Sequence[str] | None = None) -> Iterator[Row]:
        """Every row in order, with little in memory at a time."""
        names = self.names if names is None else names
        # Decoded rows may be far larger than stored ones, and short copies stay in the processor's cache.
        images = any(field.handler.is_media for table in self.tables() for field in table.fields.values())
        step = 1 if images else max(1, min(1024, int((1 << 20) / max(self.gathered_bytes, 1))))
        for rows in self.parts():
            stage = self.stage(rows, names, ReadOptions())
            for start in range(0, len(rows), step):
                yield from stage.rows(np.arange(start, min(start + step, len(rows))))

    def check_names(self, names: Sequence[str]) -> None:
        check_names(self.names, names)
