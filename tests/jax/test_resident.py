"""`resident=True` gives what `to_jax` gives without it, from one read."""

import itertools

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import chunkstore as cs
from chunkstore_jax import resident
from tests.tensorflow.data import extremes, ids, loader_threads, numbered, varied


def over(*axes):
    return NamedSharding(Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b")), PartitionSpec(*axes))


def described(rows, **options):
    loader = rows.to_jax(**options)
    loader.set_epoch(0)
    return [
        jax.tree.map(lambda one: (one.dtype, one.sharding, one.committed, one.weak_type, one.tolist()), batch)
        for batch in loader
    ]


@pytest.mark.parametrize("options", [{}, {"drop_last": True, "epochs": 2, "start": 1}, {"rank": 1, "world_size": 3}])
def test_batches_and_states_are_those_of_the_numpy_loader(options):
    ds, options = numbered(101), options | {"shuffle": True, "buffer": "200KiB"}
    loader, model = ds.to_jax(batch_size=8, resident=True, **options), ds.loader(8, **options)
    for one in (loader, model):
        one.set_epoch(0)
    assert ids(loader) == ids(model)
    assert ids(itertools.islice(loader, 2)) == ids(itertools.islice(model, 2))
    assert loader.state_dict() == model.state_dict()
    for one in (loader, model):
        one.load_state_dict(model.state_dict())
    assert ids(loader) == ids(model)
    assert loader.stats()["batches"] == model.stats()["batches"]
    assert loader.stats()["bytes_read"] == 101 * (4096 + 8)
    assert not loader_threads()


@pytest.mark.parametrize(
    "sharding", [lambda: None, lambda: over(("a", "b")), lambda: {"x": over("a", "b"), "id": jax.devices()[3]}]
)
def test_batches_are_placed_as_without_it(sharding):
    ds, options = numbered(19), {"batch_size": 8, "shuffle": True, "sharding": sharding()}
    assert described(ds, resident=True, **options) == described(ds, **options)


@pytest.mark.slow
@pytest.mark.parametrize("as_tuple", [None, ("age_valid", ["day"])])
def test_types_and_nulls_are_as_without_it(as_tuple):
    columns = {name: one for name, one in extremes().items() if one.itemsize < 8}
    columns |= {"age": np.ma.masked_equal([1, 2], 1), "day": np.array([-1, 20000], "M8[D]")}
    ds = cs.from_arrays(cs.MemoryStorage(), columns, fields={"age": cs.Field((), "int64", nullable=True)})
    options = {"batch_size": 2, "as_tuple": as_tuple}
    assert described(ds, resident=True, **options) == described(ds, **options)


def test_narrowing_warns_or_fails_before_the_first_batch():
    ds = cs.from_arrays(cs.MemoryStorage(), {"big": np.array([1, 2**40]), "fine": np.array([0.1, 0.2])})
    with pytest.raises(ValueError, match="'big' in JAX"):
        next(iter(ds.select("big").to_jax(batch_size=1, resident=True)))
    with pytest.warns(cs.ChunkstoreWarning, match="rounds 'fine'"):
        next(iter(ds.select("fine").to_jax(batch_size=1, resident=True)))


def test_a_batch_that_is_donated_leaves_the_resident_rows_whole():
    loader = numbered(8).to_jax(batch_size=8, resident=True)
    for batch in loader:
        jax.jit(lambda x: x * 0, donate_argnums=0)(batch["x"])
    assert ids(loader) == [list(range(8))]


def test_rows_that_do_not_fit_are_refused_with_both_sizes_before_any_is_read(monkeypatch):
    monkeypatch.setattr(resident, "free_memory", lambda device: 40_999)
    loader = numbered(10).to_jax(batch_size=2, resident=True)
    with pytest.raises(MemoryError, match=r"needs 41,000 bytes .* has 40,999 bytes"):  # `id` is narrowed to 4 bytes
        next(iter(loader))
    assert loader.stats()["bytes_read"] == 0


def test_what_cannot_be_resident_is_refused_when_the_loader_is_built():
    for rows, options, message in [
        (varied(3)[0], {"pad": 0}, "'tokens' cannot be resident"),
        (numbered(3).sample(balance="id", rows=3), {}, "drawn anew"),
        (numbered(3), {"transform": dict}, "a transform cannot"),
        (numbered(3), {"batch_size": None}, "needs a batch_size"),
    ]:
        with pytest.raises(ValueError, match=message):
            rows.to_jax(**{"batch_size": 2, "resident": True} | options)
