"""The only code that deletes. It removes what chunkstore wrote, and leaves a user's own files in the folder alone."""

import re

from chunkstore.arrays.documents import read_document
from chunkstore.errors import FormatError
from chunkstore.storage.local import TEMPORARY_PREFIX
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.description import OWN
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.info import INFO, Info
from chunkstore.tables.lease import LOCK_PREFIX

#: The folder, in a dataset, of the temporary parts that an executor's tasks write.
PARTS = ".parts"
_SHARD = re.compile(r"c/(\d+)(/\d+)*")


def is_scratch(name: str) -> bool:
    return name.startswith((TEMPORARY_PREFIX, LOCK_PREFIX)) or name == PARTS


def remove_component(folder: Folder, path: str) -> list[str]:
    """Its own zarr.json goes last, so that whatever a crash leaves is still known for a component."""
    last = folder.key(path, METADATA)
    keys = [key for key in folder.storage.list(folder.key(path)) if key != last]
    folder.storage.delete(keys)
    folder.storage.delete([last])
    return [*keys, last]


def remove_unlisted(folder: Folder, info: Info) -> list[str]:
    """Remove the components that `info` does not list, and all scratch files but its lease's lock."""
    storage, removed = folder.storage, []
    for child in sorted(storage.children(folder.path)):
        if child in info.paths.values() or child in (INFO, METADATA, LOCK_PREFIX + info.lease):
            continue
        if _is_component(folder, child):
            removed += remove_component(folder, child)
            continue
        keys = list(storage.list(folder.key(child)))
        if is_scratch(child):
            keys = keys or [folder.key(child)]
        elif not all(is_scratch(key.rpartition("/")[2]) for key in keys):
            continue
        storage.delete(keys)
        removed += keys
    return removed


def remove_uncommitted(catalog: Catalog, info: Info) -> list[str]:
    """Remove the shards that lie wholly past the counts, and temporary files among the others."""
    folder, removed = catalog.folder, []
    for name, component in catalog.components(info).items():
        root = folder.key(info.paths[name])
        for key in folder.storage.list(root):
            inside = key[len(root) + 1 :]
            part, _, rest = ("", "", inside) if "" in component.arrays else inside.partition("/")
            count = info.rows[name] if part in ("", "index") else info.values[name]
            shard = _SHARD.fullmatch(rest) if part in component.arrays else None
            if is_scratch(key.rpartition("/")[2]) or (
                shard and int(shard[1]) * component.arrays[part].shard[0] >= count
            ):
                removed.append(key)
    folder.storage.delete(removed)
    return removed


def _is_component(folder: Folder, child: str) -> bool:
    try:
        document, _ = read_document(folder.storage, folder.key(child, METADATA))
        return "kind" in document["attributes"][OWN]
    except (FileNotFoundError, FormatError, KeyError, TypeError):
        return False
