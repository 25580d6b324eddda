"""Views for curating.

Rates are medians of five shuffled passes, each a new epoch with its own draws, with default settings, batches of 256
and a warm page cache. The data is 2M rows of 64 float32 with a label. Its 1,000 classes fall off in size as 1 / rank,
and are stored either sorted or scattered. Memory is the rise in a fresh process's anonymous memory during the call, at
10M rows, and includes the view that is returned.
"""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import chunkstore as cs
from benchmarks.harness import MIB, Figure, added_memory, drain, in_fresh_process, median_seconds, per_second, seconds

SAMPLED_ROWS, WIDTH, CLASSES = 2_000_000, 64, 1000
CURATED_ROWS = 10_000_000
FRACTIONS = {"train": 0.8, "valid": 0.1, "test": 0.1}
CALLS: dict[str, Callable[[cs.Dataset | cs.View], Any]] = {
    "`split`": lambda ds: ds.split(FRACTIONS),
    "`split` with `stratify`": lambda ds: ds.split(FRACTIONS, stratify="label"),
    "`split` with `group`": lambda ds: ds.split(FRACTIONS, group="user"),
    "`split` with both": lambda ds: ds.split(FRACTIONS, stratify="label", group="user"),
    "`split` with `key`": lambda ds: ds.split(FRACTIONS, key="id"),
    "`sort` by a label": lambda ds: ds.sort("label"),
    "`sort` by a label and a nullable float64": lambda ds: ds.sort(["label", "score"]),
    "`unique` on distinct int64": lambda ds: ds.unique("id"),
    "`unique` on two components": lambda ds: ds.unique(["user", "score"]),
}


def sampling(folder: Path, count: int, is_sorted: bool, compress: str | None) -> Iterator[Figure]:
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, CLASSES + 1)
    labels = rng.choice(CLASSES, count, p=shares / shares.sum())
    columns = {"x": rng.random((count, WIDTH), np.float32), "label": np.sort(labels) if is_sorted else labels}
    ds = cs.from_arrays(folder / "sampled", columns, compress=compress, overwrite=True)
    del columns
    views = ds, ds.sample(balance="label"), ds.sample(rng.exponential(size=count))
    loaders = [view.loader(256, shuffle=True) for view in views]
    plain, *others = median_seconds(*(lambda loader=loader: drain(loader) for loader in loaders))
    data = f"{'sorted' if is_sorted else 'scattered'} classes, {compress or 'raw'}"
    for option, taken in zip(("balance", "weights"), others, strict=True):
        detail = f"{per_second(count, taken)} against {per_second(count, plain)}"
        what = f"`sample` by `{option}`, {data}: rate over the plain loader's"
        yield Figure(what, 100 * plain / taken, "%", at_least=50, detail=detail)


def measured_call(path: Path, what: str) -> tuple[float, float]:
    ds = cs.open(path)
    CALLS[what](ds.take(1000))  # so that imports do not count
    with added_memory() as growth:
        taken = seconds(lambda: CALLS[what](ds))
    return growth.mib * MIB / len(ds), taken


def memory(folder: Path, count: int) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    columns = {
        "id": rng.integers(2**63, size=count),
        "label": rng.integers(CLASSES, size=count),
        "user": rng.integers(count, size=count),
        "score": np.ma.MaskedArray(rng.normal(size=count), rng.random(count) < 0.1),
    }
    cs.from_arrays(folder / "curated", columns)
    del columns
    for what in CALLS:
        peak, taken = in_fresh_process(measured_call, folder / "curated", what)
        yield Figure(f"{what}: peak memory", peak, "bytes a row", at_most=32, detail=f"{taken:.2f} s")


def run(scratch: Path) -> Iterator[Figure]:
    folder = scratch / "curating"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        for is_sorted, compress in ((True, None), (False, None), (False, "lz4")):
            yield from sampling(folder, SAMPLED_ROWS, is_sorted, compress)
        yield from memory(folder, CURATED_ROWS)
    finally:
        shutil.rmtree(folder)
