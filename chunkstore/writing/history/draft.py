"""One version in the making."""

import copy
import datetime
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.documents import Document
from chunkstore.errors import ChunkstoreError, ConflictError
from chunkstore.kinds.field import Field
from chunkstore.support.threads import run_all
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.component import Component
from chunkstore.tables.description import OWN
from chunkstore.tables.folder import Folder
from chunkstore.tables.history.descriptions import changeable_part, described
from chunkstore.tables.history.files import (
    history_of,
    layout_key,
    read_version,
    record_key,
    staged_key,
    threads_for,
)
from chunkstore.tables.history.staging import StagingWriter
from chunkstore.tables.history.state import NEED, History
from chunkstore.tables.history.viewpoints import Uncommitted
from chunkstore.tables.info import FLAT_PARTS, Info, new_id
from chunkstore.tables.table import Table
from chunkstore.writing import mirror
from chunkstore.writing.constants import keep_constants
from chunkstore.writing.history.expiry import KeptVersions
from chunkstore.writing.history.finishing import finish
from chunkstore.writing.history.folders import Folders
from chunkstore.writing.lease import Lease
from chunkstore.writing.removal import PARTS, announced, remove_component, remove_unlisted, stop_sign
from chunkstore.writing.transaction import Transaction


def start_history(transaction: Transaction, info: Info) -> Info:
    """Copy each component's metadata, and return `info` as version 0, ready to commit."""
    catalog, fence = transaction.catalog, transaction.fence

    def copied(name: str) -> Document:
        documents = catalog.layout(info, name)
        fence.put(layout_key(fence.folder, info.ids[name]), documents)
        return {"since": 0, **changeable_part(documents[""])}

    found = run_all([partial(copied, name) for name in info.paths], threads_for(fence.folder))
    keep_constants(fence, info)
    history = History(new_id(), time=_now(), writer=fence.token, components=dict(zip(info.paths, found, strict=True)))
    return info.needing([NEED]).replace(history=history)


def busy_writer(folder: Folder) -> ConflictError:
    return ConflictError(f"A writer() on {folder.url} has uncommitted rows. Call its commit() first.")


