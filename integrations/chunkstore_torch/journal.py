"""How a process and its DataLoader's workers agree on a pass, although PyTorch gives them no way to talk."""

import json
import multiprocessing
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from typing import Any

from torch.utils.data import get_worker_info

from chunkstore.storage import disk


class _Forks(threading.local):
    count = 0

    def add_one(self) -> None:
        self.count += 1


_forks = _Forks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_forks.add_one)


class Journal:
    """Events in a file with no name, which goes with the last process that holds it.

    Writers only append, so all readers see one order, and a worker that is killed leaves no lock held. A process and
    its workers see only their own events, even if other ranks inherited the file. A copy starts an empty journal.
    """

    def __init__(self, inherited: Any = None, offset: int = 0, launches: int = 0) -> None:
        self._file: int = inherited.detach() if inherited else _nameless_file()
        weakref.finalize(self, os.close, self._file).atexit = False
        self._offset, self._launches, self._passes = offset, launches - _forks.count, 0

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None:
            return Journal, ()
        if not hasattr(reduction, "DupFd"):
            raise OSError("Worker processes are not supported on Windows. Pass num_workers=0: threads do the reading.")
        self._launches += 1
        return Journal, (reduction.DupFd(self._file), self._offset, self._launches + _forks.count)

    def name_next_pass(self) -> str:
        """In a worker: make a name for this pass that its fellow workers make too, and that no other pass gets.

        One iterator's workers are launched in a row, so the count of launches less the worker's number is the same for
        all. Their common seed alone would not do, since users may seed each epoch alike.
        """
        worker = get_worker_info()
        assert worker is not None
        self._passes += 1
        return f"{self._launches + _forks.count - worker.id} {worker.seed - worker.id} {self._passes}"

    def append(self, *event: Any) -> None:
        os.write(self._file, json.dumps([_owner(), *event]).encode() + b"\n")

    def unread(self) -> Iterator[list[Any]]:
        """What has been appended since the last call, by this process too."""
        size = os.fstat(self._file).st_size
        if hasattr(os, "pread"):  # workers share the file's position
            text = os.pread(self._file, size - self._offset, self._offset)
        else:
            text = disk.read_range(self._file, self._offset, size)
        for line in text.split(b"\n")[:-1]:
            self._offset += len(line) + 1
            owner, *event = json.loads(line)
            if owner == _owner():
                yield event


def _owner() -> int | None:
    parent = multiprocessing.parent_process()
    return parent.pid if parent and get_worker_info() else os.getpid()


def _nameless_file() -> int:
    if disk.fcntl and hasattr(os, "memfd_create"):
        file = os.memfd_create("chunkstore-passes")
        disk.fcntl.fcntl(file, disk.fcntl.F_SETFL, os.O_APPEND)
        return file
    made, path = tempfile.mkstemp()
    os.close(made)
    file = disk.open_file(path, os.O_RDWR | os.O_APPEND | getattr(os, "O_TEMPORARY", 0))
    if not disk.IS_WINDOWS:  # there, that flag removes it
        os.unlink(path)
    return file
