from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa

from benchmarks.peers.readers import Batch, Data
from benchmarks.peers.readers.arrow import to_arrays, to_table
from benchmarks.peers.readers.random_rows import in_threads


def write(folder: Path, x: Any, label: Any) -> None:
    table, for_random_access = to_table(x, label), {"lance-encoding:structural-encoding": "fullzip"}
    lance.write_dataset(table, folder, pa.schema([field.with_metadata(for_random_access) for field in table.schema]))


def open_dataset(data: Data) -> lance.LanceDataset:
    server = {"aws_endpoint": data.endpoint, "aws_region": "us-east-1", "allow_http": "true"}
    return lance.dataset(data.url, storage_options=server if data.is_remote else None)


def read(data: Data, workers: int) -> Iterable[Batch]:
    dataset = open_dataset(data)
    return in_threads(data, lambda rows: to_arrays(dataset.take(np.sort(rows)), data), workers)
