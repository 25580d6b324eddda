"""`stats()` of PyTorch's loaders, with and without workers."""

import pytest
import torch

import chunkstore as cs
import chunkstore_torch
from tests.loading.clock import waiting_share
from tests.torch.data import ROWS, SHUFFLED, WIDTH, X, flat, ids, placed, raises_from_workers, write


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"transform": dict}, {"num_workers": 2}], ids=str)
def test_batches_and_bytes_are_counted_wherever_they_are_read(ds, options):
    loader = chunkstore_torch.DataLoader(ds, 100, **options)
    for _ in range(2):
        list(loader)
        stats = loader.stats(reset=True)
        assert (stats["batches"], stats["bytes_read"], stats["bytes_fetched"]) == (11, ROWS * (WIDTH + 8), 0)
        assert 0 < stats["waiting"] < 1


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_transforms_time_is_time_that_the_loop_waits(ds, monkeypatch, batch_size):
    def loader(slowly):
        return ds.take(5).to_pytorch(slowly, batch_size=batch_size)

    assert waiting_share(monkeypatch, loader) == (5, 0.75)


def test_a_plain_dataloaders_workers_leave_no_stats_and_hold_no_resident_rows(ds):
    dataset = ds.take(4).to_pytorch(batch_size=2)
    list(torch.utils.data.DataLoader(dataset, None, num_workers=1))
    with pytest.raises(RuntimeError, match=r"Use chunkstore_torch\.DataLoader"):
        dataset.stats()
    with raises_from_workers(ValueError, match="num_workers=0"):
        list(torch.utils.data.DataLoader(ds.to_pytorch(batch_size=2, resident=True), None, num_workers=1))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"resident": True}], ids=str)
def test_a_bucket_is_fetched_once_and_then_found_in_the_cache(s3_url, tmp_path, options):
    def stats_of_a_new_run():
        ds = cs.open(s3_url, cache=cs.Cache(tmp_path / "cache"))
        loader = placed(chunkstore_torch.DataLoader(ds, 50, **SHUFFLED, **options))
        assert sorted(flat(ids(loader))) == list(range(ROWS))
        return loader.stats()

    write(s3_url)
    cold, cached = stats_of_a_new_run(), stats_of_a_new_run()
    assert X.nbytes < cold["bytes_fetched"] < 1.2 * X.nbytes
    assert cached["bytes_fetched"] < 0.1 * X.nbytes * options.get("num_workers", 1)  # each reads the shards' indexes
    assert cached["cache_hits"] >= ROWS / 16
    if "num_workers" not in options:  # one worker finds what the other has fetched
        assert cold["cache_hits"] == 0
