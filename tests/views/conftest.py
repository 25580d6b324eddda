import numpy as np
import pytest

import chunkstore as cs


@pytest.fixture(scope="session")
def rows():
    """Rows of every kind. `id` is each one's number, and `counts` is stored as sparse."""
    rng = np.random.default_rng(0)
    return [
        {
            "id": np.int64(n),
            "label": np.uint8(n // 40),
            "x": rng.random((8, 256), np.float32),
            "tokens": rng.integers(99, size=n % 7, dtype=np.int32),
            "text": "é" * (n % 5),
            "counts": np.int16(rng.integers(9, size=6) * (rng.random(6) < 0.3)),
        }
        for n in range(120)
    ]


@pytest.fixture(scope="session")
def ds(tmp_path_factory, rows):
    fields = {"label": cs.Field((), "uint8", classes=["a", "b", "c"]), "counts": cs.Field(6, "int16", sparse=True)}
    path = tmp_path_factory.mktemp("views")
    cs.from_rows(path, rows, fields=fields, attrs={"source": "made up"}, compress={"x": "lz4"})
    return cs.open(path)
