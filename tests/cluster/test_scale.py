"""The numbers in docs/scale.md, from the real layout and order of a dataset that only claims to hold 100 TB."""

import tracemalloc

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.api import saving
from chunkstore.arrays.documents import document_bytes
from chunkstore.loading import prefetch
from chunkstore.loading.loader import Loader
from chunkstore.loading.options import LoaderOptions
from chunkstore.tables.table import Table

RANKS = 1024
IMAGES = {"x": cs.Field((224, 224, 3), "uint8"), "label": cs.Field((), "int64")}
TOKENS = {"x": cs.Field((2048,), "int32")}


def huge(fields):
    small = cs.create(cs.MemoryStorage(), fields, rows=1).source
    return Table(small.catalog, small.info.replace(rows=dict.fromkeys(fields, int(100e12 / small.row_bytes))))


def epoch_of(table, batch_size):
    options = LoaderOptions(batch_size=batch_size, shuffle=True, rank=5, world_size=RANKS, buffer="64GiB")
    return next(Loader(table, options).next_plan().epochs())


@pytest.mark.parametrize(("fields", "batch_size", "ranges"), [(IMAGES, 64, 41_000), (TOKENS, 16, 47_000)])
def test_a_rank_plans_in_little_memory_and_reads_just_its_share_in_long_ranges(fields, batch_size, ranges):
    table = huge(fields)
    array = table.component("x").array
    assert len(table) / array.shard[0] == pytest.approx(1.49e6, rel=0.01)
    assert len(document_bytes(table.info.to_document())) < 1024
    tracemalloc.start()
    try:
        epoch = epoch_of(table, batch_size)
        rows = np.concatenate([prefetch._rows_of(epoch, window) for window in range(epoch.order.run)])
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    assert len(epoch.order.starts) == pytest.approx(2900, rel=0.01)
    chunks = np.unique(rows // array.chunk[0])
    assert len(chunks) * array.chunk[0] < 1.02 * len(rows)
    assert (1 + (np.diff(chunks) > 1).sum()) * len(table) / RANKS / len(rows) == pytest.approx(ranges, rel=0.1)


def test_a_cache_of_20_gib_on_each_machine_lets_whole_runs_be_fetched_ahead(tmp_path):
    assert prefetch._stretch(epoch_of(huge(TOKENS), 16), 0, [cs.Cache(tmp_path, "20GiB")]) == range(16)


def test_saving_takes_some_16_000_tasks_of_whole_shards():
    table = huge(IMAGES)
    stretches = saving._stretches(table, IMAGES, 0, shuffle=False)
    assert len(stretches) == pytest.approx(16_400, rel=0.01)
    assert {stretch.start % table.component("x").array.shard[0] for stretch in stretches} == {0}
