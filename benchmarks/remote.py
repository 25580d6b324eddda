"""Reading from S3.

The datasets of the local suite lie in MinIO, behind a proxy that adds 30 ms to each request; server, proxy and client
share the machine's cores. The yardstick downloads the same shards whole with boto3 on 16 threads, into memory or with
`download_file`, whichever is faster. A cold epoch is shuffled, has default settings and starts in a new process; its
time and that of its first batch count from `open`. Times are medians of three runs, but `download_file` runs once.
The 10 GiB datasets repeat the shards of `x`, which the server copies. On the slow link all replies share 100 MiB/s, and
the download and the epoch run once. zarr and litData on the same server are part of `scripts/benchmark peers`.
"""

import itertools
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
from typing import Any, NamedTuple

import numpy as np

import chunkstore as cs
from benchmarks.harness import MIB, Figure, added_memory, drain, in_fresh_process, median_seconds, per_second, seconds
from benchmarks.workloads import CLASSES, SMALL, TABLE, WORKLOADS, Workload
from chunkstore.arrays.shards import shard_format
from chunkstore.arrays.shards.shard_file import ShardFile
from chunkstore.storage.urls import storage_at
from chunkstore.support.threads import run_all
from tests.servers import processes
from tests.servers.proxy import Proxy

DELAY = 0.030
SLOW_LINK = 100 * MIB
REPEATS = 3
TIMES_LARGER = 10
SINGLE_ROWS = 1000


def _serve_proxy(upstream: str, rate: int | None, pipe: Any) -> None:
    with Proxy(upstream, delay=DELAY, rate=rate) as proxy:
        pipe.send(proxy.url)
        while pipe.recv():
            pipe.send([request.fetched for request in proxy.take() if "/c/" in request.path])


@contextmanager
def delayed(upstream: str, rate: int | None = None) -> Iterator[tuple[str, Callable[[], list[int]]]]:
    """A proxy in a process of its own, and a function that takes the sizes of its replies from shards so far."""
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    process = context.Process(target=_serve_proxy, args=(upstream, rate, theirs))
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


