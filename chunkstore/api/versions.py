"""A dataset's versions."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from chunkstore.arrays.runs import distinct
from chunkstore.arrays.selection import Selection
from chunkstore.support.arguments import flag, whole_number
from chunkstore.tables.history.diff import Diff, diff_of
from chunkstore.tables.history.files import history_of, read_versions
from chunkstore.tables.history.pinning import newest_of, pinned
from chunkstore.tables.info import Info
from chunkstore.tables.table import Table
from chunkstore.writing.assigner import Assigner
from chunkstore.writing.history import calls
from chunkstore.writing.store import Store


@dataclass(frozen=True)
class Version:
    """One version in a dataset's history, as `Dataset.versions` lists it.

    Attributes:
        version: Its number, from 0.
        time: When it was made, by its writer's clock.
        message: The message of its transaction.
        tags: The tags that name it.
        rows: The dataset's length at that version.

    Examples:
        >>> (first,) = cs.from_arrays("data", {"x": [1, 2]}, history=True).versions()
        >>> first.version, first.rows
        (0, 2)
    """

    version: int
    time: datetime.datetime
    message: str
    tags: list[str]
    rows: int


class Versioned:
    """The calls of a Dataset that concern its history. A version is given as its number or as a tag."""

    _store: Store
    _assigner: Assigner

    def _attach(self, store: Store) -> Self:
        self._store, self._assigner = store, Assigner(store)
        return self

    def keep_history(self) -> None:
        """From now on, keep each change as a version. The present state becomes version 0.

        No data is moved. Stop all other writers first. Release 0.1 cannot open the dataset afterwards.

        Raises:
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]})
            >>> ds.keep_history()
            >>> ds["x", 0] = 9
            >>> ds.version, ds.at(0)["x", :]
            (1, array([1, 2]))
        """
        self._assigner.flush()
        calls.keep_history(self._store)

    @property
    def version(self) -> int | None:
        """The number of the version that this object is at, or None if the dataset keeps no history."""
        history = self._store.table.info.history
        return history.version if history else None

    def versions(self) -> list[Version]:
        """Each version that is kept, from the oldest to the newest.

        Raises:
            ValueError: The dataset keeps no history.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]}, history=True)
            >>> ds.append({"x": 3})
            >>> [(one.version, one.rows) for one in ds.versions()]
            [(0, 2), (1, 3)]
        """
        folder, newest = self._store.folder, newest_of(self._store.table, "versions()")
        history, tags = history_of(newest, folder), dict[int, list[str]]()
        for name, number in history.tags.items():
            tags.setdefault(number, []).append(name)

        def listed(info: Info) -> Version:
            own = history_of(info, folder)
            time = datetime.datetime.fromisoformat(own.time)
            return Version(own.version, time, own.message, tags.get(own.version, []), info.length)

        return list(map(listed, read_versions(folder, newest, history.kept())))

    def tag(self, name: str, version: int | str | None = None) -> None:
        """Give a version a name, which also keeps it from expiring.

        Args:
            name: The tag. It may not be a number.
            version: A version's number or tag. The default is `self.version`.

        Raises:
            ValueError: The dataset keeps no history, the version is not kept, or the tag names another version.
            ReadOnlyError: The dataset is not open for writing.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]}, history=True)
            >>> ds.tag("raw")
            >>> ds["x", 0] = 9
            >>> cs.open("data", version="raw")["x", :]
            array([1, 2])
        """
        self._assigner.flush()
        calls.tag(self._store, name, version)

    def untag(self, name: str) -> None:
        """Remove a tag. Its version can then expire.

        Args:
            name: The tag.

        Raises:
            ValueError: The dataset keeps no history, or has no such tag.
            ReadOnlyError: The dataset is not open for writing.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]}, history=True)
            >>> ds.tag("raw")
            >>> ds.untag("raw")
            >>> ds.versions()[0].tags
            []
        """
        calls.untag(self._store, name)

    def at(self, version: int | str | None = None) -> Self:
        """A read-only dataset that stays at one version, whatever is written later.

        Args:
            version: A version's number or tag. The default is `self.version`.

        Raises:
            ValueError: The dataset keeps no history, or the version is unknown or has expired.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]}, history=True)
            >>> before = ds.at()
            >>> ds["x", :] = 0
            >>> before["x", :]
            array([1, 2])
        """
        table = self._pinned(newest_of(self._store.table, "at()"), version)
        return type(self).__new__(type(self))._attach(Store(table.folder, False, (table.catalog, table.info)))

    @contextmanager
    def transaction(self, message: str = "") -> Iterator[None]:
        """A context whose writes make one version together, or none after an exception.

        It covers what this thread writes through this object, and that thread's reads see those writes. Other threads
        and processes see none of them until the end, and their own writes wait.

        Args:
            message: A note to store with the version.

        Raises:
            ValueError: The dataset keeps no history.
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]}, history=True)
            >>> with ds.transaction("Fix a value and add a row"):
            ...     ds["x", 0] = 9
            ...     ds.append({"x": 3})
            >>> ds.version, ds["x", :]
            (1, array([9, 2, 3]))
        """
        self._assigner.flush()
        with calls.gathering(self._store, message) as draft, self._assigner.gathering(draft):
            yield

    def restore(self, version: int | str) -> None:
        """Make a new version that equals an earlier one. The versions in between stay.

        Args:
            version: A version's number or tag.

        Raises:
            ValueError: The dataset keeps no history, or the version is unknown or has expired.
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]}, history=True)
            >>> ds["x", :] = 0
            >>> ds.restore(0)
            >>> ds.version, ds["x", :]
            (2, array([1, 2]))
        """
        self._assigner.flush()
        calls.restore(self._store, version)

    def remove_rows(self, rows: Any, keep_order: bool = True) -> None:
        """Remove rows, in one version. The dataset gets a new id, so loader states from before no longer load.

        Args:
            rows: Row numbers, a slice or a mask.
            keep_order: Move all later rows up. With False, the last rows fill the gaps instead, which writes far less.

        Raises:
            ValueError: The dataset keeps no history. Without one, use `filter` and then `save`.
            IndexError: A row number is out of range.
            TypeError: `rows` is none of those.
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [10, 11, 12, 13]}, history=True)
            >>> ds.remove_rows([1])
            >>> ds["x", :]
            array([10, 12, 13])
        """
        flag("keep_order", keep_order)
        key = sorted(rows) if isinstance(rows, set | frozenset) else list(rows) if isinstance(rows, tuple) else rows
        if key is None or key is ... or isinstance(key, bool | np.bool_ | str):
            raise TypeError(f"remove_rows() takes row numbers, a slice or a mask, not {rows!r:.80}.")
        self._assigner.flush()
        numbers = Selection(key, (self._store.table.info.length,)).along(0)
        calls.remove_rows(self._store, distinct(numbers), keep_order)

    def diff(self, a: int | str, b: int | str | None = None) -> Diff:
        """What differs between two versions. Only the chunks that were replaced are read.

        Args:
            a: The first version's number or tag.
            b: The second version's number or tag. The default is `self.version`.

        Raises:
            ValueError: The dataset keeps no history, or the version is unknown or has expired.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2, 3]}, history=True)
            >>> ds["x", 2] = 9
            >>> ds.diff(0).rows
            {'x': array([2])}
        """
        newest = newest_of(self._store.table, "diff()")
        return diff_of(self._pinned(newest, a), self._pinned(newest, b))

    def expire(self, before: int | str) -> list[int]:
        """Free the space of old versions, for good. Tagged versions and the newest stay. Others may be writing.

        Args:
            before: A version's number or tag. The versions below it expire.

        Returns:
            The numbers of the versions that expired.

        Raises:
            ValueError: The dataset keeps no history, or the tag is unknown.
            ReadOnlyError: The dataset is not open for writing.
            ConflictError: Another writer held the dataset for longer than `timeout`.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2]}, history=True)
            >>> ds["x", 0] = 9
            >>> ds.expire(before=ds.version)
            [0]
        """
        self._assigner.flush()
        return calls.expire(self._store, before if isinstance(before, str) else whole_number("before", before))

    def _pinned(self, newest: Info, version: int | str | None) -> Table:
        table = self._store.table
        if version is None and self.version is None:
            raise table.folder.changed("given a history")
        return pinned(table.catalog, newest, self.version if version is None else version)
