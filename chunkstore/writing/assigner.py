"""Changing the values of rows that exist."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.sparse import Sparse
from chunkstore.support.threads import Lock
from chunkstore.tables.companions import VALID
from chunkstore.tables.component import Component, FixedComponent
from chunkstore.tables.packed import Packed, cast_values, pack, warn_of_unnamed
from chunkstore.tables.row_index import split_key
from chunkstore.tables.table import Table
from chunkstore.tables.varying import VaryingComponent
from chunkstore.writing import mirror
from chunkstore.writing.null_assignment import column_for, stored_assignments, unpacked
from chunkstore.writing.store import Store

_HELD_BYTES = 256 << 20
_HELD_ROW_COST = 512


class Assigner:
    """Assigns at once, or inside `buffered` gathers assignments so that each shard is written about once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._depth = self._held_row_bytes = 0
        self._holding: dict[Component, Table] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Assigner, (self._store,)

    def assign(self, key: Any, values: Mapping[str, Any]) -> None:
        """Write `values[name]` at `key` in each component. All are checked before any is written."""
        self._store.check_writable()
        table = self._store.table
        parts = [part for name, value in values.items() for part in stored_assignments(table, name, key, value)]
        writes = [self._prepare(table, table.component(part.name), part.key, part.value) for part in parts]
        if not self._depth:
            self._check_untouched(table, list(values))
        size = sum(write() for write in writes)
        table.catalog.revision += 1
        if not self._depth:
            self._store.note_write(size)
        elif (
            self._held_row_bytes + sum(a.held_bytes for one in self._holding for a in one.arrays.values()) > _HELD_BYTES
        ):
            self.flush()

    @contextmanager
    def buffered(self) -> Iterator[None]:
        self._store.check_writable()
        with self._lock:
            self._depth += 1
        try:
            yield
        finally:
            with self._lock:
                self._depth -= 1
            if not self._depth:
                self.flush()

    def flush(self) -> None:
        """Write out all that is held. Each component is tried, even after another has failed."""
        with self._lock:
            holding, self._holding, self._held_row_bytes = self._holding, {}, 0
            unwritten = {component.name for component in holding}
            with ExitStack() as writes:  # which runs backwards, so that null flags follow their values
                for component in sorted(holding, key=lambda one: not one.name.endswith(VALID)):
                    writes.callback(self._flush_component, holding[component], component, unwritten)

    def _flush_component(self, table: Table, component: Component, unwritten: set[str]) -> None:
        try:
            if component.name not in table.names and component.name.removesuffix(VALID) in unwritten - {component.name}:
                return  # the flags would vouch for values that failed
            self._check_untouched(table, [component.name])
            if isinstance(component, FixedComponent):
                with component.explained(table.info.rows[component.name], table.check_current):
                    component.array.flush(partial(_guard, table, component))
            elif isinstance(component, VaryingComponent):
                held = component.held
                self._replace(table, component, np.array(list(held)), Packed.join(list(held.values())))
            unwritten.discard(component.name)
        finally:
            component.drop_held()
            table.catalog.forget()

    def _check_untouched(self, table: Table, names: list[str]) -> None:
        if not table.catalog.is_foreign:
            table.check_current()
            mirror.check_untouched(table.catalog, table.info, names)

    def _prepare(self, table: Table, component: Component, key: Any, value: Any) -> Callable[[], int]:
        """Check an assignment, and return the function that makes it and gives its size."""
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

    def _write_fixed(self, table: Table, component: FixedComponent, selection: Selection, block: Values) -> int:
        with self._lock:
            if self._depth and block.nbytes < _HELD_BYTES // 4:
                self._holding.setdefault(component, table)
                component.array.hold(selection, block)
                return block.nbytes
            self.flush()
        try:
            with component.explained(table.info.rows[component.name], table.check_current):
                component.array.assign(selection, block, partial(_guard, table, component))
        finally:
            component.array.reader.forget()
        return block.nbytes

    def _write_varying(self, table: Table, component: VaryingComponent, rows: Ints, packed: Packed) -> int:
        if not len(rows):
            return 0
        with self._lock:
            if self._depth:
                self._holding.setdefault(component, table)
                component.held.update(zip(rows.tolist(), _single_rows(packed), strict=True))
                component.write_held = self.flush
                self._held_row_bytes += packed.nbytes + _HELD_ROW_COST * len(rows)
                return packed.nbytes
        self._replace(table, component, rows, packed)
        return packed.nbytes

    def _replace(self, table: Table, component: VaryingComponent, rows: Ints, packed: Packed) -> None:
        """Append the values, commit their count, and only then point the rows at them."""
        name, guard = component.name, partial(_guard, table, component)
        with self._store.transaction() as transaction:
            guard()
            with transaction.appender({name: component}) as appender:
                entries = appender.add_values(name, packed)
                transaction.commit(appender.finish())
        index, length = component.arrays["index"], int(rows.max()) + 1
        selection = Selection(rows, (length, *index.row_shape))
        with component.explained(length, table.check_current):
            index.assign(selection, selection.to_block(entries), guard)
        table.catalog.forget()


def _guard(table: Table, component: Component) -> None:
    """Raise ConflictError if the rows or the component that are being written are no longer the same ones."""
    if not table.catalog.is_foreign:
        now = table.folder.current()
        if now.id != table.info.id or now.ids.get(component.name) != table.info.ids[component.name]:
            raise table.folder.changed("shrunk, overwritten or stripped of a component")


def _single_rows(packed: Packed) -> Iterator[Packed]:
    assert packed.shapes is not None
    offsets = offsets_of(packed.shapes.prod(axis=1)).tolist()
    for row, part in enumerate(map(slice, offsets, offsets[1:])):
        indices = None if packed.indices is None else packed.indices[part].copy()
        yield Packed(packed.values[part].copy(), packed.shapes[row : row + 1].copy(), indices)
