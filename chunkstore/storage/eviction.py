"""Counting the files of a cache's folder, and deleting the oldest."""

import os
import re
from contextlib import suppress

from chunkstore.storage.disk import IS_WINDOWS

#: How the files of pieces end, and those of pieces that are still being written.
PIECE, DRAFT = ".piece", ".partial"

_GROUP, _PIECE = re.compile(r"[0-9a-f]{32}"), re.compile(r"[0-9a-f-]+\.(piece|partial|claim)")
_DISK_BLOCK = 4096
_IN_USE = (PermissionError,) if IS_WINDOWS else ()


def cost_of(size: int) -> int:
    """Whole blocks, and one more for the folder."""
    return (-(-size // _DISK_BLOCK) + 1) * _DISK_BLOCK


def evict(folder: str, target: int) -> int:
    """Count the cache's own files afresh and delete the oldest, down to `target` bytes. Return the bytes left.

    No draft may be begun meanwhile, but one may be renamed into a piece.
    """
    groups = [f"{folder}/{name}" for name in os.listdir(folder) if _GROUP.fullmatch(name)]
    files = sorted(file for group in groups for file in _files_in(group))
    used = sum(cost for _, cost, _ in files)
    for _, cost, path in files:
        if used <= target:
            break
        try:
            with suppress(*_IN_USE):
                os.unlink(path)
        except FileNotFoundError:
            if path.endswith(DRAFT):  # it may live on as a piece
                continue
        used -= cost
    for group in groups:
        with suppress(OSError):
            os.rmdir(group)
    return used


def _files_in(group: str) -> list[tuple[int, int, str]]:
    """The time, cost and path of each. A listing may miss a file that is being renamed, so two must agree."""
    while True:
        files, names = [], _names_in(group)
        for name in names:
            with suppress(FileNotFoundError):
                found = os.stat(path := f"{group}/{name}")
                files.append((found.st_mtime_ns, cost_of(found.st_size), path))
        if _names_in(group) <= names:
            return files


def _names_in(group: str) -> set[str]:
    try:
        return set(filter(_PIECE.fullmatch, os.listdir(group)))
    except (FileNotFoundError, NotADirectoryError):
        return set()
