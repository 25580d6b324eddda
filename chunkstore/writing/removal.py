"""The only code that deletes. It removes what chunkstore wrote, and leaves a user's own files in the folder alone."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from chunkstore.arrays.documents import read_document
from chunkstore.errors import ChunkstoreError, FormatError
from chunkstore.storage.local import TEMPORARY_PREFIX
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.description import OWN
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.history.files import HISTORY, SHARD_KEY, own_keys
from chunkstore.tables.info import INFO, Info
from chunkstore.writing.constants import remove_constant
from chunkstore.writing.lease import LOCK_PREFIX, Fence, Lease

#: The folder, in a dataset, of the temporary parts that an executor's tasks write.
PARTS = ".parts"
_SHARD = re.compile(r"c/(\d+)(/\d+)*")
# The files that a writer which has lost its lease may still put in a removed component's folder.
_STRAY = re.compile(rf"{SHARD_KEY.pattern}|(index|values|indices)/zarr\.json")


def is_scratch(name: str) -> bool:
    return name.startswith((TEMPORARY_PREFIX, LOCK_PREFIX)) or name == PARTS


def stop_sign(token: str) -> str:
    """The entry in `removing` that stops the tasks of the job with that lease."""
    return f"{PARTS}/{token}"


@contextmanager
def announced(lease: Lease, paths: list[str]) -> Iterator[None]:
    """Record in info.json that these folders are being emptied, in case the remover stalls and loses its lease.

    No store has conditional deletes. So a writer that takes the lease over sees the record, and avoids those folders.
    """
    earlier = lease.info.removing
    try:
        lease.commit(lease.info.replace(removing=[*earlier, *paths]), keep=True)
    except OSError as error:
        # on a full disk, go on without the record: only the removal can free space
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
    try:
        yield
    finally:
        with suppress(OSError, ChunkstoreError):
            if lease.is_held and lease.info.removing != earlier:
                lease.commit(lease.info.replace(removing=earlier), keep=True)


def remove_component(fence: Fence, path: str) -> list[str]:
    """Its own zarr.json goes last, so that whatever a crash leaves is still known for a component."""
    folder = fence.folder
    last = folder.key(path, METADATA)
    removed = fence.delete([key for key in folder.storage.list(folder.key(path)) if key != last]) + fence.delete([last])
    folder.storage.prune(folder.key(path))
    return removed


def remove_unlisted(fence: Fence, info: Info) -> list[str]:
    """Remove the components that `info` does not list, and all scratch files but the locks of live writers."""
    folder, storage, removed = fence.folder, fence.folder.storage, []
    listed = {INFO, METADATA, *info.paths.values(), *([HISTORY, *info.history.retired] if info.history else ())}
    listed |= {entry["path"] for entry in info.constants.values()}
    for child in sorted(storage.children(folder.path)):
        key = folder.key(child)
        if child in listed:
            continue
        if child.startswith(LOCK_PREFIX) and storage.is_held(key):
            continue
        if child == HISTORY:
            removed += fence.delete(own_keys(folder))
            storage.prune(key)
        elif is_component(folder, child):
            removed += remove_component(fence, child)
        elif is_scratch(child) and child != PARTS:
            removed += fence.delete([key])
        else:
            removed += remove_constant(fence, child)
            keys = list(storage.list(key))
            if child == PARTS or all(is_stray(inside[len(key) + 1 :]) for inside in keys):
                removed += fence.delete(keys)
    return removed


def remove_uncommitted(fence: Fence, catalog: Catalog, info: Info) -> list[str]:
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
    return fence.delete(removed)


def is_stray(inside: str) -> bool:
    return is_scratch(inside.rpartition("/")[2]) or bool(_STRAY.fullmatch(inside))


def is_component(folder: Folder, child: str) -> bool:
    try:
        document, _ = read_document(folder.storage, folder.key(child, METADATA))
        return "kind" in document["attributes"][OWN]
    except (FileNotFoundError, FormatError, KeyError, TypeError):
        return False
