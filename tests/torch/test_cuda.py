"""Copies to a GPU overlap the training step, and never spoil a batch. test_devices.py runs on a GPU too."""

import itertools
import threading

import numpy as np
import pytest
import torch

import chunkstore as cs
import chunkstore_torch
from chunkstore_torch import links, transfers
from tests.torch.data import SHUFFLED, X, check_varied, expected, failing_on_17, placed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

WAYS = {"threads": {}, "transform": {"transform": dict}, "workers": {"num_workers": 2}}


def keep_busy(rounds=1):
    """Queue some milliseconds of work on the current stream."""
    square = torch.ones(4096, 4096, device="cuda")
    for _ in range(rounds):
        square @ square


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Rows of 1 MiB, each filled with its own number, so that every batch takes a buffer of its own."""
    x = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None], (200, 1 << 20))
    return cs.from_arrays(tmp_path_factory.mktemp("cuda") / "ds", {"x": x})


@pytest.mark.parametrize("way", WAYS)
def test_the_device_gets_the_batches_of_the_numpy_loader(ds, way):
    batches = list(placed(chunkstore_torch.DataLoader(ds, 25, device="cuda", **SHUFFLED, **WAYS[way])))
    assert [batch["id"].tolist() for batch in batches] == expected(ds, 25)
    assert all(torch.equal(batch["x"], torch.from_numpy(X).cuda()[batch["id"]]) for batch in batches)


@pytest.mark.parametrize("way", WAYS)
def test_jagged_listed_and_sparse_rows_reach_the_device(varied, way):
    for batch in chunkstore_torch.DataLoader(varied, 5, device="cuda", **WAYS[way]):
        check_varied(batch)
        assert all(one.is_cuda for one in (batch["tokens"], batch["tokens"].offsets(), batch["counts"], *batch["mask"]))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("slow", ["training", "copying"])
def test_no_memory_is_reused_while_a_stream_still_needs_it(large, way, slow):
    copying, found = links._copy_stream(torch.device("cuda", 0)), []
    for batch in chunkstore_torch.DataLoader(large, 4, device="cuda", **WAYS[way]):
        with torch.cuda.stream(copying if slow == "copying" else torch.cuda.current_stream()):
            keep_busy(3)
        found.append(torch.stack(batch["x"].aminmax(dim=1), dim=1))
    assert torch.cat(found).tolist() == [[row, row] for row in range(200)]


def test_batches_arrive_while_the_training_stream_is_busy(large):
    loader = large.to_pytorch(batch_size=4, device="cuda")
    list(loader)  # the allocators' first requests may wait for the device
    keep_busy(1000)
    trained = torch.cuda.current_stream().record_event()
    assert len(list(itertools.islice(loader, 20))) == 20
    assert not trained.query()
    trained.synchronize()


def test_threads_gather_straight_into_a_few_pinned_buffers(large, monkeypatch):
    sources, copying = [], links.CudaLink.copying

    def noting(link, source):
        sources.append((torch.from_numpy(source).is_pinned(), source.ctypes.data))
        return copying(link, source)

    monkeypatch.setattr(links.CudaLink, "copying", noting)
    monkeypatch.delattr(transfers._HostBuffer, "put")  # which would be a second copy
    assert sum(1 for _ in large.to_pytorch(batch_size=4, device="cuda", threads=2, epochs=4)) == 200
    assert 0 < len(sources) <= 200
    assert all(is_pinned for is_pinned, _ in sources)
    assert len({address for _, address in sources}) < 40  # earlier tests have left some in the ring


def test_a_small_tensor_that_is_kept_holds_only_its_own_memory(large):
    before = torch.cuda.memory_allocated()
    kept = [batch["index"] for batch in large.with_index().to_pytorch(batch_size=2, device="cuda")]
    assert torch.cat(kept).tolist() == list(range(200))
    assert torch.cuda.memory_allocated() - before < 1 << 20


def test_a_resident_epoch_does_not_wait_for_the_training_stream(ds):
    loader = ds.to_pytorch(batch_size=25, device="cuda", resident=True)
    list(loader)
    keep_busy(300)
    trained = torch.cuda.current_stream().record_event()
    batches = list(loader)
    assert not trained.query()
    assert torch.equal(torch.cat([batch["x"] for batch in batches]).cpu(), torch.from_numpy(X))


def test_more_rows_than_the_gpu_holds_are_refused():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": np.zeros(1 << 22, np.int64)}, compress="lz4")
    with pytest.raises(MemoryError, match="cuda:0 has"):
        next(iter(ds.windows(1 << 21).to_pytorch(batch_size=1, device="cuda:0", resident=True)))


def test_a_gpu_past_the_last_is_named(ds):
    with pytest.raises(RuntimeError, match="finds only"):
        next(iter(ds.to_pytorch(batch_size=4, device=torch.cuda.device_count())))


def test_resuming_counts_what_was_handed_out_and_not_what_was_copied(ds):
    for options in WAYS.values():
        loader, resumed = (chunkstore_torch.DataLoader(ds, 25, device="cuda", **SHUFFLED, **options) for _ in "ab")
        list(itertools.islice(placed(loader), 7))
        resumed.load_state_dict(loader.state_dict())
        assert [batch["id"].tolist() for batch in resumed] == expected(ds, 25)[7:]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("chunkstore")]


def test_an_error_comes_after_the_batches_before_it(ds):
    batches = iter(ds.to_pytorch(failing_on_17, batch_size=8, device="cuda"))
    assert [next(batches)["id"][0].item() for _ in range(2)] == [0, 8]
    with pytest.raises(ZeroDivisionError, match="row 17"):
        next(batches)


@pytest.mark.parametrize("workers", [0, 2])
def test_pin_memory_pins(ds, workers):
    batches = list(chunkstore_torch.DataLoader(ds, 500, num_workers=workers, pin_memory=True))
    assert all(batch["x"].is_pinned() for batch in batches)
    assert torch.equal(torch.cat([batch["x"] for batch in batches]), torch.from_numpy(X))
