"""An open dataset: its current commit, and every change to its counts and components."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from chunkstore.arrays.documents import Document, as_attrs, read_document
from chunkstore.errors import FormatError, ReadOnlyError
from chunkstore.kinds.field import Field, field_needs
from chunkstore.support.threads import Lock
from chunkstore.support.warn import warn
from chunkstore.tables.catalog import Catalog, take_in
from chunkstore.tables.companions import check_no_clash, needs_of, suffixes_for
from chunkstore.tables.description import OWN, check_fields, field_from
from chunkstore.tables.design import Extent
from chunkstore.tables.folder import Folder
from chunkstore.tables.foreign import LONE_ARRAY, open_foreign, open_unlisted
from chunkstore.tables.history.descriptions import changeable_part
from chunkstore.tables.info import INFO, Info, checked_paths
from chunkstore.tables.packed import length_of
from chunkstore.tables.table import Table
from chunkstore.writing import mirror
from chunkstore.writing.appender import Batches, packed_batches, packed_slabs
from chunkstore.writing.history.draft import Draft, busy_writer
from chunkstore.writing.lease import Lease
from chunkstore.writing.transaction import Transaction

_SMALL_WRITE_BYTES = 1 << 20
_MANY_SMALL_WRITES = 64


class Store:
    """An open dataset. `table` advances only with this handle's own commits and with `refresh`.

    For a thread inside a transaction, `table` is the version being written.
    """

    def __init__(self, folder: Folder, writable: bool, opened: tuple[Catalog, Info] | None = None) -> None:
        self.folder, self.writable = folder, writable
        self._table = Table(*opened) if opened else _open(folder, Catalog(folder))
        self._gathering: dict[tuple[int, int], Draft] = {}
        self._lock = Lock()
        self._holders: set[threading.Thread] = set()
        self._small_writes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folder, self.writable and not self.gathered, (self.table.catalog, self.table.info))

    @property
    def table(self) -> Table:
        return draft.table if self._gathering and (draft := self.gathered) else self._table

    @property
    def gathered(self) -> Draft | None:
        """The draft that this thread's writes go into, if it is inside `gather_into`."""
        return self._gathering.get((os.getpid(), threading.get_ident()))

    @contextmanager
    def gather_into(self, draft: Draft) -> Iterator[None]:
        """Send this thread's writes into `draft`, for the length of a transaction."""
        thread = os.getpid(), threading.get_ident()
        self._gathering[thread], draft.is_gathering = draft, True
        try:
            yield
        finally:
            del self._gathering[thread]

    def refresh(self) -> None:
        catalog = self.table.catalog
        if catalog.viewpoint:
            return
        table = _open(self.folder, Catalog(self.folder) if catalog.is_foreign else catalog)
        for name, component in () if table.info.history else catalog.loaded_in(table.info).items():
            take_in(component, changeable_part(catalog.read_metadata(table.info, name)[0]))
        catalog.update(table.info)
        catalog.forget()
        self._table = table

    def check_writable(self) -> None:
        if not self.writable:
            if (version := self.table.pinned_version) is not None:
                raise ReadOnlyError(
                    f"This handle on {self.folder.url} is pinned to version {version}, and can only be read. "
                    'Open the dataset with mode="r+" and no version, to write to it or to restore() this one.'
                )
            raise ReadOnlyError(f'{self.folder.url} is open for reading only. Open it with mode="r+" to write.')

    def check_growable(self) -> None:
        self.check_writable()
        if self.table.catalog.is_foreign:
            raise FormatError(
                f"{self.folder.url} holds another writer's Zarr arrays: their values can be assigned, but nothing else "
                "can change. Use save() to make a chunkstore dataset of them."
            )

    def note_write(self, size: int) -> None:
        self._small_writes += size < _SMALL_WRITE_BYTES
        if self._small_writes == _MANY_SMALL_WRITES:
            self._small_writes += 1
            warn(
                "Each small write rewrites a whole shard. Put a loop of appends in `with ds.writer() as w:`, "
                "and a loop of assignments in `with ds.buffered():`."
            )

    @contextmanager
    def transaction(self, follows: bool = False) -> Iterator[Transaction]:
        """Take the lease on the newest commit, whoever made it. With `follows`, even one that overwrote the dataset."""
        self.check_growable()
        if draft := self.gathered:
            draft.flush()
            with draft.step():
                yield draft
            return
        thread = threading.current_thread()
        if thread in self._holders:
            raise busy_writer(self.folder)
        catalog, mine = self.table.catalog, self.table.info

        def accept(found: Info) -> None:
            is_related = found.id == mine.id or not set(found.ids.values()).isdisjoint(mine.ids.values())
            if follows and mine.history and found.history:
                is_related = found.history.history == mine.history.history
            if found.unfinished or not is_related:
                raise self.folder.changed("overwritten")
            self.folder.check_sound(found)  # a new commit would give the damaged file a valid checksum

        transaction = None
        try:
            with Lease(self.folder, accept=accept) as lease:
                self._holders.add(thread)
                try:
                    mirror.check_untouched(catalog, lease.info)
                    with (Draft if lease.info.history else Transaction)(catalog, lease, self._adopt) as transaction:
                        yield transaction
                finally:
                    self._holders.discard(thread)
        finally:
            if transaction and not transaction.is_committed:
                mirror.grow(catalog, lease.info, quiet=True)  # earlier writers left this to the lease's holder

    def extend(self, batches: Batches) -> None:
        size = 0
        with self.transaction() as transaction, transaction.appender() as appender:
            fields = Table(transaction.catalog, transaction.info).fields
            for slab in packed_batches(fields, batches(fields), transaction.info.length):
                appender.add(slab)
                size += sum(packed.nbytes for packed in slab.values())
            transaction.commit(appender.finish())
        self.note_write(size)

    def resize(self, rows: int) -> None:
        with self.transaction() as transaction:
            info = transaction.info
            if rows < info.length:
                transaction.commit(transaction.shrink(rows))
            else:
                with transaction.appender() as appender:
                    appender.add_unwritten(rows - info.length)
                    transaction.commit(appender.finish())

    def add(self, name: str, field: Field, values: Any = None) -> None:
        """Add a component with those values, or with none one whose rows are unwritten."""
        mine = self.table.info
        with self.transaction() as transaction:
            info = transaction.info
            if values is not None and info.history and info.id != mine.id:  # its rows may have moved
                raise self.folder.changed()
            if name in info.paths:
                raise ValueError(f"There is already a component {name!r}. Assign to it, or drop() it first.")
            check_no_clash(
                check_fields({**Table(transaction.catalog, info).fields, name: field}), {*info.needs, *field.needs}
            )
            if values is not None and (count := length_of(name, values)) != info.length:
                raise ValueError(f"The component {name!r} needs the dataset's {info.length} rows, but has {count}.")
            extent = Extent(info.length)
            with transaction.new_components({name: field}, extent) as added, transaction.appender(added) as appender:
                if values is None:
                    appender.add_unwritten(info.length)
                else:
                    for slab in packed_slabs({name: field}, {name: values}, 0):
                        appender.add(slab)
                info = appender.finish()
            transaction.commit(info)

    def drop(self, name: str) -> None:
        with self.transaction() as transaction:
            info = transaction.info
            table = Table(transaction.catalog, info)
            table.check_names([name])
            if len(table.names) == 1:
                raise ValueError(f"{name!r} is the only component. Use chunkstore.delete() to remove the dataset.")
            gone = [name, *(name + suffix for suffix in suffixes_for(info.needs) if name + suffix in info.paths)]
            kept = info.without(gone)
            if info.needs:
                kept = kept.needing(needs_of(Table(transaction.catalog, kept).fields.values()), field_needs())
            transaction.drop(kept)

    def change_attrs(self, change: Callable[[Document], object], name: str | None = None) -> None:
        """Apply `change` to the newest attributes of the dataset, or of one component."""
        with self.transaction() as transaction:
            info = transaction.info
            if name is None:
                attrs = dict(info.attrs)
                change(attrs)
                transaction.commit(info.replace(attrs=as_attrs(attrs)))
            else:
                self._change_metadata(transaction, name, partial(_with_changed_attrs, change))

    def add_classes(self, name: str, classes: Sequence[str]) -> None:
        """Append the classes that are new to a component's latest list."""
        with self.transaction() as transaction:
            self._change_metadata(transaction, name, partial(_with_classes, name, classes))

    def _change_metadata(self, transaction: Transaction, name: str, change: Callable[[Document], Document]) -> None:
        Table(transaction.catalog, transaction.info).component(name)
        transaction.change_metadata(name, change)
        transaction.commit_metadata()

    def cleanup(self) -> list[str]:
        with self.transaction() as transaction:
            return sorted(transaction.cleanup())

    def _adopt(self, info: Info) -> None:
        catalog = self._table.catalog
        catalog.forget()  # the commit may hold other writers' rows
        with self._lock:
            if info.commit > self._table.info.commit:
                catalog.update(info)
                self._table = Table(catalog, info)


