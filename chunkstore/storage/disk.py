"""Reading, writing and syncing files with the calls that this system has."""

import errno
import os
import sys
from collections.abc import Sequence
from typing import Any

fcntl: Any
try:
    import fcntl
except ImportError:  # Windows
    fcntl = None

_BINARY = getattr(os, "O_BINARY", 0)
_PARTS_IN_A_WRITE = 1024  # IOV_MAX
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY}
IS_WINDOWS = sys.platform == "win32"


def open_file(path: str, flags: int) -> int:
    return os.open(path, flags | _BINARY, 0o666)


def read_range(descriptor: int, start: int, stop: int) -> bytes:
    """The file's bytes in that range, or as many as it has. Moves the descriptor's position."""
    os.lseek(descriptor, start, os.SEEK_SET)
    parts = []
    while start < stop and (part := os.read(descriptor, stop - start)):
        parts.append(part)
        start += len(part)
    return b"".join(parts)


def write_all(descriptor: int, parts: Sequence[Any]) -> None:
    for at in range(0, len(parts), _PARTS_IN_A_WRITE):
        views = [memoryview(part) for part in parts[at : at + _PARTS_IN_A_WRITE]]
        written = os.writev(descriptor, views) if hasattr(os, "writev") else 0
        for view in views:  # finishes a short write, or meets the error that cut it short
            while written < len(view):
                written += os.write(descriptor, view[written:])
            written -= len(view)


def sync_file(descriptor: int) -> None:
    """Put the file on the drive itself, by the strongest call that its file system supports."""
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync leaves the data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def sync_folder(folder: str) -> None:
    """Put the folder's names on the drive. Windows and some network file systems cannot open or sync a folder."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EBADF, errno.EISDIR):
            raise


def make_folder(folder: str) -> None:
    """Make the folder and those above it, durably."""
    parent = os.path.dirname(folder)
    if parent != folder and not os.path.isdir(folder):
        make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        sync_folder(parent)
