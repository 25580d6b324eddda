"""`buffer` counts bytes, where tf.data's counts rows."""

import warnings

import numpy as np
import pytest

import chunkstore as cs

USES = {
    "loader": lambda ds, buffer: list(ds.loader(2, buffer=buffer)),
    "to_pytorch": lambda ds, buffer: list(ds.to_pytorch(dict, buffer=buffer)),
    "to_tensorflow": lambda ds, buffer: list(ds.to_tensorflow(batch_size=2, buffer=buffer)),
    "to_jax": lambda ds, buffer: list(ds.to_jax(buffer=buffer)),
    "transpose": lambda ds, buffer: cs.packing.transpose(ds, cs.MemoryStorage(), buffer=buffer),
}


def warnings_of(use, buffer):
    ds = cs.from_arrays(cs.MemoryStorage(), {"row_id": np.arange(3), "history": np.ones((3, 2), np.int32)})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cs.ChunkstoreWarning)
        USES[use](ds, buffer)
    return caught


@pytest.mark.parametrize("use", USES)
def test_a_small_bare_number_warns_once_at_the_callers_line_and_a_unit_silences_it(use):
    (warning,) = warnings_of(use, 1000)
    assert (warning.category, warning.filename) == (cs.ChunkstoreWarning, __file__)
    assert all(words in str(warning.message) for words in ("bytes, not rows", '"256MiB"', '"1000B"'))
    assert not warnings_of(use, "1000B")


@pytest.mark.parametrize(("buffer", "count"), [(np.int64(2**20 - 1), 1), ("1000", 1), (2**20, 0), ("1 kb", 0)])
def test_only_sizes_under_a_mebibyte_with_no_unit_warn(buffer, count):
    assert len(warnings_of("loader", buffer)) == count
