import numpy as np
import pytest

import chunkstore as cs
from tests.sequences.promises import check_loading_promises, stored


@pytest.fixture(scope="module")
def ds():
    lengths = np.random.default_rng(0).lognormal(3.5, 0.8, 12_000).astype(np.int64) + 1
    tokens = cs.Ragged(np.arange(lengths.sum(), dtype=np.int32), shapes=lengths[:, None])
    return stored({"tokens": tokens, "id": np.arange(len(lengths))})


def padding_in(batches):
    batches = list(batches)
    return 1 - sum(batch["tokens_length"].sum() for batch in batches) / sum(batch["tokens"].size for batch in batches)


@pytest.mark.parametrize("shuffle", [False, True])
def test_buckets_leave_under_a_tenth_padding(ds, shuffle):
    assert padding_in(ds.loader(32, shuffle=shuffle, pad=0, bucket_by="tokens")) < 0.1
    assert padding_in(ds.loader(32, shuffle=shuffle, pad=0)) > 0.5


def test_ranks_get_like_lengths_in_each_step_beyond_the_buffer(ds):
    options = {"shuffle": True, "pad": 0, "bucket_by": "tokens", "world_size": 2, "buffer": "1500KB"}
    ranks = [list(ds.loader(8, rank=rank, **options)) for rank in range(2)]
    assert padding_in(ranks[0] + ranks[1]) < 0.1
    widths = np.array([[batch["tokens"].shape[1] for batch in batches] for batches in ranks])
    assert np.median(widths.max(axis=0) / widths.min(axis=0)) < 1.05


def test_shuffled_buckets_come_in_no_order_of_length_and_change_each_epoch(ds):
    loader = ds.loader(32, shuffle=True, seed=5, bucket_by="tokens")
    first, second = list(loader), list(loader)
    means = [batch["tokens"].lengths.mean() for batch in first]
    assert abs(np.corrcoef(np.argsort(means), np.arange(len(means)))[0, 1]) < 0.2
    assert len({frozenset(batch["id"]) for batch in first} & {frozenset(batch["id"]) for batch in second}) < 20


@pytest.mark.parametrize("buffer", ["256MiB", "300KiB"])
def test_buckets_keep_the_loading_promises(ds, buffer):
    check_loading_promises(ds.take(4001), buffer, "tokens")


def test_buckets_work_on_text_and_on_a_mix():
    texts = [stored({"text": [letter * n for n in (9, 1, 5, 2, 8, 4)]}) for letter in "ab"]
    batches = cs.mix(texts, [1, 1]).loader(4, bucket_by="text")
    assert [[len(text) for text in batch["text"]] for batch in batches] == [[1, 1, 2, 2], [4, 4, 5, 5], [8, 8, 9, 9]]


def test_the_order_of_buckets_is_frozen(ds):
    found = [batch["id"].tolist() for batch in ds.take(10).loader(3, shuffle=True, seed=7, bucket_by="tokens")]
    assert found == [[3, 0, 5], [2, 7, 6], [8, 4, 1], [9]]


def test_bucket_by_needs_rows_that_vary(ds):
    with pytest.raises(ValueError, match="vary in length"):
        ds.loader(4, bucket_by="id")
    with pytest.raises(KeyError, match="no component 'token'"):
        ds.loader(4, bucket_by="token")
