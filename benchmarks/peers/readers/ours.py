from collections.abc import Iterable
from pathlib import Path
from typing import Any

import chunkstore as cs
import chunkstore_torch  # noqa: F401 (imports are not timed)
from benchmarks.peers.readers import Batch, Data
from tests.servers.processes import s3_options


def write(folder: Path, x: Any, label: Any) -> None:
    cs.from_arrays(folder, {"x": x, "label": label})


def read(data: Data, workers: int) -> Iterable[Batch]:
    dataset = cs.open(data.url, storage_options=s3_options(data.endpoint) if data.is_remote else None)
    return dataset.to_pytorch(batch_size=data.workload.batch_size, shuffle=True)
