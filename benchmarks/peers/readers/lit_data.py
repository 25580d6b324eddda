from collections.abc import Iterable
from pathlib import Path
from typing import Any

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache, downloader

from benchmarks.peers.readers import Batch, Data


def write(folder: Path, x: Any, label: Any) -> None:
    # This is the writer behind `optimize`, which would add the start of its processes to the time.
    folder.mkdir()
    cache = Cache(str(folder), chunk_bytes="64MB")
    for row, target in enumerate(label.tolist()):
        cache[row] = {"x": x[row], "label": target}
    cache.done()
    cache.merge()


def read(data: Data, workers: int) -> Iterable[Batch]:
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no option for a server without TLS
    remote = {"cache_dir": str(data.cache), "storage_options": {"endpoint_url": data.endpoint}, "max_pre_download": 4}
    # Decoding 256 rows at a time pays only for narrow rows. With wide ones it decodes the same rows many times.
    window = "auto" if len(data.workload.row_shape) == 1 else 0
    dataset = StreamingDataset(data.url, shuffle=True, batch_decode=window, **(remote if data.is_remote else {}))
    return StreamingDataLoader(
        dataset, batch_size=data.workload.batch_size, num_workers=workers, persistent_workers=workers > 0
    )
