"""Moving a commit's staged chunks into place. Whoever holds the lease next does it, if the commit's writer did not."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shards.shard_file import BLANK, ShardFile, shard_bytes
from chunkstore.arrays.shards.stamp import Stamp, digest
from chunkstore.arrays.types import Shape
from chunkstore.errors import CorruptionError
from chunkstore.storage.base import Bytes, Expect, Storage, VersionMismatchError, join
from chunkstore.storage.retries import PutRetries
from chunkstore.support.threads import run_all
from chunkstore.tables.catalog import Catalog, layouts_in
from chunkstore.tables.folder import METADATA
from chunkstore.tables.history.files import SHARD_KEY, history_of, kept_key, numbers_in, read_layout, staged_key
from chunkstore.tables.history.layers import LayeredOwner
from chunkstore.tables.history.state import History
from chunkstore.tables.info import ALL_PARTS, Info
from chunkstore.writing.constants import show_constants
from chunkstore.writing.lease import Fence, Lease

_SHARDS_AT_ONCE = 4  # each may be in memory three times over


def finish(catalog: Catalog, lease: Lease, keep: bool) -> Info:
    """Finish the pending commit, and release the lease unless `keep` is set."""
    folder, fence, info = lease.folder, lease.fence, lease.info
    history = history_of(info, folder)
    copies = [task for path, old in history.pending["replaces"].items() if old for task in _copies(fence, path, old)]
    run_all(copies, _SHARDS_AT_ONCE)
    root, names = staged_key(folder, history.pending["token"]), {identity: name for name, identity in info.ids.items()}
    staged, installs = sorted(folder.storage.list(root)), []
    for key in staged:
        identity, _, inside = key[len(root) + 1 :].partition("/")
        if identity in names and (found := SHARD_KEY.fullmatch(inside)):
            owner = catalog.owner(info, names[identity], found["part"] or "")
            installs.append(partial(_install, fence, owner, numbers_in(found), history))
    run_all(installs, _SHARDS_AT_ONCE)
    fence.delete(list(_outdated_documents(catalog, info, history)))
    if history.pending.get("constants"):
        show_constants(fence, info)
    info = lease.commit(lease.info.replace(history=history.replace(pending={})), keep=keep)
    with suppress(OSError):  # `expire` and `cleanup` remove them too
        folder.storage.delete(staged)
    return info


def _copies(fence: Fence, path: str, identity: str) -> list[partial[None]]:
    """Copy the shards of a component whose folder another is about to take."""
    folder = fence.folder
    try:
        layouts = layouts_in(read_layout(folder, identity))
    except FileNotFoundError:
        fence()
        return []  # the versions that had it cannot be read anyway

    def copy(inside: str, layout: Layout) -> None:
        with suppress(FileNotFoundError, ValueError):  # then the file is not this component's, or no longer is
            live = ShardFile.read_whole(folder.storage, layout, folder.key(path, inside))
            if live.data is not None and (not live.stamp or live.stamp.component == digest(identity)):
                _create(folder.storage, kept_key(folder, identity, inside), [live.data])

    tasks, root = [], folder.key(path)
    for inside in sorted(key[len(root) + 1 :] for key in folder.storage.list(root)):
        found = SHARD_KEY.fullmatch(inside)
        if found and (layout := layouts.get(found["part"] or "")):
            tasks.append(partial(copy, inside, layout))
    return tasks


def _install(fence: Fence, owner: LayeredOwner, shard: Shape, history: History) -> None:
    """Save the chunks that a staged file replaces, and only then put the new shard."""
    storage, layout, key, version = fence.folder.storage, owner.layout, owner.live_key(shard), history.version
    is_whole, retries = owner.path in history.pending["replaces"], PutRetries(storage, key)
    staged = _read(fence, owner, shard, owner.staged_key(shard, history.pending["token"]))
    new = staged.chunks(storage)
    assert staged.stamp
    while True:
        live = None if is_whole else _read(fence, owner, shard, key)
        expect = live.version if live else _version_of(storage, key)
        fence()
        if live and live.stamp and live.stamp.since >= version:
            return
        old = live.chunks(storage) if live else {}
        if live and history.components[owner.name]["since"] < version:
            ended = (live.stamp or owner.stamp(shard, (shard[0] + 1) * layout.shard[0]))._replace(until=version)
            replaced = {entry: old.get(entry, BLANK) for entry in new}
            _create(storage, owner.kept_key(shard, version), shard_bytes(layout, replaced, ended))
        stamp: Stamp = owner.stamp(shard, staged.stamp.rows)._replace(since=version)
        chunks = {entry: stored for entry, stored in (old | new).items() if len(stored)}
        with suppress(VersionMismatchError):
            storage.put(key, shard_bytes(layout, chunks, stamp), expect=expect)
            return
        retries.refused(expect)


def _read(fence: Fence, owner: LayeredOwner, shard: Shape, key: str) -> ShardFile:
    storage = fence.folder.storage
    try:
        file = ShardFile.read_whole(storage, owner.layout, key)
        if file.stamp:
            owner.check_place(shard, file.stamp)
        elif key != owner.live_key(shard):
            raise ValueError("it has no stamp")
        return file
    except (FileNotFoundError, ValueError) as error:
        fence()
        problem = "it is missing" if isinstance(error, FileNotFoundError) else error
        raise CorruptionError(
            f"The last commit cannot be moved into place, as {storage.url(key)} cannot be read: {problem}. "
            "Restore that file from a copy."
        ) from None


def _version_of(storage: Storage, key: str) -> str | Expect:
    try:
        return storage.stat(key).version
    except FileNotFoundError:
        return Expect.ABSENT


def _create(storage: Storage, key: str, parts: Sequence[Bytes]) -> None:
    """Put a file unless it exists.

    One that does is from an earlier try, and may have had older files merged into it.
    """
    retries = PutRetries(storage, key)
    while True:
        with suppress(VersionMismatchError):
            storage.put(key, parts, expect=Expect.ABSENT)
            return
        if storage.exists(key):
            return
        retries.refused(Expect.ABSENT)


def _outdated_documents(catalog: Catalog, info: Info, history: History) -> Iterator[str]:
    """The zarr.json files to delete: of dropped components, and of arrays that their successors do not have."""
    wanted: dict[str, Sequence[str]] = {
        path: () for path, old in history.retired.items() if old["until"] == history.version
    }
    for name, path in info.paths.items():
        if path in history.pending["replaces"]:
            wanted[path] = list(catalog.layout(info, name))
    for path, parts in wanted.items():
        keys = (catalog.folder.key(join(path, part), METADATA) for part in ALL_PARTS if part not in parts)
        yield from filter(catalog.folder.storage.exists, keys)
