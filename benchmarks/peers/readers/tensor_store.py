from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorstore as ts

from benchmarks.peers.readers import BUFFER_BYTES, NAMES, Batch, Data
from benchmarks.peers.readers.random_rows import in_threads


def _location(data: Data, name: str) -> dict[str, Any]:
    if not data.is_remote:
        return {"driver": "file", "path": f"{data.url}/{name}/"}
    bucket, _, prefix = data.url.removeprefix("s3://").partition("/")
    server = {"endpoint": data.endpoint, "aws_region": "us-east-1", "aws_credentials": {"type": "environment"}}
    return {"driver": "s3", "bucket": bucket, "path": f"{prefix}/{name}/", **server}


def read(data: Data, workers: int) -> Iterable[Batch]:
    context = ts.Context({"cache_pool": {"total_bytes_limit": BUFFER_BYTES}, "s3_request_concurrency": {"limit": 64}})
    specs = [{"driver": "zarr3", "kvstore": _location(data, name), "recheck_cached_data": False} for name in NAMES]
    arrays = [ts.open(spec, read=True, context=context).result() for spec in specs]

    def take(rows: Any) -> Batch:
        reads = [array[np.sort(rows)].read() for array in arrays]
        return {name: future.result() for name, future in zip(NAMES, reads, strict=True)}

    return in_threads(data, take, workers)
