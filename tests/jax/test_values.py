import jax
import jax.numpy as jnp
import numpy as np
import pytest

import chunkstore as cs
import chunkstore_jax
from tests.tensorflow.data import extremes, ids, numbered, padded, varied


@pytest.fixture
def with_64_bits():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def loaded(**columns):
    return cs.from_arrays(cs.MemoryStorage(), columns).to_jax(batch_size=2)


def test_with_64_bits_enabled_numbers_keep_their_type_and_value(with_64_bits):
    columns = extremes()
    (batch,) = loaded(**columns, moment=np.array([1, 2**62], "datetime64[ns]"))
    for name, column in columns.items():
        assert isinstance(batch[name], jax.Array)
        assert (batch[name].dtype.name, np.asarray(batch[name]).tobytes()) == (name, column.tobytes())
    assert batch["moment"].tolist() == [1, 2**62]


def test_integers_are_narrowed_only_if_none_changes():
    (batch,) = loaded(signed=np.array([-(2**31), 2**31 - 1]), unsigned=np.array([0, 2**32 - 1], np.uint64))
    assert (batch["signed"].tolist(), batch["unsigned"].tolist()) == ([-(2**31), 2**31 - 1], [0, 2**32 - 1])


@pytest.mark.parametrize(
    "column",
    [
        np.array([0, 2**31]),
        np.array([0, 2**32], np.uint64),
        np.array(["1970-01-01", "2026-01-01"], "datetime64[ms]"),
        cs.Sparse([[1, 0]], [2**40], (2, 3)),
    ],
)
def test_an_integer_that_does_not_fit_is_an_error_that_names_the_way_out(column):
    with pytest.raises(ValueError, match=r"'big'.*jax_enable_x64"):
        list(loaded(big=column))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_floats_are_narrowed_with_one_warning(dtype):
    with pytest.warns(cs.ChunkstoreWarning, match=f"'tenth' from {dtype}.*jax_enable_x64") as caught:
        batches = list(loaded(tenth=np.full(6, 0.1, dtype)))
    assert [warning.filename for warning in caught] == [__file__]
    assert batches[2]["tenth"].tolist() == [np.float32(0.1)] * 2


def test_ragged_rows_and_text_stay_on_the_host_and_sparse_rows_are_a_bcoo():
    ds, columns = varied()
    for start, batch in zip(range(0, len(ds), 12), ds.to_jax(batch_size=12), strict=True):
        rows = slice(start, start + 12)
        assert batch["image"].tolist() == [row.tolist() for row in columns["image"][rows]]
        assert (batch["text"], batch["blob"]) == (columns["text"][rows], columns["blob"][rows])
        np.testing.assert_array_equal(batch["counts"].todense(), columns["counts"][rows])
        product = jax.jit(lambda counts: counts @ jnp.arange(5))(batch["counts"])
        np.testing.assert_array_equal(product, columns["counts"][rows] @ np.arange(5))


def test_padded_rows_are_device_arrays():
    ds, columns = varied()
    batch = next(iter(ds.to_jax(batch_size=5, pad=7)))
    for name in ("tokens", "frames", "image", "stereo"):
        assert isinstance(batch[name], jax.Array)
        np.testing.assert_array_equal(batch[name], padded(columns[name][:5], 7), strict=True)
        assert batch[f"{name}_length"].tolist() == [len(row) for row in columns[name][:5]]


def test_single_rows_are_device_arrays_of_their_own_shapes():
    ds, columns = varied(3)
    for number, row in enumerate(ds.to_jax()):
        assert isinstance(row["image"], jax.Array)
        np.testing.assert_array_equal(row["image"], columns["image"][number], strict=True)
        np.testing.assert_array_equal(row["counts"].todense(), columns["counts"][number])
        assert row["text"] == columns["text"][number]


def test_a_transform_may_return_jax_arrays_in_tuples_and_dicts():
    batches = numbered(4).to_jax(lambda row: ({"half": jnp.asarray(row["x"][:1]) / 2}, row["id"]), batch_size=4)
    ((features, label),) = batches
    assert (features["half"].tolist(), label.tolist()) == ([[0], [0.5], [1], [1.5]], [0, 1, 2, 3])


def test_earlier_batches_stay_intact_and_one_can_be_donated(tmp_path):
    ds, options = numbered(600, tmp_path / "ds"), {"shuffle": True, "buffer": "300KiB", "epochs": 2}
    first, *rest = ds.to_jax(batch_size=16, **options)
    jax.jit(jnp.negative, donate_argnums=0)(first["x"]).block_until_ready()
    assert ids(rest) == ids(ds.loader(16, threads=1, **options))[1:]


def test_a_path_in_place_of_a_dataset_is_named():
    with pytest.raises(TypeError, match=r"chunkstore.open\(\).*'digits'"):
        chunkstore_jax.to_jax("digits", batch_size=2)
