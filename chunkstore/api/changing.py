"""The calls that change a stored dataset."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from chunkstore.api.extending import batches_for
from chunkstore.api.given_rows import with_members
from chunkstore.api.rows import Rows
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import whole_number
from chunkstore.tables.inference import compressed, field_of_column
from chunkstore.tables.table import Table
from chunkstore.writing.appender import check_names
from chunkstore.writing.assigner import Assigner
from chunkstore.writing.store import Store
from chunkstore.writing.widening import with_late_nulls
from chunkstore.writing.writer import Writer


class Changing(Rows):
    """Assigning, appending, adding and dropping, and looking after the stored files."""

    _store: Store
    _assigner: Assigner

    @property
    def source(self) -> Table:
        return self._store.table

    def __setitem__(self, key: Any, value: Any) -> None:
        """`["x", i] = v` writes one component. `[i] = v` writes all, from a dict or a sequence in their order."""
        name, index = self._split(key)
        if name is not None:
            if name not in self:
                raise KeyError(f"There is no component {name!r}, only {self.keys()}. To make one, use add().")
            self._assigner.assign(... if index is None else index, {name: value})
        else:
            self._assigner.assign(index, self._by_name(value, "The value"))

    def __delitem__(self, key: Any) -> None:
        raise TypeError(
            "Use drop() to remove a component. To remove rows, remove_rows(), resize(), or filter() and then save()."
        )

    def _by_name(self, values: Any, what: str) -> Mapping[str, Any]:
        names = self.keys()
        if isinstance(values, tuple | list):
            if len(values) != len(names):
                raise ValueError(f"{what} needs one item for each of {names}, but has {len(values)}.")
            return dict(zip(names, values, strict=True))
        values = with_members(values, self.source.fields)
        check_names(self.source.fields, values, what)
        return {name: values.get(name) for name in names}

    def append(self, row: Mapping[str, Any] | Sequence[Any]) -> None:
        """Add one row to every component, in one commit. For many, use `writer`."""
        self._store.check_growable()
        columns = {name: [value] for name, value in self._by_name(row, "The row").items()}
        self._store.extend(lambda fields: [columns])

    def extend(self, columns: Mapping[str, Any] | Rows) -> None:
        """Add a dict of columns of one length, a dataset or a view, in one commit.

        The classes of a dataset or a view are matched by name, and its encoded images are copied as they are.
        """
        self._store.extend(partial(batches_for, self._store, columns))

    def resize(self, rows: int) -> None:
        """Grow, with rows that read as `fill` or are null, or shrink. Shrinking gives the dataset a new id."""
        rows = whole_number("rows", rows)
        self._assigner.flush()
        self._store.resize(rows)

    def writer(self) -> Writer:
        """Use as `with ds.writer() as w:`, to append many rows in bounded memory."""
        return Writer(self._store, with_members, partial(batches_for, self._store))

    def buffered(self) -> AbstractContextManager[None]:
        """Gather assignments, up to 256 MiB, so that a loop writes each shard about once. Any exit writes them."""
        return self._assigner.buffered()

    def add(self, name: str, field_or_values: Any, *, compress: Any = None) -> None:
        """Add a component from values for every row, or from a Field, whose rows then read as `fill`."""
        is_field = isinstance(field_or_values, Field)
        field = field_or_values if is_field else field_of_column(name, field_or_values)
        add = partial(self._store.add, name, values=None if is_field else field_or_values)
        with_late_nulls(lambda fields: add(fields[name]), compressed({name: field}, compress), [name])

    def drop(self, name: str) -> None:
        """Remove a component and its files. Unless there is a history, other writers must be stopped."""
        self._assigner.flush()
        self._store.drop(name)

    def refresh(self) -> None:
        """See other writers' commits."""
        self._assigner.flush()
        self._store.refresh()

    def verify(self) -> list[str]:
        """Read every chunk, and return a description of each problem found."""
        return self.source.problems()

    def cleanup(self) -> list[str]:
        """Remove what killed writers and shrinking have left, and return those keys. Other writers must be stopped."""
        return self._store.cleanup()
