"""Every row once, in one order, and a new epoch in each pass, whatever reads it."""

import copy
import itertools
import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, WeightedRandomSampler

import chunkstore as cs
import chunkstore_torch
from chunkstore.tables.table import Table
from tests.torch.data import ROWS, SHUFFLED, X, expected, flat, ids, placed, with_draws


def plain(ds, batch_size, transform=None, options=SHUFFLED, **settings):
    """A loader, and the object that takes its `set_epoch`."""
    dataset = ds.to_pytorch(transform, batch_size=batch_size, **options)
    return DataLoader(dataset, batch_size=None, **settings), dataset


def ours(ds, batch_size, transform=None, options=SHUFFLED, **settings):
    loader = chunkstore_torch.DataLoader(ds, batch_size, transform=transform, **options, **settings)
    return loader, loader


WORKERS = [(0, False), (1, False), (3, False), (3, True)]


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "persistent"), WORKERS)
@pytest.mark.parametrize("make", [plain, ours])
def test_any_workers_give_the_numpy_loaders_batches_and_a_new_epoch_each_pass(ds, make, workers, persistent):
    options = SHUFFLED | {"seed": 100 + WORKERS.index((workers, persistent)) + 10 * (make is ours)}
    loader, dataset = make(ds, 100, None, options, num_workers=workers, persistent_workers=persistent)

    def epoch(number):
        return expected(ds, 100, number, **options)

    assert [ids(loader), ids(loader)] == [epoch(0), epoch(1)]
    assert epoch(0) != epoch(1)
    assert sorted(flat(epoch(0))) == list(range(ROWS))
    dataset.set_epoch(0)
    assert ids(itertools.islice(loader, 2)) == epoch(0)[:2]
    assert ids(loader) == epoch(1)  # one that is left early counts too
    dataset.set_epoch(7)
    assert (ids(loader), dataset.epoch, len(loader)) == (epoch(7), 8, 11)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "method", "workers", "persistent"),
    [
        (plain, "spawn", 1, True),
        (plain, "forkserver", 3, False),
        (plain, "forkserver", 3, True),
        (ours, "forkserver", 3, False),
    ],
)
def test_workers_that_inherit_nothing_learn_the_rank_and_the_epoch(ds, monkeypatch, make, method, workers, persistent):
    context = multiprocessing.get_context(method)
    if method == "forkserver":
        context.set_forkserver_preload(["chunkstore_torch"])
    loader, dataset = make(ds, 50, num_workers=workers, multiprocessing_context=context, persistent_workers=persistent)
    for name, answer in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda answer=answer: answer)  # in this process alone
    dataset.set_epoch(2)
    found = [ids(loader), ids(loader)]
    dataset.set_epoch(0)
    assert [*found, ids(loader)] == [expected(ds, 50, epoch, rank=1, world_size=2) for epoch in (2, 3, 0)]


def test_epochs_advance_when_every_pass_is_seeded_alike_and_readers_change(ds):
    dataset = placed(ds.to_pytorch(batch_size=100, **SHUFFLED))
    persistent = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)
    fresh = [DataLoader(dataset, batch_size=None, num_workers=workers) for workers in (1, 1, 3)]
    for epoch, loader in enumerate([persistent, *fresh, dataset, persistent, dataset]):
        torch.manual_seed(0)
        assert ids(loader) == expected(ds, 100, epoch)


def test_passes_that_overlap_are_each_a_whole_epoch(ds):
    loader = DataLoader(placed(ds.to_pytorch(batch_size=100, **SHUFFLED)), batch_size=None, num_workers=2)
    found = [ids(side) for side in zip(*zip(loader, loader, strict=True), strict=True)]
    assert sorted(found) == sorted([expected(ds, 100, 0), expected(ds, 100, 1)])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda dataset: pickle.loads(pickle.dumps(dataset))])
def test_a_copy_goes_on_from_the_same_epoch_by_itself(ds, duplicate):
    loader, _ = plain(ds, 100, num_workers=1)
    list(loader)
    assert ids(duplicate(loader)) == ids(loader) == expected(ds, 100, 1)


def test_processes_forked_as_ranks_do_not_move_each_others_epochs(ds):
    loader, _ = plain(ds, 100, num_workers=1)

    def rank():
        assert ids(loader) == expected(ds, 100, 0)

    for _ in range(2):
        process = multiprocessing.get_context("fork").Process(target=rank)
        process.start()
        process.join()
        assert process.exitcode == 0


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("rows", [0, 2, ROWS])
def test_an_outer_loader_batches_every_row_once(ds, workers, rows):
    dataset = placed(ds.take(rows).to_pytorch(**SHUFFLED))
    loader = DataLoader(dataset, batch_size=48, num_workers=workers)
    first, second = flat(ids(loader)), flat(ids(loader))
    assert sorted(first) == sorted(second) == list(range(rows))
    assert len(dataset) == rows
    assert rows < ROWS or first != second


def test_unshuffled_rows_and_batches_come_in_stored_order(ds):
    assert [row["id"].item() for row in ds.to_pytorch()] == list(range(ROWS))
    assert [row["id"].item() for row in ds.to_pytorch(start=990)] == list(range(990, ROWS))
    for make in (plain, ours):
        assert flat(ids(make(ds, 64, options={}, num_workers=3)[0])) == list(range(ROWS))


@pytest.mark.parametrize("make", [plain, ours])
@pytest.mark.parametrize("options", [{"epochs": 3, "start": 2, "drop_last": True}, {"epochs": None, "start": 5}])
def test_workers_keep_the_order_across_the_epochs_of_one_pass(ds, make, options):
    loader, _ = make(ds, 300, options=SHUFFLED | options, num_workers=3)
    assert ids(itertools.islice(loader, 12)) == ids(itertools.islice(ds.loader(300, **SHUFFLED | options), 12))


