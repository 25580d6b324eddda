"""Lance's side of the suite about versions. It prints its figures as JSON."""

import datetime
import json
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

from benchmarks.harness import median_seconds, seconds
from benchmarks.versions import COMMITS, FEW, MANY, REMOVED, bytes_in, changed_rows
from benchmarks.workloads import CLASSES, SMALL


def edits(scratch: Path, folder: Path) -> dict[str, float]:
    arrays = SMALL.arrays(scratch)
    x = pa.FixedSizeListArray.from_arrays(arrays["x"].reshape(-1), arrays["x"][0].size)
    table = pa.table({"id": np.arange(len(x)), "x": x, "label": np.asarray(arrays["label"])})
    dataset = lance.write_dataset(table, folder)
    before, first = bytes_in(folder), dataset.version
    updates = [partial(dataset.update, {"label": str(CLASSES)}, f"id = {row}") for row in changed_rows(COMMITS)]
    update = statistics.median(map(seconds, updates))
    found = {"update": 1000 * update, "kept": (bytes_in(folder) - before) / COMMITS / 1000}
    found["restore"] = 1000 * seconds(lambda: dataset.checkout_version(first).restore())
    dataset = lance.dataset(folder)
    found["delete"] = 1000 * seconds(lambda: dataset.delete(f"id IN {tuple(changed_rows(REMOVED))}"))
    found["expire"] = 1000 * seconds(lambda: dataset.cleanup_old_versions(datetime.timedelta(0)))
    return found


def long_histories(folder: Path) -> dict[str, float]:
    """How many times as long each call takes with many versions as with few."""
    datasets = []
    for count in (FEW, MANY):
        datasets.append(lance.write_dataset(pa.table({"label": np.arange(1000)}), folder / str(count)))
        for version in range(1, count):
            datasets[-1].update_metadata({"version": str(version)})
    calls = {
        "tag": lambda ds: (ds.tags.create("here", 5), ds.tags.delete("here")),
        "at": lambda ds: ds.checkout_version(5),
        "open": lambda ds: lance.dataset(ds.uri, version=5),
    }
    times = {
        name: median_seconds(*(partial(call, one) for one in datasets), repeats=101) for name, call in calls.items()
    }
    return {name: many / few for name, (few, many) in times.items()}


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    folder = scratch / "versions" / "lance"
    print(json.dumps(edits(scratch, folder / "small") | long_histories(folder)))
    shutil.rmtree(folder)
