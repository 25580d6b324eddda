"""The loading promises, checked on any view, and a count of the chunks that are read."""

import json
import pickle
import threading
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np

import chunkstore as cs
from chunkstore.arrays.shards.shard_reader import ShardReader
from chunkstore.loading.filling import Filling


def stored(arrays, **options):
    return cs.from_arrays(cs.MemoryStorage(), arrays, **options)


def ragged(rows, dtype="int32"):
    """A dataset whose component "x" is ragged, even if its rows happen to agree."""
    return stored({"x": [np.asarray(row, dtype) for row in rows]}, fields={"x": cs.Field((None,), dtype)})


def rows_in(batch):
    """Each row of a batch as something that can be compared and counted."""
    return [tuple(np.asarray(value).tobytes() for value in row) for row in zip(*batch.values(), strict=True)]


def steps_of(loader):
    return [rows_in(batch) for batch in loader]


def check_loading_promises(view, buffer, bucket_by=None):
    """`buffer` should be well under the size of the data. The second epoch is the one that is checked."""
    common = {"seed": 3, "epoch": 1, "buffer": buffer}
    size = 6 * max(1, len(view) // 150)

    def loader(batch_size, of=view, **options):
        made = of.loader(batch_size, **common | {"shuffle": True, "bucket_by": bucket_by} | options)
        made.set_epoch(1)
        return made

    every = rows_in(Filling(view.source.fields)(view.source.at(3, 1).read(np.arange(len(view)))))
    assert [row for step in steps_of(loader(size, shuffle=False, bucket_by=None)) for row in step] == every

    steps = steps_of(loader(size))
    shuffled = [row for step in steps for row in step]
    assert Counter(shuffled) == Counter(every)
    assert shuffled != every
    assert steps_of(loader(size, of=pickle.loads(pickle.dumps(view)), threads=1)) == steps

    ranks = [steps_of(loader(size // 3, rank=rank, world_size=3)) for rank in range(3)]
    together = [[row for part in parts for row in part] for parts in zip(*ranks, strict=True)]
    assert [Counter(step) for step in together[:-2]] == [Counter(step) for step in steps[: len(together) - 2]]
    assert Counter(row for step in together for row in step) == Counter(every)

    broken, resumed = loader(size), loader(size, seed=99)
    batches = iter(broken)
    for _ in range(len(steps) // 2):
        next(batches)
    resumed.load_state_dict(json.loads(json.dumps(broken.state_dict())))
    batches.close()
    assert steps_of(resumed) == steps[len(steps) // 2 :]


@contextmanager
def chunks_read():
    """Counts reads of each (array's path, *coordinates). It misses uncompressed chunks that are mapped."""
    seen, real, lock = Counter(), ShardReader._stored, threading.Lock()

    def counted(reader, shard, entries):
        grid = reader.layout.grid
        chunks = np.multiply(shard, grid) + np.stack(np.unravel_index(entries, grid), axis=1)
        with lock:
            seen.update((reader.path, *chunk) for chunk in chunks.tolist())
        return real(reader, shard, entries)

    def counted_one(reader, number, real_one=ShardReader.locate_one):
        if (found := real_one(reader, number)) and not reader.is_raw:
            with lock:
                seen[reader.path, number, *[0] * len(reader.chunk[1:])] += 1
        return found

    with mock.patch.multiple(ShardReader, _stored=counted, locate_one=counted_one):
        yield seen
