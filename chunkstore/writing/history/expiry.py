"""Freeing what no kept version uses."""

from collections import defaultdict
from functools import partial

from chunkstore.arrays.shards.shard_file import ShardFile, overlaid_chunks, shard_bytes
from chunkstore.arrays.types import Shape
from chunkstore.storage.base import VersionMismatchError
from chunkstore.storage.retries import PutRetries
from chunkstore.support.threads import run_all
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.constants import kept_key
from chunkstore.tables.folder import METADATA
from chunkstore.tables.history.files import (
    HISTORY,
    LAYOUT,
    SHARD_KEY,
    history_of,
    numbers_in,
    own_keys,
    read_versions,
)
from chunkstore.tables.history.layers import LayeredOwner
from chunkstore.tables.info import ALL_PARTS, Info
from chunkstore.writing.lease import Fence
from chunkstore.writing.removal import is_scratch

_CHAINS_AT_ONCE = 4


class KeptVersions:
    """The files that the versions in `info` still need. The caller holds the lease, and no commit is pending."""

    def __init__(self, catalog: Catalog, fence: Fence, info: Info) -> None:
        self._catalog, self._fence, self._folder = catalog, fence, fence.folder
        self._info, self._history = info, history_of(info, fence.folder)
        #: By a component's id: its name, and each kept version that has it, by number.
        self._users: dict[str, tuple[str, dict[int, Info]]] = {}
        self._constants: set[str] = set()
        for kept in read_versions(self._folder, info, self._history.kept()):
            self._constants |= {kept_key(self._folder, entry) for entry in kept.constants.values()}
            for name, identity in kept.ids.items():
                self._users.setdefault(identity, (name, {}))[1][history_of(kept, self._folder).version] = kept

    def remove_past(self) -> list[str]:
        """Merge and delete unneeded files in `.history`.

        They are never needed again, so a delayed delete does no harm.
        """
        root, unused = self._folder.key(HISTORY), []
        chains: dict[tuple[str, str, Shape], list[str]] = defaultdict(list)
        for key in own_keys(self._folder):
            first, _, inside = key[len(root) + 1 :].partition("/")
            if first == "versions" and not is_scratch(inside):
                number = int(inside.removesuffix(".json"))
                unused += [key] * (number < self._history.version and not self._history.is_kept(number))
            elif first in self._users and (found := SHARD_KEY.fullmatch(inside)):
                part = found["part"] or ""
                chains[first, part, numbers_in(found)[: len(self._owner(first, part).layout.shard)]].append(key)
            elif key not in self._constants and not (first in self._users and inside == LAYOUT):
                unused.append(key)
        thinned = run_all([partial(self._thin, *chain, keys) for chain, keys in chains.items()], _CHAINS_AT_ONCE)
        return self._fence.delete(sorted(unused + [key for keys in thinned for key in keys]))

    def remove_live(self) -> list[str]:
        """Delete unused files in components' folders.

        Here a delayed delete could lose a shard that was appended since.
        """
        holders = {path: old["id"] for path, old in self._history.retired.items()}
        holders |= {path: self._info.ids[name] for name, path in self._info.paths.items()}
        unused = []
        for path, identity in holders.items():
            root = self._folder.key(path)
            keys = self._folder.storage.list(root)
            unused += [key for key in keys if self._is_unused(identity, key[len(root) + 1 :], path)]
        return self._fence.delete(unused)

    def _is_unused(self, identity: str, inside: str, path: str) -> bool:
        folder, _, last = inside.rpartition("/")
        parts = self._parts(identity)
        if last == METADATA and folder in ALL_PARTS:
            return path in self._history.retired or folder not in parts
        if not (found := SHARD_KEY.fullmatch(inside)):
            return is_scratch(last)
        part, shard = found["part"] or "", numbers_in(found)
        if part not in parts or "shape" not in parts[part]:
            return True
        owner = self._owner(identity, part)
        is_named_so = len(shard) == len(owner.layout.shard) and owner.inside(shard) == inside
        return not (is_named_so and self._readers(owner, shard))

    def _parts(self, identity: str) -> dict[str, dict[str, object]]:
        name, versions = self._users.get(identity, ("", {}))
        return self._catalog.layout(versions[max(versions)], name) if versions else {}

    def _owner(self, identity: str, part: str) -> LayeredOwner:
        name, versions = self._users[identity]
        return self._catalog.owner(versions[max(versions)], name, part)

    def _readers(self, owner: LayeredOwner, shard: Shape) -> list[int]:
        """The kept versions that have rows in a shard, in rising order."""
        first, versions = shard[0] * owner.layout.shard[0], self._users[owner.identity][1]
        return [number for number, info in versions.items() if info.count(owner.name, owner.part) > first]

    def _thin(self, identity: str, part: str, shard: Shape, keys: list[str]) -> list[str]:
        """Merge one shard's chain of files, and return those that are no longer reachable."""
        owner = self._owner(identity, part)
        retries = PutRetries(self._folder.storage, owner.kept_key(shard))
        while readers := self._readers(owner, shard):
            try:
                needed = self._fold(owner, shard, readers)
            except VersionMismatchError as error:
                self._fence()
                retries.refused(str(error))
            except (FileNotFoundError, ValueError):
                return []  # keep the rest of a damaged chain, which works again once its broken file is restored
            else:
                return [key for key in keys if key not in needed]
        return keys

    def _fold(self, owner: LayeredOwner, shard: Shape, readers: list[int]) -> set[str]:
        """Merge each run of files that no kept version reads into the next one read, under the run's first name."""
        storage, needed = self._folder.storage, {owner.kept_key(shard)}
        stamp = owner.newest(shard, history_of(self._users[owner.identity][1][readers[0]], self._folder)).stamp
        run: list[ShardFile] = []
        while stamp and stamp.since > readers[0]:
            run.append(owner.replaced_by(shard, stamp.since))
            stamp = run[-1].stamp
            if stamp and any(stamp.since <= version < stamp.until for version in readers):
                if len(run) > 1:
                    chunks = overlaid_chunks(storage, run, {entry for file in run for entry in file.entries})
                    self._fence()
                    storage.put(run[0].key, shard_bytes(owner.layout, chunks, stamp), expect=run[0].version)
                needed.add(run[0].key)
                run = []
        return needed
