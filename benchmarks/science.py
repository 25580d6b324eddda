"""Weather and cells.

The cells are 100,000 rows of 20,000 genes with about 1,500 float32 counts each, converted from `.h5ad` with the
defaults and loaded in shuffled batches of 256. SciPy holds the same rows as CSR in memory, with 32-bit indices, and
indexes them by a permutation. annbatch reads its own sharded Zarr through zarrs with the settings of its README,
compressed or not, whichever is faster. It needs Python 3.12, so it has an environment of its own: `ANNBATCH_PYTHON` can
name the interpreter.

The weather is float32 of 384 by 768 in lz4 chunks of 32 by 32. Both readers take the same grid of 32² patches at two
times, shuffled, from the same folder. xbatcher runs in a process for each core, without Dask, on a sample of them.

Import memory is how far the anonymous memory of a fresh process rises, its imports of xarray or anndata included. The
NetCDF files hold packed int16, which becomes float32.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import chunkstore as cs
from benchmarks.harness import Figure, added_memory, drain, in_fresh_process, median_seconds, per_second, seconds
from benchmarks.peers import environment

CELLS, GENES, COUNTS, BATCH = 100_000, 20_000, 1_500, 256
GRID, PATCH, STEPS, IMPORTED_STEPS = (384, 768), 32, 200, 2_000
PEERS = Path(__file__).with_name("peers")


def cell_counts(cells: int) -> Any:
    """Rows repeat after a thousand, which no reader can make use of."""
    from scipy import sparse

    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, 0.4, (1000, 1))
    is_seen = rng.random((1000, GENES), np.float32) < shares / shares.mean() * COUNTS / GENES
    block = sparse.csr_matrix(is_seen, dtype=np.float32)
    block.data += rng.poisson(1, block.nnz)
    return block[np.arange(cells) % 1000]


def write_cells(path: Path, counts: Any) -> Path:
    import anndata
    import pandas

    kinds = pandas.Categorical.from_codes(np.arange(counts.shape[0]) % 3, ["B", "NK", "T"])
    names = [f"cell{number}" for number in range(len(kinds))]
    anndata.AnnData(counts, pandas.DataFrame({"kind": kinds}, names)).write_h5ad(path)
    return path


def temperatures(steps: int) -> Any:
    """Packed: a smooth field, and noise of a few bits."""
    smooth = 9000 * np.cos(np.linspace(-1.5, 1.5, GRID[0]))[:, None] + 900 * np.sin(np.arange(GRID[1]) / 40)
    some = (smooth + np.random.default_rng(0).integers(64, size=(20, *GRID))).astype("int16")
    return some[np.arange(steps) % len(some)]


def write_weather(path: Path, steps: int, engine: str) -> Path:
    import xarray as xr

    packing = {"scale_factor": np.float32(0.005), "add_offset": np.float32(250), "_FillValue": np.int16(-32767)}
    time = ("time", 6 * np.arange(steps, dtype="int32"), {"units": "hours since 2000-01-01"})
    coords = {"time": time, "lat": np.linspace(-90, 90, GRID[0]), "lon": np.linspace(0, 359, GRID[1])}
    xr.Dataset({"t2m": (("time", "lat", "lon"), temperatures(steps), packing)}, coords).to_netcdf(path, engine=engine)
    return path


def imported(source: Path, url: Path) -> tuple[float, float]:
    with added_memory() as growth:
        taken = seconds(lambda: cs.convert(source, url, exact=True, overwrite=True, progress=False))
    return growth.mib, taken


def import_memory(what: str, source: Path, url: Path, rows: int, unit: str) -> Figure:
    mib, taken = in_fresh_process(imported, source, url)
    detail = per_second(rows, taken, unit)
    return Figure(f"Import memory: {rows:,} {unit} of {what}", mib, "MiB", at_most=500, detail=detail)


def cell_rates(counts: Any, url: Path, h5ad: Path) -> Iterator[Figure | str]:
    view, order = cs.open(url).select("X", "obs/kind"), np.random.default_rng(0).permutation(counts.shape[0])
    first = next(iter(view.with_index().loader(BATCH, shuffle=True)))
    assert (first["X"].to_scipy() != counts[first["index"]]).nnz == 0
    loader = view.loader(BATCH, shuffle=True)
    drain(loader)  # the first epoch checks every chunk
    ours, as_scipy, theirs = median_seconds(
        lambda: drain(loader),
        lambda: drain(batch["X"].to_scipy() for batch in loader),
        lambda: drain(counts[order[at : at + BATCH]] for at in range(0, len(order), BATCH)),
    )

    def against(ours: float, theirs: float) -> str:
        return " against ".join(per_second(len(view), taken, "cells") for taken in (ours, theirs))

    what = "Shuffled sparse cells, over row indexing of SciPy CSR in memory"
    yield Figure(what, theirs / ours, at_least=0.7, detail=against(ours, theirs))
    yield Figure("The same, with `to_scipy()` of each batch", theirs / as_scipy, detail=against(as_scipy, theirs))
    if python := environment.annbatch_interpreter():
        command = [python, PEERS / "annbatch_cells.py", h5ad, h5ad.with_name("annbatch"), str(BATCH)]
        times = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        best = min(times, key=times.get)
        detail = f"{against(as_scipy, times[best])} ({best}); both give SciPy's CSR"
        yield Figure("Shuffled cells, over annbatch", times[best] / as_scipy, at_least=1.5, detail=detail)
    else:
        yield "annbatch was not measured: no Python of version 3.12 or later was found."


def cells(folder: Path) -> Iterator[Figure | str]:
    for count in CELLS // 10, CELLS:
        counts = cell_counts(count)
        for layout in "csc", "csr":
            h5ad = write_cells(folder / "cells.h5ad", counts.asformat(layout))
            yield import_memory(f"AnnData, {layout.upper()}", h5ad, folder / "cells", count, "cells")
    os.sync()  # or writing would go on under the timings
    yield from cell_rates(counts, folder / "cells", h5ad)


def weather_patches(folder: Path) -> Figure:
    source, tiles = write_weather(folder / "some.nc", STEPS, "h5netcdf"), {"t2m": (1, PATCH, PATCH)}
    ds = cs.convert(source, folder / "tiled", exact=True, compress="lz4", chunks=tiles, progress=False)
    view = ds.select("t2m").windows(2).patches("t2m", (..., PATCH, PATCH), stride=PATCH)
    command = [environment.interpreter(), PEERS / "xbatcher_patches.py", ds.url, str(PATCH)]
    theirs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert (theirs["patches"], theirs["last"]) == (len(view), view["t2m", -1].tolist())
    loader = view.loader(64, shuffle=True)
    rate = len(view) / median_seconds(lambda: drain(loader), repeats=3)[0]
    detail = " against ".join(per_second(one, 1, "patches") for one in (rate, theirs["rate"]))
    what = "Shuffled weather patches, over xbatcher on the same store"
    return Figure(what, rate / theirs["rate"], at_least=20, detail=detail)


def weather(folder: Path) -> Iterator[Figure]:
    yield weather_patches(folder)
    for version, engine in (3, "scipy"), (4, "h5netcdf"):
        for steps in IMPORTED_STEPS // 10, IMPORTED_STEPS:
            source = write_weather(folder / "all.nc", steps, engine)
            yield import_memory(f"NetCDF {version}", source, folder / "imported", steps, "steps")


def run(scratch: Path) -> Iterator[Figure | str]:
    folder = scratch / "science"
    for part in weather, cells:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield from part(folder)
        finally:
            shutil.rmtree(folder)
