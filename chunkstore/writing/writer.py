"""Appending many rows in bounded memory."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import Any

from chunkstore.kinds.field import Field
from chunkstore.tables.packed import Packed
from chunkstore.tables.table import Table
from chunkstore.writing.appender import Appender, check_names, packed_batches, packed_slab
from chunkstore.writing.store import Store
from chunkstore.writing.transaction import Transaction

#: Brings what a user gave into the form that a dataset of those Fields takes.
_Fit = Callable[[Any, Mapping[str, Field]], Any]

_GATHERED_ROWS = 1024
_GATHERED_BYTES = 4 << 20
_CHECKED_BYTES = 64 << 20


class Writer:
    """Appends many rows in bounded memory. `Dataset.writer` returns one, for use in a `with` block.

    Readers see the rows at `commit()` and when the block ends. An exception that leaves the block drops what came after
    the last commit. Other writers wait from the first row to the commit. Rows are copied, so their memory may be reused
    at once.
    """

    def __init__(self, store: Store, row_for: _Fit, batches_for: _Fit) -> None:
        store.check_growable()
        self._store, self._row_for, self._batches_for = store, row_for, batches_for
        self._open: ExitStack | None = None
        self._work: tuple[Transaction, Appender] | None = None
        self._fields: Mapping[str, Field] = {}
        self._gathered: list[dict[str, Packed]] = []
        self._gathered_bytes = self._next_row = 0
        self._failure: BaseException | None = None

    def __enter__(self) -> "Writer":
        self._open = ExitStack()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if error is None:
                self.commit()
        finally:
            self._drop()
            self._open = self._failure = None

    def append(self, row: Mapping[str, Any]) -> None:
        """Add one row. If it is refused, the rows before it are unharmed.

        Args:
            row: A dict with a value for each component.

        Raises:
            ValueError: The row does not fit the Fields, the writer is not open, or an earlier write failed.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1]})
            >>> with ds.writer() as writer:
            ...     writer.append({"x": 2})
            >>> ds["x", :]
            array([1, 2])
        """
        self._begin()
        row = self._row_for(row, self._fields)
        check_names(self._fields, row, "The row")
        numbers = [self._next_row]
        self._take(packed_slab(self._fields, {name: [row.get(name)] for name in self._fields}, numbers))

    def extend(self, columns: Any) -> None:
        """Add many rows. If they are refused, none of them is ever committed.

        Args:
            columns: A dict of columns of one length, a dataset or a view.

        Raises:
            ValueError: A row does not fit the Fields, the writer is not open, or an earlier write failed.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1]})
            >>> with ds.writer() as writer:
            ...     writer.extend({"x": [2, 3]})
            >>> ds["x", :]
            array([1, 2, 3])
        """
        self._begin()
        slabs = packed_batches(self._fields, self._batches_for(columns, self._fields), self._next_row)
        checked, size = [], 0
        for slab in slabs:
            checked.append(slab)
            if (size := size + sum(packed.nbytes for packed in slab.values())) > _CHECKED_BYTES:
                break
        with self._fatal():  # columns too large to check in advance cannot be undone
            for slab in itertools.chain(checked, slabs):
                self._take(slab)

    def commit(self) -> None:
        """Make the rows so far durable and visible, all at once.

        Raises:
            ValueError: An earlier write failed.
            ConflictError: This writer stalled, and another took its place.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1]})
            >>> with ds.writer() as writer:
            ...     writer.append({"x": 2})
            ...     writer.commit()
            ...     len(cs.open("data"))
            2
        """
        self._check_sound()
        if self._work:
            with self._fatal():
                transaction, appender = self._work
                self._hand_over()
                transaction.commit(appender.finish())
            self._drop()

    def _begin(self) -> None:
        if self._open is None:
            raise ValueError("This writer is not open. Use it inside `with ds.writer() as w:`.")
        self._check_sound()
        if self._work is None:
            transaction = self._open.enter_context(self._store.transaction())
            self._work = transaction, self._open.enter_context(transaction.appender())
            self._fields, self._next_row = Table(transaction.catalog, transaction.info).fields, transaction.info.length

    def _take(self, slab: dict[str, Packed]) -> None:
        self._gathered.append({name: Packed.join([packed]) for name, packed in slab.items()})
        self._gathered_bytes += sum(packed.nbytes for packed in slab.values())
        self._next_row += next(iter(slab.values())).rows
        if len(self._gathered) >= _GATHERED_ROWS or self._gathered_bytes >= _GATHERED_BYTES:
            with self._fatal():
                self._hand_over()

    def _hand_over(self) -> None:
        slabs, self._gathered, self._gathered_bytes = self._gathered, [], 0
        if slabs and self._work:
            joined = {name: Packed.join([slab[name] for slab in slabs]) for name in slabs[0]} if slabs[1:] else None
            self._work[1].add(joined or slabs[0])

    @contextmanager
    def _fatal(self) -> Iterator[None]:
        """After a failed write some shard has a hole, so nothing since the last commit may ever be committed."""
        try:
            yield
        except BaseException as error:
            self._failure = error
            self._drop()
            raise

    def _check_sound(self) -> None:
        if self._failure:
            raise ValueError(
                "A write failed, and this writer dropped its rows since the last commit. Start a new one."
            ) from self._failure

    def _drop(self) -> None:
        self._work, self._gathered, self._gathered_bytes = None, [], 0
        if self._open:
            self._open.close()
