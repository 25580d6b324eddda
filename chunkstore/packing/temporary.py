"""Datasets that last as long as the process."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable

from chunkstore.api.dataset import Dataset
from chunkstore.storage.local import LocalStorage
from chunkstore.tables.folder import Folder
from chunkstore.writing.lease import Lease


def temporary_dataset(identity: str, write: Callable[[str], object]) -> Dataset:
    """What `write` puts in a temporary folder, with `identity` as its id.

    Every rank, and a job that is started again, makes its own copy. One id lets them all take one loader's state.
    """
    path, process = tempfile.mkdtemp(prefix="chunkstore-"), os.getpid()

    def remove() -> None:
        if os.getpid() == process:
            shutil.rmtree(path, ignore_errors=True)

    atexit.register(remove)
    try:
        write(path)
        with Lease(Folder(LocalStorage(path))) as lease:
            lease.commit(lease.info.replace(id=identity))
    except BaseException:
        remove()
        raise
    return Dataset("", LocalStorage(path), "r")
