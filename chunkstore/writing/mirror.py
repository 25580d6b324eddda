"""Keeping each zarr.json in step with info.json, for other tools. They grow after a commit and shrink before it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from chunkstore.arrays.documents import Document, document_bytes, read_document
from chunkstore.errors import ChunkstoreError, FormatError
from chunkstore.storage.base import Expect, VersionMismatchError
from chunkstore.support.threads import REMOTE_THREADS, run_all
from chunkstore.support.warn import warn
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.description import OWN, group_document
from chunkstore.tables.folder import METADATA
from chunkstore.tables.info import FLAT_PARTS, Info
from chunkstore.writing.lease import Fence

_ATTEMPTS = 20
_DISK_THREADS = 8  # for many puts, each of which waits for the disk


class _Node(NamedTuple):
    """A zarr.json: the root group's, with no name, or that of one of a component's arrays."""

    name: str
    part: str
    key: str
    document: Document
    version: str | Expect

    def count(self, info: Info) -> int:
        return info.count(self.name, self.part)


def check_untouched(catalog: Catalog, info: Info, names: list[str] | None = None) -> None:
    """Raise FormatError if another tool has grown an array or consolidated the metadata."""
    nodes = _read_nodes(catalog, info, names)
    folder = catalog.folder
    if nodes[0].document.get("consolidated_metadata"):
        raise FormatError(
            f"Another tool has consolidated the metadata of {folder.url}, and a write would leave that copy stale. "
            'Remove "consolidated_metadata" from its zarr.json, or save() the dataset to a new place.'
        )
    for node in nodes[1:]:
        _learn_classes(catalog, info, node)
        length = node.document["shape"][0]
        if length <= node.count(info):
            continue
        now = folder.current()
        if now.id == info.id and now.ids.get(node.name) == info.ids[node.name] and length > node.count(now):
            raise FormatError(
                f"{folder.storage.url(node.key)} has {length} rows, but the dataset has committed {node.count(now)}: "
                "another tool has written to it. Resize that array back, or save() the dataset to a new place."
            )


def _learn_classes(catalog: Catalog, info: Info, node: _Node) -> None:
    """Another writer may have added some. A fixed component's are in the file that was read anyway."""
    component = catalog.component(info, node.name)
    if not node.part:
        component.learn_classes(node.document)
    elif node.part == "index" and component.field.classes:
        component.learn_classes(catalog.read_metadata(info, node.name)[0])


def shrink(catalog: Catalog, info: Info, rows: int, fence: Fence) -> None:
    def shorten(document: Document) -> Document:
        # The stamp changes the bytes even where the shape stays, which stops an earlier writer's late `grow`.
        document["attributes"][OWN]["stamp"] = info.commit
        return _with_rows(document, min(rows, document["shape"][0]))

    for name, component in catalog.components(info).items():
        for part in component.arrays:
            if part not in FLAT_PARTS:
                fence.update(catalog.folder.key(info.paths[name], part, METADATA), shorten)


def grow(catalog: Catalog, info: Info, quiet: bool = False) -> None:
    """Bring every zarr.json up to the last commit. That commit stands even if this fails."""
    folder = catalog.folder
    try:
        for _ in range(_ATTEMPTS):
            nodes = _read_nodes(catalog, info)
            now = folder.current()
            if now.lease:
                return  # its holder does this next, and may be shrinking
            if now.ids == info.ids:
                try:
                    updates = list(_updates(catalog, nodes, now))
                    run_all(updates, max(_threads(catalog), min(_DISK_THREADS, len(updates) // _DISK_THREADS**2)))
                    return
                except VersionMismatchError:
                    pass
            info = now
    except (OSError, ChunkstoreError) as error:
        if not quiet:
            warn(
                f"The write to {folder.url} is stored, but other Zarr tools may not see it until the next one: {error}"
            )


def _updates(catalog: Catalog, nodes: list[_Node], info: Info) -> Iterator[partial[str]]:
    for node in nodes:
        if node.name:
            wanted = _with_rows(node.document, max(node.count(info), node.document["shape"][0]))
        else:
            wanted = node.document | group_document(info.attrs)
        if wanted != node.document:
            yield partial(catalog.folder.storage.put, node.key, document_bytes(wanted), expect=node.version)


def _with_rows(document: Document, rows: int) -> Document:
    return document | {"shape": [rows, *document["shape"][1:]]}


def _threads(catalog: Catalog) -> int:
    return REMOTE_THREADS if catalog.folder.storage.remote else 1


def _read_nodes(catalog: Catalog, info: Info, names: list[str] | None = None) -> list[_Node]:
    folder = catalog.folder

    def root() -> _Node:
        try:
            return _Node("", "", folder.key(METADATA), *read_document(folder.storage, folder.key(METADATA)))
        except FileNotFoundError:
            return _Node("", "", folder.key(METADATA), {}, Expect.ABSENT)

    def array(name: str, part: str) -> _Node:
        return _Node(name, part, folder.key(info.paths[name], part, METADATA), *catalog.read_metadata(info, name, part))

    components = catalog.components(info, names)
    reads = [partial(array, name, part) for name, component in components.items() for part in component.arrays]
    return run_all([root, *reads], _threads(catalog))
