"""PyTorch's own DataLoader over a dataset gives what it gives over a list of the same rows."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import chunkstore as cs

TYPES = ("bool", "uint8", "int16", "int64", "float16", "float32", "float64", "complex64")
COLUMNS = {name: (np.arange(20) % 3).astype(name) for name in TYPES} | {
    "image": np.arange(20 * 6, dtype="uint16").reshape(20, 2, 3),
    "text": [f"row {n}" for n in range(20)],
}
ROWS = [{name: column[n] for name, column in COLUMNS.items()} for n in range(20)]
BATCHES = [[3, 1, 19, 1], [7], [0, 2]]


def replaced(rows):
    rows[-1]["image"] = rows[-1]["image"] * 2
    for row in rows:
        row["twice"] = row.pop("int64") * 2
    return default_collate(rows)


COLLATES = {
    "default": None,
    "replaced": replaced,
    "reversed": lambda rows: default_collate(rows[::-1]),
    "rotated": lambda rows: default_collate([rows[0], *rows[:0:-1]]),
    "shortened": lambda rows: default_collate(rows[:1]),
}


class Plain:
    def __getitem__(self, row):
        return dict(ROWS[row])


@pytest.fixture(scope="module")
def stored():
    return cs.from_arrays(cs.MemoryStorage(), COLUMNS)


@pytest.mark.parametrize("collate", COLLATES)
def test_batches_are_those_of_plain_rows(stored, collate):
    ours, plain = (DataLoader(one, batch_sampler=BATCHES, collate_fn=COLLATES[collate]) for one in (stored, Plain()))
    for found, expected in zip(ours, plain, strict=True):
        assert (type(found), list(found), found.pop("text")) == (dict, list(expected), expected.pop("text"))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_the_default_collation_copies_no_array_again(stored):
    rows = stored.__getitems__([4, 9])
    assert np.shares_memory(default_collate(rows)["image"].numpy(), rows[1]["image"])
    assert [type(row) for row in pickle.loads(pickle.dumps(rows))] == [dict, dict]
