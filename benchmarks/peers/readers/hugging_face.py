from collections.abc import Iterable
from pathlib import Path
from typing import Any

import datasets

from benchmarks.peers.readers import Batch, Data
from benchmarks.peers.readers.arrow import to_arrays, to_table
from benchmarks.peers.readers.random_rows import in_processes


def write(folder: Path, x: Any, label: Any) -> None:
    # Without a fingerprint, the whole table would be hashed.
    datasets.Dataset(to_table(x, label), fingerprint="rows").save_to_disk(folder)


def read(data: Data, workers: int) -> Iterable[Batch]:
    dataset = datasets.load_from_disk(data.url).with_format("arrow")
    return in_processes(data, lambda: lambda rows: to_arrays(dataset[rows.tolist()], data), workers)
