"""Making, overwriting and deleting whole datasets."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeAlias

from chunkstore.arrays.documents import Document, as_attrs, read_document
from chunkstore.errors import ChunkstoreError, ConflictError, FormatError
from chunkstore.kinds.field import Field
from chunkstore.storage.base import Storage
from chunkstore.support.arguments import flag
from chunkstore.support.progress import Progress, reporting
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.companions import check_no_clash, needs_of
from chunkstore.tables.constants import Constant
from chunkstore.tables.description import check_fields, describe, group_document
from chunkstore.tables.design import Extent, Grids, is_wide
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.info import INFO, Info
from chunkstore.tables.packed import Packed
from chunkstore.writing import mirror
from chunkstore.writing.appender import packed_batches
from chunkstore.writing.constants import with_constants
from chunkstore.writing.history.draft import Draft, start_history
from chunkstore.writing.lease import Lease
from chunkstore.writing.refitting import refit
from chunkstore.writing.removal import announced, is_scratch, remove_component, remove_unlisted
from chunkstore.writing.store import Store
from chunkstore.writing.transaction import Transaction
from chunkstore.writing.widening import ChangedSlab, Widening

_CLUTTER = (".DS_Store", "Thumbs.db", "lost+found")
_EVERYTHING = ["."]
_LOOKED_AT_BYTES = 64 << 20

#: Checked rows by component, and how many rows there are up to their end.
_Slab: TypeAlias = tuple[dict[str, Packed], int]


def write_table(
    storage: Storage,
    fields: Mapping[str, Field],
    batches: Iterable[Mapping[str, Any]],
    *,
    overwrite: bool = False,
    history: bool = False,
    attrs: Mapping[str, Any] | None = None,
    component_attrs: Mapping[str, Document] | None = None,
    constants: Mapping[str, Constant] | None = None,
    total: int | None = None,
    progress: Progress = False,
    unwritten_rows: int = 0,
    widening: Widening | None = None,
) -> Store:
    """Stream batches into a new dataset, in bounded memory and one commit. A failure leaves nothing behind.

    A batch's memory must not change once it has been yielded. The first is checked before anything is overwritten.
    """
    fields, folder = check_fields(fields), Folder(storage)
    check_destination(folder, overwrite)
    slabs = _packed(fields, batches, widening)
    slabs, extent = _looked_into(slabs, _LOOKED_AT_BYTES if is_wide(fields) else 0, unwritten_rows or total)
    described: dict[str, Any] = {"attrs": attrs, "component_attrs": component_attrs, "constants": constants}
    with (
        new_table(folder, fields, extent, overwrite=overwrite, history=history, **described) as transaction,
        transaction.appender() as appender,
        reporting(progress, total) as report,
    ):
        for slab, done in slabs:
            if isinstance(slab, ChangedSlab):
                refit(transaction, appender, slab.change)
            appender.add(slab)
            report(done)
            del slab  # a large row must be freed before the next is read
        appender.add_unwritten(unwritten_rows)
        transaction.info = appender.finish()
    return Store(folder, writable=True, opened=(transaction.catalog, transaction.info))


@contextmanager
def new_table(
    folder: Folder,
    fields: dict[str, Field],
    extent: Extent,
    *,
    overwrite: bool = False,
    history: bool = False,
    attrs: Mapping[str, Any] | None = None,
    component_attrs: Mapping[str, Document] | None = None,
    constants: Mapping[str, Constant] | None = None,
) -> Iterator[Transaction]:
    """Yield a transaction on a new dataset of no rows, and commit its `info` when the block ends.

    Until then info.json says that the dataset is unfinished, so nobody opens it. One that has a history stands
    meanwhile, and keeps that whatever `history` says.
    """
    extent = extent._replace(is_edited=flag("history", history))
    attrs = as_attrs(attrs or {})
    component_attrs = {name: as_attrs(given) for name, given in (component_attrs or {}).items()}
    check_no_clash(fields, needs_of(fields.values()))
    grids = Grids(fields, extent)
    for name, field in fields.items():
        describe(name, name, "", field, grids)
    check_destination(folder, overwrite)

    def accept(found: Info) -> None:
        if not (overwrite or found.unfinished):
            raise _exists(folder)
        if found.history:
            folder.check_sound(found)

    with Lease(folder, absent=Info(unfinished=True), accept=accept) as lease:
        if lease.info.history:
            mirror.check_untouched(catalog := Catalog(folder), lease.info, [])
            with Draft(catalog, lease) as draft:
                draft.clear()
                with draft.new_components(fields, extent, component_attrs):
                    yield draft
                draft.commit(with_constants(lease.fence, draft.info, constants or {}).replace(attrs=attrs))
            return
        if lease.info.removing and not overwrite:
            raise ConflictError(
                f"A writer that failed stopped while it was removing its files from {folder.url}, and could yet remove "
                "new ones. Once it has ended, pass overwrite=True or call delete()."
            )
        try:
            has_leftovers = not overwrite and lease.info.commit > 1
            with announced(lease, _EVERYTHING) if has_leftovers else nullcontext():
                _empty(lease)
            transaction = Transaction(Catalog(folder), lease)
            lease.fence.put(folder.key(METADATA), group_document(attrs))
            with transaction.new_components(fields, extent, component_attrs):
                yield transaction
            info = with_constants(lease.fence, transaction.info, constants or {})
            info = info.replace(unfinished=False, removing=[], attrs=attrs)
            transaction.commit(start_history(transaction, info) if history else info)
        except BaseException:
            with suppress(OSError, ChunkstoreError):
                if lease.info.unfinished:
                    with announced(lease, _EVERYTHING):  # this fails if the commit did land after all
                        _remove(lease)
            raise


def delete_table(folder: Folder) -> None:
    if not _holds_dataset(folder):
        if not _is_empty(folder):
            raise _not_a_dataset(folder)
        if not (leftovers := _entries(folder)):
            raise FileNotFoundError(f"There is no dataset at {folder.url}.")
        for key in leftovers:
            folder.storage.delete([inside for inside in folder.storage.list(key) if _is_ignored(inside)])
            folder.storage.prune(key)
        return
    with Lease(folder) as lease:
        _empty(lease)
        _remove(lease)


def check_destination(folder: Folder, overwrite: bool) -> None:
    """Raise unless a new dataset may be made here."""
    flag("overwrite", overwrite)
    if _holds_dataset(folder):
        if not (overwrite or folder.read_info()[0].unfinished):
            raise _exists(folder)
    elif not _is_empty(folder) and not _holds_dataset(folder):  # a rival may have begun in between
        raise _not_a_dataset(folder)


def _packed(fields: dict[str, Field], batches: Iterable[Any], widening: Widening | None) -> Iterator[_Slab]:
    done = 0
    for slab in packed_batches(fields, batches, 0, widening):
        done += next(iter(slab.values())).rows
        yield slab, done
        del slab


def _looked_into(slabs: Iterator[_Slab], most_bytes: int, total: int | None) -> tuple[Iterator[_Slab], Extent]:
    """Read ahead one slab, and more up to `most_bytes`. If that reaches the end, the dataset's size is known."""
    ahead: deque[_Slab] = deque()
    size = 0
    for slab in slabs:
        ahead.append(slab)
        if (size := size + sum(packed.nbytes for packed in slab[0].values())) >= most_bytes:
            # Each slab is released as soon as it is used.
            return itertools.chain((ahead.popleft() for _ in range(len(ahead))), slabs), Extent(total)
    if not ahead:
        return slabs, Extent(total)
    values = {name: max(1, sum(len(slab[name].values) for slab, _ in ahead if name in slab)) for name in ahead[0][0]}
    return iter(ahead), Extent(ahead[-1][1], values)


