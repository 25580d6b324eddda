"""Other ways to read.

small and table are the uncompressed datasets of the local suite, and `take` is from the same NumPy memory maps, of `x`
and the label. Every chunk has been read before. Token lists are 40,000 rows of 20 to 2,000 int32, in batches of 256,
and the idle maps return what they are given. The mix is of table's two halves, weighted 3 to 1. The joined views are
slices of 500 rows of table, and their time covers the join and one shuffled epoch. Times are medians of seven.
Hugging Face `datasets`, the fastest peer with a real shuffle, reads up to 200 batches as in the peers' suite, with no
workers; those times are medians of five.
"""

import functools
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import chunkstore as cs
from benchmarks.harness import Figure, drain, median_seconds, per_second
from benchmarks.workloads import SMALL, TABLE, WORKLOADS, Workload
from chunkstore.kernel import choice

REPEATS = 7
RANKS = 8
VIEW_ROWS = 500
PEER_STEPS = 200


def compared(what: str, count: int, ours: Any, other: Any, goal: float) -> Figure:
    """The rate of `ours` over that of `other`, each of which reads `count` rows."""
    ours(), other()
    taken, limit = median_seconds(ours, other, repeats=REPEATS)
    return Figure(
        what, limit / taken, at_least=goal, detail=f"{per_second(count, taken)} against {per_second(count, limit)}"
    )


def indexing(scratch: Path) -> Iterator[Figure]:
    from torch.utils.data import DataLoader

    dataset, maps = SMALL.dataset(scratch), [np.asarray(array) for array in SMALL.arrays(scratch).values()]
    drain(dataset.loader(256))
    batches = np.random.default_rng(0).permutation(SMALL.rows)[: 256 * 400].reshape(-1, 256)

    def take() -> None:
        drain([array.take(rows, axis=0) for array in maps] for rows in batches)

    what = "small: `ds[indices]` of 256 random rows, over `take`"
    yield compared(what, batches.size, lambda: drain(dataset[rows] for rows in batches), take, 0.7)
    sampled = DataLoader(dataset, batch_sampler=batches.tolist())
    what = "small: `torch.utils.data.DataLoader(ds, batch_sampler=...)`, over `take`"
    yield compared(what, batches.size, lambda: drain(sampled), take, 0.3)
    rows = batches.reshape(-1)[:20_000].tolist()
    ours, limit = median_seconds(
        lambda: drain(dataset[row] for row in rows),
        lambda: drain([array[row].copy() for array in maps] for row in rows),
        repeats=REPEATS,
    )
    detail = f"{ours / len(rows) * 1e6:.1f} µs against {limit / len(rows) * 1e6:.1f} µs"
    yield Figure("small: time of `ds[i]` over one row copied from each map", ours / limit, at_most=8, detail=detail)


def token_lists(scratch: Path) -> Iterator[Figure]:
    lengths = np.random.default_rng(0).integers(20, 2001, 40_000)
    tokens = cs.Ragged(np.arange(lengths.sum(), dtype=np.int32) % 50_000, shapes=lengths[:, None])
    dataset = cs.from_arrays(scratch / "padded", {"tokens": tokens}, overwrite=True)

    def epoch(view: Any, batch_size: int = 256, **options: Any) -> Any:
        loader = view.loader(batch_size, shuffle=True, **options)
        loader.set_epoch(0)
        return lambda: drain(loader)

    yield compared(
        "Token lists with `pad`, over the same without", len(dataset), epoch(dataset, pad=0), epoch(dataset), 0.6
    )
    for name, batched in (("batched", True), ("row by row", False)):
        mapped = dataset.map(lambda given: given, batched=batched)
        for size in (8, 256):
            plain, with_map = median_seconds(epoch(dataset, size), epoch(mapped, size), repeats=REPEATS)
            added = (with_map - plain) / (len(dataset) / size) * 1e6
            yield Figure(
                f"Time that an idle `map`, {name}, adds to a batch of {size} token lists", added, "µs", at_most=40
            )


def short_rows(scratch: Path) -> Iterator[Figure]:
    dataset, size = TABLE.dataset(scratch), TABLE.batch_size
    plain = dataset.loader(size, shuffle=True)
    rank = dataset.loader(size, shuffle=True, rank=3, world_size=RANKS, epochs=RANKS)
    what = f"table: rate of one rank of {RANKS}, over that of a lone rank"
    yield compared(what, len(dataset), lambda: drain(rank), lambda: drain(plain), 0.9)
    halves = [dataset.take(slice(len(dataset) // 2)), dataset.take(slice(len(dataset) // 2, None))]
    mixed = cs.mix(halves, [3, 1]).loader(size, shuffle=True)
    yield compared("table: `mix` over the plain loader", len(dataset), lambda: drain(mixed), lambda: drain(plain), 0.7)


def many_views(scratch: Path) -> Iterator[Figure]:
    dataset = TABLE.dataset(scratch)
    joins = {
        "`concat`": cs.concat,
        "`mix`": lambda views: cs.mix(views, np.ones(len(views))),
        "`concat` in a loop": lambda views: functools.reduce(lambda a, b: cs.concat([a, b]), views),
    }

    def epoch(join: Any, count: int) -> None:
        views = [dataset.take(slice(at * VIEW_ROWS, (at + 1) * VIEW_ROWS)) for at in range(count)]
        loader = join(views).loader(TABLE.batch_size, shuffle=True)
        loader.set_epoch(0)
        drain(loader)

    for name, join in joins.items():
        few, many = median_seconds(
            *(functools.partial(epoch, join, count) for count in (1000, 10_000)), repeats=REPEATS
        )
        what = f"Time of {name} over 10,000 views, over that of 1,000"
        yield Figure(what, many / few, at_most=12, detail=f"{many:.2f} s against {few:.2f} s")


def without_c(workload: Workload, scratch: Path) -> Figure:
    from benchmarks.peers.readers import Data, hugging_face

    folder = scratch / "arrow-rows"
    hugging_face.datasets.disable_progress_bars()
    hugging_face.write(folder, *workload.arrays(scratch).values())
    os.sync()
    theirs = hugging_face.read(Data(str(folder), workload.rows, workload, scratch), 0)
    ours = workload.dataset(scratch).to_pytorch(batch_size=workload.batch_size, shuffle=True)
    ours.set_epoch(0)
    steps = min(len(ours), PEER_STEPS)
    with mock.patch.object(choice, "kernel", choice.kernel_named("numpy")):
        epoch, part = median_seconds(lambda: drain(ours), lambda: drain(itertools.islice(theirs, steps)))
    shutil.rmtree(folder)
    detail = f"{per_second(workload.rows, epoch)} against {per_second(steps * workload.batch_size, part)}"
    what = f"{workload.name}: `to_pytorch` on the NumPy kernel, over `datasets`"
    return Figure(what, part / steps * len(ours) / epoch, at_least=1, detail=detail)


def run(scratch: Path) -> Iterator[Figure]:
    for part in (indexing, token_lists, short_rows, many_views):
        yield from part(scratch)
    yield from (without_c(workload, scratch) for workload in WORKLOADS)
