"""Changing the values of rows that exist."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.sparse import Sparse
from chunkstore.support.threads import Lock
from chunkstore.support.warn import warn
from chunkstore.tables.companions import VALID
from chunkstore.tables.component import Component, FixedComponent
from chunkstore.tables.packed import Packed, cast_values, pack, warn_of_unnamed
from chunkstore.tables.row_index import split_key
from chunkstore.tables.table import Table
from chunkstore.tables.varying import VaryingComponent
from chunkstore.writing import mirror
from chunkstore.writing.destinations import Destination, InDraft, InPlace
from chunkstore.writing.history.draft import Draft
from chunkstore.writing.null_assignment import column_for, stored_assignments, unpacked
from chunkstore.writing.store import Store

_HELD_BYTES = 256 << 20
_HELD_ROW_COST = 512


class Assigner:
    """Assigns at once, or inside `buffered` gathers assignments so that each shard is written about once."""

    def __init__(self, store: Store, draft: Draft | None = None) -> None:
        """With a `draft`, it gathers assignments for that, and for nothing else."""
        self._store, self._draft = store, draft
        self._depth, self._held_row_bytes = int(draft is not None), 0
        self._holding: dict[Component, Table] = {}
        self._inner: dict[Draft | None, Assigner] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Assigner, (self._store,)

    def assign(self, key: Any, values: Mapping[str, Any]) -> None:
        """Write `values[name]` at `key` in each component. All are checked before any is written."""
        if inner := self._inner.get(self._store.gathered):
            return inner.assign(key, values)
        self._store.check_writable()
        table = self._store.table
        for name, value in values.items():
            _warn_of_other_classes(table, name, value)
        parts = [part for name, value in values.items() for part in stored_assignments(table, name, key, value)]
        writes = [self._prepare(table, table.component(part.name), part.key, part.value) for part in parts]
        if self._depth:
            for write in writes:
                write(None)
            table.catalog.revision += 1
            held = sum(array.held_bytes for one in list(self._holding) for array in one.arrays.values())
            return self.flush() if self._held_row_bytes + held > _HELD_BYTES else None
        self._check_untouched(table, list(values))
        with self._destination() as destination:
            size = sum(write(destination) for write in writes)
        table.catalog.revision += 1
        return self._store.note_write(size)

    @contextmanager
    def buffered(self) -> Iterator[None]:
        self._store.check_writable()
        if self._store.gathered:
            yield
            return
        with self._lock:
            self._depth += 1
        try:
            yield
        finally:
            with self._lock:
                self._depth -= 1
            if not self._depth:
                self.flush()

    @contextmanager
    def gathering(self, draft: Draft) -> Iterator[None]:
        """While this thread is in a transaction on `draft`, keep its buffered assignments apart from other threads'."""
        if draft in self._inner:
            yield
            return
        self._inner[draft] = inner = Assigner(self._store, draft)
        draft.flush = inner.flush
        try:
            yield
            inner.flush()
        finally:
            del self._inner[draft]
            draft.flush = lambda: None
            inner._drop_held()

    def flush(self) -> None:
        """Write out all that is held. Each component is tried, even after another has failed."""
        if inner := self._inner.get(self._store.gathered):
            return inner.flush()
        if not self._holding:
            with self._lock:  # another thread holds this lock until its own flush has ended
                return None
        if self._draft:
            self._draft.check_ready()
        with ExitStack() as stack:
            try:
                destination = stack.enter_context(self._destination())  # the lease is always taken before the lock
            except BaseException:
                self._drop_held()
                raise
            # an ExitStack unwinds in reverse, so null flags are written after their values
            with self._lock, ExitStack() as writes:
                holding, self._holding, self._held_row_bytes = self._holding, {}, 0
                unwritten = {component.name for component in holding}
                for component in sorted(holding, key=lambda one: not one.name.endswith(VALID)):
                    writes.callback(self._flush_component, holding[component], component, unwritten, destination)
        return None

    def _drop_held(self) -> None:
        with self._lock:
            for component in self._holding:
                component.drop_held()
            self._holding, self._held_row_bytes = {}, 0

    @contextmanager
    def _destination(self) -> Iterator[Destination]:
        """Where assignments go. With a history, everything written inside this context is one version."""
        seen = self._store.folder.seen
        if self._draft:
            with self._draft.step():
                try:
                    yield InDraft(self._draft)
                except BaseException as error:
                    self._draft.fail(error)  # assignments that have already returned may be among those lost
                    raise
                self._draft.commit()
        elif seen and seen.history:
            with self._store.transaction() as transaction:
                if not isinstance(transaction, Draft):
                    raise self._store.folder.changed()
                yield InDraft(transaction)
                transaction.commit()
        else:
            yield InPlace(self._store)

    def _flush_component(self, table: Table, component: Component, unwritten: set[str], to: Destination) -> None:
        try:
            if component.name not in table.names and component.name.removesuffix(VALID) in unwritten - {component.name}:
                return  # writing the flags would mark as valid values that were not stored
            if isinstance(to, InPlace):
                self._check_untouched(table, [component.name])
            if isinstance(component, FixedComponent):
                array, guard = to.array(table, component, "")
                with component.explained(table.info.rows[component.name], table.check_current):
                    component.array.flush(guard, array.writer)
            elif isinstance(component, VaryingComponent):
                held = component.held
                self._replace(table, component, np.array(list(held)), Packed.join(list(held.values())), to)
            unwritten.discard(component.name)
        finally:
            component.drop_held()
            table.catalog.forget()

    def _check_untouched(self, table: Table, names: list[str]) -> None:
        """Refuse a dataset that another tool has changed. With a history, taking the lease has checked that."""
        if not table.catalog.is_foreign and not table.info.history:
            table.check_current()
            mirror.check_untouched(table.catalog, table.info, names)

    def _prepare(self, table: Table, component: Component, key: Any, value: Any) -> Callable[[Destination | None], int]:
        """Check an assignment, and return a function that writes it, or that buffers it if given no destination."""
        name, field, length = component.name, component.field, table.info.rows[component.name]
        if isinstance(component, FixedComponent):
            selection = Selection(key, component.shape(length))
            given = value.to_dense() if isinstance(value, Sparse) else unpacked(value)
            array = cast_values(name, field, given, dtype=component.dtype)
            try:
                block = selection.to_block(array)
            except ValueError:
                raise ValueError(
                    f"Cannot assign values of shape {array.shape} to a part of {name!r} of shape {selection.shape}."
                ) from None
            warn_of_unnamed(name, field, array)
            return partial(self._write_fixed, table, component, selection, block)
        assert isinstance(component, VaryingComponent)
        rows, is_single, inside = split_key(key, length, max(1, len(field.shape)))
        if inside:
            if not is_single or not field.handler.is_array:
                raise IndexError(f"Assign whole rows of {name!r}. Only one row of ragged numbers can change in part.")
            row = table.index(name, int(rows[0]))
            row[inside] = cast_values(name, field, value)
            value = row
        if not isinstance(value, Packed):
            value = pack(name, field, column_for(name, value, len(rows), is_single), rows.tolist())
        warn_of_unnamed(name, field, value.values)
        return partial(self._write_varying, table, component, rows, value)

    def _write_fixed(
        self, table: Table, component: FixedComponent, selection: Selection, block: Values, to: Destination | None
    ) -> int:
        with self._lock:
            if to is None and self._depth and block.nbytes < _HELD_BYTES // 4:
                self._holding.setdefault(component, table)
                component.array.hold(selection, block)
                return block.nbytes
        if to is None:
            self.flush()
        try:
            with nullcontext(to) if to else self._destination() as destination:
                array, guard = destination.array(table, component, "")
                with component.explained(table.info.rows[component.name], table.check_current):
                    array.assign(selection, block, guard)
        finally:
            component.array.reader.forget()
        return block.nbytes

    def _write_varying(
        self, table: Table, component: VaryingComponent, rows: Ints, packed: Packed, to: Destination | None
    ) -> int:
        if not len(rows):
            return 0
        with self._lock:
            if to is None and self._depth:
                self._holding.setdefault(component, table)
                component.held.update(zip(rows.tolist(), _single_rows(packed), strict=True))
                component.write_held = self.flush
                self._held_row_bytes += packed.nbytes + _HELD_ROW_COST * len(rows)
                return packed.nbytes
        with nullcontext(to) if to else self._destination() as destination:
            self._replace(table, component, rows, packed, destination)
        return packed.nbytes

    def _replace(self, table: Table, component: VaryingComponent, rows: Ints, packed: Packed, to: Destination) -> None:
        """Append the values, count them, and only then point the rows at them."""
        entries = to.add_values(table, component, packed)
        (index, guard), length = to.array(table, component, "index"), int(rows.max()) + 1
        selection = Selection(rows, (length, *index.row_shape))
        with component.explained(length, table.check_current):
            index.assign(selection, selection.to_block(entries), guard)
        table.catalog.forget()


def _single_rows(packed: Packed) -> Iterator[Packed]:
    assert packed.shapes is not None
    offsets = offsets_of(packed.shapes.prod(axis=1)).tolist()
    for row, part in enumerate(map(slice, offsets, offsets[1:])):
        indices = None if packed.indices is None else packed.indices[part].copy()
        yield Packed(packed.values[part].copy(), packed.shapes[row : row + 1].copy(), indices)


def _warn_of_other_classes(table: Table, name: str, value: Any) -> None:
    """A stored component is assigned as its numbers, which may name other classes here."""
    if theirs := getattr(value, "classes", None):
        ours = table.component(name).field.classes or []
        numbers = {label: number for number, label in enumerate(ours)}
        if any(numbers.get(label, number) != number for number, label in enumerate(theirs)):
            warn(
                f"The values for {name!r} number their classes as {theirs!r:.100}, but here they are {ours!r:.100}. "
                "The numbers are stored as they are. To keep their meaning, assign the names."
            )
