"""PyTorch's bfloat16 tensors, which NumPy cannot take, are written as any other tensors are."""

import numpy as np
import pytest
import torch

import chunkstore as cs

# Transposed, so that it is not contiguous.
VALUES = torch.tensor([[0.1, -0.0, 3e38], [1e-39, float("-inf"), -1 / 3]], dtype=torch.bfloat16).T
FIELD = cs.Field((2,), "bfloat16")


def bits(values):
    return values.view(torch.int16 if isinstance(values, torch.Tensor) else np.int16).tolist()


def numbers():
    return cs.from_arrays(cs.MemoryStorage(), {"n": np.arange(3)})


MADE = {
    "from_arrays": lambda x: cs.from_arrays(cs.MemoryStorage(), {"x": x}),
    "from a list": lambda x: cs.from_arrays(cs.MemoryStorage(), {"x": list(x)}),
    "from_rows": lambda x: cs.from_rows(cs.MemoryStorage(), ({"x": row} for row in x)),
    "add": lambda x: (ds := numbers()).add("x", x) or ds,
    "map": lambda x: numbers().map(lambda row: {"x": x[row["n"]]}).save(cs.MemoryStorage()),
    "batched map": lambda x: numbers().map(lambda batch: {"x": x[batch["n"]]}, batched=True),
}


@pytest.mark.parametrize("values", [VALUES, VALUES[:, 0]], ids=["vectors", "scalars"])
@pytest.mark.parametrize("way", MADE)
def test_a_new_component_takes_the_type_and_the_bits(way, values):
    stored = MADE[way](values)["x"]
    assert (stored.dtype.name, bits(stored[:])) == ("bfloat16", bits(values))


@pytest.mark.parametrize("field", [FIELD, FIELD.replace(shape=(None,)), FIELD.replace(dtype="float32")], ids=str)
def test_rows_are_appended_and_assigned(field):
    ds = cs.create(cs.MemoryStorage(), {"x": field}, rows=3)
    ds["x", 0], ds["x", 1:] = VALUES[0], VALUES[1:]
    ds.append({"x": VALUES[0]})
    ds.extend({"x": VALUES[1:]})
    with ds.writer() as writer:
        writer.append({"x": list(VALUES[0])})
        writer.extend({"x": VALUES[1:]})
    assert ds["x"][:].tolist() == VALUES.tolist() * 3


def test_ragged_and_sparse_columns_hold_them():
    rows = [VALUES[:n, 0] for n in range(3)]
    for column in rows, cs.Ragged.from_rows(rows), cs.Ragged(torch.cat(rows), [0, 0, 1, 3]):
        assert [bits(row) for row in cs.from_arrays(cs.MemoryStorage(), {"x": column})["x"]] == list(map(bits, rows))
    for column in cs.Sparse.of(VALUES), cs.Sparse(VALUES.nonzero(), VALUES[VALUES != 0], (3, 2)):
        assert cs.from_arrays(cs.MemoryStorage(), {"x": column})["x"][:].to_dense().tolist() == VALUES.tolist()


def test_a_value_that_the_component_would_change_is_still_refused():
    ds = cs.create(cs.MemoryStorage(), {"n": cs.Field((), "uint8", classes=["a", "b"])})
    ds.append({"n": torch.tensor(1, dtype=torch.bfloat16)})
    with pytest.raises(ValueError, match=r"0\.5 .*would change the value"):
        ds.append({"n": torch.tensor(0.5, dtype=torch.bfloat16)})
    assert ds["n"][:].tolist() == [1]
