import itertools
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from chunkstore_tensorflow import passes
from tests.tensorflow.data import flat, ids, numbered, varied

pytestmark = pytest.mark.filterwarnings("ignore:This loader repeats the order")


@settings(max_examples=25)
@given(
    st.integers(0, 150),
    st.integers(1, 20),
    st.integers(1, 4),
    st.fixed_dictionaries(
        {
            "shuffle": st.booleans(),
            "drop_last": st.booleans(),
            "epochs": st.integers(1, 3),
            "epoch": st.integers(0, 2),
            "start": st.sampled_from([0, 0, 1, 7]),
            "buffer": st.sampled_from(["100KiB", "256MiB"]),
        }
    ),
)
def test_each_pass_has_the_batches_of_the_numpy_loader(rows, batch, world, options):
    ds, options = numbered(rows), options | {"rank": rows % world, "world_size": world}
    dataset, loader = ds.to_tensorflow(batch_size=batch, **options), ds.loader(batch, **options)
    for _ in range(2):
        assert ids(dataset) == ids(loader)
    assert dataset.cardinality() == (tf.data.UNKNOWN_CARDINALITY if options["start"] else len(loader))
    assert dataset.steps_per_epoch == loader.steps_per_epoch


@pytest.mark.parametrize(("rows", "world"), [(0, 1), (2, 3), (70, 1), (101, 3)])
def test_without_a_batch_size_all_ranks_get_equally_many_rows_and_together_all(rows, world):
    ds = numbered(rows)
    datasets = [ds.to_tensorflow(shuffle=True, rank=rank, world_size=world) for rank in range(world)]
    ranks = [ids(dataset) for dataset in datasets]
    assert {len(found) for found in ranks} == {len(datasets[0])} == {-(-rows // world)}
    assert set(flat(ranks)) == set(range(rows))


def test_start_counts_rows_when_there_is_no_batch_size():
    assert ids(numbered(50).to_tensorflow(start=41)) == list(range(41, 50))


def test_derived_datasets_and_repeat_go_on_to_new_epochs_and_set_epoch_goes_back():
    ds = numbered(40)
    dataset = ds.to_tensorflow(batch_size=8, shuffle=True)
    expected = ids(ds.loader(8, shuffle=True, epochs=3))
    assert ids(dataset.repeat(2).prefetch(2)) + ids(dataset) == expected
    dataset.set_epoch(1)
    assert ids(dataset) == expected[5:10]


def test_two_iterators_at_once_take_two_epochs():
    ds = numbered(40)
    dataset = ds.to_tensorflow(batch_size=8, shuffle=True)
    first, second = zip(*tf.data.Dataset.zip(dataset, dataset), strict=True)
    assert ids(first + second) == ids(ds.loader(8, shuffle=True, epochs=2))


def test_a_look_at_an_endless_dataset_keeps_its_place_and_a_long_pass_moves_it_on():
    ds, options = numbered(2000), {"shuffle": True, "epochs": None}
    dataset = ds.to_tensorflow(batch_size=4, start=498, **options)
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    expected = ids(itertools.islice(ds.loader(4, **options), 1005))
    assert ids(dataset.take(5)) == expected[498:503]
    assert ids(dataset.take(200)) == expected[498:698]
    assert ids(dataset.take(5)) == expected[1000:]


@pytest.mark.parametrize("epochs", [3, None])
def test_epochs_that_tensorflow_repeats_are_read_again_in_the_next_pass(epochs):
    ds = cs.from_arrays(cs.MemoryStorage(), {"n": np.arange(600)})
    dataset = ds.to_tensorflow(batch_size=2, epochs=epochs, as_tuple="n")
    assert dataset.cardinality() == (900 if epochs else tf.data.INFINITE_CARDINALITY)
    for first in (0, 9):
        ds["n", 0] = first
        np.testing.assert_array_equal(np.ravel(list(dataset.take(900))), [first, *range(1, 600)] * 3)


def test_sparse_rows_repeat_endlessly():
    ds, columns = varied()
    rows = ds.to_tensorflow(epochs=None, as_tuple="counts").take(3 * len(ds))
    np.testing.assert_array_equal([tf.sparse.to_dense(row) for row in rows], [*columns["counts"]] * 3)


@pytest.mark.parametrize("batch_size", [None, 4])
def test_repeated_epochs_of_every_kind_of_component_equal_the_first(batch_size):
    def plain(value):
        if isinstance(value, tf.RaggedTensor):
            return value.to_list()
        return np.asarray(tf.sparse.to_dense(value) if isinstance(value, tf.SparseTensor) else value).tolist()

    ds = varied(12)[0].select("tokens", "frames", "stereo", "text", "counts")
    once, thrice = ds.to_tensorflow(dict, batch_size=batch_size), ds.to_tensorflow(batch_size=batch_size, epochs=3)
    assert (thrice.element_spec, len(thrice)) == (once.element_spec, 3 * len(once))
    assert tf.nest.map_structure(plain, list(thrice)) == tf.nest.map_structure(plain, list(once)) * 3


@pytest.mark.slow
@pytest.mark.parametrize("count", [None, -1, 0, 1, 3, np.int64(2)])
@pytest.mark.parametrize("epochs", [1, 2, None])
def test_repeat_of_a_small_dataset_gives_what_that_of_slices_does(count, epochs):
    ds = cs.from_arrays(cs.MemoryStorage(), {"n": np.arange(5)})
    ours = ds.to_tensorflow(epochs=epochs, as_tuple="n").repeat(count)
    theirs = tf.data.Dataset.from_tensor_slices(np.arange(5)).repeat(epochs).repeat(count)
    assert ours.cardinality() == theirs.cardinality()
    assert list(ours.take(40).as_numpy_iterator()) == list(theirs.take(40).as_numpy_iterator())


def test_repeat_reads_a_small_dataset_once_and_in_a_tf_function_too():
    dataset = cs.from_arrays(cs.MemoryStorage(), {"n": np.arange(5)}).to_tensorflow(as_tuple="n")
    total = tf.function(lambda: dataset.repeat(4).reduce(np.int64(0), tf.add), autograph=False)
    with mock.patch.object(passes, "read_groups", wraps=passes.read_groups) as reads:
        assert (int(total()), reads.call_count) == (40, 1)


def test_overlapping_windows_of_a_small_dataset_are_not_gathered_all_at_once():
    windows = cs.from_arrays(cs.MemoryStorage(), {"n": np.arange(20_000)}).windows(1000)
    dataset = windows.to_tensorflow(epochs=2, threads=2, as_tuple="n")
    tracemalloc.start()
    try:
        assert next(iter(dataset)).numpy().tolist() == list(range(1000))
        assert tracemalloc.get_traced_memory()[1] < 100e6  # of 152 MB
    finally:
        tracemalloc.stop()


def test_a_random_map_draws_anew_in_each_epoch_of_a_pass():
    view = numbered(4).random_map(lambda row, rng: {"noise": rng.random()})
    found = [
        batch.tolist() for batch in view.to_tensorflow(batch_size=4, epochs=2, as_tuple="noise").as_numpy_iterator()
    ]
    assert found == [batch["noise"].tolist() for batch in view.loader(4, epochs=2)]
    assert found[0] != found[1]


@pytest.mark.parametrize("transform", [None, lambda row: {"index": row["index"]}])
def test_bucket_by_orders_by_the_stored_component_even_if_no_batch_holds_it(transform):
    view, options = varied()[0].with_index(), {"shuffle": True, "bucket_by": "tokens"}
    dataset = view.to_tensorflow(transform, batch_size=4, as_tuple="index", **options)
    assert [batch.numpy().tolist() for batch in dataset] == [b["index"].tolist() for b in view.loader(4, **options)]


def test_ranks_come_from_the_environment_when_iteration_starts(monkeypatch):
    ds = numbered(30)
    whole = ds.to_tensorflow(batch_size=4)
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(ValueError, match="no rank"):
        ds.to_tensorflow(batch_size=4)
    monkeypatch.setenv("RANK", "0")
    share = ds.to_tensorflow(batch_size=4)
    monkeypatch.setenv("RANK", "2")
    assert ids(share) == ids(ds.loader(4, rank=2, world_size=3))
    assert share.options().experimental_distribute.auto_shard_policy == tf.data.experimental.AutoShardPolicy.OFF
    assert ids(ds.to_tensorflow(batch_size=4, world_size=1)) == ids(ds.loader(4))
    with pytest.raises(ValueError, match="built for a world size of 1"):
        ids(whole)


@pytest.mark.parametrize(("pipelines", "replicas"), [(3, 3), (2, 8), (1, 3)])
def test_each_replica_of_an_input_context_is_a_rank(pipelines, replicas):
    ds, each, options = numbered(1001), replicas // pipelines, {"shuffle": True, "buffer": "1MiB", "epochs": 2}
    for pipeline in range(pipelines):
        context = tf.distribute.InputContext(pipelines, pipeline, replicas)
        dataset = ds.to_tensorflow(batch_size=25, input_context=context, **options)
        found = ids(dataset)
        assert len(dataset) == len(found)
        for replica in range(each):
            rank = pipeline * each + replica
            assert found[replica::each] == ids(ds.loader(25, rank=rank, world_size=replicas, **options))


@pytest.mark.slow
def test_a_dataset_can_be_looped_over_stepped_and_built_inside_a_tf_function():
    ds = numbered(30)

    @tf.function
    def weighted_sum(dataset):
        total = tf.constant(0, tf.int64)
        for batch in dataset:
            total = 2 * total + tf.reduce_sum(batch["id"])
        return total

    expected, loader = [], ds.loader(8, shuffle=True)
    for _ in range(3):
        expected.append(sum(sum(step) << place for place, step in enumerate(reversed(ids(loader)))))
    dataset = ds.to_tensorflow(batch_size=8, shuffle=True)
    assert [int(weighted_sum(dataset)) for _ in range(3)] == expected

    step, batches = tf.function(lambda iterator: next(iterator)), iter(ds.to_tensorflow(batch_size=8))
    assert ids([step(batches), next(batches), step(batches)]) == ids(ds.loader(8))[:3]

    def as_tensor(row):
        return {"id": tf.constant(row["id"])}

    built_inside = tf.function(lambda: weighted_sum(ds.to_tensorflow(as_tensor, batch_size=8, shuffle=True)))
    assert [int(built_inside()) for _ in range(3)] == expected