def _with_classes(name: str, classes: Sequence[str], document: Document) -> Document:
    own = document["attributes"][OWN]
    try:
        field = field_from(own)
        added = field.replace(classes=classes).classes or []
        joined = field.replace(classes=list(dict.fromkeys([*(field.classes or []), *added]))).classes
    except ValueError as error:
        raise ValueError(f"Cannot add classes to {name!r}: {error}") from None
    return document | {"attributes": document["attributes"] | {OWN: own | {"classes": joined or own["classes"]}}}


def _with_changed_attrs(change: Callable[[Document], object], document: Document) -> Document:
    attrs = changeable_part(document)["attrs"]
    change(attrs)
    if OWN in attrs:
        raise ValueError(f"The attribute {OWN!r} is the library's own. Choose another name.")
    return document | {"attributes": as_attrs(attrs) | {OWN: document["attributes"][OWN]}}


def _open(folder: Folder, catalog: Catalog) -> Table:
    try:
        document, version = read_document(folder.storage, folder.key(INFO))
    except FileNotFoundError:
        return open_foreign(folder)
    except PermissionError as refusal:
        return open_unlisted(folder, refusal)
    if "paths" not in document and not isinstance(document.get("format"), int):
        return open_foreign(folder)  # somebody else's file of that name
    if "format" not in document:
        return open_foreign(folder, checked_paths(document["paths"], folder.storage.url(folder.key(INFO))))
    info, _ = folder.accept(document, version)
    if info.unfinished:
        raise FileNotFoundError(
            f"The dataset at {folder.url} is still being written, or its writer was killed. Wait, or write it again."
        )
    return Table(catalog, info)


def open_array(folder: Folder, writable: bool) -> tuple[Store, str]:
    """The store and the name of the array in `folder`: a component of the dataset around it, or a lone array."""
    around, _, last = folder.path.rpartition("/")
    parent = Folder(folder.storage, around)
    with suppress(FileNotFoundError, PermissionError):
        if last and "format" in read_document(folder.storage, parent.key(INFO))[0]:
            store = Store(parent, writable)
            for name, path in store.table.info.paths.items():
                if path == last:
                    return store, name
    table = open_foreign(folder, {last or LONE_ARRAY: folder.path})
    return Store(folder, writable, (table.catalog, table.info)), table.names[0]
