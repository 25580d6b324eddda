"""PyTorch's workers and process groups over every kind of component, on S3 and under views."""

import itertools
import json
import random
import socket
from functools import partial

import pytest

import chunkstore as cs
from tests.crossed.scale import SCALE, skip_module_unless_scaled

skip_module_unless_scaled()

import ml_dtypes
import torch
import torch.distributed as dist
from numcodecs import Blosc
from torch.utils.data import DataLoader

import chunkstore_torch
from tests.crossed import typed
from tests.crossed.model import (
    ROWS,
    SHUFFLED,
    NoGoodError,
    chain,
    chained,
    checked,
    failing,
    flat,
    mixed,
    on_ranks,
    steps,
    together,
    unchanged,
)
from tests.crossed.places import damaged_copy, run
from tests.torch.data import raises_from_workers, with_draws
from tests.torch.test_resources import held


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize(("workers", "context"), [(0, None), (3, "fork"), (1, "spawn"), (3, "forkserver")])
def test_workers_of_any_kind_give_each_rank_its_rows(on_s3, workers, context):
    rows = chain(cs.open(on_s3))
    options = SHUFFLED | {"num_workers": workers, "multiprocessing_context": context, "world_size": 2}
    found = steps(chunkstore_torch.DataLoader(rows, 100, rank=1, **options))
    first, second = map(ids, on_ranks(rows.select("id"), 2, 100))
    assert found == second
    assert sorted(flat(first + found)) == chained()


def test_more_workers_than_chunks_or_rows_give_every_row_once(on_s3):
    rows = chain(cs.open(on_s3).take(20))
    for loader in (
        chunkstore_torch.DataLoader(rows, 4, num_workers=3 * SCALE, **SHUFFLED),
        DataLoader(rows.select("id", "text", "x").to_pytorch(**SHUFFLED), 4, num_workers=3 * SCALE),
    ):
        assert sorted(flat(steps(loader))) == chained(range(20))


@pytest.mark.parametrize("place", ["local", "s3"])
def test_workers_that_are_forked_while_the_parent_reads_do_not_hang(stored, target):
    cs.open(stored).select("id", "x", "tokens", "text").save(target, compress=Blosc("zstd", 1))
    ds = cs.open(target)
    busy = iter(mixed(ds).loader(16, epochs=None, **SHUFFLED))
    for turn in range(3 * SCALE):
        for _ in range(20):
            checked(next(busy))
        numbers = range(turn * 100, turn * 100 + 200)
        loader = chunkstore_torch.DataLoader(chain(ds.take(numbers)), 50, num_workers=2, timeout=60, **SHUFFLED)
        assert sorted(flat(steps(loader))) == chained(numbers)
    busy.close()


@pytest.mark.parametrize(("persistent", "is_set"), list(itertools.product([False, True], repeat=2)))
def test_each_epoch_has_its_own_order_and_random_numbers_and_leaves_nothing(on_s3, persistent, is_set):
    rows = mixed(cs.open(on_s3).select("id", "frames").take(1000))
    next(iter(rows.loader(1)))  # from here on the dataset holds its cache's folder open
    before = held()
    options = SHUFFLED | {"num_workers": 2, "persistent_workers": persistent, "world_size": 2, "transform": with_draws}
    loaders = [chunkstore_torch.DataLoader(rows, 100, rank=rank, **options) for rank in range(2)]
    orders, draws = [], []
    for epoch in range(2 * SCALE):
        for loader, wanted in zip(loaders, on_ranks(rows, 2, 100, epoch), strict=True):
            torch.manual_seed(0)  # as on ranks that all seed alike
            random.seed(0)
            if is_set:
                loader.set_epoch(epoch)
            batches = list(loader)
            assert ids(batches) == ids(wanted)
            orders.append(tuple(flat(ids(batches))))
            draws += flat(batch["draws"].flatten().tolist() for batch in batches)
    assert (len(set(orders)), len(set(draws))) == (4 * SCALE, 3 * 1000 * 2 * SCALE)
    del loader, loaders, batches
    assert held() == before