def test_workers_keep_buckets_and_random_maps(varied):
    view = varied.select("id", "tokens").random_map(lambda row, rng: row | {"noise": rng.random()})
    options = {"shuffle": True, "bucket_by": "tokens", "pad": 0, "epoch": 2, "start": 1}
    pairs = zip(chunkstore_torch.DataLoader(view, 4, num_workers=2, **options), view.loader(4, **options), strict=True)
    for found, wanted in pairs:
        assert {name: column.tolist() for name, column in found.items()} == {n: c.tolist() for n, c in wanted.items()}


def test_a_global_batch_from_workers_mixes_sorted_classes(tmp_path):
    label = np.arange(32768) // 512
    ds = cs.from_arrays(tmp_path / "ds", {"x": np.zeros((len(label), 2048), np.uint8), "label": label}, compress="lz4")
    loader = chunkstore_torch.DataLoader(ds, 256, shuffle=True, buffer="48MiB", num_workers=2, as_tuple=("label",))
    perfect = [len(np.unique(batch)) for batch in np.random.default_rng(0).permutation(label).reshape(-1, 256)]
    assert np.mean([len(labels.unique()) for (labels,) in loader]) >= 0.95 * np.mean(perfect)


@pytest.mark.slow
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("make", [plain, ours])
def test_no_two_rows_ranks_or_epochs_share_random_numbers_and_a_seed_repeats_them(ds, make, persistent):
    def draws(rank):
        options = {"rank": rank, "world_size": 2}
        loader, _ = make(ds.take(24), 3, with_draws, options, num_workers=2, persistent_workers=persistent)
        batches = []
        for _ in range(2):
            torch.manual_seed(0)
            batches += loader
        assert len({batch["process"][0].item() for batch in batches}) == (2 if persistent else 4)
        return torch.cat([batch["draws"] for batch in batches]).flatten().tolist()

    first = draws(0)
    assert len(set(first + draws(1))) == 2 * 24 * 3
    assert draws(0) == first


@settings(max_examples=25)
@given(st.integers(0, 130), st.integers(1, 9), st.integers(1, 8))
def test_ranks_take_equal_steps_and_know_their_length(ds, rows, batch_size, world_size):
    view, ranks = ds.take(rows).select("id"), [{"rank": rank, "world_size": world_size} for rank in range(world_size)]
    for options in ranks:
        loader = placed(chunkstore_torch.DataLoader(view, batch_size, **SHUFFLED, **options))
        batches = ids(loader)
        assert batches == expected(view, batch_size, **options)
        assert (len(loader), len(loader.dataset)) == (len(batches), len(flat(batches)))
    datasets = [placed(view.to_pytorch(**SHUFFLED, **options)) for options in ranks]
    shares = [[row["id"].item() for row in dataset] for dataset in datasets]
    assert {len(share) for share in shares} == {len(dataset) for dataset in datasets} == {-(-rows // world_size)}
    assert set(flat(shares)) == set(range(rows))


def test_ranks_come_from_the_environment_when_iteration_starts(ds, monkeypatch):
    loader = placed(chunkstore_torch.DataLoader(ds, 25, num_workers=1, **SHUFFLED))
    monkeypatch.setenv("WORLD_SIZE", "8")
    with pytest.raises(ValueError, match=r"WORLD_SIZE is 8, but this process has no rank.*world_size=1"):
        next(iter(loader))
    assert len(ds.to_pytorch(batch_size=25, world_size=1)) == 41
    for rank, message in (("8", "only the ranks 0 to 7"), ("-1", "only the ranks"), ("two", "RANK must be a whole")):
        monkeypatch.setenv("RANK", rank)
        with pytest.raises(ValueError, match=message):
            len(loader)
    monkeypatch.setenv("RANK", "3")
    with pytest.raises(ValueError, match="world_size is 4, but this job has 8"):
        len(ds.to_pytorch(world_size=4))
    assert ids(loader) == expected(ds, 25, rank=3, world_size=8)
    assert ids(placed(ds.to_pytorch(batch_size=25, rank=1, **SHUFFLED))) == expected(ds, 25, rank=1, world_size=8)


def test_a_loader_that_is_built_anew_for_each_epoch_warns(ds):
    list(chunkstore_torch.DataLoader(ds, 500, shuffle=True, seed=4242))
    with pytest.warns(cs.ChunkstoreWarning, match="repeats the order"):
        list(chunkstore_torch.DataLoader(ds, 500, shuffle=True, seed=4242))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_is_a_map_style_dataset_for_any_sampler(ds, workers):
    rows = list(WeightedRandomSampler(np.arange(ROWS), 70, generator=torch.Generator().manual_seed(0)))
    assert flat(ids(DataLoader(ds, 16, sampler=rows, num_workers=workers))) == rows
    odd = ds.take(slice(1, None, 2))
    assert sorted(flat(ids(DataLoader(odd, 200, shuffle=True, num_workers=workers)))) == list(range(1, ROWS, 2))


def test_a_map_style_batch_is_one_read(ds, monkeypatch):
    reads, stage = [], Table.stage
    monkeypatch.setattr(Table, "stage", lambda self, rows, *rest: reads.append(len(rows)) or stage(self, rows, *rest))
    assert np.array_equal(torch.cat([batch["x"] for batch in DataLoader(ds, 400)]), X)
    assert reads == [400, 400, 201]
