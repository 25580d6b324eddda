"""Nulls and nested values in PyTorch's batches."""

import numpy as np
import pytest
import torch

import chunkstore as cs
import chunkstore_torch
from tests.kinds.nullable import loaded, make, plain

NAMES = ["n", "number", "float", "label", "matrix", "ragged", "text", "chat", "photo", "icon", "sparse"]


@pytest.fixture(scope="module")
def holes(tmp_path_factory):
    return make(tmp_path_factory.mktemp("holes") / "holes", 6).select(NAMES)


def listed(value):
    if isinstance(value, list) or getattr(value, "is_nested", False):
        return [listed(one) for one in value]
    return value.to_dense().tolist() if isinstance(value, torch.Tensor) else value


def expected(numbers):
    return {name: values for name, values in loaded(numbers).items() if name.removesuffix("_valid") in NAMES}


@pytest.mark.parametrize("transform", [None, dict])
def test_batches_and_rows_have_fill_and_flags(holes, transform):
    batches = [
        {name: listed(one) for name, one in batch.items()} for batch in holes.to_pytorch(transform, batch_size=3)
    ]
    assert batches == [expected(range(3)), expected(range(3, 6))]
    rows = list(holes.to_pytorch(transform))
    assert {name: [listed(row[name]) for row in rows] for name in rows[0]} == expected(range(6))


def test_workers_padding_and_tuples(holes):
    loader = chunkstore_torch.DataLoader(holes, 3, num_workers=1, pad={"ragged": 9}, as_tuple=("ragged", "text_valid"))
    ragged, valid = next(iter(loader))
    assert ragged.tolist() == [[[9, 9], [9, 9]], [[1, 1], [9, 9]], [[2, 2], [2, 2]]]
    assert (valid.dtype, valid.tolist()) == (torch.bool, [True, True, False])


def test_a_transform_sees_none(holes):
    (batch,) = holes.to_pytorch(lambda row: {"known": row["number"] is not None}, batch_size=6)
    assert batch["known"].tolist() == loaded(range(6))["number_valid"]
    with pytest.raises(ValueError, match="made 'y' None for row 0"):
        list(holes.to_pytorch(lambda row: {"y": row["number"]}, batch_size=6))


def test_windows_have_a_flag_for_each_step(holes):
    for transform in None, dict:
        batch = next(iter(holes.select("number").windows(3).to_pytorch(transform, batch_size=1)))
        assert listed(list(batch.values())) == [[loaded(range(3))["number"]], [[False, True, True]]]


def test_a_clash_with_the_flags_is_refused():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": [1, None], "x_valid": np.ones(2)})
    with pytest.raises(ValueError, match="'x_valid', which exists"):
        ds.to_pytorch(batch_size=2)
    assert plain(ds["x"][:]) == [1, None]
