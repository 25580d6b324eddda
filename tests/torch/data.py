"""Small datasets, the order that the NumPy loader gives them, and transforms that workers can import."""

import os
import random
import traceback
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import chunkstore as cs

ROWS, WIDTH = 1001, 1024
X = np.random.default_rng(0).integers(0, 256, (ROWS, WIDTH), np.uint8)
#: Several windows of several blocks.
SHUFFLED = {"shuffle": True, "seed": 5, "buffer": "600KiB"}


def write(url, compress="lz4"):
    field = cs.Field((WIDTH,), "uint8", chunks=(16, WIDTH), shards=(256, WIDTH), compress=compress)
    return cs.from_arrays(url, {"x": X, "id": np.arange(ROWS)}, fields={"x": field})


def varied_row(number):
    rng = np.random.default_rng(number)
    return {
        "id": number,
        "tokens": rng.integers(1, 99, number % 7, np.int32),
        "frames": rng.random((1 + number % 3, 2, 2), np.float32),
        "mask": rng.integers(1, 9, (1 + number % 2, 1 + number % 4), np.uint8),
        "text": "naïve 👩‍🔬" * (number % 3),
        "blob": b"a\0" * (number % 2),
        "counts": cs.Sparse.of(rng.integers(1, 9, 12).astype(np.float32) * (rng.random(12) < 0.2)),
    }


def write_varied(url):
    return cs.from_rows(url, map(varied_row, range(23)))


def check_varied(batch):
    """Every component of a batch has its own form and holds its rows' values."""
    rows = [varied_row(number) for number in batch["id"].tolist()]
    assert batch["tokens"].layout is batch["frames"].layout is torch.jagged
    assert (batch["tokens"].dtype, type(batch["mask"])) == (torch.int32, list)
    for name in ("tokens", "frames", "mask"):
        found = batch[name] if name == "mask" else batch[name].unbind()
        assert [row.tolist() for row in found] == [row[name].tolist() for row in rows]
    assert (batch["text"], batch["blob"]) == ([row["text"] for row in rows], [row["blob"] for row in rows])
    assert batch["counts"].layout is torch.sparse_coo
    assert batch["counts"].to_dense().tolist() == [row["counts"].to_dense().tolist() for row in rows]


def ids(batches):
    """The rows of each batch, whose values are checked on the way."""
    found = []
    for batch in batches:
        found.append(batch["id"].tolist())
        if "x" in batch:
            assert np.array_equal(np.asarray(batch["x"]), X[found[-1]])
    return found


def expected(rows, batch_size, epoch=0, **options):
    loader = rows.select("id").loader(batch_size, **SHUFFLED | options)
    loader.set_epoch(epoch)
    return ids(loader)


def placed(loader, epoch=0):
    """Tests repeat orders on purpose, which is said by choosing the epoch."""
    loader.set_epoch(epoch)
    return loader


def flat(batches):
    return [row for batch in batches for row in batch]


@contextmanager
def raises_from_workers(error, match):
    """Left in the error's cycle of frames, PyTorch's workers would take five seconds each to stop, in a later test."""
    with pytest.raises(error, match=match) as raised:
        yield
    traceback.clear_frames(raised.tb)


def with_draws(row):
    draws = [random.getrandbits(60), int(np.random.randint(2**60)), int(torch.randint(2**60, ()))]
    return {"id": row["id"], "draws": np.array(draws), "process": os.getpid()}


def failing_on_17(row):
    if row["id"] == 17:
        raise ZeroDivisionError("no good")
    return row
