"""Versions.

The dataset is the small workload, 1 GiB of 32x32x3 crops with an int64 label, made with `history=True` on a local
disk. A small commit changes one label. Epochs are shuffled, warm and in batches of 256, and their yardstick is the same
rows with no history; times are medians of nine, taken in turns. Lance is measured where it is installed, on the same
rows with an `id`, which its update and its delete need.
"""

import importlib.util
import json
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import chunkstore as cs
from benchmarks.harness import Figure, drain, median_seconds, per_second, seconds
from benchmarks.peers import environment
from benchmarks.workloads import CLASSES, SMALL

COMMITS, FEW, MANY, REMOVED = 100, 10, 1000, 7


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def changed_rows(count: int) -> list[int]:
    return np.random.default_rng(0).choice(SMALL.rows, count, replace=False).tolist()


def lance_figures(scratch: Path) -> dict[str, float]:
    """Empty where Lance is neither in this environment nor in that of the peers."""
    python = Path(sys.executable) if importlib.util.find_spec("lance") else environment.HOME / "bin/python"
    if not python.exists():
        return {}
    command = [str(python), "-m", "benchmarks.peers.lance_versions", str(scratch)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def beside(lance: dict[str, float], name: str, unit: str) -> str:
    return f"Lance: {lance[name]:,.3g} {unit}" if name in lance else ""


def epochs(plain: cs.Dataset, dataset: cs.Dataset) -> Iterator[Figure]:
    handles = {"the newest version": cs.open(dataset.url), f"a version {COMMITS} small commits back": dataset.at(0)}
    loaders = [one.loader(SMALL.batch_size, shuffle=True, seed=n) for n, one in enumerate([plain, *handles.values()])]
    for loader in loaders:
        drain(loader)
    base, *times = median_seconds(*(partial(drain, loader) for loader in loaders), repeats=9)
    for what, time, goal in zip(handles, times, (97, 85), strict=True):
        detail = f"{per_second(SMALL.rows, time)} against {per_second(SMALL.rows, base)}"
        yield Figure(f"Epoch of {what}, against no history", 100 * base / time, "%", at_least=goal, detail=detail)


def commits(dataset: cs.Dataset, lance: dict[str, float]) -> Iterator[Figure]:
    before = bytes_in(Path(dataset.url))
    times = [seconds(partial(dataset.__setitem__, ("label", row), CLASSES)) for row in changed_rows(COMMITS)]
    kept = (bytes_in(Path(dataset.url)) - before) / COMMITS / 1000
    yield Figure("Kept for one changed label", kept, "KB", at_most=100, detail=beside(lance, "kept", "KB"))
    yield Figure("Changing one label", 1000 * float(np.median(times)), "ms", detail=beside(lance, "update", "ms"))


def edits(dataset: cs.Dataset, lance: dict[str, float]) -> Iterator[Figure]:
    steps = {
        f"`diff` over {COMMITS} small commits": ("diff", partial(dataset.diff, 0)),
        f"`restore` of a version {COMMITS} small commits back": ("restore", partial(dataset.restore, 0)),
        f"`remove_rows` of {REMOVED}, with `keep_order=False`": (
            "delete",
            partial(dataset.remove_rows, changed_rows(REMOVED), keep_order=False),
        ),
        "`expire` of all those versions": ("expire", partial(dataset.expire, sys.maxsize)),
    }
    for what, (name, step) in steps.items():
        yield Figure(what, 1000 * seconds(step), "ms", detail=beside(lance, name, "ms"))


def long_histories(scratch: Path, lance: dict[str, float]) -> Iterator[Figure]:
    datasets = []
    for count in (FEW, MANY):
        datasets.append(cs.from_arrays(scratch / f"versions-{count}", {"label": np.arange(1000)}, history=True))
        for version in range(1, count):
            datasets[-1].attrs["version"] = version
    calls = {
        "tag": lambda ds: (ds.tag("here", 5), ds.untag("here")),
        "at": lambda ds: ds.at(5),
        "open": lambda ds: cs.open(ds.url, version=5),
    }
    for name, call in calls.items():
        few, many = median_seconds(*(partial(call, dataset) for dataset in datasets), repeats=101)
        detail = "; ".join(
            filter(None, [f"{1000 * many:.3g} ms and {1000 * few:.3g} ms", beside(lance, name, "times")])
        )
        yield Figure(f"`{name}` at {MANY:,} versions, against {FEW}", many / few, at_most=1.2, detail=detail)


def run(scratch: Path) -> Iterator[Figure]:
    warnings.filterwarnings("ignore", "Each small write rewrites a whole shard")
    plain, folder = SMALL.dataset(scratch), scratch / "versions"
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir()
        lance = lance_figures(scratch)
        dataset = cs.from_arrays(folder / "small", SMALL.arrays(scratch), history=True)
        yield from commits(dataset, lance)
        yield from epochs(plain, dataset)
        yield from edits(dataset, lance)
        yield from long_histories(folder, lance)
    finally:
        shutil.rmtree(folder)
