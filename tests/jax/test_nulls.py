"""Nulls and nested values in JAX's batches."""

import pytest

from tests.kinds.nullable import loaded, make

NAMES = ["float", "matrix", "text", "chat"]


@pytest.mark.parametrize("transform", [None, dict])
def test_batches_and_rows_have_fill_and_flags(tmp_path, transform):
    view = make(tmp_path / "holes", 6).select(NAMES)
    expected = {name: values for name, values in loaded(range(6)).items() if name.removesuffix("_valid") in NAMES}
    (batch,) = view.to_jax(transform, batch_size=6)
    assert {name: one if isinstance(one, list) else one.tolist() for name, one in batch.items()} == expected
    rows = list(view.to_jax(transform))
    assert [row["chat"] for row in rows] == expected["chat"]
    assert [bool(row["float_valid"]) for row in rows] == expected["float_valid"]