class Draft(Transaction):
    """A version being written, which its `catalog` reads and writes.

    `commit` publishes it, except while it `is_gathering` the calls of a transaction.
    """

    def __init__(self, catalog: Catalog, lease: Lease, committed: Callable[[Info], None] | None = None) -> None:
        if history_of(lease.info, lease.folder).pending:
            finish(catalog, lease, keep=True)
        self.base, self.version = lease.info, history_of(lease.info, lease.folder).version + 1
        self._folders, self._viewpoint = Folders(lease.folder, self.base), Uncommitted(self.base)
        super().__init__(catalog.tied_to(self._viewpoint), lease, committed)
        #: The rows as of the last call that succeeded.
        self.table = Table(self.catalog, self.info)
        self.is_gathering = self._is_busy = False
        self.message = ""
        #: Writes out the assignments that are being held for it.
        self.flush: Callable[[], None] = lambda: None
        self._new_ids: list[str] = []
        self._failure: BaseException | None = None
        self._is_wanted = self._may_have_landed = self._has_stopped_tasks = False

    @property
    def info(self) -> Info:
        return self._viewpoint.info

    @info.setter
    def info(self, info: Info) -> None:
        if self._viewpoint.applies and (history := info.history):
            components = {name: history.components[name] for name in info.paths if name in history.components}
            pending = {"token": self.fence.token, "replaces": self._folders.replaces}
            info = info.replace(history=history.replace(components=components, pending=pending))
        self._viewpoint.info = info

    @property
    def history(self) -> History:
        return history_of(self.info, self.lease.folder)

    def __exit__(self, *exception: object) -> None:
        if self.is_committed:
            return
        self._viewpoint.is_dropped = True
        self.catalog.forget()
        with suppress(OSError, ChunkstoreError):
            if not self._may_have_landed:
                self._remove_unused(self.base)
                if self._viewpoint.staged or self._folders.replaces:
                    storage = self.lease.folder.storage
                    storage.delete(list(storage.list(staged_key(self.lease.folder, self.fence.token))))
            if self._has_stopped_tasks:
                self.remove_parts()
                self.lease.commit(self.lease.info.replace(removing=self.base.removing))

    @contextmanager
    def step(self) -> Iterator[None]:
        """One call inside a transaction. If it fails before it has changed a row, the transaction can go on."""
        self.check_ready()
        edits, self._is_busy = self._viewpoint.edits, True
        try:
            yield
        except BaseException as error:
            if self._viewpoint.edits != edits:
                self.fail(error)
            raise
        finally:
            self.info, self._is_busy = self.table.info, False
            self.catalog.forget()

    def check_ready(self) -> None:
        """Raise unless another call can begin."""
        self._check_sound()
        if self._is_busy:
            raise busy_writer(self.lease.folder)

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or error

    def commit(self, info: Info | None = None) -> Info:
        self.info = self._with_block(info or self.info)
        self.table = Table(self.catalog, self.info)
        if not self.is_gathering:
            self.publish()
        return self.info

    def commit_metadata(self) -> None:
        self.commit()

    def note(self, message: str) -> None:
        """Make a version even if nothing changes, with that message unless this is part of a transaction."""
        self.message, self._is_wanted = self.message if self.is_gathering else message, True

    def publish(self) -> None:
        """Make the next version, unless nothing has changed, and release the lease."""
        self.check_ready()
        self._remove_unused(self.info)
        is_changed = self._viewpoint.staged or self.info.contents() != self.base.contents()
        info = self._put_next() if is_changed or self._is_wanted else self.lease.commit(None)
        self.is_committed = self._viewpoint.is_committed = True
        self.info = info
        self.catalog.forget()
        try:
            if self.history.pending:
                self.info = finish(self.catalog, self.lease, keep=False)
        except ConflictError:
            pass  # the lease's new holder finishes it
        except (OSError, ChunkstoreError) as error:
            mirror.warn_of_lag(self.lease.folder, error)
        finally:
            if self._committed:
                self._committed(self.info)
        if not self.history.pending:
            mirror.grow(self.catalog, self.info)

    def clear(self) -> None:
        """Begin a dataset with a new id and no components, in the same history."""
        self.info = Info(commit=self.info.commit, needs=[NEED], history=self.history)

    def shrink(self, rows: int) -> Info:
        cuts = [
            partial(writer.cut, shard, range(rows, self.info.length), self.fence)
            for _, array, writer in self.row_arrays()
            for shard in array.shards(rows, self.info.length)
        ]
        run_all(cuts, threads_for(self.lease.folder))
        return self.info.shrunk(rows)

    def drop(self, kept: Info) -> None:
        self.commit(kept)

    def discard(self, paths: list[str]) -> None:
        """Delete nothing yet: kept versions may use these folders. Files that are only this draft's go when it ends."""

    def change_metadata(self, name: str, change: Callable[[Document], Document]) -> None:
        layout, entry = self.catalog.layout(self.info, name), self.history.components[name]
        document = change(copy.deepcopy(described(layout[""], entry)))
        if entry["since"] == self.version:  # all of it may change until it is committed
            layout[""] = document
            self.fence.put(layout_key(self.lease.folder, self.info.ids[name]), layout)
        self.describe({name: changeable_part(document)})

    def describe(self, changes: dict[str, Document]) -> None:
        """Set the attributes and classes of some components."""
        old = self.history.components
        new = {name: old.get(name, {}) | change for name, change in changes.items()}
        self.info = self.info.replace(history=self.history.replace(components=old | new))
        self.catalog.update(self.info)

    def table_of(self, info: Info) -> Table:
        return Table(self.catalog.tied_to(Uncommitted(info)), info)

    def cleanup(self) -> list[str]:
        if self.is_gathering:
            raise ValueError("cleanup() makes no version, and so cannot be part of a transaction. Call it afterwards.")
        history = history_of(self.base, self.lease.folder)
        kept = KeptVersions(self.catalog, self.fence, self.base)
        removed = kept.remove_past() + kept.remove_live()
        used = {path: old for path, old in history.retired.items() if history.keeps_any(old["since"], old["until"])}
        info = self.lease.info.replace(history=history.replace(retired=used), removing=[])
        removed += remove_unlisted(self.fence, info)
        self.commit_in_place(info)
        return removed

    def commit_in_place(self, info: Info) -> None:
        """Commit a change that makes no version, such as a tag, and release the lease."""
        self.lease.commit(info)
        self.is_committed = self._viewpoint.is_committed = True
        mirror.grow(self.catalog, self.lease.info)

    def stop_tasks(self) -> None:
        """Stop a job's tasks.

        The id must stay for readers, so the signal is a note that the job's parts are being removed.
        """
        info, self._has_stopped_tasks = self.lease.info, True
        self.lease.commit(info.replace(removing=[*info.removing, stop_sign(self.fence.token)]), keep=True)

    def remove_parts(self) -> None:
        folder = self.lease.folder
        self.fence.delete(list(folder.storage.list(folder.key(PARTS))))

    def row_arrays(self) -> Iterator[tuple[str, ChunkedArray, StagingWriter]]:
        """Each array that has a row for each of the dataset's, with its component's name and its writer."""
        for name, component in self.catalog.components(self.info).items():
            for part, array in component.arrays.items():
                assert isinstance(array.writer, StagingWriter)
                if part not in FLAT_PARTS:
                    yield name, array, array.writer

    def include_copy(self, name: str, documents: dict[str, Document]) -> Component:
        """Add a component of no rows that is laid out as these documents say, and all of whose shards are staged."""
        path, identity, documents = (
            self._folders.choose(name, self.info, is_staged=True),
            new_id(),
            copy.deepcopy(documents),
        )
        for document in documents.values():
            document["attributes"][OWN]["id"] = identity
        return self._include(name, path, documents)

    def _free_path(self, name: str, field: Field) -> str:
        return self._folders.choose(name, self.info.replace(removing=self.lease.info.removing))

    def _put_documents(self, name: str, documents: dict[str, Document]) -> None:
        """Other tools learn of the component only once it is committed."""
        identity = self.info.ids[name]
        self._folders.avoid_clashes(self.info.paths[name], documents)
        self._new_ids.append(identity)
        self.catalog.layouts[identity] = documents
        self.describe({name: {"since": self.version, **changeable_part(documents[""])}})
        self.fence.put(layout_key(self.lease.folder, identity), documents)

    def _remove_failed(self, paths: list[str]) -> None:
        self.discard(paths)

    def _remove_unused(self, info: Info) -> None:
        """Remove the files of the components that this draft has made, and that `info` does not have."""
        if paths := self._folders.unused(info):
            with announced(self.lease, paths):
                for path in paths:
                    remove_component(self.fence, path)
        unused = set(self._new_ids).difference(info.ids.values())
        self.fence.delete([layout_key(self.lease.folder, identity) for identity in sorted(unused)])

    def _put_next(self) -> Info:
        folder, token = self.lease.folder, self.fence.token
        retired, replaces = self._folders.after(self.info, self.version)
        is_pending = self._viewpoint.staged or replaces or any(old["until"] == self.version for old in retired.values())
        pending: Document = {"token": token, "replaces": replaces}
        if self.info.constants != self.base.constants:
            is_pending, pending["constants"] = True, True
        history = self.history.replace(
            version=self.version,
            time=_now(),
            message=self.message,
            writer=token,
            retired=retired,
            pending=pending if is_pending else {},
        )
        info = self.info.replace(history=history, removing=self.lease.info.removing)
        mirror.hide(self.fence, self.base.commit, replaces)
        if info.length < self.base.length:
            staying = self.base.without([name for name, one in self.base.ids.items() if info.ids.get(name) != one])
            mirror.shrink(self.catalog, staying, info.length, self.fence)
        while self.catalog.lost_layouts:
            identity = self.catalog.lost_layouts.pop()
            self.fence.put(layout_key(folder, identity), self.catalog.layouts[identity])
        self.fence.put(record_key(folder, self.version - 1), self.base.replace(lease="").to_document())
        self._may_have_landed = True
        try:
            return self.lease.commit(info, keep=bool(is_pending))
        except ConflictError:  # its reply may have been lost, and the lease taken over since
            now = folder.current()
            if not (now.history and now.history.history == history.history and now.history.version >= self.version):
                raise
            if not now.history.is_kept(self.version):
                raise self.lease.in_doubt() from None
            landed = read_version(folder, now, self.version)
            if history_of(landed, folder).writer != token:
                raise
            return landed

    def _check_sound(self) -> None:
        if self._failure:
            raise ValueError(
                "A write in this transaction failed part of the way, so none of it can be committed. Start it again."
            ) from self._failure


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
