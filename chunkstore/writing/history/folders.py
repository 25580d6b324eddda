"""Choosing folders for a draft's new components, and tracking which still hold the shards of dropped ones."""

from chunkstore.arrays.documents import Document
from chunkstore.tables import design
from chunkstore.tables.companions import folder_name
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.history.files import history_of
from chunkstore.tables.info import Info
from chunkstore.writing.removal import is_component, is_stray


class Folders:
    """A new component takes the folder of its name even from an old one, so that other tools find it by that name."""

    def __init__(self, folder: Folder, base: Info) -> None:
        self._folder, self._history = folder, history_of(base, folder)
        #: By folder, the component whose shards lie there: its id, and the versions that have it.
        self._holders = self._history.retired | {
            path: {
                "id": base.ids[name],
                "since": self._history.components[name]["since"],
                "until": self._history.version + 1,
            }
            for name, path in base.paths.items()
        }
        self._spellings = {path.lower(): path for path in self._holders}
        #: The folders whose new shards are all staged, each with the id of a component to copy out of it first, or "".
        self.replaces: dict[str, str] = {}
        self._fresh: list[str] = []

    def choose(self, name: str, info: Info, is_staged: bool = False) -> str:
        taken = [*info.paths.values(), *info.removing]
        while True:
            path = design.folder_for(folder_name(name, info.needs), taken)
            if old := self._holders.get(path):
                self.replaces[path] = old["id"] if self._history.keeps_any(old["since"], old["until"]) else ""
                return path
            if path.lower() not in self._spellings and (files := self._leftovers(path)) is not None:
                if files or is_staged or path in self.replaces:
                    self.replaces[path] = ""
                else:
                    self._fresh.append(path)
                return path
            taken.append(path)

    def avoid_clashes(self, path: str, documents: dict[str, Document]) -> None:
        """Old shards stay, and on a disk `c/0` cannot be both a file and a folder. Keys such as `c.0` never clash."""
        for part, document in documents.items():
            if "shape" in document and path in self.replaces:
                root = self._folder.key(path, part, "c")
                depths = {key[len(root) :].count("/") for key in self._folder.storage.list(root)}
                separator = "." if depths - {len(document["shape"])} else "/"
                document["chunk_key_encoding"] = {"name": "default", "configuration": {"separator": separator}}

    def unused(self, info: Info) -> list[str]:
        """The folders that were empty until this draft wrote to them, and that `info` does not have."""
        return sorted(set(self._fresh).difference(info.paths.values()))

    def after(self, info: Info, version: int) -> tuple[dict[str, Document], dict[str, str]]:
        """The `retired` and the `replaces` of the commit that makes `info` that version."""
        paths = set(info.paths.values())
        retired = {path: old for path, old in self._holders.items() if path not in paths}
        return retired, {path: old for path, old in self.replaces.items() if path in paths}

    def _leftovers(self, path: str) -> list[str] | None:
        """The files that killed writers left in a folder. None if it holds anything else."""
        storage, root = self._folder.storage, self._folder.key(path)
        files = [key[len(root) + 1 :] for key in storage.list(root)]
        others = [inside for inside in files if not is_stray(inside)]
        is_ours = not others or (others == [METADATA] and is_component(self._folder, path))
        return files if is_ours and not storage.exists(root) else None
