"""Batches on a device: on the CPU, under a stand-in for CUDA whose copies finish late, and on a GPU if there is one."""

import gc
import itertools
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest
import torch

import chunkstore as cs
import chunkstore_torch
from chunkstore_torch import links, resident, transfers
from tests.tensorflow.data import extremes
from tests.torch.data import ROWS, SHUFFLED, WIDTH, X, check_varied, expected, ids, placed, write
from tests.torch.fake_cuda import FakeCuda

ON_A_GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"))
BOTH_WAYS = pytest.mark.parametrize("is_resident", [False, True], ids=["sent", "resident"])


@pytest.fixture
def cuda(monkeypatch):
    return FakeCuda(monkeypatch)


@pytest.fixture(params=["cpu", "late", ON_A_GPU])
def device(request):
    if request.param == "late":
        request.getfixturevalue("cuda")
        return "cpu"
    return request.param


def plain(value):
    """A batch as Python values, with the type and the shape of each tensor."""
    if isinstance(value, dict):
        return [(name, plain(one)) for name, one in value.items()]
    if isinstance(value, tuple | list):
        return type(value)(map(plain, value))
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout is torch.jagged:
        return "jagged", plain(value.values()), plain(value.offsets())
    if value.is_sparse:
        return "sparse", value.shape, plain(value.indices()), plain(value.values())
    return value.dtype, value.shape, value.tolist()


def same_as_on_the_host(rows, device, is_resident=False, **options):
    found = list(placed(rows.to_pytorch(device=device, resident=is_resident, **options)))
    assert plain(found) == plain(list(placed(rows.to_pytorch(**options))))
    return found


def ids_of(batches):
    return ids({name: tensor.cpu() for name, tensor in batch.items()} for batch in batches)


@BOTH_WAYS
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": False},
        {"buffer": "256MiB"},
        {"drop_last": True, "epochs": 2, "start": 3},
        {"rank": 2, "world_size": 3},
        {"rank": 7, "world_size": 8, "epochs": 2},
    ],
    ids=str,
)
def test_the_device_gets_the_batches_of_the_numpy_loader(ds, device, is_resident, options):
    loader = placed(ds.to_pytorch(batch_size=25, device=device, resident=is_resident, **SHUFFLED | options))
    model = placed(ds.select("id").loader(25, **SHUFFLED | options))
    for _ in range(2):
        batches = list(loader)  # all are kept before any is looked at
        assert ids_of(batches) == ids(model)
        assert {batch["x"].device.type for batch in batches} == {device}


@BOTH_WAYS
def test_every_type_arrives_unchanged(device, is_resident):
    columns = extremes() | {"day": np.array([-1, 20000], "M8[D]"), "none": np.zeros((2, 0), np.float32)}
    columns |= {"odd": np.ones((2, 3), np.uint8), "wide": np.full((2, 3), 1.5, ml_dtypes.bfloat16)}
    ds = cs.from_arrays(cs.MemoryStorage(), columns)
    batches = same_as_on_the_host(ds, device, is_resident, batch_size=1)
    assert [batch["uint64"].item() for batch in batches] == [0, 2**64 - 1]


@BOTH_WAYS
@pytest.mark.parametrize("as_tuple", [None, ("age_valid", ["id"]), "pair"])
def test_nulls_come_filled_and_flagged(device, is_resident, as_tuple):
    numbers = np.arange(50)
    pairs = np.ma.masked_where(np.stack([numbers % 2, numbers % 5], 1) == 0, np.ones((50, 2), np.float32))
    ds = cs.from_arrays(
        cs.MemoryStorage(),
        {"age": np.ma.masked_where(numbers % 3 == 0, numbers), "pair": pairs, "id": numbers},
        fields={
            "age": cs.Field((), "int64", nullable=True, fill=-1),
            "pair": cs.Field((2,), "float32", nullable=True, null_axes=1),
        },
    )
    batches = same_as_on_the_host(ds, device, is_resident, batch_size=8, shuffle=True, as_tuple=as_tuple)
    for batch in batches if as_tuple is None else ():
        assert torch.equal(batch["age_valid"], batch["id"] % 3 != 0)
        assert torch.equal(batch["age"], torch.where(batch["age_valid"], batch["id"], -1))


@pytest.mark.parametrize(
    "options",
    [{}, {"pad": 0}, {"pad": {"tokens": -1}, "as_tuple": ("tokens_length", "text")}, {"as_tuple": "text"}],
    ids=str,
)
def test_rows_that_vary_keep_their_forms(varied, device, options):
    for batch in same_as_on_the_host(varied, device, batch_size=5, shuffle=True, **options):
        if not options:
            check_varied(batch)


