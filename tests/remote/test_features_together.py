"""Ragged data on S3, under a chain of views, on several ranks, through faults, stopped and resumed."""

import itertools
import json

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.storage.urls import storage_at
from tests.servers.proxy import every

ROWS = 3000


def row(n):
    return {
        "tokens": np.full(n % 700, n, "int32"),
        "text": "é" * (n % 5),
        "image": np.full((4 + n % 3, 6, 3), n % 256, "uint8"),
        "bag": cs.Sparse([n % 50], [n + 1], (50,)),
        "label": n % 7,
    }


def view_of(url, cache):
    ds = cs.open(url, cache=cache).with_index().filter(lambda columns: columns["label"] != 3, on="label", batched=True)
    train = ds.split({"train": 0.9, "test": 0.1}, stratify="label")["train"].resize_images("image", (2, 2))
    return train.random_map(lambda row, rng: row | {"draw": rng.random()})


def checked(batches):
    """Each row's number and its random draw, once its values are found to be those that were written."""
    for batch in batches:
        for place, n in enumerate(batch["index"].tolist()):
            assert batch["tokens"][place, : batch["tokens_length"][place]].tolist() == [n] * (n % 700)
            assert (batch["text"][place], batch["bag"][place].to_dense()[n % 50]) == ("é" * (n % 5), n + 1)
            assert (batch["image"][place] == n % 256).all()
            yield n, batch["draw"][place]


@pytest.fixture
def url(s3_url, s3_proxy):
    cs.from_rows(s3_url, map(row, range(ROWS)), compress={"image": "png", "tokens": "lz4"})
    return s3_url


def loaders(url, cache, world):
    options = {"shuffle": True, "buffer": "2MiB", "pad": -1, "world_size": world}
    return [view_of(url, cache).loader(25, rank=rank, **options) for rank in range(world)]


def test_a_job_stopped_on_three_ranks_finishes_on_two_with_just_the_rows_left(url, s3_proxy, tmp_path):
    expected = sorted(checked(loaders(url, False, 1)[0]))
    s3_proxy.fault = every(10, (500, 503, "reset", "short"))
    before, after = loaders(url, tmp_path, 3), loaders(url, tmp_path, 2)
    seen = [found for loader in before for found in checked(itertools.islice(loader, 11))]
    for loader in after:
        loader.load_state_dict(json.loads(json.dumps(before[-1].state_dict())))
        seen += checked(loader)
    assert sorted(seen) == expected
    assert len(expected) == len({n for n, _ in expected}) == round(0.9 * sum(n % 7 != 3 for n in range(ROWS)))


def test_a_lost_shard_of_values_stops_every_rank_with_its_name(url):
    storage_at(url).delete(["tokens/values/c/0"])
    for rank in range(3):
        with pytest.raises(cs.CorruptionError, match=r"'tokens'.*tokens/values/c/0"):
            list(cs.open(url, cache=False).take(slice(5, None)).loader(25, shuffle=True, rank=rank, world_size=3))
