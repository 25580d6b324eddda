"""Converting other formats.

The table has an int64 id, 16 float32 columns, a list of about 40 int32 tokens and a short text, in Snappy Parquet; Avro
holds the same records. A chat is four messages of 40 words. HDF5 and npy hold 32x32x3 uint8 rows, and the image folder
and the WebDataset shard hold JPEGs of 224x224 in 100 classes.

Each peer reads with the format's library, writes the bytes to plain files and syncs them; the folder is copied and
synced; the Avro peer is a bare fastavro loop that writes nothing. Times are medians of three, with a warm page cache.
Memory is the peak resident size of a whole process, libraries included. For Parquet, HDF5 and npy the larger input is
the timed file ten times over, since a tenth of it would not fill the writer's buffers.
"""

import io
import json
import os
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import chunkstore as cs
from benchmarks.harness import MIB, Figure, drain, in_fresh_process, median_seconds, per_second
from benchmarks.workloads import CLASSES, photographs

FLOATS = [f"f{n}" for n in range(16)]


def tables(rows: int) -> Iterator[Any]:
    """The table, a hundred thousand rows at a time."""
    import pyarrow as pa

    rng = np.random.default_rng(0)
    words = pa.array([f"item number {n}" for n in range(50_000)])
    for start in range(0, rows, 100_000):
        count = min(100_000, rows - start)
        offsets = np.concatenate([[0], rng.integers(0, 80, count).cumsum()])
        columns = {"id": np.arange(start, start + count)} | {name: rng.random(count, np.float32) for name in FLOATS}
        tokens = pa.ListArray.from_arrays(offsets, rng.integers(0, 50_000, offsets[-1], np.int32))
        yield pa.table(columns | {"tokens": tokens, "text": words.take(rng.integers(0, len(words), count))})


def make_parquet(path: Path, rows: int) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, next(tables(1)).schema) as writer:
        for table in tables(rows):
            writer.write_table(table)


def make_avro(path: Path, rows: int) -> None:
    import fastavro

    types = {"id": "long"} | dict.fromkeys(FLOATS, "float") | {"tokens": {"type": "array", "items": "int"}}
    fields = [{"name": name, "type": kind} for name, kind in (types | {"text": ["null", "string"]}).items()]
    with path.open("wb") as file:
        records = (record for table in tables(rows) for record in table.to_pylist())
        fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, records)


def make_jsonl(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for table in tables(rows) for record in table.to_pylist())


def make_chats(path: Path, rows: int) -> None:
    rng, words = np.random.default_rng(0), np.array([f"word{n}" for n in range(1000)])
    with path.open("w") as file:
        for row in range(rows):
            messages = [
                {"role": role, "content": " ".join(rng.choice(words, 40))} for role in ("user", "assistant") * 2
            ]
            file.write(json.dumps({"id": row, "messages": messages}) + "\n")


def make_csv(path: Path, rows: int) -> None:
    import pyarrow.csv

    with path.open("wb") as file:
        for table in tables(rows):
            pyarrow.csv.write_csv(
                table.drop_columns("tokens"), file, pyarrow.csv.WriteOptions(include_header=file.tell() == 0)
            )


def fill(array: Any) -> None:
    block = np.random.default_rng(0).integers(0, 256, (5000, 32, 32, 3), np.uint8)
    for start in range(0, len(array), len(block)):
        array[start : start + len(block)] = block[: len(array) - start]


def make_npy(path: Path, rows: int) -> None:
    fill(np.lib.format.open_memmap(path, "w+", np.uint8, (rows, 32, 32, 3)))


def make_hdf5(path: Path, rows: int) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        fill(file.create_dataset("x", (rows, 32, 32, 3), np.uint8))
        file["label"] = np.arange(rows) % CLASSES


def jpeg_crops() -> list[bytes]:
    from PIL import Image

    crops = []
    for picture in photographs():
        for left in range(0, 200, 8):
            Image.fromarray(picture[:224, left : left + 224]).save(file := io.BytesIO(), "JPEG", quality=90)
            crops.append(file.getvalue())
    return crops


def make_images(path: Path, rows: int) -> None:
    crops = jpeg_crops()
    for row in range(rows):
        (folder := path / f"class{row % CLASSES}").mkdir(parents=True, exist_ok=True)
        (folder / f"{row}.jpg").write_bytes(crops[row % len(crops)])


def make_shard(path: Path, rows: int) -> None:
    crops = jpeg_crops()
    with tarfile.open(path, "w") as shard:
        for row in range(rows):
            for extension, data in (("jpg", crops[row % len(crops)]), ("cls", b"%d" % (row % CLASSES))):
                member = tarfile.TarInfo(f"{row}.{extension}")
                member.size = len(data)
                shard.addfile(member, io.BytesIO(data))


