"""Storing a dataset's constants. Each is a Zarr array of one chunk, and with a history also a lasting copy."""

from collections.abc import Mapping
from contextlib import suppress

from chunkstore.arrays.documents import Document, read_document
from chunkstore.errors import FormatError
from chunkstore.tables import design
from chunkstore.tables.constants import Constant, chunk_key, kept_key, stored_bytes, zarr_document
from chunkstore.tables.description import OWN
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.info import CONSTANTS, Info
from chunkstore.writing.lease import Fence


def with_constants(fence: Fence, info: Info, constants: Mapping[str, Constant]) -> Info:
    """Store those of a new dataset, and return its `info` with them. With a history, the commit puts them in place."""
    entries: dict[str, Document] = {}
    taken = list(info.paths.values())
    for name, constant in constants.items():
        data, entry = constant.encoded()
        entries[name] = entry = {"path": design.folder_for(name, taken), **entry}
        taken.append(entry["path"])
        if info.history:
            fence.put_bytes(kept_key(fence.folder, entry), data)
        else:
            _put_in_place(fence, entry, data)
    return info.needing([CONSTANTS]).replace(constants=entries) if entries else info


def keep_constants(fence: Fence, info: Info) -> None:
    """Copy the constants of a dataset whose history begins."""
    for name, entry in info.constants.items():
        fence.put_bytes(kept_key(fence.folder, entry), stored_bytes(fence.folder, name, entry, False))


def show_constants(fence: Fence, info: Info) -> None:
    """Make the Zarr arrays that other tools see those of this version's constants."""
    folder = fence.folder
    for child in sorted(set(folder.storage.children(folder.path)).difference(info.paths.values())):
        remove_constant(fence, child)
    for name, entry in info.constants.items():
        if not folder.storage.exists(folder.key(entry["path"], METADATA)):
            _put_in_place(fence, entry, stored_bytes(folder, name, entry, True))


def remove_constant(fence: Fence, path: str) -> list[str]:
    """Remove the files of the constant in that folder, if it holds one. Its zarr.json, which tells so, goes last."""
    folder = fence.folder
    if (axes := _axes_of_constant(folder, path)) is None:
        return []
    removed = fence.delete([chunk_key(folder, path, axes)]) + fence.delete([folder.key(path, METADATA)])
    folder.storage.prune(folder.key(path))
    return removed


def _put_in_place(fence: Fence, entry: Document, data: bytes) -> None:
    fence.put(fence.folder.key(entry["path"], METADATA), zarr_document(entry))
    fence.put_bytes(chunk_key(fence.folder, entry["path"], len(entry["shape"])), data)


def _axes_of_constant(folder: Folder, path: str) -> int | None:
    with suppress(FileNotFoundError, FormatError, KeyError, TypeError):
        document, _ = read_document(folder.storage, folder.key(path, METADATA))
        if "constant" in document["attributes"][OWN]:
            return len(document["shape"])
    return None
