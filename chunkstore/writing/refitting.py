"""Converting the rows that a new dataset has so far, when its inferred Fields are widened."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.columns.nulls import each_row
from chunkstore.kinds.base import Packed
from chunkstore.kinds.field import Field, field_needs
from chunkstore.tables.companions import VALID, check_no_clash, companions_of, needs_of
from chunkstore.tables.description import OWN
from chunkstore.tables.design import Extent
from chunkstore.tables.table import Table
from chunkstore.writing.appender import Appender, packed_slabs
from chunkstore.writing.transaction import Transaction
from chunkstore.writing.widening import Change


def refit(transaction: Transaction, appender: Appender, change: Change) -> None:
    """A first null only adds flags. Rows are written again only where their type changes."""
    check_no_clash(change.new, needs_of(change.new.values()))
    for name, old in change.old.items():
        if name in change.blank and change.new.get(name) != old:
            _remove(transaction, appender, [name, *companions_of(name, old)])
    for name, field in change.new.items():
        if name not in transaction.info.paths:
            appender.add_unwritten(change.rows, _added(transaction, appender, {name: field}))
        elif field.type_name != change.old[name].type_name:
            _rewrite(transaction, appender, name, field)
        elif field.nullable != change.old[name].nullable:
            _make_nullable(transaction, appender, name, change.rows)
    info = transaction.info.needing(needs_of(change.new.values()), instead_of=field_needs())
    order = dict.fromkeys([*change.new, *info.paths])
    transaction.info = appender.info = info.replace(paths={name: info.paths[name] for name in order})


def _added(transaction: Transaction, appender: Appender, fields: Mapping[str, Field]) -> list[str]:
    with transaction.new_components(fields, Extent()) as components:
        appender.include(components, transaction.info)
    return list(components)


def _remove(transaction: Transaction, appender: Appender, names: list[str]) -> None:
    appender.exclude(names)
    transaction.discard([transaction.info.paths[name] for name in names])
    transaction.info = transaction.info.without(names)


def _make_nullable(transaction: Transaction, appender: Appender, name: str, rows: int) -> None:
    def marked(document: Document) -> Document:
        document["attributes"][OWN]["nullable"] = True
        return document

    component = transaction.catalog.component(transaction.info, name)
    transaction.change_metadata(name, marked)
    component.field = component.field.replace(nullable=True)
    transaction.info = transaction.info.needing(component.field.needs)
    _added(transaction, appender, {name + VALID: companions_of(name, component.field)[name + VALID]})
    for start in range(0, rows, 1 << 24):
        appender.add({name + VALID: Packed(np.ones(min(1 << 24, rows - start), bool))})


def _rewrite(transaction: Transaction, appender: Appender, name: str, field: Field) -> None:
    info = appender.finish()
    old = transaction.table_of(info)
    names = [name, *companions_of(name, old.fields[name])]
    appender.exclude(names)
    _added(transaction, appender, {name: field})  # in new folders, since the old ones are still in use
    for first, rows in _batches(old, name):
        for slab in packed_slabs({name: field}, {name: rows}, first):
            appender.add(slab)
    transaction.discard([info.paths[one] for one in names])


def _batches(table: Table, name: str) -> Iterator[tuple[int, list[Any]]]:
    return ((int(rows[0]), list(each_row(table.read(rows, [name])[name]))) for rows in table.parts())