def enlarge(name: str, larger: str, endpoint: str, times: int) -> str:
    """Make a dataset with that many times the rows, rounded up to whole shards, and return its URL.

    Each of its shards of `x` is a full one of the original, copied on the server, with the stamp of its new place.
    """
    options, client, bucket = processes.s3_options(endpoint), processes.s3_client(endpoint), processes.BUCKET
    storage, url = storage_at(f"s3://{bucket}", options), f"s3://{bucket}/{larger}"
    source = cs.open(f"s3://{bucket}/{name}", storage_options=options).source
    reader = source.component("x").array.reader
    layout, size = reader.layout, reader.shard[0]
    count = -(-times * len(source) // size)
    dataset = cs.create(url, source.fields, rows=count * size, storage_options=options)
    dataset["label", :] = np.arange(len(dataset)) * CLASSES // len(dataset)

    def copy(number: int) -> None:
        old, new = (reader.key((n, *[0] * len(layout.shard[1:]))) for n in (number % (len(source) // size), number))
        old, new = f"{name}/{old}", f"{larger}/{new}"
        tail, stamp = storage.get(old, -shard_format.tail_size(layout)), ShardFile.read(storage, layout, new).stamp
        upload = {"Bucket": bucket, "Key": new}
        upload["UploadId"] = client.create_multipart_upload(**upload)["UploadId"]
        chunks = {"CopySource": f"{bucket}/{old}", "CopySourceRange": f"bytes=0-{tail.size - len(tail.data) - 1}"}
        first = client.upload_part_copy(**upload, PartNumber=1, **chunks)["CopyPartResult"]
        last = client.upload_part(**upload, PartNumber=2, Body=stamp.to_bytes() + tail.data[len(stamp.to_bytes()) :])
        parts = [{"PartNumber": number, "ETag": part["ETag"]} for number, part in enumerate((first, last), 1)]
        client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})

    run_all([partial(copy, number) for number in range(count)], 4)
    os.sync()
    return url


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


class Times(NamedTuple):
    """Seconds from `open` to the first batch, to the first 100 MiB of batches, and to the last batch that was read."""

    batch: float
    early: float
    end: float


def cold_epoch(url: str, endpoint: str, batch_size: int, seed: int, whole: bool = True) -> Times:
    """Unless `whole`, it ends with the first batch."""
    processes.s3_client(endpoint)  # as for the yardstick, importing boto3 is not timed
    start = time.perf_counter()
    dataset = cs.open(url, storage_options=processes.s3_options(endpoint))
    batches = iter(dataset.loader(batch_size, shuffle=True, seed=seed))
    rows, times = 0, []
    for count in (1, int(100 * MIB / dataset.source.row_bytes / batch_size), None):
        rows += sum(len(batch["label"]) for batch in itertools.islice(batches, count if whole or not rows else 0))
        times.append(time.perf_counter() - start)
    batches.close()
    assert rows == (len(dataset) if whole else batch_size)
    return Times(*times)


def memory_of_cold_epoch(url: str, endpoint: str, batch_size: int) -> float:
    """In a run of its own, since sampling takes time that the yardstick does not pay."""
    processes.s3_client(endpoint)
    with added_memory() as growth:
        cold_epoch(url, endpoint, batch_size, 0)
    return growth.mib


def first_batch(url: str, endpoint: str, batch_size: int, seeds: range) -> list[float]:
    return [in_fresh_process(cold_epoch, url, endpoint, batch_size, seed, False).batch for seed in seeds]


def goal_for_first_batch(workload: Workload) -> float:
    """A batch of the table has a row from every block of its window."""
    return 1.5 if workload == TABLE else 1


def cold(
    workload: Workload, scratch: Path, url: str, endpoint: str, keys: list[str], stored: int, replies: Any
) -> Iterator[Figure]:
    rounds, to_disk = [], in_fresh_process(download, endpoint, keys, scratch / "downloaded")
    for seed in range(REPEATS):
        limit = in_fresh_process(download, endpoint, keys, None)
        replies()
        times = in_fresh_process(cold_epoch, url, endpoint, workload.batch_size, seed)
        fetched = replies()
        rounds.append((limit, *times, sum(fetched), len(fetched)))
    memory = in_fresh_process(memory_of_cold_epoch, url, endpoint, workload.batch_size)
    to_memory, first, early, taken, fetched, requests = map(statistics.median, zip(*rounds, strict=True))
    ours, theirs, files = (per_second(stored / MIB, one, "MiB") for one in (taken, to_memory, to_disk))
    detail = f"{ours} ({per_second(workload.rows, taken)}) against {theirs} into memory and {files} into files"
    name, goal = workload.name, goal_for_first_batch(workload)
    yield Figure(f"{name}: cold epoch over the download", min(to_memory, to_disk) / taken, at_least=0.8, detail=detail)
    yield Figure(
        f"{name}: first batch", first, "s", at_most=goal, detail=f"the first 100 MiB of batches in {early:.2f} s"
    )
    yield Figure(f"{name}: bytes fetched over stored", fetched / stored, at_most=1.01, detail=f"{requests:,} requests")
    yield Figure(f"{name}: memory that the cold epoch adds", memory, "MiB")


def on_a_slow_link(workload: Workload, url: str, direct: str, keys: list[str], stored: int) -> Iterator[Figure]:
    with delayed(direct, SLOW_LINK) as (endpoint, replies):
        limit = in_fresh_process(download, endpoint, keys, None)
        replies()
        times = in_fresh_process(cold_epoch, url, endpoint, workload.batch_size, 0)
        fetched = replies()
        first = statistics.median([times.batch, *first_batch(url, endpoint, workload.batch_size, range(1, REPEATS))])
    ours, theirs = (per_second(stored / MIB, one, "MiB") for one in (times.end, limit))
    detail = f"{ours} against {theirs}; {sum(fetched) / stored:.3f} of the stored bytes in {len(fetched):,} requests"
    name, early = f"{workload.name} on a slow link", f"the first 100 MiB of batches in {times.early:.2f} s"
    yield Figure(f"{name}: cold epoch over the download", limit / times.end, at_least=0.95, detail=detail)
    yield Figure(f"{name}: first batch", first, "s", at_most=2, detail=early)


def larger(workload: Workload, direct: str, endpoint: str) -> Figure:
    url = enlarge(workload.name, f"{workload.name}-larger", direct, TIMES_LARGER)
    first = statistics.median(first_batch(url, endpoint, workload.batch_size, range(REPEATS)))
    return Figure(f"{workload.name}: first batch of 10 GiB", first, "s", at_most=goal_for_first_batch(workload))


def single_rows(workload: Workload, url: str, endpoint: str, replies: Any) -> Figure:
    dataset = cs.open(url, storage_options=processes.s3_options(endpoint))
    replies()
    size = sum(dataset["x", row].nbytes for row in range(SINGLE_ROWS))
    fetched = replies()
    what = f"{workload.name}: bytes fetched over read, for {SINGLE_ROWS:,} consecutive rows one by one"
    return Figure(what, sum(fetched) / size, detail=f"{len(fetched):,} requests")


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
            keys, stored = [f"{workload.name}/{key}" for key in sizes if "/c/" in key], sum(sizes.values())
            yield from cold(workload, scratch, url, endpoint, keys, stored, replies)
            yield from warm(workload, scratch, url, endpoint, replies)
            yield from on_a_slow_link(workload, url, direct, keys, stored)
            if workload == SMALL:
                yield single_rows(workload, url, endpoint, replies)
            yield larger(workload, direct, endpoint)
