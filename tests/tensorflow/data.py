"""Datasets for the tests of `to_tensorflow` and `to_jax`. Nothing here imports either framework."""

import threading

import ml_dtypes
import numpy as np

import chunkstore as cs

NUMBER_TYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
]


def numbered(rows, url=None, chunk=8):
    """Rows so wide that one chunk is a block, each full of its own number."""
    x = np.broadcast_to(np.arange(rows, dtype=np.int32)[:, None], (rows, 1024))
    fields = {"x": cs.Field((1024,), "int32", chunks=(chunk, 1024), shards=(4 * chunk, 1024))}
    return cs.from_arrays(url or cs.MemoryStorage(), {"x": x, "id": np.arange(rows)}, fields=fields)


def ids(batches):
    """The rows of each batch of `numbered`, or the number of each single row."""
    found = []
    for batch in batches:
        numbers = np.asarray(batch["id"])
        assert (np.asarray(batch["x"]) == numbers[..., None]).all()
        found.append(numbers.tolist())
    return found


def flat(steps):
    return [row for step in steps for row in step]


def extremes():
    """A column of each type of number, with values that no narrower type holds."""
    columns = {}
    for name in NUMBER_TYPES:
        kind = np.dtype(name).kind
        limits = np.iinfo(name) if kind in "iu" else None if kind == "b" else np.finfo(name)
        columns[name] = np.array([False, True] if kind == "b" else [limits.min, limits.max], name)
    return columns | {"bfloat16": np.array([-1.5, 3e38], ml_dtypes.bfloat16)}


def varied(rows=23):
    """A dataset with each kind of component that varies, and its rows as plain values."""
    rng = np.random.default_rng(0)
    columns = {
        "tokens": [rng.integers(1, 99, row % 5, np.int32) for row in range(rows)],
        "frames": [rng.random((row % 3, 2, 3), np.float32) for row in range(rows)],
        "image": [rng.integers(1, 256, (1 + row % 4, 1 + row % 3, 3), np.uint8) for row in range(rows)],
        "stereo": [rng.random((2, row % 4), np.float32) for row in range(rows)],
        "text": ["naïve 👩‍🔬" * (row % 3) for row in range(rows)],
        "blob": [b"ab\x00\x00" * (row % 3) for row in range(rows)],
        "counts": rng.integers(1, 9, (rows, 4, 5), np.int32) * (rng.random((rows, 4, 5)) < 0.1),
    }
    fields = {
        "tokens": cs.Field((None,), "int32"),
        "frames": cs.Field((None, 2, 3), "float32"),
        "image": cs.Field((None, None, 3), "uint8", compress="png"),
        "stereo": cs.Field((2, None), "float32"),
        "text": cs.Field((), str),
        "blob": cs.Field((), bytes),
        "counts": cs.Field((4, 5), "int32", sparse=True),
    }
    ds = cs.create(cs.MemoryStorage(), fields)
    ds.extend(columns | {"counts": cs.Sparse.of(columns["counts"])})
    return ds, columns


def padded(rows, value):
    longest = np.max([row.shape for row in rows], axis=0)
    return np.stack([np.pad(row, [(0, n) for n in longest - row.shape], constant_values=value) for row in rows])


def failing_on_row_17(row):
    if row["id"] == 17:
        raise ZeroDivisionError("no such luck")
    return row


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("chunkstore")]
