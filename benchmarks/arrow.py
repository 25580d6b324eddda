"""Tables in and out.

The numbers are 16 float32 columns. The peer reads the same table from an uncompressed Arrow file, in batches of 65,536
rows, into memory; both have a warm page cache. The chats are lists of four records of a role and 200 characters, read
as Python values in shuffled batches of 256 by us and by `datasets`. Memory is the peak of a whole process, libraries
included, less the page cache that it maps. Its table is that of the conversions, with a chat and a nullable number
added, and it reaches `from_arrow` as a stream.
"""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import chunkstore as cs
from benchmarks.convert import tables
from benchmarks.harness import (
    MIB,
    Figure,
    added_memory,
    anonymous_bytes,
    drain,
    in_fresh_process,
    median_seconds,
    per_second,
)

NUMBER_ROWS, CHAT_ROWS, MEMORY_ROWS = 8_000_000, 100_000, 600_000


def chats(rows: int, characters: int) -> Any:
    import pyarrow as pa

    texts = pa.array([f"message {n} ".ljust(characters, "x") for n in range(1000)])
    turns = np.arange(4 * rows)
    members = [pa.array(["user", "assistant"]).take(turns % 2), texts.take(turns % 1000)]
    return pa.ListArray.from_arrays(np.arange(rows + 1) * 4, pa.StructArray.from_arrays(members, ["role", "content"]))


def number_speed(folder: Path) -> Figure:
    import pyarrow as pa

    rng = np.random.default_rng(0)
    table = pa.table({f"f{n}": rng.random(NUMBER_ROWS, np.float32) for n in range(16)})
    with pa.ipc.new_file(folder / "numbers.arrow", table.schema) as writer:
        writer.write_table(table, 1 << 16)
    ds = cs.from_arrow(folder / "numbers", table)

    def read_file() -> None:
        with pa.OSFile(str(folder / "numbers.arrow")) as file:
            reader = pa.ipc.open_file(file)
            drain(map(reader.get_batch, range(reader.num_record_batches)))

    theirs, ours = median_seconds(read_file, lambda: drain(ds.to_arrow()))
    detail = f"{per_second(NUMBER_ROWS, ours)} against {per_second(NUMBER_ROWS, theirs)}"
    return Figure(
        "Numbers through `to_arrow`: rate over that of an Arrow file", theirs / ours, at_least=0.5, detail=detail
    )


def chat_speed(folder: Path) -> Figure:
    import datasets
    import pyarrow as pa

    table = pa.table({"messages": chats(CHAT_ROWS, 200)})
    datasets.disable_progress_bars()
    datasets.Dataset(table).save_to_disk(folder / "theirs")
    peer = datasets.load_from_disk(folder / "theirs").shuffle(0)
    loader = cs.convert(folder / "theirs", folder / "chats").loader(256, shuffle=True)
    theirs, ours = median_seconds(lambda: drain(peer.iter(256)), lambda: drain(loader), repeats=3)
    detail = f"{per_second(CHAT_ROWS, ours)} against {per_second(CHAT_ROWS, theirs)}"
    return Figure("Shuffled chats from Arrow: rate over that of `datasets`", theirs / ours, at_least=2, detail=detail)


def import_stream(rows: int, target: Path) -> None:
    import pyarrow as pa

    def batches() -> Iterator[Any]:
        for table in tables(rows):
            rating = pa.array(np.arange(len(table)), mask=np.arange(len(table)) % 9 == 0)
            yield from table.append_column("rating", rating).append_column("chat", chats(len(table), 20)).to_batches()

    cs.from_arrow(target, pa.RecordBatchReader.from_batches(next(batches()).schema, batches()))


def export(source: Path, target: Path) -> None:
    cs.open(source).export(target)


def peak_mib(work: Any) -> float:
    before = anonymous_bytes() / MIB
    with added_memory() as growth:
        work()
    return before + growth.mib


def memory(folder: Path) -> Iterator[Figure]:
    peaks: dict[str, list[float]] = {}
    for rows in (MEMORY_ROWS, 10 * MEMORY_ROWS):
        (place := folder / str(rows)).mkdir()
        works = {"`from_arrow`": partial(import_stream, rows, place / "ds")}
        for ending in ("parquet", "arrow", "jsonl"):
            works[f"Export to .{ending}"] = partial(export, place / "ds", place / f"out.{ending}")
        for ending in ("parquet", "arrow"):
            works[f"Exact conversion of .{ending}"] = partial(convert, place / f"out.{ending}", place / ending)
        for what, work in works.items():
            peaks.setdefault(what, []).append(in_fresh_process(peak_mib, work))
        shutil.rmtree(place)
    for what, (small, large) in peaks.items():
        detail = f"{small:.0f} MiB for a tenth of them"
        yield Figure(f"{what}: peak memory for {10 * MEMORY_ROWS:,} rows", large, "MiB", at_most=500, detail=detail)


def convert(source: Path, target: Path) -> None:
    cs.convert(source, target, exact=True)


def run(scratch: Path) -> Iterator[Figure]:
    shutil.rmtree(folder := scratch / "arrow", ignore_errors=True)
    folder.mkdir()
    yield number_speed(folder)
    yield chat_speed(folder)
    yield from memory(folder)
    shutil.rmtree(folder)
