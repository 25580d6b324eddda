"""One commit in the making."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from chunkstore.arrays.documents import Document, read_document
from chunkstore.errors import ChunkstoreError, FormatError
from chunkstore.kinds.field import Field
from chunkstore.tables import design
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.companions import folder_name, needs_of, with_companions
from chunkstore.tables.component import Component
from chunkstore.tables.description import OWN, describe
from chunkstore.tables.folder import METADATA
from chunkstore.tables.info import Info, new_id
from chunkstore.tables.table import Table
from chunkstore.writing import mirror
from chunkstore.writing.appender import Appender
from chunkstore.writing.lease import Lease
from chunkstore.writing.removal import announced, remove_component

_BLOCK_DRIFT = 4


class Transaction:
    """The lease, and the changes so far, in `info`. Nobody sees them before `commit`."""

    def __init__(self, catalog: Catalog, lease: Lease, committed: Callable[[Info], None] | None = None) -> None:
        self.catalog, self.lease, self.fence = catalog, lease, lease.fence
        self.info = lease.info
        self.is_committed = False
        self._committed = committed

    def appender(self, components: Mapping[str, Component] | None = None) -> Appender:
        return Appender(components or self.catalog.components(self.info), self.info, self.fence)

    @contextmanager
    def new_components(
        self, fields: Mapping[str, Field], extent: design.Extent, attrs: Mapping[str, Document] | None = None
    ) -> Iterator[dict[str, Component]]:
        """Add components of no rows, and their companions.

        If the block fails, their files are removed; commit only after it.
        """
        folder, components = self.catalog.folder, {}
        fields = with_companions(fields)
        grids = design.Grids(with_companions(Table(self.catalog, self.info).fields) | fields, extent)
        self.info = self.info.needing(needs_of(fields.values()))
        try:
            for name, field in fields.items():
                path, identity, info = self._free_path(name, field), new_id(), self.info
                documents = describe(name, path, identity, field, grids)
                documents[""]["attributes"] |= (attrs or {}).get(name, {})
                self.info = info.replace(
                    paths=info.paths | {name: path},
                    ids=info.ids | {name: identity},
                    rows=info.rows | {name: 0},
                    values=info.values | ({name: 0} if "values" in documents else {}),
                    block=0,
                )
                components[name] = self.catalog.build(self.info, name, documents)
                for part, document in documents.items():  # the outermost first, as `cleanup` knows a component by it
                    self.fence.put(folder.key(path, part, METADATA), document)
            yield components
        except BaseException:
            paths = [self.info.paths[name] for name in components if name in self.info.paths]
            with suppress(OSError, ChunkstoreError), announced(self.lease, paths):
                for path in paths:
                    remove_component(self.fence, path)
            raise

    def commit(self, info: Info | None = None) -> Info:
        """Commit and release the lease. The block is chosen anew only if it is unset or has become far from ideal."""
        info = info or self.info
        components = self.catalog.components(info.replace(values={}))  # readers must not learn of values too soon
        ideal = design.block_for(one.width(info.length, info.values.get(name, 0)) for name, one in components.items())
        if info.length and not ideal / _BLOCK_DRIFT <= info.block <= ideal * _BLOCK_DRIFT:
            info = info.replace(block=ideal)
        self.info = self.lease.commit(info)
        self.is_committed = True
        if self._committed:
            self._committed(self.info)
        mirror.grow(self.catalog, self.info)
        return self.info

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
