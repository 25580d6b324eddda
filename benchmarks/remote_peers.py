"""zarr and litData, for the remote suite. It runs in an environment of its own, and prints its result as JSON."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

LITDATA_ROWS = 200_000
SECONDS = 4


def timed(sizes: Iterable[int]) -> tuple[int, float, float]:
    """Rows, and the seconds to the last batch and to the first."""
    start, rows, times = time.perf_counter(), 0, []
    for size in sizes:
        rows += size
        times.append(time.perf_counter() - start)
        if times[-1] > times[0] + SECONDS:
            break
    return rows, times[-1], times[0]


def write(x: str, label: str, folder: str) -> None:
    from litdata.streaming import Cache

    os.makedirs(folder)
    cache = Cache(folder, chunk_bytes="64MB")
    columns = (np.asarray(np.load(path, mmap_mode="r"))[:LITDATA_ROWS] for path in (x, label))
    for number, (values, target) in enumerate(zip(*columns, strict=True)):
        cache[number] = {"x": values, "label": int(target)}
    cache.done()
    cache.merge()


def read_zarr(batch_size: str, url: str) -> Any:
    import zarr
    from obstore.store import from_url
    from zarr.storage import ObjectStore

    def sizes() -> Iterator[int]:
        store = ObjectStore(from_url(url), read_only=True)
        arrays = [zarr.open_array(store, path=name, mode="r", zarr_format=3) for name in ("x", "label")]
        for start in range(0, len(order), int(batch_size)):
            rows = np.sort(order[start : start + int(batch_size)])
            _, labels = (array.oindex[rows] for array in arrays)
            yield len(labels)

    zarr.config.set({"async.concurrency": 64})
    order = np.random.default_rng(0).permutation(
        zarr.open_array(ObjectStore(from_url(url)), path="x", mode="r").shape[0]
    )
    return timed(sizes())


def read_litdata(batch_size: str, url: str, cache: str) -> Any:
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no option for a server without TLS

    def sizes() -> Iterator[int]:
        dataset = StreamingDataset(url, cache_dir=cache, shuffle=True)
        for batch in StreamingDataLoader(dataset, batch_size=int(batch_size), num_workers=2):
            yield len(batch["label"])

    return timed(sizes())


if __name__ == "__main__":
    print(json.dumps({"write": write, "zarr": read_zarr, "litdata": read_litdata}[sys.argv[1]](*sys.argv[2:])))
