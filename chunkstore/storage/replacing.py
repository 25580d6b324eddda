"""Replacing a file only if it is unchanged, with no need for locks.

The new file is moved into a *gate*, a folder that all writers of that path share. Its writer moves every other file
there back out, checks the old file, and renames the new one from the gate into place. Of two writers in the gate, the
later one moves the other's file out before its own check, and that one's rename then fails. So nobody waits for a
writer that has died, and one that has stalled can do no harm.
"""

import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from chunkstore.errors import ConflictError
from chunkstore.storage import disk
from chunkstore.storage.locks import try_lock, unlock_and_close
from chunkstore.storage.retries import back_off

TEMPORARY_PREFIX = ".tmp-"
GATE_PREFIX = TEMPORARY_PREFIX + "gate-"
_WAIT_SECONDS = 60
_WAIT_FOR_READERS_SECONDS = 5
_COARSEST_CLOCK = 10**10  # nanoseconds; FAT keeps times to 2 s

#: A callback that gets the old file's status, or None if it is absent, and raises unless it may be replaced.
Check = Callable[[os.stat_result | None], None]


def replace_file(temporary: str, path: str, check: Check) -> os.stat_result:
    """Rename `temporary` to `path` in the same folder, with no other such rename between `check` and this one.

    Raises FileNotFoundError if `temporary` has been deleted meanwhile.
    """
    folder, name = os.path.split(path)
    gate = os.path.join(folder, f"{GATE_PREFIX}{zlib.crc32(os.fsencode(name.lower())):08x}")
    began, attempt = time.monotonic(), 0
    while (waited := time.monotonic() - began) < _WAIT_SECONDS:
        try:
            with _turn(path) as is_mine:
                if is_mine:
                    with _in_gate(temporary, gate) as entered:
                        return _rename(entered, path, check)
        except FileNotFoundError:  # a rival moved the file out, or removed the gate while it was empty
            os.stat(temporary)
        except PermissionError:
            if not disk.IS_WINDOWS or waited > _WAIT_FOR_READERS_SECONDS:  # there, an open file cannot be replaced
                raise
        back_off(attempt := attempt + 1)
    raise ConflictError(f"Another process has kept {path} locked for {_WAIT_SECONDS} s. Resume or end that process.")


@contextmanager
def _in_gate(temporary: str, gate: str) -> Iterator[str]:
    """Yield the file's path in the gate, once all that were there before it have been moved out."""
    folder, name = os.path.split(temporary)
    entered = os.path.join(gate, name)
    try:
        with suppress(FileExistsError):
            os.mkdir(gate)
        os.rename(temporary, entered)
        for other in os.listdir(gate):
            if other != name:
                with suppress(FileNotFoundError):
                    os.rename(os.path.join(gate, other), os.path.join(folder, other))
        yield entered
    except BaseException:
        with suppress(FileNotFoundError):
            os.rename(entered, temporary)
        raise
    finally:
        with suppress(OSError):
            os.rmdir(gate)


def _rename(new_path: str, path: str, check: Check) -> os.stat_result:
    old = _current(path)
    check(old)
    new, step = os.stat(new_path), 1
    # Inode numbers are reused and clocks are coarse, so only a rising time keeps versions apart.
    while old and new.st_mtime_ns <= old.st_mtime_ns and step <= _COARSEST_CLOCK:
        os.utime(new_path, ns=(new.st_atime_ns, old.st_mtime_ns + step))
        new, step = os.stat(new_path), step * 10
    os.replace(new_path, path)
    return new


def _current(path: str) -> os.stat_result | None:
    """Opening a file makes NFS ask its server, where a plain stat may be answered from a cache."""
    try:
        descriptor = disk.open_file(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
    except FileNotFoundError:
        return None
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _turn(path: str) -> Iterator[bool]:
    """Lock the file, or its folder if it is absent, where locks work. Yield False if another writer has the lock.

    This keeps writers from pushing each other out of the gate. It also excludes version 0.1, which has only this lock.
    """
    if disk.fcntl is None:
        yield True
        return
    exists = os.path.exists(path)
    # NFS gives an exclusive lock only to a descriptor that can write.
    flags = os.O_RDWR if exists and os.access(path, os.W_OK) else os.O_RDONLY
    descriptor = os.open(path if exists else os.path.dirname(path), flags)
    try:
        is_locked = try_lock(descriptor)
        if is_locked:  # the file may have been replaced or made just before
            is_locked = os.path.samestat(os.stat(path), os.fstat(descriptor)) if exists else not os.path.exists(path)
        yield is_locked is not False
    finally:
        unlock_and_close(descriptor)
