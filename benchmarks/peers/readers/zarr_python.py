import asyncio
from collections.abc import Iterable
from typing import Any

import numpy as np
import zarr
from obstore.store import from_url
from zarr.storage import ObjectStore

from benchmarks.peers.readers import NAMES, Batch, Data
from benchmarks.peers.readers.random_rows import in_processes

CONCURRENCY = 64
WIDE_ROW_BYTES = 16 << 10


async def _row_by_row(array: zarr.Array, rows: Any) -> Any:
    places = asyncio.Semaphore(CONCURRENCY)

    async def one(row: int) -> Any:
        async with places:
            return await array.async_array.getitem(row)

    return np.stack(await asyncio.gather(*map(one, rows.tolist())))


def read(data: Data, workers: int) -> Iterable[Batch]:
    def take(array: zarr.Array, rows: Any) -> Any:
        # Within a shard, `oindex` indexes each element and fetches one chunk at a time. It wins on narrow, local rows.
        if data.is_remote or array.nbytes // data.rows > WIDE_ROW_BYTES:
            return asyncio.run(_row_by_row(array, rows))
        return array.oindex[rows]

    def opener() -> Any:
        zarr.config.set({"async.concurrency": CONCURRENCY})
        store = ObjectStore(from_url(data.url, endpoint=data.endpoint), read_only=True) if data.is_remote else data.url
        arrays = {name: zarr.open_array(store, path=name, mode="r", zarr_format=3) for name in NAMES}
        return lambda rows: {name: take(array, np.sort(rows)) for name, array in arrays.items()}

    return in_processes(data, opener, workers)
