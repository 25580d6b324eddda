from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks.peers.readers import NAMES, Batch, Data
from benchmarks.peers.readers.random_rows import in_processes


def write(folder: Path, x: Any, label: Any) -> None:
    folder.mkdir()
    with h5py.File(folder / "rows.h5", "w") as file:
        file["x"], file["label"] = x, label


def read(data: Data, workers: int) -> Iterable[Batch]:
    def opener() -> Any:
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_sieve_buf_size(0)  # or HDF5 reads 64 KiB for each row
        file = h5py.File(h5py.h5f.open(f"{data.url}/rows.h5".encode(), h5py.h5f.ACC_RDONLY, access))
        arrays = {name: file[name] for name in NAMES}
        # One selection of many rows is slower than this loop.
        return lambda rows: {name: np.array([array[row] for row in rows.tolist()]) for name, array in arrays.items()}

    return in_processes(data, opener, workers)
