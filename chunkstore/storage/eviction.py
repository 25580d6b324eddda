"""Counting the files of a cache's folder, and deleting the oldest."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from chunkstore.storage.disk import IS_WINDOWS

_GROUP, _PIECE = re.compile(r"[0-9a-f]{32}"), re.compile(r"[0-9a-f-]+\.(piece|partial|claim)")
_DISK_BLOCK = 4096
_IN_USE = (PermissionError,) if IS_WINDOWS else ()


def cost_of(size: int) -> int:
    """Whole blocks, and one more for the folder."""
    return (-(-size // _DISK_BLOCK) + 1) * _DISK_BLOCK


def evict(folder: str, target: int) -> int:
    """Count the cache's own files afresh and delete the oldest, down to `target` bytes. Return the bytes left."""
    groups = [f"{folder}/{name}" for name in os.listdir(folder) if _GROUP.fullmatch(name)]
    files = sorted(file for group in groups for file in _files_in(group))
    used = sum(cost for _, cost, _ in files)
    for _, cost, path in files:
        if used <= target:
            break
        with suppress(FileNotFoundError, *_IN_USE):
            os.unlink(path)
        used -= cost
    for group in groups:
        with suppress(OSError):
            os.rmdir(group)
    return used


def _files_in(group: str) -> Iterator[tuple[int, int, str]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(group) as entries:
        for entry in entries:
            if _PIECE.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    found = entry.stat()
                    yield found.st_mtime_ns, cost_of(found.st_size), entry.path
