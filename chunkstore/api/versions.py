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
    """One kept version. `time` is by its writer's clock."""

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
        """From here on, make each change a version. The present state is version 0. Other writers must be stopped."""
        self._assigner.flush()
        calls.keep_history(self._store)

    @property
    def version(self) -> int | None:
        """The version that this handle is at, or None if the dataset keeps no history."""
        history = self._store.table.info.history
        return history.version if history else None

    def versions(self) -> list[Version]:
        """Each version that is kept, from the oldest to the newest."""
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
        """Name a version, by default this handle's, and keep it from expiring."""
        self._assigner.flush()
        calls.tag(self._store, name, version)

    def untag(self, name: str) -> None:
        calls.untag(self._store, name)

    def at(self, version: int | str | None = None) -> Self:
        """A read-only dataset that stays at that version, by default this handle's, whatever is written later."""
        table = self._pinned(newest_of(self._store.table, "at()"), version)
        return type(self).__new__(type(self))._attach(Store(table.folder, False, (table.catalog, table.info)))

    @contextmanager
    def transaction(self, message: str = "") -> Iterator[None]:
        """Make one version of all that this thread writes through this handle in the block, or after an error none.

        Its reads see its writes. Other threads and processes see none of them, and their writes wait for it.
        """
        self._assigner.flush()
        with calls.gathering(self._store, message) as draft, self._assigner.gathering(draft):
            yield

    def restore(self, version: int | str) -> None:
        """Make a new version that equals that one. The versions in between stay."""
        self._assigner.flush()
        calls.restore(self._store, version)

    def remove_rows(self, rows: Any, keep_order: bool = True) -> None:
        """Remove rows, given by their numbers, a slice or a mask, in one version. The dataset gets a new id.

        Later rows move up. With `keep_order=False` the last rows fill the gaps instead, which writes far less.
        """
        flag("keep_order", keep_order)
        key = sorted(rows) if isinstance(rows, set | frozenset) else list(rows) if isinstance(rows, tuple) else rows
        if key is None or key is ... or isinstance(key, bool | np.bool_ | str):
            raise TypeError(f"remove_rows() takes row numbers, a slice or a mask, not {rows!r:.80}.")
        self._assigner.flush()
        numbers = Selection(key, (self._store.table.info.length,)).along(0)
        calls.remove_rows(self._store, distinct(numbers), keep_order)

    def diff(self, a: int | str, b: int | str | None = None) -> Diff:
        """What differs between the versions `a` and `b`, which by default is this handle's."""
        newest = newest_of(self._store.table, "diff()")
        return diff_of(self._pinned(newest, a), self._pinned(newest, b))

    def expire(self, before: int | str) -> list[int]:
        """Free the untagged versions below that one, but never the newest. Returns their numbers."""
        self._assigner.flush()
        return calls.expire(self._store, before if isinstance(before, str) else whole_number("before", before))

    def _pinned(self, newest: Info, version: int | str | None) -> Table:
        table = self._store.table
        if version is None and self.version is None:
            raise table.folder.changed("given a history")
        return pinned(table.catalog, newest, self.version if version is None else version)
