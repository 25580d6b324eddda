"""Augmented images.

1,024 JPEGs, 500x375 at quality 90, become shuffled batches of 64 at 224x224: a random crop of 8% to 100% of the area,
bilinear sampling and a flip, and then a jitter of 0.4 in brightness, contrast and saturation. Every reader has all the
cores and a warm page cache. They take turns in one process, and times are medians of seven epochs.

Pillow opens the same files, and is given the better of a `DataLoader` with a worker for each core and a pool of
threads. SPDL runs its own pipeline of threads, and its own decoding and filters, on the FFmpeg that comes with PyAV.
Its jitter is one colour matrix with no offset, which is less work. Memory is the rise in anonymous memory, in a
process of its own, over an epoch of 16 copies of the JPEGs.

With a decoder that can crop, the first goal would be 2.5x, and the goal of 3x with jitter assumes one. simplejpeg can
only leave out the rows below a crop. PyTurboJPEG, turbojpeg, imagecodecs, kornia-rs and pylibjxl do not offer
libjpeg-turbo's cropping region either.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import chunkstore as cs
from benchmarks import image_peers
from benchmarks.harness import Figure, added_memory, drain, in_fresh_process, median_seconds, per_second
from benchmarks.image_peers import BATCH, SIZE
from benchmarks.peers.environment import interpreter
from benchmarks.varying import photo_files

JITTER, BUFFER_MIB = (0.4, 0.4, 0.4), 256
#: Each workload's jitter, and its goal over Pillow.
STEPS = {"Random crop and flip": (None, 2.1), "With colour jitter": (JITTER, 3)}


def epoch_seconds(folder: Path, repeats: int = 7) -> dict[str, dict[str, float]]:
    """The time of an epoch, for each workload and reader. It needs the peers' environment."""
    photos, paths, times = cs.open(folder / "photos"), sorted(folder.glob("*.jpg")), {}
    for seed, (what, (jitter, _)) in enumerate(STEPS.items()):
        view = photos.augment_images("image", SIZE, jitter=jitter)
        ours = view.to_pytorch(batch_size=BATCH, shuffle=True, seed=seed)
        readers: dict[str, Callable] = {"chunkstore": ours.__iter__} | image_peers.readers(paths, jitter)
        for name, epoch in readers.items():
            shapes = [tuple(batch["image"].shape) for batch in epoch()]
            assert shapes == [(BATCH, *SIZE, 3)] * (len(paths) // BATCH), f"{name} gave {shapes}"
        epochs = [partial(lambda epoch: drain(epoch()), epoch) for epoch in readers.values()]
        times[what] = dict(zip(readers, median_seconds(*epochs, repeats=repeats), strict=True))
    return times


def rates(folder: Path, count: int) -> Iterator[Figure]:
    variables = os.environ | {"LD_LIBRARY_PATH": str(image_peers.linked_ffmpeg(folder / "ffmpeg"))}
    command = [interpreter(), "-m", "benchmarks.images", folder]
    times = json.loads(subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout)
    for what, (_, goal) in STEPS.items():
        taken = times[what]
        for peer, at_least in ("Pillow", goal), ("SPDL", 1):
            best = min((name for name in taken if name.startswith(peer)), key=taken.get)
            detail = " against ".join(per_second(count, taken[name], "images") for name in ("chunkstore", best))
            ratio = taken[best] / taken["chunkstore"]
            yield Figure(f"{what}: rate over that of {best}", ratio, at_least=at_least, detail=detail)


def epoch_memory(url: str) -> float:
    view = cs.concat([cs.open(url)] * 16).augment_images("image", SIZE, jitter=JITTER)
    with added_memory() as growth:
        drain(view.loader(BATCH, shuffle=True, buffer=f"{BUFFER_MIB}MiB"))
    return growth.mib


def run(scratch: Path) -> Iterator[Figure]:
    folder = scratch / "images"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        paths = photo_files(folder)
        columns = {"image": [path.read_bytes() for path in paths], "label": np.arange(len(paths))}
        photos = cs.from_arrays(folder / "photos", columns, compress={"image": "jpeg"})
        yield from rates(folder, len(paths))
        added, what = in_fresh_process(epoch_memory, photos.url), f"Memory that a buffer of {BUFFER_MIB} MiB adds"
        yield Figure(what, added, "MiB", at_most=1.25 * BUFFER_MIB)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    print(json.dumps(epoch_seconds(Path(sys.argv[1]))))
