"""What the released dataset holds. Run this only to add the files of a new version: never write old ones again."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

import chunkstore as cs

HERE = Path(__file__).parent
ROWS = 60

FIELDS = {
    "number": cs.Field((), "int64", chunks=(4,), shards=(32,)),
    "wide": cs.Field((4096,), "float64", chunks=(4, 4096), shards=(32, 4096), compress="zstd", compresslevel=0),
    "tiled": cs.Field(
        (3, 5), "float32", chunks=(16, 2, 4), shards=(64, 4, 8), compress="lz4", fill=np.nan, dims=("y", "x")
    ),
    "label": cs.Field((), "uint8", classes=["cat", "dog"], compress="gzip"),
    "half": cs.Field((), "bfloat16", compress="zlib"),
    "when/where": cs.Field((), "datetime64[s]", compress="lz4"),
    "flag": cs.Field((), "bool", compress="lz4"),
    "wave": cs.Field((), "complex64", compress="lz4"),
    "ragged": cs.Field((None, 2), "int16", compress="lz4"),
    "text": cs.Field((), str, compress="lz4"),
    "blob": cs.Field((), bytes, compress="lz4"),
    "png": cs.Field((None, None, 3), "uint8", compress="png"),
    "jpeg": cs.Field((8, 8, 1), "uint8", compress="jpeg", compresslevel=1),
    "sparse": cs.Field((100,), "float32", sparse=True, compress="lz4"),
}

#: How each saved state's loader is built.
LOADERS = {
    "uniform": lambda ds: ds.loader(7, shuffle=True, seed=3),
    "windows": lambda ds: ds.loader(4, shuffle=True, seed=3, epoch=2, buffer="1MiB", rank=1, world_size=2),
    "stored order": lambda ds: ds.loader(7),
    "split": lambda ds: ds.split({"a": 0.8, "b": 0.2}, stratify="label")["a"].loader(5, shuffle=True, buffer="1MiB"),
    "joined": lambda ds: cs.concat([ds.take(20), ds.take([59, 3, 41])]).loader(4, shuffle=True, buffer="512KiB"),
    "buckets": lambda ds: ds.loader(6, shuffle=True, bucket_by="ragged"),
}


def row(n):
    return {
        "number": n,
        "wide": np.full(4096, n / 4),
        "tiled": np.arange(15, dtype="float32").reshape(3, 5) + n,
        "label": n % 2,
        "half": ml_dtypes.bfloat16(n / 2),
        "when/where": np.datetime64("2020-01-01T00:00:00") + np.timedelta64(n, "s"),
        "flag": n % 3 == 0,
        "wave": n - 2j,
        "ragged": np.full((n % 7, 2), n, "int16"),
        "text": "naïve " * (n % 3),
        "blob": bytes([n, 0, 0]),
        "png": np.full((1 + n % 2, 2, 3), n, "uint8"),
        "jpeg": np.full((8, 8, 1), 4 * n, "uint8"),
        "sparse": np.eye(100, dtype="float32")[n] * n,
    }


def numbers(batches):
    return [batch["number"].tolist() for batch in batches]


def write(version):
    ds = cs.create(HERE / f"format-{version}", FIELDS, attrs={"title": "released"})
    with ds.writer() as writer:
        for n in range(ROWS):
            writer.append(row(n) | ({"text": "to be replaced"} if n == 5 else {}))
    ds["text", 5] = row(5)["text"]
    ds["tiled"].attrs["units"] = "K"
    saved = {}
    for name, build in LOADERS.items():
        loader = build(ds)
        batches = iter(loader)
        next(batches), next(batches)
        saved[name] = {"state": loader.state_dict(), "rest": numbers(batches), "next epoch": numbers(loader)}
    (HERE / f"states-{version}.json").write_text(json.dumps(saved) + "\n")