@BOTH_WAYS
def test_views_and_decoded_images_reach_the_device(ds, varied, device, is_resident):
    pictures = X[:40, :48].reshape(40, 4, 4, 3)
    encoded = cs.from_arrays(
        cs.MemoryStorage(), {"x": pictures}, fields={"x": cs.Field((4, 4, 3), "uint8", compress="png")}
    )
    few = ds.select("id").take(90)
    for view in (
        encoded,
        cs.concat([few, few.take(7)]).with_index(),
        few.map(lambda row: row | {"square": row["id"] ** 2}),
        few.map(lambda batch: {"both": np.stack([batch["id"], -batch["id"]]).T}, batched=True),
        few.windows(3),
        cs.packing.pack_sequences(varied, "tokens", 4),
        varied.select("id", "text").join(few.take(9).with_index(), on="id").select("id", "index"),
        few.sample(balance="id", rows=40).filter(lambda row: row["id"] % 2),
    ):
        same_as_on_the_host(view, device, is_resident, batch_size=16, shuffle=True)


@BOTH_WAYS
def test_batches_are_the_callers_to_keep_and_to_change(ds, device, is_resident):
    loader = ds.to_pytorch(batch_size=10, device=device, resident=is_resident)
    first, second, *_ = loader
    # Or keeping one label would keep a whole transfer, and saving it would save its neighbours.
    assert [one.untyped_storage().nbytes() for one in first.values()] == [10 * WIDTH, 80]
    weights = torch.ones(WIDTH, device=device, requires_grad=True)
    loss = (weights * first["x"]).sum()
    first["id"] += 1
    second["x"].zero_()
    loss.backward()  # which refuses if `x` shares a version counter with either
    assert weights.grad.tolist() == X[:10].sum(axis=0).tolist()
    assert ids_of(loader) == expected(ds, 10, shuffle=False)


@BOTH_WAYS
def test_a_state_moves_between_a_device_loader_and_any_other(ds, device, is_resident):
    def on_device(batch_size, **options):
        return chunkstore_torch.DataLoader(ds, batch_size, device=device, resident=is_resident, **SHUFFLED, **options)

    loader, model = placed(on_device(25)), placed(ds.loader(25, **SHUFFLED))
    for one in (loader, model):
        list(itertools.islice(one, 17))
    assert loader.state_dict() == model.state_dict()
    resumed, model = on_device(7, rank=1, world_size=2), ds.loader(7, rank=1, world_size=2, **SHUFFLED)
    for one in (resumed, model):
        one.load_state_dict(loader.state_dict())
    assert [ids_of(resumed) for _ in range(2)] == [ids(model) for _ in range(2)]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("chunkstore")]


@BOTH_WAYS
def test_an_endless_loader_goes_through_its_epochs_and_an_empty_one_ends(ds, device, is_resident):
    options = {"batch_size": 4, "shuffle": True, "epochs": None, "device": device, "resident": is_resident}
    found = ids_of(itertools.islice(placed(ds.take(10).to_pytorch(**options)), 12))
    assert found == ids(itertools.islice(placed(ds.take(10).loader(4, shuffle=True, epochs=None)), 12))
    assert list(placed(ds.take(0).to_pytorch(**options))) == []


def test_a_transforms_batches_are_whole_when_they_are_handed_out(ds, cuda):
    for batch in ds.take(40).to_pytorch(dict, batch_size=8, device="cpu"):
        assert np.array_equal(batch["x"], X[batch["id"]])
        assert cuda.recorded.pop(batch["x"].data_ptr()) == "training"
    assert len(cuda.other_transfers) == 10


@pytest.mark.parametrize("compress", [None, "lz4"])
def test_many_batches_are_gathered_straight_into_a_few_pinned_buffers(tmp_path, cuda, monkeypatch, compress):
    monkeypatch.delattr(transfers._HostBuffer, "put")  # which would be a second copy
    loader = write(tmp_path / "ds", compress).to_pytorch(batch_size=2, device="cpu", threads=2, epochs=10, shuffle=True)
    for batch in placed(loader):
        assert [cuda.recorded.pop(one.data_ptr()) for one in batch.values()] == ["training"] * 2
    assert (len(cuda.pinned_transfers), cuda.other_transfers) == (30, [])  # for 5,010 batches
    assert 10 * ROWS * (WIDTH + 8) <= sum(cuda.pinned_transfers) < 10 * ROWS * (WIDTH + 9)
    assert len(cuda.blocks) <= 6


def test_kept_batches_outlive_the_reuse_of_buffers(device):
    x = np.broadcast_to(np.arange(96, dtype=np.uint8)[:, None], (96, 1 << 19))
    loader = cs.from_arrays(cs.MemoryStorage(), {"x": x}).to_pytorch(batch_size=4, device=device, buffer="16MiB")
    kept = [batch["x"] for batch in itertools.islice(loader, 0, None, 5)]
    assert [(int(one.min()), int(one.max())) for one in kept] == [(row, row + 3) for row in range(0, 96, 20)]


def test_rows_that_vary_share_the_one_transfer(varied, cuda):
    assert len(list(varied.to_pytorch(batch_size=23, device="cpu", pad={"frames": 0}))) == 1
    assert (len(cuda.pinned_transfers), cuda.other_transfers) == (1, [])