def _holds_dataset(folder: Folder) -> bool:
    try:
        document, version = read_document(folder.storage, folder.key(INFO))
    except FileNotFoundError:
        return False
    if "format" not in document or "paths" not in document:
        return False
    folder.accept(document, version)
    return True


def _is_empty(folder: Folder) -> bool:
    """Folders with no file in them do not count: a write that was cut short can leave them."""
    storage = folder.storage
    if not storage.remote and storage.exists(folder.path):
        return False
    return all(not storage.exists(key) and all(map(_is_ignored, storage.list(key))) for key in _entries(folder))


def _entries(folder: Folder) -> list[str]:
    return [folder.key(name) for name in folder.storage.children(folder.path) if not _is_ignored(name)]


def _is_ignored(key: str) -> bool:
    name = key.rpartition("/")[2]
    return is_scratch(name) or name in _CLUTTER


def _empty(lease: Lease) -> None:
    """Commit an unfinished dataset with a new id and nothing in it, then remove the old files."""
    old = lease.info
    if not old.unfinished:
        lease.commit(Info(unfinished=True), keep=True)
    for path in old.paths.values():
        remove_component(lease.fence, path)
    remove_unlisted(lease.fence, lease.info)


def _remove(lease: Lease) -> None:
    remove_unlisted(lease.fence, lease.info)
    lease.fence.delete([lease.folder.key(METADATA)])
    lease.delete_info()


def _exists(folder: Folder) -> FileExistsError:
    return FileExistsError(f'There is already a dataset at {folder.url}. Pass overwrite=True, or open it with "r+".')


class NotADatasetError(FormatError, FileExistsError):
    """Something else is where a dataset was to be made, overwritten or deleted."""


def _not_a_dataset(folder: Folder) -> NotADatasetError:
    return NotADatasetError(
        f"{folder.url} holds something that is not a chunkstore dataset, which is left as it is. "
        "Choose another place, or remove it yourself."
    )
