"""Locks on files, which the kernel frees when their holder dies.

They only save work. Some systems have none, and on a network file system they may bind just one machine.
"""

import os
import time
from contextlib import suppress

from chunkstore.storage import disk


def try_lock(descriptor: int, *, shared: bool = False) -> bool | None:
    """Take the lock and return True, or return False if another has it, or None if the file cannot be locked."""
    fcntl = disk.fcntl
    if fcntl is None:
        return None
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def wait_for_lock(descriptor: int, seconds: float, pause: float, *, shared: bool = False) -> bool:
    """Take the lock, or raise TimeoutError. Return False if the file cannot be locked."""
    deadline = time.monotonic() + seconds
    while (is_locked := try_lock(descriptor, shared=shared)) is False:
        if time.monotonic() > deadline:
            raise TimeoutError(0, "another process keeps it locked")
        time.sleep(pause)
    return bool(is_locked)


def unlock_and_close(descriptor: int) -> None:
    if disk.fcntl:
        with suppress(OSError):
            disk.fcntl.flock(descriptor, disk.fcntl.LOCK_UN)  # a forked child may share the descriptor
    os.close(descriptor)