def test_a_buffer_is_not_given_up_before_its_copy_has_ended(cuda):
    sender = transfers.GroupSender(links.CudaLink(torch.device("cpu")), 800, 1)

    def send(value):
        array = sender.allocate((100,), np.dtype(np.int64))
        array[:] = value
        return sender.send([transfers.Cargo(array, [60, 40])])

    first, second = send(1), send(2)
    assert (cuda.unfinished, len(cuda.blocks)) == (4, 2)
    assert [cut.tolist() for cut in first()[0]] == [[1] * 60, [1] * 40]
    third = send(3)
    assert (cuda.unfinished, len(cuda.blocks)) == (4, 2)
    del third  # as when a loop is left
    assert cuda.unfinished == 0
    assert [cut.tolist() for cut in second()[0]] == [[2] * 60, [2] * 40]


def test_no_copy_is_left_running_after_a_break_or_an_error(ds, cuda, monkeypatch):
    def out_of_memory(whole, sizes):
        raise torch.OutOfMemoryError("no room")

    next(iter(ds.to_pytorch(batch_size=1, device="cpu")))
    assert cuda.unfinished == 0
    monkeypatch.setattr(torch, "split_with_sizes_copy", out_of_memory)
    with pytest.raises(torch.OutOfMemoryError, match="no room"):
        list(ds.to_pytorch(batch_size=1, device="cpu"))
    gc.collect()
    assert cuda.unfinished == 0


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 4}, {"batch_size": 4, "resident": True}, {"batch_size": 4, "transform": dict}, {}],
    ids=str,
)
def test_a_device_that_does_not_exist_is_named_before_the_first_batch(ds, monkeypatch, options):
    with pytest.raises(RuntimeError, match="device is 'xla', but PyTorch cannot use it"):
        next(iter(ds.to_pytorch(device="xla", **options)))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(RuntimeError, match="'cuda:2', but PyTorch finds only 2"):
        next(iter(ds.to_pytorch(device="cuda:2", **options)))


def test_resident_rows_are_read_once_and_again_only_after_an_assignment(tmp_path, device):
    ds = write(tmp_path / "ds")
    loader = placed(ds.to_pytorch(batch_size=500, device=device, resident=True, buffer="1MiB"))
    for _ in range(3):
        list(loader)
    assert loader.stats()["bytes_read"] == ROWS * (WIDTH + 8)
    assert len(pickle.dumps(loader)) < X.nbytes / 10
    ds["id", 3] = -3
    assert next(iter(loader))["id"][2:5].tolist() == [2, -3, 4]


def test_rows_that_do_not_fit_are_refused_with_both_sizes_before_any_is_read(ds, monkeypatch):
    needed = ROWS * (WIDTH + 8)
    monkeypatch.setattr(resident, "free_memory", lambda device: needed - 1)
    loader = ds.to_pytorch(batch_size=4, resident=True)
    with pytest.raises(MemoryError, match=f"needs {needed:,} bytes .* cpu has {needed - 1:,} bytes"):
        next(iter(loader))
    assert loader.stats()["bytes_read"] == 0
    assert next(iter(ds.to_pytorch(batch_size=4, resident=True, as_tuple="id"))).tolist() == [0, 1, 2, 3]


def test_more_rows_than_the_machine_holds_are_refused():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": np.zeros(1 << 22, np.int64)}, compress="lz4")
    with pytest.raises(MemoryError, match="resident=True needs"):
        next(iter(ds.windows(1 << 21).to_pytorch(batch_size=1, resident=True)))


def test_a_gpus_free_memory_counts_what_pytorch_has_cached(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1000, 8000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 700)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 200)
    assert links.free_memory(torch.device("cuda", 0)) == 1500


def test_what_a_resident_loader_leaves_out_may_be_of_any_kind(varied):
    same_as_on_the_host(varied, "cpu", True, batch_size=4, shuffle=True, as_tuple=("id",), bucket_by="tokens", pad=0)


def resident_loader(rows, **options):
    return rows.to_pytorch(**{"batch_size": 2, "resident": True} | options)


NOT_RESIDENT = {
    "'tokens' cannot be resident": lambda ds: resident_loader(ds, pad=0, as_tuple=("id", "tokens_length")),
    "'text' cannot be resident": lambda ds: resident_loader(ds.select("id", "text")),
    "'counts' cannot be resident": lambda ds: resident_loader(ds.select("counts")),
    "drawn anew": lambda ds: resident_loader(ds.select("id").random_map(lambda row, rng: row).take(5)),
    "drawn anew in": lambda ds: resident_loader(ds.select("id").sample(balance="id", rows=5)),
    "drawn anew in each": lambda ds: resident_loader(cs.mix([ds.select("id")] * 2, [1, 2])),
    "a transform cannot": lambda ds: resident_loader(ds.select("id"), transform=dict),
    "needs a batch_size": lambda ds: resident_loader(ds.select("id"), batch_size=None),
    "no collate_fn": lambda ds: chunkstore_torch.DataLoader(ds.select("id"), 2, resident=True, collate_fn=list),
    "num_workers=0": lambda ds: chunkstore_torch.DataLoader(ds.select("id"), 2, resident=True, num_workers=1),
}


@pytest.mark.parametrize("message", NOT_RESIDENT)
def test_what_cannot_be_resident_is_refused_when_the_loader_is_built(varied, message):
    with pytest.raises(ValueError, match=message):
        NOT_RESIDENT[message](varied)
