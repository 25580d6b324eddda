"""Sequences and volumes.

Dense batching packs a million histories of power-law lengths (35 million int32 items) into batches of 1,024 lines of
16, for 8 devices. Its time covers opening the dataset, planning and reading. The plain loop starts from Python lists
that are already in memory, and gives the same arrays. Padding is for 200,000 documents of log-normal lengths (median
400, sigma 1). Chunks are counted where they are decoded, on lz4 data of at least twice the loader's buffer.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import chunkstore as cs
from benchmarks.harness import Figure, drain, in_fresh_process, median_seconds, per_second, seconds
from tests.sequences.promises import chunks_read

HISTORIES, LINES, SEQ_LEN, SLOTS, DEVICES = 1_000_000, 1024, 16, 512, 8
DOCUMENTS = 200_000


def random_lists(lengths: Any, dtype: str) -> cs.Ragged:
    values = np.random.default_rng(1).integers(50_000, size=lengths.sum(), dtype=dtype)
    return cs.Ragged(values, shapes=lengths[:, None])


def plain_loop(histories: list[list[int]]) -> Iterator[dict[str, Any]]:
    def closed() -> dict[str, Any]:
        spare_lines, spare_slots = LINES - len(lines), SLOTS - len(ids)
        return {
            "batch": np.array(lines + [[-1] * SEQ_LEN] * spare_lines, np.int32),
            "batch_ids": np.array(owners + [-1] * spare_lines, np.int32),
            "row_ids": np.array(ids + [-1] * spare_slots, np.int32),
            "item_lengths": np.array(lengths + [0] * spare_slots, np.int32),
        }

    lines, owners, ids, lengths = [], [], [], []
    for row_id, history in enumerate(histories):
        if len(ids) == SLOTS or len(lines) - (-len(history) // SEQ_LEN) > LINES:
            yield closed()
            lines, owners, ids, lengths = [], [], [], []
        for start in range(0, len(history), SEQ_LEN):
            line = history[start : start + SEQ_LEN]
            lines.append(line + [-1] * (SEQ_LEN - len(line)))
            owners.append(len(ids))
        ids.append(row_id)
        lengths.append(len(history))
    yield closed()


def packed(url: str) -> cs.Loader:
    sizes = {"batch_size": LINES, "seq_len": SEQ_LEN, "num_rows_per_batch": SLOTS, "num_devices": DEVICES}
    return cs.packing.dense_batches(cs.open(url), **sizes).loader(1)


def peak_mib(url: str, transposed: str | None = None) -> float:
    """The most that this process has held, mapped files included."""
    if transposed:
        cs.packing.transpose(cs.open(url), transposed)
    else:
        drain(packed(url))
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def dense(folder: Path) -> Iterator[Figure]:
    lengths = np.minimum(9 * (1 + np.random.default_rng(0).pareto(1.3, HISTORIES)), LINES * SEQ_LEN).astype(np.int64)
    lists = random_lists(lengths, "int32")
    url = cs.from_arrays(folder / "histories", {"row_id": np.arange(HISTORIES, dtype=np.int32), "history": lists}).url
    numbers = np.arange(50_000).astype(object)  # shared, to keep the lists small
    histories = [numbers[row].tolist() for row in lists]
    ours = ({name: array[0, at] for name, array in step.items()} for step in packed(url) for at in range(DEVICES))
    for expected, found in zip(plain_loop(histories), ours, strict=False):
        assert all(np.array_equal(expected[name], found[name]) for name in expected)
    loop, taken = median_seconds(lambda: drain(plain_loop(histories)), lambda: drain(packed(url)), repeats=3)
    detail = f"{per_second(HISTORIES, taken, 'histories')} against {per_second(HISTORIES, loop, 'histories')}"
    yield Figure("`dense_batches` over a plain loop", loop / taken, at_least=20, detail=detail)
    yield Figure("`dense_batches`: peak memory of the process", in_fresh_process(peak_mib, url), "MiB", at_most=600)
    peaks = []
    taken = seconds(lambda: peaks.append(in_fresh_process(peak_mib, url, str(folder / "transposed"))))
    yield Figure(
        "`transpose`: peak memory of the process", peaks[0], "MiB", detail=per_second(lengths.sum(), taken, "pairs")
    )


def padding(folder: Path) -> Iterator[Figure]:
    lengths = np.random.default_rng(0).lognormal(np.log(400), 1, DOCUMENTS).astype(np.int64) + 1
    corpus = cs.from_arrays(folder / "corpus", {"tokens": random_lists(lengths, "uint16")})
    tokens = int(lengths.sum())

    def share(batches: Any) -> float:
        return 100 * (1 - tokens / sum(batch["tokens"].size for batch in batches))

    for size in (32, 256):
        plain, bucketed = (share(corpus.loader(size, shuffle=True, pad=0, bucket_by=by)) for by in (None, "tokens"))
        yield Figure(
            f"Padding with `bucket_by`, batches of {size}", bucketed, "%", at_most=10, detail=f"{plain:.0f}% without"
        )
    for length in (512, 2048, 8192):
        shares = []

        def epoch(length: int = length, shares: list[float] = shares) -> None:
            shares.append(share(cs.packing.pack_sequences(corpus, "tokens", length).loader(32, shuffle=True)))

        detail = per_second(tokens, seconds(epoch), "tokens")
        yield Figure(f"Padding with `pack_sequences`, rows of {length:,}", shares[0], "%", at_most=2, detail=detail)
    stream = corpus.flatten("tokens").windows(2049, 2048).loader(32, shuffle=True)
    (taken,) = median_seconds(lambda: drain(stream), repeats=3)
    yield Figure("`flatten` and `windows` of 2,049, shuffled", tokens / taken / 1e6, "million tokens/s")


def windows(folder: Path) -> Iterator[Figure]:
    readings = np.random.default_rng(0).normal(size=(1 << 20, 32)).astype(np.float32).round(2)
    series = cs.from_arrays(folder / "series", {"x": readings}, compress="lz4")
    for shuffle in (False, True):
        with chunks_read() as seen:
            taken = seconds(lambda s=shuffle: drain(series.windows(48).loader(256, shuffle=s, buffer="64MiB")))
        what = f"`windows` of 48 at stride 1, {'shuffled' if shuffle else 'in order'}: reads of each chunk in an epoch"
        yield Figure(what, seen.total() / len(seen), at_most=1.2, detail=per_second(len(series), taken, "windows"))


def patches(folder: Path) -> Figure:
    shape, side, tile = (256, 256, 256), 48, 32
    # Each voxel holds its own place, which tells where a patch is from.
    places = np.broadcast_to(np.arange(256**3, dtype=np.int32).reshape(shape), (2, *shape))
    field = cs.Field(shape, "int32", chunks=(1, tile, tile, tile), shards=(1, *shape), compress="lz4")
    view = cs.from_arrays(folder / "scans", {"x": places}, fields={"x": field}).patches("x", (side,) * 3, per_row=200)
    firsts = []
    with chunks_read() as seen:
        loader = view.loader(8, shuffle=True, buffer="64MiB")
        taken = seconds(lambda: firsts.extend(batch["x"][:, 0, 0, 0].copy() for batch in loader))
    corners = np.array(np.unravel_index(np.concatenate(firsts), shape))
    under = ((corners + side - 1) // tile - corners // tile + 1).prod(axis=0).sum()
    detail = f"{under / len(view):.1f} of a volume's 512 chunks for each; {per_second(len(view), taken, 'patches')}"
    return Figure(
        "`patches`: chunks read over chunks under the patches", seen.total() / under, at_most=1, detail=detail
    )


def mixing(folder: Path) -> Figure:
    series = cs.open(folder / "series")
    halves = list(series.split({"a": 0.7, "b": 0.3}, shuffle=False).values())
    mixed, whole = (
        rows.loader(1024, shuffle=True, seed=1, buffer="64MiB") for rows in (cs.mix(halves, [1, 1]), series)
    )
    limit, taken = median_seconds(lambda: drain(whole), lambda: drain(mixed), repeats=3)
    return Figure("`mix` of 128-byte rows over the plain loader", limit / taken, detail=per_second(len(series), taken))


def run(scratch: Path) -> Iterator[Figure]:
    folder = scratch / "sequences"
    try:
        yield from dense(folder)
        yield from padding(folder)
        yield from windows(folder)
        yield patches(folder)
        yield mixing(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