def write_out(target: Path, buffers: Iterable[Any]) -> None:
    with target.open("wb") as file:
        file.writelines(buffers)
        file.flush()
        os.fsync(file.fileno())


def write_table(table: Any, target: Path) -> None:
    write_out(target, (part for column in table.columns for chunk in column.chunks for part in chunk.buffers() if part))


def with_parquet(path: Path, target: Path) -> None:
    import pyarrow.parquet as pq

    write_table(pq.read_table(path), target)


def with_csv(path: Path, target: Path) -> None:
    import pyarrow.csv

    write_table(pyarrow.csv.read_csv(path), target)


def with_json(path: Path, target: Path) -> None:
    import pyarrow.json

    write_table(pyarrow.json.read_json(path), target)


def with_h5py(path: Path, target: Path) -> None:
    import h5py

    with h5py.File(path) as file:
        write_out(target, (file[name][:] for name in file))


def with_numpy(path: Path, target: Path) -> None:
    write_out(target, [np.load(path)])


def with_copy(path: Path, target: Path) -> None:
    shutil.copytree(path, target, copy_function=shutil.copyfile)
    os.sync()


def with_tarfile(path: Path, target: Path) -> None:
    with tarfile.open(path, "r|") as shard:
        write_out(target, (shard.extractfile(member).read() for member in shard))


def with_fastavro(path: Path, target: Path) -> None:
    import fastavro

    with path.open("rb") as file:
        drain(fastavro.reader(file))


class Case(NamedTuple):
    name: str
    file: str
    rows: int
    make: Callable[[Path, int], None]
    peer_name: str
    peer: Callable[[Path, Path], None]
    goal: float | None
    #: Whether memory is measured on ten copies, rather than on a tenth.
    is_repeated: bool = False


CASES = (
    Case("Parquet", "a.parquet", 3_000_000, make_parquet, "pyarrow", with_parquet, 1.5, is_repeated=True),
    Case("HDF5", "a.h5", 350_000, make_hdf5, "h5py", with_h5py, 1.5, is_repeated=True),
    Case("npy", "a.npy", 350_000, make_npy, "NumPy", with_numpy, 1.5, is_repeated=True),
    Case("Image folder", "photos", 30_000, make_images, "a copy", with_copy, 2),
    Case("WebDataset", "a.tar", 10_000, make_shard, "tarfile", with_tarfile, None),
    Case("Avro", "a.avro", 200_000, make_avro, "fastavro", with_fastavro, 1.3),
    Case("CSV", "a.csv", 500_000, make_csv, "pyarrow", with_csv, 3),
    Case("JSON Lines", "a.jsonl", 100_000, make_jsonl, "pyarrow", with_json, 3),
    Case("JSON Lines of chats", "chats.jsonl", 60_000, make_chats, "pyarrow", with_json, None),
)


def peak_mib(sources: list[Path], target: Path) -> float:
    cs.convert(sources, target)
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / MIB


def measure(case: Case, folder: Path) -> Iterator[Figure]:
    source, output = folder / case.file, folder / "output"

    def clear() -> None:
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir(parents=True)
        os.sync()

    clear()
    case.make(source, case.rows)
    peer, convert = partial(case.peer, source, output / "peer"), partial(cs.convert, source, output / "dataset")
    _, theirs, _, ours = median_seconds(clear, peer, clear, convert, repeats=3)
    detail = f"{ours:.2f} s against {theirs:.2f} s; {per_second(case.rows, ours)}"
    yield Figure(f"{case.name}: time over that of {case.peer_name}", ours / theirs, at_most=case.goal, detail=detail)
    clear()
    peaks = [in_fresh_process(peak_mib, [source], output / "once")]
    clear()
    if case.is_repeated:
        rows = 10 * case.rows
        peaks.append(in_fresh_process(peak_mib, [source] * 10, output / "ten times"))
    else:
        rows = case.rows
        case.make(output / case.file, rows // 10)
        peaks.insert(0, in_fresh_process(peak_mib, [output / case.file], output / "tenth"))
    detail = f"{peaks[0]:.0f} MiB for a tenth of them"
    yield Figure(f"{case.name}: peak memory for {rows:,} rows", peaks[1], "MiB", at_most=600, detail=detail)


def run(scratch: Path) -> Iterator[Figure]:
    for case in CASES:
        yield from measure(case, scratch / "convert")
        shutil.rmtree(scratch / "convert")
