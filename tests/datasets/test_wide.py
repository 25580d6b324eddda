"""A dataset of many components costs what its data does, and a large one keeps its large shards."""

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.tables.design import Extent, Grids
from tests.durability.stores import Bucket


def stored_bytes(objects):
    return sum(map(len, objects.values()))


def test_a_small_table_of_many_columns_stays_small():
    values, objects = np.random.default_rng(0).integers(0, 256, (100, 785)), {}
    # Rows whose number is not known in advance, as from a CSV.
    ds = cs.from_rows(Bucket(objects), ({f"p{n}": value for n, value in enumerate(row)} for row in values))
    assert stored_bytes(objects) < 4_500_000
    assert ds["p700"][:].tolist() == values[:, 700].tolist()


def test_many_columns_of_text_have_short_indexes():
    objects = {}
    cs.from_arrays(Bucket(objects), {f"t{n}": ["a", "bc"] for n in range(200)})
    chunks = 200 * (16384 + 4096)
    assert stored_bytes(objects) - chunks < 2_500_000


@pytest.mark.slow
def test_an_append_to_thousands_of_components_writes_in_proportion_to_the_data():
    values, objects = np.ones((3000, 1000), "float32"), {}
    ds = cs.from_arrays(Bucket(objects), {f"c{n}": column for n, column in enumerate(values)})
    before = dict(objects)
    ds.append({f"c{n}": n for n in range(3000)})
    assert sum(len(data) for key, data in objects.items() if data is not before[key]) < 2.5 * values.nbytes
    assert ds["c2999", 1000] == 2999


@pytest.mark.parametrize(("columns", "rows"), [(3, 10), (24, 1), (785, 100_000), (3000, 100_000), (785, 0)])
def test_shards_are_as_large_as_ever_unless_there_are_many_columns_and_few_rows(columns, rows):
    fields = {f"c{n}": cs.Field((), "int64") for n in range(columns)}
    assert Grids(fields, Extent(rows)).of(fields["c0"]) == Grids(fields).of(fields["c0"])


@pytest.mark.slow
def test_a_small_wide_dataset_can_outgrow_its_shards():
    values = np.arange(400 * 12_000).reshape(400, -1)
    ds = cs.from_arrays(cs.MemoryStorage(), {f"c{n}": column[:5] for n, column in enumerate(values)})
    assert ds.fields["c7"].shards[0] < 12_000
    ds.extend({f"c{n}": column[5:] for n, column in enumerate(values)})
    assert ds["c7"][:].tolist() == values[7].tolist()