@pytest.mark.parametrize("world_size", [3, 8])
def test_a_loader_built_before_the_group_meets_every_all_reduce(on_s3, tmp_path, monkeypatch, world_size):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    rows = mixed(cs.open(on_s3))
    loader = chunkstore_torch.DataLoader(rows, 25, pad=0, **SHUFFLED)

    def train(rank):
        torch.set_num_threads(1)
        dist.init_process_group("gloo", f"file://{tmp_path}/group", world_size=world_size, rank=rank)
        seen, total = [], 0
        for batch in loader:
            seen.append(checked(batch))
            dist.all_reduce(count := torch.tensor(len(seen[-1])))
            total += int(count)
        assert total == ROWS
        (tmp_path / f"{rank}.json").write_text(json.dumps(seen))
        dist.barrier()

    run([partial(train, rank) for rank in range(world_size)])
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(world_size)]
    assert sorted(flat(together(ranks))) == list(range(ROWS))


def test_a_job_resumes_on_other_workers_with_the_batches_of_an_unbroken_one(on_s3):
    rows = chain(cs.open(on_s3).select("id", "tokens", "text"))
    options = SHUFFLED | {"epochs": 5, "rank": 1, "world_size": 3, "bucket_by": "tokens", "pad": -1}
    unbroken, found, state = ids(rows.loader(50, **options)), [], None
    length = len(unbroken) // 5
    stops = {
        length // 2,
        length // 2 + 1,
        length,
        3 * length + 2,
        5 * length,
        *range(3, 5 * length, 5 * length // SCALE),
    }
    for stop, workers in zip(sorted(stops), itertools.cycle([2, 0, 3])):
        loader = chunkstore_torch.DataLoader(rows, 50, num_workers=workers, **options)
        if state:
            loader.load_state_dict(json.loads(state))
        found += steps(itertools.islice(loader, stop - len(found)))
        state = json.dumps(loader.state_dict())
    assert found == unbroken


@pytest.mark.parametrize("workers", [0, 2])
def test_tensors_stay_intact_and_are_the_callers_to_change(on_s3, workers):
    rows = chain(cs.open(on_s3).select("id", "x", "tokens"))
    loader = chunkstore_torch.DataLoader(rows, 200, num_workers=workers, **SHUFFLED)
    kept = list(loader)
    for batch in loader:
        for tensor in (batch["x"], batch["id"], batch["tokens"].values()):
            tensor.zero_()
    assert sorted(flat(steps(kept))) == sorted(flat(steps(loader))) == chained()


def as_numpy(tensor):
    if tensor.is_nested:
        return typed.padded(map(as_numpy, tensor.unbind()))
    if tensor.is_sparse:
        return typed.scattered(tensor.indices().numpy().T, as_numpy(tensor.values()), tensor.shape)
    return (
        tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
    )


@pytest.mark.parametrize("pad", [None, 0])
@pytest.mark.parametrize("transform", [None, unchanged])
@pytest.mark.parametrize("workers", [0, 2])
def test_every_type_stays_itself_when_ragged_sparse_padded_or_transformed(of_each_type, workers, transform, pad):
    rows, found = chain(of_each_type), []
    for batch in chunkstore_torch.DataLoader(rows, 64, transform=transform, num_workers=workers, pad=pad):
        found += (numbers := typed.check(batch, as_numpy))
        assert batch["text"] == [f"é {n}" for n in numbers]
    assert sorted(found) == chained(range(len(of_each_type)))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_transforms_exception_and_damage_reach_the_caller(stored, tmp_path, publish, workers):
    shards = damaged_copy(stored, tmp_path / "damaged", "flipped in a chunk")
    ds, options = cs.open(publish(tmp_path / "damaged", "s3")), SHUFFLED | {"num_workers": workers}
    for name, shard in shards.items():
        with raises_from_workers(cs.CorruptionError, shard):
            list(chunkstore_torch.DataLoader(chain(ds.select("id", name)), 500, **options))
    rows = cs.open(stored).select("id", "tokens")
    for view, transform in ((mixed(rows.map(failing)), None), (rows.take(1000), failing)):
        with raises_from_workers(NoGoodError, f"row {17 * SCALE}"):
            list(chunkstore_torch.DataLoader(view, 500, transform=transform, **options))
