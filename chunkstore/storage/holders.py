"""Lock files that show whether the process that made them is alive.

The process locks its file, and also writes its identity there, since a free lock says nothing about a process on
another machine.
"""

import json
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from chunkstore.storage import disk
from chunkstore.storage.locks import try_lock, wait_for_lock

_LOCK_SECONDS = 60
_LONGEST_RECORD = 1024


class _Holder(NamedTuple):
    """`boot`, `namespace` and `started` come from /proc, and are empty where there is none."""

    host: str
    boot: str
    namespace: str
    pid: int
    started: str


@contextmanager
def holding(path: str) -> Iterator[None]:
    with ExitStack() as held:
        held.callback(_remove, path)
        with ExitStack() as opened:
            descriptor = disk.open_file(path, os.O_RDWR | os.O_CREAT)
            opened.callback(os.close, descriptor)
            is_locked = wait_for_lock(descriptor, _LOCK_SECONDS, 0.001)
            with suppress(OSError):  # a full disk must not stop the call that frees it
                record = disk.open_file(path, os.O_WRONLY)  # NFS flushes writes when the file is closed
                try:
                    os.write(record, json.dumps(_this_process()).encode())
                finally:
                    os.close(record)
            if is_locked:  # otherwise it is closed, as Windows cannot delete an open file
                held.push(opened.pop_all())
        yield


def is_holder_alive(descriptor: int) -> bool | None:
    """Whether the process that made this file is alive, or None if that cannot be told from here."""
    is_free = try_lock(descriptor, shared=True)
    if is_free is False:
        return True
    try:
        holder = _Holder(*json.loads(disk.read_range(descriptor, 0, _LONGEST_RECORD)))
    except (ValueError, TypeError):
        return False if is_free else None
    me = _this_process()
    if me.started and (holder.boot, holder.namespace) == (me.boot, me.namespace):
        return _start_time(holder.pid) == holder.started
    is_this_machine = holder.host == me.host or (me.boot and holder.boot == me.boot)
    return False if is_free and is_this_machine else None


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _this_process() -> _Holder:
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    boot = _text("/proc/sys/kernel/random/boot_id")
    return _Holder(platform.node(), boot, namespace, os.getpid(), _start_time(os.getpid()) if boot else "")


def _start_time(pid: int) -> str:
    """A process's start time, which tells it from a later one with the same pid. Empty once it has ended."""
    fields = _text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields[19] if len(fields) > 19 and fields[0] not in "ZX" else ""


def _text(path: str) -> str:
    try:
        with open(path, encoding="latin-1") as file:
            return file.read().strip()
    except OSError:
        return ""
