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
        """Add one row to every component, in one commit. For many rows, use `writer` or `extend`.

        Args:
            row: A dict with a value for each component, or a sequence of values in the components' order.

        Raises:
            ValueError: A value does not fit its Field, or the names are not the components'. Nothing is written.
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2], "name": ["a", "b"]})
            >>> ds.append({"x": 3, "name": "c"})
            >>> len(ds)
            3
        """
        self._store.check_growable()
        columns = {name: [value] for name, value in self._by_name(row, "The row").items()}
        self._store.extend(lambda fields: [columns])

    def extend(self, columns: Mapping[str, Any] | Rows) -> None:
        """Add many rows, in one commit.

        Args:
            columns: A dict of columns of one length, a dataset or a view. The classes of a dataset or a view are
                matched by name, and its encoded files are copied untouched.

        Raises:
            TypeError: `columns` is none of those.
            ValueError: A value does not fit its Field, the lengths differ, or the names are not the components'.
                Nothing is written.
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]})
            >>> ds.extend({"x": [3, 4]})
            >>> ds["x", :]
            array([1, 2, 3, 4])
        """
        self._store.extend(partial(batches_for, self._store, columns))

    def resize(self, rows: int) -> None:
        """Set the number of rows, in one commit.

        New rows read as the Field's `fill`, or as empty or null. Shrinking gives the dataset a new id, so loader states
        from before it no longer load.

        Args:
            rows: The new number of rows.

        Raises:
            ValueError: `rows` is negative.
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]})
            >>> ds.resize(4)
            >>> ds["x", :]
            array([1, 2, 0, 0])
        """
        rows = whole_number("rows", rows)
        self._assigner.flush()
        self._store.resize(rows)

    def writer(self) -> Writer:
        """A context in which to append many rows in bounded memory. They are committed when it ends.

        Raises:
            ReadOnlyError: The dataset is not open for writing.

        Examples:
            >>> ds = cs.create("data", {"n": cs.Field((), "int64")})
            >>> with ds.writer() as writer:
            ...     for n in range(100):
            ...         writer.append({"n": n})
            >>> len(ds)
            100
        """
        return Writer(self._store, with_members, partial(batches_for, self._store))

    def buffered(self) -> AbstractContextManager[None]:
        """A context that gathers assignments, so that a loop of them writes each shard about once.

        Reads inside it see the assignments. They are written at every 256 MiB and at any exit, even by an exception.

        Raises:
            ReadOnlyError: The dataset is not open for writing.

        Examples:
            >>> ds = cs.create("data", {"x": cs.Field((), "int64")}, rows=4)
            >>> with ds.buffered():
            ...     for row in range(4):
            ...         ds["x", row] = row**2
            >>> ds["x", :]
            array([0, 1, 4, 9])
        """
        return self._assigner.buffered()

    def add(self, name: str, field_or_values: Any, *, compress: Any = None) -> None:
        """Add a component, in one commit. The others are not rewritten.

        Args:
            name: The new component's name.
            field_or_values: A column with a value for each row, or a `Field`, whose rows then read as its `fill`, or as
                empty or null.
            compress: The codec, such as `"lz4"`.

        Raises:
            ValueError: The name is taken, or the column has another length than the dataset.
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]})
            >>> ds.add("name", ["one", "two"])
            >>> ds.add("embedding", cs.Field((16,), "float32"))
            >>> ds.shapes
            {'x': (2,), 'name': (2,), 'embedding': (2, 16)}
        """
        is_field = isinstance(field_or_values, Field)
        field = field_or_values if is_field else field_of_column(name, field_or_values)
        add = partial(self._store.add, name, values=None if is_field else field_or_values)
        with_late_nulls(lambda fields: add(fields[name]), compressed({name: field}, compress), [name])

    def drop(self, name: str) -> None:
        """Remove a component and its files. Unless the dataset keeps its history, stop all other writers first.

        Args:
            name: The component's name.

        Raises:
            KeyError: `name` is not a component.
            ValueError: It is the only component.
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2], "y": [3, 4]})
            >>> ds.drop("y")
            >>> ds.keys()
            ['x']
        """
        self._assigner.flush()
        self._store.drop(name)

    def refresh(self) -> None:
        """Catch up with what other writers have committed since this dataset was opened.

        Raises:
            FileNotFoundError: The dataset has been deleted.

        Examples:
            >>> writing = cs.from_arrays("data", {"x": [1, 2]})
            >>> reading = cs.open("data")
            >>> writing.append({"x": 3})
            >>> len(reading)
            2
            >>> reading.refresh()
            >>> len(reading)
            3
        """
        self._assigner.flush()
        self._store.refresh()

    def verify(self) -> list[str]:
        """Read every chunk from the storage, and test its checksum.

        Returns:
            A description of each problem. The list is empty if the dataset is sound.

        Examples:
            >>> cs.from_arrays("data", {"x": [1, 2]}).verify()
            []
        """
        return self.source.problems()

    def cleanup(self) -> list[str]:
        """Remove the files that killed writers and shrinking have left. Stop all other writers first.

        Returns:
            The paths that were removed.

        Raises:
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> cs.from_arrays("data", {"x": [1, 2]}).cleanup()
            []
        """
        return self._store.cleanup()
