"""Keeping each zarr.json in step with info.json, for other tools. They grow after a commit and shrink before it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from chunkstore.arrays.documents import Document, document_bytes, read_document
from chunkstore.errors import ChunkstoreError, FormatError
from chunkstore.storage.base import Expect, VersionMismatchError
from chunkstore.support.threads import REMOTE_THREADS, run_all
from chunkstore.support.warn import warn
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.description import OWN, group_document
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.history.descriptions import described
from chunkstore.tables.history.state import History
from chunkstore.tables.info import ALL_PARTS, FLAT_PARTS, Info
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

    def is_array_of(self, info: Info) -> bool:
        """With a history, the file may be missing, or still be that of the folder's last component."""
        own = self.document.get("attributes", {}).get(OWN, {})
        return "shape" in self.document and (not info.history or own.get("id") == info.ids[self.name])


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
        if not info.history:  # with one, they are in info.json
            _learn_classes(catalog, info, node)
        if not node.is_array_of(info) or (length := node.document["shape"][0]) <= node.count(info):
            continue
        now = folder.current()
        if now.id == info.id and now.ids.get(node.name) == info.ids[node.name] and length > node.count(now):
            raise FormatError(
                f"{folder.storage.url(node.key)} has {length} rows, but the dataset has committed {node.count(now)}: "
                "another tool has written to it. Resize that array back, or save() the dataset to a new place."
            )


def _learn_classes(catalog: Catalog, info: Info, node: _Node) -> None:
    """Pick up classes that another writer has added. A fixed component's are in the file that was just read."""
    component = catalog.component(info, node.name)
    if not node.part:
        component.learn_classes(node.document)
    elif node.part == "index" and component.field.classes:
        component.learn_classes(catalog.read_metadata(info, node.name)[0])


def shrink(catalog: Catalog, info: Info, rows: int, fence: Fence) -> None:
    for name, component in catalog.components(info).items():
        for part in component.arrays:
            if part not in FLAT_PARTS:
                _shorten(fence, catalog.folder.key(info.paths[name], part, METADATA), rows, info.commit)


def hide(fence: Fence, commit: int, paths: Iterable[str]) -> None:
    """Shrink to no rows every array in those folders, whose shards are about to become another component's."""
    for key in [fence.folder.key(path, part, METADATA) for path in paths for part in ALL_PARTS]:
        _shorten(fence, key, 0, commit)


def _shorten(fence: Fence, key: str, rows: int, commit: int) -> None:
    def shorten(document: Document) -> Document:
        # The stamp changes the bytes even where the shape stays, which stops an earlier writer's late `grow`.
        document.setdefault("attributes", {}).setdefault(OWN, {})["stamp"] = commit
        return _with_rows(document, min(rows, document["shape"][0])) if "shape" in document else document

    with suppress(FileNotFoundError):
        fence.update(key, shorten)


def grow(catalog: Catalog, info: Info, quiet: bool = False) -> None:
    """Bring every zarr.json up to the last commit. That commit stands even if this fails."""
    folder = catalog.folder
    try:
        for _ in range(_ATTEMPTS):
            nodes = _read_nodes(catalog, info)
            now = folder.current()
            if now.lease or (now.history and now.history.pending):
                return  # the lease's holder does this next, and may be shrinking
            if now.ids == info.ids and (now.history is None) == (info.history is None):
                try:
                    updates = list(_updates(catalog, nodes, now))
                    run_all(updates, max(_threads(catalog), min(_DISK_THREADS, len(updates) // _DISK_THREADS**2)))
                    return
                except VersionMismatchError:
                    pass
            info = now
    except (OSError, ChunkstoreError) as error:
        if not quiet:
            warn_of_lag(folder, error)


def warn_of_lag(folder: Folder, error: Exception) -> None:
    warn(f"The write to {folder.url} is stored, but other Zarr tools may not see it until the next one: {error}")


def _updates(catalog: Catalog, nodes: list[_Node], info: Info) -> Iterator[partial[str]]:
    for node in nodes:
        if node.name and info.history:
            wanted = _from_layout(catalog.layout(info, node.name)[node.part], node, info, info.history)
        elif node.name:
            wanted = _with_rows(node.document, max(node.count(info), node.document["shape"][0]))
        else:
            wanted = node.document | group_document(info.attrs)
        if wanted != node.document:
            yield partial(catalog.folder.storage.put, node.key, document_bytes(wanted), expect=node.version)


def _from_layout(document: Document, node: _Node, info: Info, history: History) -> Document:
    document = described(document, history.components[node.name]) if not node.part else document
    if "shape" not in document:
        return document
    own = document["attributes"][OWN]
    if node.is_array_of(info) and (stamp := node.document["attributes"][OWN].get("stamp")) is not None:
        own = own | {"stamp": stamp}
    return _with_rows(document | {"attributes": document["attributes"] | {OWN: own}}, node.count(info))


def _with_rows(document: Document, rows: int) -> Document:
    return document | {"shape": [rows, *document["shape"][1:]]}


def _threads(catalog: Catalog) -> int:
    return REMOTE_THREADS if catalog.folder.storage.remote else 1


def _read_nodes(catalog: Catalog, info: Info, names: list[str] | None = None) -> list[_Node]:
    folder = catalog.folder

    def optional(name: str, part: str) -> _Node:
        key = folder.key(info.paths[name] if name else "", part, METADATA)
        try:
            return _Node(name, part, key, *read_document(folder.storage, key))
        except FileNotFoundError:
            return _Node(name, part, key, {}, Expect.ABSENT)

    def array(name: str, part: str) -> _Node:
        return _Node(name, part, folder.key(info.paths[name], part, METADATA), *catalog.read_metadata(info, name, part))

    components = catalog.components(info, names)
    if info.history:  # then these files are only for other tools, and each can be made anew
        reads = [partial(optional, name, part) for name in components for part in catalog.layout(info, name)]
    else:
        reads = [partial(array, name, part) for name, component in components.items() for part in component.arrays]
    return run_all([partial(optional, "", ""), *reads], _threads(catalog))
