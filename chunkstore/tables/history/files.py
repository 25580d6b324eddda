"""The files in a dataset's `.history` folder."""

import re
from collections.abc import Iterable
from functools import partial

from chunkstore.arrays.documents import Document, read_document
from chunkstore.errors import ConflictError, CorruptionError
from chunkstore.support.threads import REMOTE_THREADS, run_all
from chunkstore.tables.folder import Folder
from chunkstore.tables.history.state import ExpiredError, History
from chunkstore.tables.info import Info

HISTORY = ".history"
LAYOUT = "layout.json"
#: The key of a shard inside a component's folder: its array, and then its coordinates.
SHARD_KEY = re.compile(r"(?:(?P<part>index|values|indices)/)?c(?P<place>(?:[/.]\d+)+)")
# Editors also keep a `.history` folder, so only names that we write are treated as ours.
_OWN = re.compile(r"versions/(\d+\.json|\.tmp-\w+)|(staged/)?[0-9a-f]{32}/.+")


def record_key(folder: Folder, version: int) -> str:
    return folder.key(HISTORY, "versions", f"{version}.json")


def layout_key(folder: Folder, identity: str) -> str:
    return folder.key(HISTORY, identity, LAYOUT)


def staged_key(folder: Folder, token: str, identity: str = "", inside: str = "") -> str:
    """`inside` is a shard's key in its component's folder, here and below."""
    return folder.key(HISTORY, "staged", token, identity, inside)


def kept_key(folder: Folder, identity: str, inside: str, version: int | None = None) -> str:
    """The key of the chunks that a version replaced. With no version, that of the shard's whole copy."""
    return folder.key(HISTORY, identity, inside if version is None else f"{inside}.{version}")


def numbers_in(found: re.Match[str]) -> tuple[int, ...]:
    """The coordinates in a match of SHARD_KEY, and after them the version, if it is the key of replaced chunks."""
    return tuple(map(int, re.findall(r"\d+", found["place"])))


def own_keys(folder: Folder) -> list[str]:
    root = folder.key(HISTORY)
    return [key for key in folder.storage.list(root) if _OWN.fullmatch(key[len(root) + 1 :])]


def history_of(info: Info, folder: Folder, call: str = "This") -> History:
    if info.history is None:
        raise ValueError(
            f"{call} needs versions, and {folder.url} keeps none. Call keep_history(), or the command keep-history."
        )
    return info.history


def check_kept(folder: Folder, pinned: History) -> None:
    now = folder.current().history
    if now is None or now.history != pinned.history:
        raise ConflictError(f"The dataset at {folder.url} was deleted, with its versions, after it was opened.")
    if not now.is_kept(pinned.version):
        raise ExpiredError(
            f"Version {pinned.version} of {folder.url} expired after it was opened; a tag would have kept it. "
            + now.describe_kept()
        )


def read_version(folder: Folder, info: Info, version: int) -> Info:
    """A version that `info` keeps, as info.json had it."""
    history, key = history_of(info, folder), record_key(folder, version)
    if version == history.version:
        return info
    url = folder.storage.url(key)
    try:
        found = Info.from_document(read_document(folder.storage, key)[0], url)
    except FileNotFoundError:
        problem = "is missing"
    else:
        if found.history and (found.history.history, found.history.version) == (history.history, version):
            if not found.fails_checksum():
                return found
            problem = "fails its checksum"
        else:
            problem = "is the record of another"
    check_kept(folder, history.replace(version=version))
    raise CorruptionError(f"Version {version} cannot be read: {url} {problem}. Restore that file from a copy.")


def read_versions(folder: Folder, info: Info, versions: Iterable[int]) -> list[Info]:
    """Read several versions, leaving out any that expire meanwhile."""

    def read(version: int) -> Info | None:
        try:
            return read_version(folder, info, version)
        except ConflictError:
            return None

    found = run_all([partial(read, version) for version in versions], threads_for(folder))
    return [one for one in found if one]


def read_layout(folder: Folder, identity: str) -> dict[str, Document]:
    """The documents that a component was made with, by their folder in it."""
    return read_document(folder.storage, layout_key(folder, identity))[0]


def threads_for(folder: Folder) -> int:
    return REMOTE_THREADS if folder.storage.remote else 1
