from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.readers import NAMES, Batch, Data
from benchmarks.peers.readers.random_rows import in_processes


def write(folder: Path, x: Any, label: Any) -> None:
    folder.mkdir()
    np.save(folder / "x.npy", x)
    np.save(folder / "label.npy", label)


def read(data: Data, workers: int) -> Iterable[Batch]:
    def opener() -> Any:
        maps = {name: np.asarray(np.load(f"{data.url}/{name}.npy", mmap_mode="r")) for name in NAMES}
        return lambda rows: {name: array.take(rows, axis=0) for name, array in maps.items()}

    return in_processes(data, opener, workers)
