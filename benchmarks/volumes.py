"""Volumes.

Bytes read are those of the chunks that are fetched, before decompression, over the bytes of the patches. Patches are
read one at a time, so that none shares a chunk with another. The volumes are int16 of 160 to 256 values a side,
imported from NIfTI with the default tiles; the same rows without tiles are beside them. The weather is float32 of
384 by 768 in chunks of 32 by 32. Import memory is how far the anonymous memory of a fresh process rises, less one row:
a scan of about 32 MiB and its mask, or a scan of 512 MiB. The cases of a folder are links to two different ones.
"""

import math
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import tifffile
import zarr

import chunkstore as cs
from benchmarks.harness import MIB, Figure, added_memory, drain, in_fresh_process, per_second, seconds
from tests.sequences.promises import chunks_read

VOLUMES, PATCHES, CASES = 6, 300, 7
SIDE, LARGE_SIDE = 256, 1024
ENDINGS = {"nifti": ".nii", "tiff": ".tif", "ome-zarr": ".zarr"}


def scan_of(shape: tuple[int, ...]) -> Any:
    """Noise of a few bits, which compresses about as a scan does."""
    return np.resize(np.random.default_rng(0).integers(64, size=1_000_003, dtype=np.int16), shape)


def write(path: Path, values: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".nii":
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), path)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, values)
    else:
        axes = [{"name": name, "type": "space"} for name in "zyx"]
        pyramid = {"axes": axes, "datasets": [{"path": "0"}]}
        group = zarr.open_group(path, attributes={"ome": {"version": "0.5", "multiscales": [pyramid]}})
        group.create_array("0", data=values, chunks=(64, 128, 128))


def bytes_over_patches(view: Any, name: str) -> float:
    arrays = view.source.tables()[0].component(name).arrays.values()
    sizes = {array.reader.path: math.prod(array.chunk) * array.dtype.itemsize for array in arrays}
    with chunks_read() as seen:
        total = sum(view[name, row].nbytes for row in range(len(view)))
    return sum(sizes[key[0]] * count for key, count in seen.items()) / total


def rate_of(view: Any, batch_size: int) -> str:
    return per_second(len(view), seconds(lambda: drain(view.loader(batch_size, shuffle=True))), "patches")


def patches_of_volumes(folder: Path) -> Figure:
    for number, shape in enumerate(np.random.default_rng(0).integers(160, 257, (VOLUMES, 3)).tolist()):
        write(folder / f"scans/{number}.nii", scan_of(shape))
    tiled = cs.convert(folder / "scans", folder / "tiled", select="image", progress=False)
    flat = cs.from_rows(folder / "flat", tiled, fields={"image": tiled.fields["image"].replace(chunks=None)})
    ours, theirs = (one.patches("image", (64, 64, 64), PATCHES // VOLUMES) for one in (tiled, flat))
    detail = f"{rate_of(ours, 4)}; without tiles {bytes_over_patches(theirs, 'image'):.1f}x and {rate_of(theirs, 4)}"
    what = "Bytes read over bytes in a 64³ patch, volumes of varying size, default tiles"
    return Figure(what, bytes_over_patches(ours, "image"), at_most=3.5, detail=detail)


def patches_of_windows(folder: Path) -> Figure:
    shape = (384, 768)
    field = cs.Field(shape, "float32", chunks=(1, 32, 32), shards=(8, *shape), compress="lz4")
    weather = cs.from_arrays(folder / "weather", {"t": scan_of((31, *shape)).astype("float32")}, fields={"t": field})
    few, many = (weather.windows(2).patches("t", (..., 32, 32), count) for count in (PATCHES // 30, PATCHES))
    what = "The same for `windows(2).patches` of 32² on 32² chunks"
    return Figure(what, bytes_over_patches(few, "t"), at_most=4.5, detail=rate_of(many, 64))


def import_mib(source: Path, format: str) -> float:
    warnings.simplefilter("error", cs.ChunkstoreWarning)
    with added_memory() as growth:
        ds = cs.convert(source, source.with_name("imported"), format=format, progress=False)
    row = sum(np.asarray(value).nbytes for value in ds[0].values())
    cs.delete(ds.url)
    return growth.mib - row / MIB


def linked(folder: Path, originals: list[dict[str, Path]], cases: int) -> Path:
    for case in range(cases):
        for role, original in originals[case % len(originals)].items():
            (folder / role).mkdir(parents=True, exist_ok=True)
            (folder / role / f"{case:03}{original.suffix}").symlink_to(original.resolve())
    return folder


def import_memory(folder: Path, format: str) -> Iterator[Figure]:
    originals = []
    for depth in SIDE, SIDE - 8:
        scan = scan_of((depth, SIDE, SIDE))
        originals.append({role: folder / f"{role}-{depth}{ENDINGS[format]}" for role in ("images", "labels")})
        write(originals[-1]["images"], scan)
        write(originals[-1]["labels"], (scan == 0).astype("uint8"))
    for cases in CASES, 10 * CASES:
        source, found = linked(folder / f"{cases}", originals, cases), []
        taken = seconds(lambda: found.append(in_fresh_process(import_mib, source, format)))  # noqa: B023
        what = f"Import memory beside one row: {cases} cases of `{format}`"
        yield Figure(what, found[0], "MiB", at_most=500, detail=per_second(cases * 3 * SIDE**3 / MIB, taken, "MiB"))
    shutil.rmtree(folder)


def large_rows(folder: Path) -> Iterator[Figure]:
    originals = [{"images": folder / f"{number}.nii"} for number in (0, 1)]
    for number, original in enumerate(originals):
        write(original["images"], scan_of((LARGE_SIDE, LARGE_SIDE, SIDE - number)))
    for what, count in ("of one shape", 1), ("that differ in shape", 2):
        mib = in_fresh_process(import_mib, linked(folder / f"of-{count}", originals[:count], 3), "nifti")
        yield Figure(f"Import memory beside one row: 3 large scans {what}", mib, "MiB", at_most=500)


def run(scratch: Path) -> Iterator[Figure]:
    folder = scratch / "volumes"
    try:
        yield patches_of_volumes(folder)
        yield patches_of_windows(folder)
        for format in ENDINGS:
            yield from import_memory(folder / format, format)
        yield from large_rows(folder / "large")
    finally:
        shutil.rmtree(folder, ignore_errors=True)
