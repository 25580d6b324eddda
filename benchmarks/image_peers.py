"""The steps of `augment_images` in Pillow and in SPDL, for the suite in images.py."""

import itertools
import math
import random
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

from chunkstore.support.threads import usable_cores

BATCH, SIZE = 64, (224, 224)


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of a crop."""
    while True:
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        wide, tall = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if wide <= width and tall <= height:
            left, top = random.randint(0, width - wide), random.randint(0, height - tall)
            return left, top, left + wide, top + tall


def random_factors(jitter: tuple[float, ...]) -> list[float]:
    return [random.uniform(1 - strength, 1 + strength) for strength in jitter]


def shuffled_batches(count: int) -> list[list[int]]:
    return np.random.default_rng().permutation(count).reshape(-1, BATCH).tolist()


class AugmentedFiles:
    def __init__(self, paths: list[Path], jitter: tuple[float, ...] | None) -> None:
        self.paths, self.jitter = paths, jitter

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> dict[str, Any]:
        with Image.open(self.paths[row]) as file:
            image = file.resize(SIZE, Image.Resampling.BILINEAR, random_box(*file.size))
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        steps = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
        for step, factor in zip(steps, random_factors(self.jitter or ()), strict=False):
            image = step(image).enhance(factor)
        return {"image": np.array(image), "label": row}


def pillow_in_threads(files: AugmentedFiles) -> Iterator[dict[str, Any]]:
    def batch(rows: list[int]) -> dict[str, Any]:
        return {"image": np.stack([files[row]["image"] for row in rows]), "label": np.array(rows)}

    with ThreadPoolExecutor(usable_cores()) as pool:
        yield from pool.map(batch, shuffled_batches(len(files)))


def spdl_filters(width: int, height: int, jitter: tuple[float, ...] | None) -> str:
    left, top, right, bottom = random_box(width, height)
    filters = [f"crop={right - left}:{bottom - top}:{left}:{top}", f"scale={SIZE[1]}:{SIZE[0]}:flags=bilinear"]
    filters += ["hflip"] * (random.random() < 0.5) + ["format=pix_fmts=rgb24"]
    if jitter:
        brightness, contrast, saturation = random_factors(jitter)
        mix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114]))
        weights = zip(itertools.product("rgb", repeat=2), mix.clip(-2, 2).flat, strict=True)  # the filter's range
        filters += ["colorchannelmixer=" + ":".join(f"{out}{given}={weight:.3f}" for (out, given), weight in weights)]
    return ",".join(filters)


def in_spdl(paths: list[Path], jitter: tuple[float, ...] | None) -> Iterator[dict[str, Any]]:
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    def decoded(row: int) -> Any:
        packets = spdl.io.demux_image(str(paths[row]))
        return spdl.io.decode_packets(packets, filter_desc=spdl_filters(packets.width, packets.height, jitter))

    def batch(rows: list[int]) -> dict[str, Any]:
        pixels = spdl.io.convert_frames([decoded(row) for row in rows])
        return {"image": spdl.io.to_torch(pixels), "label": np.array(rows)}

    steps = PipelineBuilder().add_source(shuffled_batches(len(paths))).pipe(batch, concurrency=usable_cores())
    pipeline = steps.add_sink(4).build(num_threads=usable_cores())
    with pipeline.auto_stop():
        yield from pipeline


def readers(paths: list[Path], jitter: tuple[float, ...] | None) -> dict[str, Callable[[], Iterator[dict[str, Any]]]]:
    """For each peer, what starts an epoch."""
    from torch.utils.data import DataLoader

    files = AugmentedFiles(paths, jitter)
    workers = DataLoader(files, BATCH, shuffle=True, num_workers=usable_cores(), persistent_workers=True)
    return {
        "Pillow in a `DataLoader`": workers.__iter__,
        "Pillow in threads": partial(pillow_in_threads, files),
        "SPDL": partial(in_spdl, paths, jitter),
    }


def linked_ffmpeg(folder: Path) -> Path:
    """SPDL brings no FFmpeg. Make a folder in which PyAV's libraries also have their usual names."""
    folder.mkdir()
    for file in metadata.files("av") or ():
        if file.parts[0] == "av.libs":
            for name in {file.name, re.sub(r"-\w+(\.so\.\d+).*", r"\1", file.name)}:
                (folder / name).symlink_to(file.locate())
    return folder
