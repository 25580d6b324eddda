"""A dataset with every kind of component, and a comparison of two datasets' files."""

import json

import numpy as np

import chunkstore as cs
from chunkstore.arrays.shards.shard_format import RANDOM_BYTES
from chunkstore.arrays.shards.stamp import STAMP_BYTES, Stamp
from chunkstore.storage.urls import storage_at


def everything(url, rows=61, **options):
    rng = np.random.default_rng(0)
    columns = {
        "x": rng.random((rows, 3)),
        "label": np.arange(rows, dtype=np.int16),
        "tokens": [np.arange(n % 5, dtype=np.int32) + n for n in range(rows)],
        "text": ["é" * (n % 3) for n in range(rows)],
        "sparse": rng.integers(-3, 2, (rows, 4)).clip(0),
        "image": rng.integers(0, 256, (rows, 2, 2, 3), np.uint8),
    }
    fields = {"tokens": cs.Field((None,), "int32"), "sparse": cs.Field((4,), "int64", sparse=True)}
    compress = {"x": "zstd", "image": "png"}
    return cs.from_arrays(url, columns, fields=fields, compress=compress, attrs={"a": 1}, **options)


def stored(url, options=None):
    """Every file's contents, less what is random: the ids, the counter of puts, and each shard's random bytes."""
    storage, files = storage_at(url, options), {}
    for key in storage.list():
        data = storage.get(key).data
        files[key] = json.loads(data, object_hook=_without_ids) if key.endswith(".json") else data
    for key in [key for key in files if "/c/" in key]:
        array = files[f"{key.partition('/c/')[0]}/zarr.json"]
        shard, chunk = (one["configuration"]["chunk_shape"] for one in (array["chunk_grid"], array["codecs"][0]))
        index = 16 * np.prod(np.floor_divide(shard, chunk)) + 4
        end = -index - RANDOM_BYTES
        stamp = Stamp.from_bytes(files[key][end - STAMP_BYTES : end])
        files[key] = files[key][: end - STAMP_BYTES], stamp.place, stamp.rows, files[key][-index:]
    return files


def _without_ids(document):
    return {key: value for key, value in document.items() if key not in ("id", "ids", "commit", "checksum")}
