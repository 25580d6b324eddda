"""Reading from S3.

The datasets of the local suite lie in MinIO, behind a proxy that adds 30 ms to each request; server, proxy and client
share the machine's cores. The yardstick downloads the same shards whole with boto3 on 16 threads, into memory or with
`download_file`, whichever is faster. A cold epoch is shuffled, has default settings and starts in a new process; its
time and that of its first batch count from `open`. Times are medians of five runs, but `download_file` runs once.
zarr and litData on the same server are part of `scripts/benchmark peers`.
"""

import multiprocessing
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import chunkstore as cs
from benchmarks.harness import MIB, Figure, added_memory, drain, in_fresh_process, median_seconds, per_second, seconds
from benchmarks.workloads import WORKLOADS, Workload
from chunkstore.storage.urls import storage_at
from chunkstore.support.threads import run_all
from tests.servers import processes
from tests.servers.proxy import Proxy

DELAY = 0.030
REPEATS = 5


def _serve_proxy(upstream: str, pipe: Any) -> None:
    with Proxy(upstream, delay=DELAY) as proxy:
        pipe.send(proxy.url)
        while pipe.recv():
            pipe.send([request.fetched for request in proxy.take() if "/c/" in request.path])


@contextmanager
def delayed(upstream: str) -> Iterator[tuple[str, Callable[[], list[int]]]]:
    """A proxy in a process of its own, and a function that takes the sizes of its replies from shards so far."""
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    process = context.Process(target=_serve_proxy, args=(upstream, theirs))
    process.start()

    def replies() -> list[int]:
        pipe.send(True)
        return pipe.recv()

    try:
        yield pipe.recv(), replies
    finally:
        process.kill()
        process.join()


def upload(folder: Path | str, url: str, endpoint: str) -> dict[str, int]:
    source, target = storage_at(folder), storage_at(url, processes.s3_options(endpoint))
    keys = list(source.list())
    run_all([partial(lambda key: target.put(key, source.get(key).data), key) for key in keys], 4)
    os.sync()
    return {key: source.stat(key).size for key in keys}


def download(endpoint: str, keys: list[str], folder: Path | None) -> float:
    client = processes.s3_client(endpoint, max_pool_connections=160)

    def one(number: int, key: str) -> None:
        if folder:
            client.download_file(processes.BUCKET, key, str(folder / str(number)))
        else:
            client.get_object(Bucket=processes.BUCKET, Key=key)["Body"].read()

    if folder:
        folder.mkdir()
    taken = seconds(lambda: run_all([partial(one, *item) for item in enumerate(keys)], 16))
    if folder:
        shutil.rmtree(folder)
    return taken


def cold_epoch(url: str, endpoint: str, batch_size: int, seed: int) -> tuple[float, float]:
    """Seconds to the first batch and to the last."""
    processes.s3_client(endpoint)  # as for the yardstick, importing boto3 is not timed
    start = time.perf_counter()
    dataset = cs.open(url, storage_options=processes.s3_options(endpoint))
    batches = iter(dataset.loader(batch_size, shuffle=True, seed=seed))
    rows = len(next(batches)["label"])
    first = time.perf_counter() - start
    rows += sum(len(batch["label"]) for batch in batches)
    taken = time.perf_counter() - start
    assert rows == len(dataset)
    return first, taken


def memory_of_cold_epoch(url: str, endpoint: str, batch_size: int) -> float:
    """In a run of its own, since sampling takes time that the yardstick does not pay."""
    processes.s3_client(endpoint)
    with added_memory() as growth:
        cold_epoch(url, endpoint, batch_size, 0)
    return growth.mib


def cold(
    workload: Workload, scratch: Path, url: str, endpoint: str, sizes: dict[str, int], replies: Any
) -> Iterator[Figure]:
    keys, stored = [f"{workload.name}/{key}" for key in sizes if "/c/" in key], sum(sizes.values())
    rounds, to_disk = [], in_fresh_process(download, endpoint, keys, scratch / "downloaded")
    for seed in range(REPEATS):
        limit = in_fresh_process(download, endpoint, keys, None)
        replies()
        times = in_fresh_process(cold_epoch, url, endpoint, workload.batch_size, seed)
        fetched = replies()
        rounds.append((limit, *times, sum(fetched), len(fetched)))
    memory = in_fresh_process(memory_of_cold_epoch, url, endpoint, workload.batch_size)
    to_memory, first, taken, fetched, requests = map(statistics.median, zip(*rounds, strict=True))
    ours, theirs, files = (per_second(stored / MIB, one, "MiB") for one in (taken, to_memory, to_disk))
    detail = f"{ours} ({per_second(workload.rows, taken)}) against {theirs} into memory and {files} into files"
    name = workload.name
    yield Figure(f"{name}: cold epoch over the download", min(to_memory, to_disk) / taken, at_least=0.5, detail=detail)
    yield Figure(f"{name}: first batch", first, "s", at_most=3)
    yield Figure(f"{name}: bytes fetched over stored", fetched / stored, at_most=1.1, detail=f"{requests:,} requests")
    yield Figure(f"{name}: memory that the cold epoch adds", memory, "MiB")


def warm(workload: Workload, scratch: Path, url: str, endpoint: str, replies: Any) -> Iterator[Figure]:
    dataset = cs.open(url, cache=scratch / "cache", storage_options=processes.s3_options(endpoint))
    remote, local = (one.loader(workload.batch_size, shuffle=True) for one in (dataset, workload.dataset(scratch)))
    for loader in (remote, local):
        loader.set_epoch(0)
        drain(loader)
    os.sync()
    replies()
    ours, limit = median_seconds(partial(drain, remote), partial(drain, local), repeats=REPEATS)
    detail = f"{per_second(workload.rows, ours)} against {per_second(workload.rows, limit)}"
    yield Figure(f"{workload.name}: cached epoch over a local one", limit / ours, at_least=0.8, detail=detail)
    yield Figure(f"{workload.name}: requests to shards in cached epochs", len(replies()), "requests", at_most=0)
    shutil.rmtree(scratch / "cache")


def run(scratch: Path) -> Iterator[Figure]:
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "TMPDIR": str(scratch)}
    subprocess.run([processes.ROOT / "scripts/install-servers"], check=True)
    for workload in WORKLOADS:
        with processes.minio() as direct, delayed(direct) as (endpoint, replies):
            url = f"s3://{processes.BUCKET}/{workload.name}"
            sizes = upload(workload.dataset(scratch).url, url, direct)
            yield from cold(workload, scratch, url, endpoint, sizes, replies)
            yield from warm(workload, scratch, url, endpoint, replies)
