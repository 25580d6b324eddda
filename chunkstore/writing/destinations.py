"""Where assignments are written: into the live shards, or into a version in the making."""

from abc import ABC, abstractmethod
from functools import partial

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import Task
from chunkstore.arrays.types import Ints
from chunkstore.tables.component import Component
from chunkstore.tables.info import Info
from chunkstore.tables.packed import Packed
from chunkstore.tables.table import Table
from chunkstore.writing.history.draft import Draft
from chunkstore.writing.store import Store


class Destination(ABC):
    """Each call takes a component, and the table in which its rows were numbered."""

    @abstractmethod
    def array(self, table: Table, component: Component, part: str) -> tuple[ChunkedArray, Task]:
        """The array to write to, and the guard of each put."""

    @abstractmethod
    def add_values(self, table: Table, component: Component, packed: Packed) -> Ints:
        """Append the values of rows that vary, and return the index entries that may then point at them."""


class InPlace(Destination):
    def __init__(self, store: Store) -> None:
        self._store = store

    def array(self, table: Table, component: Component, part: str) -> tuple[ChunkedArray, Task]:
        return component.arrays[part], partial(_guard, table, component)

    def add_values(self, table: Table, component: Component, packed: Packed) -> Ints:
        with self._store.transaction() as transaction:
            _guard(table, component)
            with transaction.appender({component.name: component}) as appender:
                entries = appender.add_values(component.name, packed)
                transaction.commit(appender.finish())
        return entries


class InDraft(Destination):
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def array(self, table: Table, component: Component, part: str) -> tuple[ChunkedArray, Task]:
        return self._own(table, component).arrays[part], self._draft.fence

    def add_values(self, table: Table, component: Component, packed: Packed) -> Ints:
        with self._draft.appender({component.name: self._own(table, component)}) as appender:
            entries = appender.add_values(component.name, packed)
            self._draft.info = appender.finish()
        return entries

    def _own(self, table: Table, component: Component) -> Component:
        _check_same_rows(table, component, self._draft.info)
        own, classes = self._draft.catalog.component(self._draft.info, component.name), component.field.classes or []
        if (own.field.classes or [])[: len(classes)] != classes:
            raise table.folder.changed(f"restored to other classes of {component.name!r}")
        return own


def _guard(table: Table, component: Component) -> None:
    if not table.catalog.is_foreign:
        now = table.folder.current()
        _check_same_rows(table, component, now)
        if now.history:
            raise table.folder.changed("given a history")


def _check_same_rows(table: Table, component: Component, now: Info) -> None:
    """Raise ConflictError if the rows or the component that are being written are no longer the same ones."""
    if now.id != table.info.id or now.ids.get(component.name) != table.info.ids[component.name]:
        raise table.folder.changed("shrunk, overwritten or stripped of a component")
