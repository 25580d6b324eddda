"""Nulls and nested values.

Times are medians of five shuffled passes with default settings and a warm page cache. The chats are 50,000 rows of 2 to
12 messages, each a dict with a role and 5 to 60 words, read as Python lists in batches of 256. Hugging Face `datasets`
reads its own Arrow files from disk. The nullable columns are float32, with a tenth of their rows null, and are compared
with the same values stored plain: 16M single numbers in batches of 4,096, and 1M rows of 64 in batches of 256.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import chunkstore as cs
from benchmarks.harness import Figure, drain, median_seconds, per_second

CHATS = 50_000
#: What each is called, its shape, and the batch size.
COLUMNS = (("single numbers", (16 << 20,), 4096), ("rows of 64 numbers", (1 << 20, 64), 256))


def chats(count: int) -> list[list[dict[str, str]]]:
    rng = np.random.default_rng(0)
    words = np.array(["".join(map(chr, rng.integers(97, 123, size))) for size in rng.integers(2, 9, 5000)])
    return [
        [
            {"role": ("user", "assistant")[turn % 2], "content": " ".join(rng.choice(words, rng.integers(5, 61)))}
            for turn in range(turns)
        ]
        for turns in 2 * rng.integers(1, 7, count)
    ]


def chat_rows(folder: Path, count: int) -> Figure:
    import datasets

    datasets.disable_progress_bars()
    columns = {"messages": chats(count)}
    loader = cs.from_arrays(folder / "chats", columns).loader(256, shuffle=True)
    datasets.Dataset.from_dict(columns).save_to_disk(folder / "chats-arrow")
    del columns  # or each pass of the garbage collector would go through them
    shuffled = datasets.load_from_disk(folder / "chats-arrow").shuffle(seed=0)
    ours, peer = median_seconds(lambda: drain(loader), lambda: drain(shuffled.iter(256)))
    detail = f"{per_second(count, ours)} against {per_second(count, peer)}"
    return Figure("Shuffled chat rows: rate over that of `datasets`", peer / ours, at_least=2, detail=detail)


def nullable_column(folder: Path, what: str, shape: tuple[int, ...], batch_size: int) -> Figure:
    rng = np.random.default_rng(0)
    values, mask = rng.random(shape, np.float32), np.zeros(shape, bool)
    mask[rng.random(len(values)) < 0.1] = True
    plain, nullable = (
        cs.from_arrays(folder / name, {"x": column}, overwrite=True).loader(batch_size, shuffle=True)
        for name, column in (("plain", values), ("nullable", np.ma.MaskedArray(values, mask)))
    )
    with_nulls, without = median_seconds(lambda: drain(nullable), lambda: drain(plain))
    detail = f"{per_second(len(values), with_nulls)} against {per_second(len(values), without)}"
    return Figure(f"Nullable {what}: rate over that of plain ones", 100 * without / with_nulls, "%", 85, detail=detail)


def run(scratch: Path) -> Iterator[Figure]:
    folder = scratch / "nulls"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield chat_rows(folder, CHATS)
        yield from (nullable_column(folder, *column) for column in COLUMNS)
    finally:
        shutil.rmtree(folder)
