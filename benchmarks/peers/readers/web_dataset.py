import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import webdataset as wds

from benchmarks.peers.readers import BUFFER_BYTES, Batch, Data
from tests.servers.processes import s3_client

FILES = 64
SHUFFLED_ROWS = 2000


def write(folder: Path, x: Any, label: Any) -> None:
    folder.mkdir()
    for number, rows in enumerate(np.array_split(range(len(x)), FILES)):
        with wds.TarWriter(f"{folder}/{number}.tar", encoder=False) as writer:
            for row in rows.tolist():
                writer.write({"__key__": str(row), "x": x[row].tobytes(), "label": label[row].tobytes()})


def _urls(data: Data) -> list[str]:
    urls = [f"{data.url}/{number}.tar" for number in range(FILES)]
    if not data.is_remote:
        return urls
    client, places = s3_client(data.endpoint), (url.removeprefix("s3://").split("/", 1) for url in urls)
    return [client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key}) for bucket, key in places]


def read(data: Data, workers: int) -> Iterable[Batch]:
    def collate(samples: list[dict[str, bytes]]) -> Batch:
        def column(name: str, dtype: str) -> Any:
            return torch.from_numpy(np.frombuffer(bytearray().join(sample[name] for sample in samples), dtype))

        x = column("x", data.workload.dtype).reshape(-1, *data.workload.row_shape)
        return {"x": x, "label": column("label", "int64")}

    row_bytes = math.prod(data.workload.row_shape) * np.dtype(data.workload.dtype).itemsize
    buffer = min(SHUFFLED_ROWS, BUFFER_BYTES // row_bytes // max(workers, 1))
    samples = wds.WebDataset(_urls(data), shardshuffle=FILES, seed=0).shuffle(buffer, initial=buffer)
    batches = samples.batched(data.workload.batch_size, collation_fn=collate)
    return wds.WebLoader(batches, batch_size=None, num_workers=workers, persistent_workers=workers > 0)
