"""Ragged rows, images and views.

Times are medians of five passes with default settings and a warm page cache. Hugging Face `datasets` reads its own
Arrow files from disk, in NumPy format. Token lists are 40,000 rows of 20 to 2,000 int32, in batches of 256. The JPEGs
are 1,024 crops of photographs, 500x375 at quality 90, in batches of 64; the `DataLoader` opens and resizes the same
files with Pillow, and is given its best of no workers and one for each core. The split is of the 1 GiB datasets of the
local suite. Memory is the rise in anonymous memory, in a process of its own.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import chunkstore as cs
from benchmarks.harness import GIB, Figure, added_memory, drain, in_fresh_process, median_seconds, per_second
from benchmarks.workloads import LARGE, WORKLOADS, Workload, photographs
from chunkstore.support.threads import usable_cores

PHOTO_SHAPE, PHOTOS, SIZE = (375, 500, 3), 1024, (224, 224)


def in_hugging_face(folder: Path, columns: dict[str, Any], feature: Any) -> Any:
    import datasets

    datasets.disable_progress_bars()
    features = datasets.Features(dict.fromkeys(columns, feature))
    datasets.Dataset.from_dict(columns, features=features).save_to_disk(folder)
    return datasets.load_from_disk(folder).with_format("numpy")


def idle_map(folder: Path) -> Iterator[Figure]:
    import datasets

    rng = np.random.default_rng(0)
    columns = {name: [rng.random((n, 10, 10), np.float32) for n in (2000, 1000) * 25] for name in ("a", "b")}
    ours = cs.from_arrays(folder / "blocks", columns)
    theirs = in_hugging_face(folder / "blocks-arrow", columns, datasets.Array3D((None, 10, 10), "float32"))
    mapped = ours.map(lambda row: row)
    plain, with_map = median_seconds(lambda: drain(ours), lambda: drain(mapped), repeats=51)
    again, peer = median_seconds(lambda: drain(mapped), lambda: drain(theirs), repeats=11)
    what = "Rows of (None, 10, 10): time under an idle `map`, over"
    detail = f"{with_map * 1e3:.1f} ms against {plain * 1e3:.1f} ms, medians of 51"
    yield Figure(f"{what} the time without", with_map / plain, at_most=1.1, detail=detail)
    detail = f"{again * 1e3:.1f} ms against {peer * 1e3:.1f} ms, medians of 11"
    yield Figure(f"{what} that of `datasets` with no map", again / peer, at_most=0.5, detail=detail)


def token_lists(folder: Path) -> Figure:
    import datasets

    rng, rows = np.random.default_rng(0), 40_000
    columns = {"tokens": [rng.integers(50_000, size=n, dtype=np.int32) for n in rng.integers(20, 2001, rows)]}
    loader = cs.from_arrays(folder / "tokens", columns).loader(256, shuffle=True)
    theirs = in_hugging_face(folder / "tokens-arrow", columns, datasets.List(datasets.Value("int32")))
    shuffled = theirs.shuffle(seed=0)
    ours, peer = median_seconds(lambda: drain(loader), lambda: drain(shuffled.iter(256)))
    detail = f"{per_second(rows, ours)} against {per_second(rows, peer)}"
    return Figure("Shuffled token lists: rate over that of `datasets`", peer / ours, at_least=3, detail=detail)


class PillowFiles:
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> dict[str, Any]:
        with Image.open(self.paths[row]) as image:
            return {"image": np.array(image.convert("RGB").resize(SIZE, Image.Resampling.BILINEAR)), "label": row}


def photo_files(folder: Path) -> list[Path]:
    rng, pictures = np.random.default_rng(0), [Image.fromarray(picture) for picture in photographs()]
    paths = [folder / f"{number}.jpg" for number in range(PHOTOS)]
    for number, path in enumerate(paths):
        picture = pictures[number % len(pictures)]
        left, top = rng.integers(40, size=2).tolist()
        box = (left, top, picture.width - 40 + left, picture.height - 40 + top)
        picture.resize(PHOTO_SHAPE[1::-1], box=box).save(path, quality=90)
    return paths


def jpegs(paths: list[Path], photos: cs.Dataset) -> Figure:
    from torch.utils.data import DataLoader

    tensors = photos.resize_images("image", SIZE).to_pytorch(batch_size=64, shuffle=True)
    alone = DataLoader(PillowFiles(paths), 64, shuffle=True)
    workers = DataLoader(PillowFiles(paths), 64, shuffle=True, num_workers=usable_cores(), persistent_workers=True)
    drain(workers)
    ours, *peers = median_seconds(lambda: drain(tensors), lambda: drain(alone), lambda: drain(workers))
    what = "JPEGs to shuffled 224x224 tensors: rate over that of a `DataLoader` with Pillow"
    detail = f"{per_second(PHOTOS, ours, 'images')} against {per_second(PHOTOS, min(peers), 'images')}"
    return Figure(what, min(peers) / ours, at_least=2, detail=detail)


def random_split(workload: Workload, scratch: Path) -> Figure:
    dataset = workload.dataset(scratch)
    train = dataset.split({"train": 0.9, "test": 0.1})["train"]
    loaders = [rows.loader(workload.batch_size, shuffle=True) for rows in (dataset, train)]
    drain(loaders[0])
    whole, part = median_seconds(lambda: drain(loaders[0]), lambda: drain(loaders[1]))
    share = 100 * (len(train) / part) / (len(dataset) / whole)
    detail = f"{per_second(len(train), part)} against {per_second(len(dataset), whole)}"
    return Figure(f"{workload.name}: rate of a random 90% split over the whole's", share, "%", 80, detail=detail)


def saving_memory(url: str, row_bytes: int, target: Path, shuffle: bool) -> float:
    """Mirror 4 GiB of pixels, read from as many copies of one dataset as that takes."""
    dataset, rows = cs.open(url), 4 * GIB // row_bytes
    images = cs.concat([dataset] * -(-rows // len(dataset))).take(rows)
    name = dataset.keys()[0]
    with added_memory() as growth:
        images.map(lambda row: row | {name: row[name][:, ::-1]}).save(target, shuffle=shuffle, progress=False)
    cs.delete(target)
    return growth.mib


def memory(scratch: Path, folder: Path, photos: cs.Dataset) -> Iterator[Figure]:
    arrays = LARGE.dataset(scratch)
    for what, dataset, shape, shuffle in (
        ("224x224 arrays", arrays, LARGE.row_shape, False),
        ("pixels decoded from JPEGs, with `shuffle`", photos, PHOTO_SHAPE, True),
    ):
        added = in_fresh_process(saving_memory, dataset.url, int(np.prod(shape)), folder / "saved", shuffle)
        yield Figure(f"Memory that `map(...).save(...)` adds, over 4 GiB of {what}", added, "MiB", at_most=500)


def run(scratch: Path) -> Iterator[Figure]:
    folder = scratch / "varying"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield from idle_map(folder)
        yield token_lists(folder)
        paths = photo_files(folder)
        columns = {"image": [path.read_bytes() for path in paths], "label": np.arange(PHOTOS)}
        photos = cs.from_arrays(folder / "photos", columns, compress={"image": "jpeg"})
        yield jpegs(paths, photos)
        yield from (random_split(workload, scratch) for workload in WORKLOADS)
        yield from memory(scratch, folder, photos)
    finally:
        shutil.rmtree(folder)
