"""Reads of every shape of row, and digests of what they give. `digests.json` holds those of the first release."""

import hashlib
import json

import numpy as np

import chunkstore as cs


def numbers(count, limit):
    """Scattered numbers that depend on no random generator."""
    return (np.arange(count, dtype=np.int64) ** 2 * 7919 + np.arange(count) * 104_729) % limit


def fixed(rows, shape, dtype):
    return {"x": numbers(rows * int(np.prod(shape)), 251).astype(dtype).reshape(rows, *shape), "id": np.arange(rows)}


def ragged(rows, longest):
    lengths = numbers(rows, longest)
    values = numbers(int(lengths.sum()), 50_000).astype("int32")
    return {"x": cs.Ragged(values, shapes=lengths[:, None]), "id": np.arange(rows)}


def sparse(rows):
    dense = numbers(rows * 40, 97).reshape(rows, 40).astype("float32")
    return {"x": cs.Sparse.of(dense * (dense < 9)), "id": np.arange(rows)}


#: The columns, the batch size and the buffer. All but the tiled rows take several windows.
DATA = {
    "short": (lambda: fixed(60_001, (12,), "float32"), 700, "1500KiB"),
    "middling": (lambda: fixed(1501, (32, 32, 3), "uint8"), 50, "2MiB"),
    "long": (lambda: fixed(41, (150_000,), "uint8"), 4, "2MiB"),
    "tiled": (lambda: fixed(90, (20, 30), "int16"), 16, "1MiB"),
    "short runs": (lambda: ragged(9000, 41), 100, "300KiB"),
    "long runs": (lambda: ragged(400, 6007), 32, "1MiB"),
    "text": (lambda: {"x": [f"é{n}" * (n % 7) for n in range(5000)], "id": np.arange(5000)}, 64, "100KiB"),
    "sparse": (lambda: sparse(3000), 64, "100KiB"),
}
STORED = [(None, True), ("lz4", True), (None, False), ("zstd", False)]


def stored(folder, name, compress, mmap):
    fields = {"x": cs.Field((20, 30), "int16", chunks=(7, 8, 16), shards=(28, 16, 32))} if name == "tiled" else None
    cs.from_arrays(folder, DATA[name][0](), fields=fields, compress=compress)
    return cs.open(folder, storage_options={"mmap": mmap})


def reads(ds, name):
    """For each way of reading, a list of batches."""
    _, size, buffer = DATA[name]
    count, third = len(ds), len(ds) // 3
    parts = [ds.take(slice(2 * third, None)), ds.take(slice(third)), ds.take(slice(third, 2 * third, 2))]

    def load(view, **options):
        loader = view.loader(size, buffer=buffer, **{"shuffle": True, **options})
        loader.set_epoch(1)
        return [*loader, {"state": np.array([loader.state_dict()["epoch"]])}]

    yield "shuffled", load(ds)
    yield "in order", load(ds, shuffle=False)
    yield "resumed", load(ds, start=3, epoch=1)
    yield "rank", load(ds, rank=5, world_size=8)
    yield "split", load(ds.split({"a": 0.9, "b": 0.1})["a"].with_index())
    yield "thin", load(ds.take(slice(None, None, -13)))
    yield "concat", load(cs.concat(parts))
    yield "mix", load(cs.mix(parts, [1, 3, 0.5]))
    yield "mix on a rank", load(cs.mix(parts, [1, 3, 0.5], seed=4), rank=1, world_size=2)
    yield "mapped", load(ds.take(slice(300)).map(lambda row: row))
    yield "indexed", [ds[numbers(300, count)], ds[5 : count - 3], ds[::-7], ds[[count - 1]], ds[3:3]]
    if "runs" in name:
        yield "padded", load(ds, pad=-1)
        yield "bucketed", load(ds, pad=0, bucket_by="x")
        yield "flattened", load(ds.take(slice(200)).flatten("x").windows(64, 48))
    elif name not in ("text", "sparse"):
        yield "windows", load(ds.take(slice(2000)).windows(3, 2))


def digest(batches):
    hasher = hashlib.sha256()
    for batch in batches:
        for name, column in batch.items():
            if isinstance(column, cs.Ragged | cs.Sparse):
                arrays = [column.values, column.shapes if isinstance(column, cs.Ragged) else column.indices]
            else:
                arrays = [column]
            for array in arrays:
                hasher.update(f"{name} {array.dtype} {array.shape}".encode())
                hasher.update(json.dumps(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return hasher.hexdigest()[:16]


def digests(ds, name):
    return {way: digest(batches) for way, batches in reads(ds, name)}
