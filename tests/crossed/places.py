"""Copying and damaging files, and working in other processes."""

import multiprocessing
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.servers.processes import BUCKET, s3_client

FORK = multiprocessing.get_context("fork")


def files_in(folder):
    return {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}


def zipped(folder, archive):
    with zipfile.ZipFile(archive, "w") as file:
        for name, path in files_in(folder).items():
            file.write(path, name)
    return archive


class Bucket:
    """The test's folder on S3 as boto3 sees it, past any proxy."""

    def __init__(self, endpoint, url):
        self._client, self.url, self._prefix = s3_client(endpoint), url, url.rpartition("/")[2]

    def upload(self, files):
        def put(name):
            self._client.put_object(Bucket=BUCKET, Key=f"{self._prefix}/{name}", Body=files[name].read_bytes())

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, files))

    def keys(self, folder):
        prefix = f"{self._prefix}/{folder}/"
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return [found["Key"].removeprefix(prefix) for page in pages for found in page.get("Contents", [])]


@contextmanager
def running(jobs, exit_codes=None):
    """Fork a process for each function, and on leaving wait for all to end with those codes, by default 0."""
    processes = [FORK.Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    try:
        yield processes
        for process in processes:
            process.join()
        assert [process.exitcode for process in processes] == (exit_codes or [0] * len(processes))
    finally:
        for process in processes:
            process.kill()
            process.join()


def run(jobs, exit_codes=None):
    with running(jobs, exit_codes):
        pass


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("chunkstore")]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "deleted": lambda data: None,
    "cut": lambda data: data[:-9],
    "emptied": lambda data: b"",
    "flipped in a chunk": lambda data: flipped(data, 25),
    "flipped in the index": lambda data: flipped(data, len(data) - 10),
}


def damaged_copy(stored, folder, damage):
    """A copy with the middle shard of one array of each component damaged, and those shards by component."""
    shutil.copytree(stored, folder)
    arrays = {"x": "", "grid": "", "tokens": "values", "frames": "index", "text": "values", "blob": "index"}
    arrays |= {"image": "values", "bag": "indices"}
    shards = {}
    for name, array in arrays.items():
        files = sorted(path for path in (folder / name / array / "c").rglob("*") if path.is_file())
        shard = files[len(files) // 2]
        data, shards[name] = DAMAGE[damage](shard.read_bytes()), str(shard.relative_to(folder))
        shard.unlink()
        if data is not None:
            shard.write_bytes(data)
    return shards
