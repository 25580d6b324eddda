"""One commit in the making."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Self

from chunkstore.arrays.documents import Document, read_document
from chunkstore.errors import ChunkstoreError, ConflictError, FormatError
from chunkstore.kinds.field import Field
from chunkstore.tables import design
from chunkstore.tables.catalog import Catalog, take_in
from chunkstore.tables.companions import folder_name, needs_of, with_companions
from chunkstore.tables.component import Component
from chunkstore.tables.description import OWN, describe
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.history.descriptions import changeable_part
from chunkstore.tables.info import Info, new_id
from chunkstore.tables.table import Table
from chunkstore.writing import mirror
from chunkstore.writing.appender import Appender
from chunkstore.writing.lease import Lease
from chunkstore.writing.removal import announced, remove_component, remove_uncommitted, remove_unlisted

_BLOCK_DRIFT = 4


class Transaction:
    """The lease, and the changes so far, in `info`. Nobody sees them before `commit`."""

    def __init__(self, catalog: Catalog, lease: Lease, committed: Callable[[Info], None] | None = None) -> None:
        self.catalog, self.lease, self.fence = catalog, lease, lease.fence
        self.info = lease.info
        self.is_committed = False
        self._committed = committed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """End the transaction. Uncommitted rows lie past the counts, where they do no harm."""

    def appender(self, components: Mapping[str, Component] | None = None) -> Appender:
        return Appender(components or self.catalog.components(self.info), self.info, self.fence)

    @contextmanager
    def new_components(
        self, fields: Mapping[str, Field], extent: design.Extent, attrs: Mapping[str, Document] | None = None
    ) -> Iterator[dict[str, Component]]:
        """Add components of no rows, and their companions.

        If the block fails, their files are removed; commit only after it.
        """
        components: dict[str, Component] = {}
        begun: list[str] = []
        extent = extent._replace(is_edited=True) if self.info.history else extent
        fields = with_companions(fields)
        grids = design.Grids(with_companions(Table(self.catalog, self.info).fields) | fields, extent)
        self.info = self.info.needing(needs_of(fields.values()))
        try:
            for name, field in fields.items():
                path = self._free_path(name, field)
                documents = describe(name, path, new_id(), field, grids)
                documents[""]["attributes"] |= (attrs or {}).get(name, {})
                begun.append(name)
                components[name] = self._include(name, path, documents)
            yield components
        except BaseException:
            self._remove_failed([self.info.paths[name] for name in begun if name in self.info.paths])
            raise

    def commit(self, info: Info | None = None) -> Info:
        """Commit and release the lease."""
        self.info = self.lease.commit(self._with_block(info or self.info))
        self.is_committed = True
        if self._committed:
            self._committed(self.info)
        mirror.grow(self.catalog, self.info)
        return self.info

    def shrink(self, rows: int) -> Info:
        """Return the info to commit."""
        mirror.shrink(self.catalog, self.info, rows, self.fence)
        return self.info.shrunk(rows)

    def drop(self, kept: Info) -> None:
        """Commit `kept`, which lacks some components."""
        gone = [path for name, path in self.info.paths.items() if name not in kept.paths]
        # The lease is kept while the files go, so that nobody adds a component of this name meanwhile.
        after = self.lease.commit(kept, keep=True)
        if self._committed:
            self._committed(after)
        with suppress(ConflictError):  # the drop stands even if the lease is lost, and `cleanup` ends it
            self.discard(gone)
            self.commit(after)

    def discard(self, paths: list[str]) -> None:
        """Remove the folders of components that no commit has, or will have."""
        for path in paths:
            remove_component(self.fence, path)

    def change_metadata(self, name: str, change: Callable[[Document], Document]) -> None:
        """Change a component's outermost zarr.json."""
        document = self.fence.update(self.catalog.folder.key(self.info.paths[name], METADATA), change)
        take_in(self.catalog.component(self.info, name), changeable_part(document))

    def commit_metadata(self) -> None:
        with suppress(ConflictError):  # its put stored the change, whatever becomes of the lease
            self.commit()

    def table_of(self, info: Info) -> Table:
        """The rows that have been written so far, which `info` counts."""
        return Table(Catalog(_WritersFolder(self.catalog.folder, info)), info)

    def cleanup(self) -> list[str]:
        """Remove leftovers, commit, and return their keys."""
        removed = remove_unlisted(self.fence, self.info) + remove_uncommitted(self.fence, self.catalog, self.info)
        self.commit(self.info.replace(removing=[]))
        return removed

    def stop_tasks(self) -> None:
        """Keep the lease, and have the fence of every task of a job fail."""
        self.lease.commit(self.lease.info.replace(id=new_id()), keep=True)

    def remove_parts(self) -> None:
        """Remove the temporary files of a job that has ended well."""
        remove_unlisted(self.fence, self.info)

    def _with_block(self, info: Info) -> Info:
        """The block is chosen anew only if it is unset or has become far from ideal."""
        components = self.catalog.components(info.replace(values={}))  # readers must not learn of values too soon
        ideal = design.block_for(one.width(info.length, info.values.get(name, 0)) for name, one in components.items())
        is_near = ideal / _BLOCK_DRIFT <= info.block <= ideal * _BLOCK_DRIFT
        return info if is_near or not info.length else info.replace(block=ideal)

    def _include(self, name: str, path: str, documents: dict[str, Document]) -> Component:
        info = self.info
        self.info = info.replace(
            paths=info.paths | {name: path},
            ids=info.ids | {name: documents[""]["attributes"][OWN]["id"]},
            rows=info.rows | {name: 0},
            values=info.values | ({name: 0} if "values" in documents else {}),
            block=0,
        )
        self._put_documents(name, documents)
        return self.catalog.build(self.info, name, documents)

    def _put_documents(self, name: str, documents: dict[str, Document]) -> None:
        for part, document in documents.items():  # the outermost first, as `cleanup` knows a component by it
            self.fence.put(self.catalog.folder.key(self.info.paths[name], part, METADATA), document)

    def _remove_failed(self, paths: list[str]) -> None:
        with suppress(OSError, ChunkstoreError), announced(self.lease, paths):
            self.discard(paths)

    def _free_path(self, name: str, field: Field) -> str:
        """A folder that is empty, or holds only what a killed writer left of a component with the same file names."""
        folder, taken = self.catalog.folder, [*self.info.paths.values(), *self.info.removing]
        while True:
            path = design.folder_for(folder_name(name, self.info.needs), taken)
            try:
                own = read_document(folder.storage, folder.key(path, METADATA))[0]["attributes"][OWN]
                if (own["kind"], len(own["shape"])) == (field.kind, len(field.shape)):
                    return path
            except (FileNotFoundError, FormatError, KeyError, TypeError):
                inside = (child for child in folder.storage.children(folder.key(path)) if not child.startswith("."))
                if not any(inside) and not folder.storage.exists(folder.key(path)):
                    return path
            taken.append(path)


class _WritersFolder(Folder):
    """A folder as its writer knows it."""

    def __init__(self, folder: Folder, info: Info) -> None:
        super().__init__(folder.storage.with_cache(False), folder.path, folder.timeout)
        self._seen = self._own = info, ""

    def read_info(self) -> tuple[Info, str]:
        return self._own
