"""The three datasets that most suites share. Each has `x`, and an int64 `label` sorted into 100 classes."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import chunkstore as cs
from benchmarks.harness import GIB

CLASSES = 100


@dataclass(frozen=True)
class Workload:
    name: str
    row_shape: tuple[int, ...]
    dtype: str
    batch_size: int

    @property
    def rows(self) -> int:
        return GIB // (math.prod(self.row_shape) * np.dtype(self.dtype).itemsize)

    def arrays(self, scratch: Path) -> dict[str, Any]:
        """Memory maps of .npy files, which are made on first use."""
        paths = {name: scratch / f"{self.name}-{name}.npy" for name in ("x", "label")}
        if not paths["label"].exists():
            self._fill(np.lib.format.open_memmap(paths["x"], "w+", self.dtype, (self.rows, *self.row_shape)))
            np.save(paths["label"], np.arange(self.rows) * CLASSES // self.rows)
        return {name: np.load(path, mmap_mode="r") for name, path in paths.items()}

    def dataset(self, scratch: Path, compress: str | None = None) -> cs.Dataset:
        """The same rows in chunkstore with default settings, newly opened."""
        path = scratch / f"{self.name}-{compress or 'raw'}"
        if not path.exists():
            cs.from_arrays(path, self.arrays(scratch), compress=compress)
        return cs.open(path)

    def _fill(self, x: Any) -> None:
        rng = np.random.default_rng(0)
        if x.ndim == 2:
            for start in range(0, len(x), 1 << 18):
                part = x[start : start + (1 << 18)]
                part[:] = rng.standard_normal(part.shape, np.float32).round(2)
        else:
            size, pictures = x.shape[1], photographs()
            for row, (down, across) in enumerate(rng.random((len(x), 2)).tolist()):
                picture = pictures[row % len(pictures)]
                top, left = int(down * (picture.shape[0] - size)), int(across * (picture.shape[1] - size))
                x[row] = picture[top : top + size, left : left + size]
        x.flush()


def photographs() -> list[Any]:
    """The colour photographs that ship with scikit-image."""
    from skimage import data

    return [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]


SMALL = Workload("small", (32, 32, 3), "uint8", 256)
LARGE = Workload("large", (224, 224, 3), "uint8", 64)
TABLE = Workload("table", (32,), "float32", 1024)
WORKLOADS = (SMALL, LARGE, TABLE)
