"""Servers that fail, refuse or change, under every kind of component, views, ranks and conversions."""

import fcntl
import itertools
import json
import os
import signal
from functools import partial

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.storage.urls import storage_at
from tests.crossed.model import (
    FIELDS,
    ROWS,
    chain,
    chained,
    checked,
    columns,
    epoch_of,
    flat,
    mixed,
    on_ranks,
    steps,
    write,
)
from tests.crossed.places import our_threads, running, zipped
from tests.crossed.scale import SCALE, heavy, if_scaled
from tests.servers.proxy import FAULTS, Proxy, every, in_turn
from tests.servers.web import serve_folder
from tests.storage.test_cache import bytes_in

PATIENT = {"timeout": 4}
QUICK_FAULTS = [fault for fault in FAULTS if fault != "stall"]


def often():
    """One request in ten fails. A stall costs a second, so few of them do."""
    once_each = flat([None] * 9 + [fault] for fault in FAULTS * min(SCALE, 5))
    return in_turn(itertools.chain(once_each, itertools.cycle(flat([None] * 9 + [one] for one in QUICK_FAULTS))))


@pytest.mark.slow
@pytest.mark.parametrize("place", ["s3", if_scaled("zip on s3"), if_scaled("http")])
def test_a_job_stopped_on_three_ranks_finishes_on_two_through_faults(stored, publish, request, tmp_path, place):
    url = publish(stored, place)
    server = request.getfixturevalue("http_url" if place == "http" else "s3_endpoint")

    def loaders(url, world_size, **options):
        ds = cs.open(url, **options).filter(lambda batch: batch["id"] % 7 != 3, on="id", batched=True)
        view = ds.split({"train": 0.9, "test": 0.1})["train"].resize_images("image", (2, 2), crop="random_resized")
        return on_ranks(view.random_map(lambda row, rng: row | {"draw": rng.random()}), world_size, pad=-1)

    def rows(batches):
        for batch in batches:
            crops = [crop.tobytes() for crop in batch.pop("image")]
            yield from zip(checked(batch), batch["draw"].tolist(), crops, strict=True)

    with Proxy(server, fault=often()) as proxy:
        endpoint = {} if place == "http" else {"endpoint_url": proxy.url}
        options = {"cache": tmp_path / "cache", "storage_options": PATIENT | endpoint}
        before, after = (loaders(url.replace(server, proxy.url), count, **options) for count in (3, 2))
        seen = flat(rows(itertools.islice(loader, 4 * SCALE)) for loader in before)
        for loader in after:
            loader.load_state_dict(json.loads(json.dumps(before[-1].state_dict())))
            seen += rows(loader)
    assert {one.fault for one in proxy.requests} >= set(FAULTS)
    assert sorted(seen) == sorted(rows(*loaders(stored, 1)))
    assert len(seen) == len({n for n, _, _ in seen}) == round(0.9 * len(chained()))


@heavy
def test_a_view_is_saved_from_s3_to_s3_through_faults(on_s3, s3_url, s3_proxy):
    s3_proxy.fault = every(10, [*QUICK_FAULTS, "lost"])
    saved = chain(cs.open(on_s3)).save(f"{s3_url}/saved", shuffle=True)
    assert epoch_of(saved) == chained()
    assert saved.verify() == []


@pytest.mark.parametrize(("fault", "error"), [(403, PermissionError), if_scaled(503, ConnectionError)])
def test_a_refusal_in_mid_epoch_is_named_on_every_rank(on_s3, s3_proxy, fault, error):
    ds = cs.open(on_s3, storage_options={"timeout": 1})
    view = chain(ds)
    for part in ("tokens/values/c/", "text/index/c/", "bag/indices/c/", "image/values/c/"):
        s3_proxy.fault = lambda request, part=part: fault if part in request.path else None
        for loader in on_ranks(view, 2):
            with pytest.raises(error, match=f"{on_s3}/{part}"):
                steps(loader)
    assert our_threads() == []


@pytest.mark.parametrize("cause", ["refused", "no bucket"])
def test_no_call_takes_a_refusal_or_a_missing_bucket_for_a_missing_dataset(stored, s3_url, s3_proxy, tmp_path, cause):
    url, error, words = s3_url, PermissionError, s3_url
    if cause == "refused":
        s3_proxy.fault = lambda request: 403
    else:
        url, error, words = "s3://absent/set", OSError, "the bucket 'absent' does not exist"
    calls = [
        *(partial(cs.open, f"{url}{end}") for end in ("", "/a.zip")),
        *(partial(cs.convert, f"{url}{end}", tmp_path / "new") for end in ("", "/a.csv", "/*.parquet", "/a.zip")),
        lambda: list(cs.records.read(f"{url}/a.avro")),
        partial(cs.convert, stored, url),
        partial(chain(cs.open(stored)).save, url),
        partial(write, url, range(3), overwrite=True),
        partial(cs.delete, url),
    ]
    for call in calls:
        with pytest.raises(error, match=words) as caught:
            call()
        assert not isinstance(caught.value, FileNotFoundError)
        # Nothing is retried. After a refusal of info.json, Zarr's three files are tried, as only listing may be denied.
        assert len(s3_proxy.take()) <= (5 if cause == "refused" else 3)


@heavy
@pytest.mark.parametrize(("name", "cache"), [("rows", None), ("rows", False), ("rows.zip", None)])
def test_a_server_that_ignores_range_gives_the_right_rows_to_views_and_ranks(stored, tmp_path, name, cache):
    (tmp_path / "rows").symlink_to(stored)
    zipped(stored, tmp_path / "rows.zip")
    with serve_folder(tmp_path, ranges=False) as url:
        ds = cs.open(f"{url}/{name}", cache=cache)
        assert epoch_of(chain(ds), 2, buffer="256MiB") == chained()
        assert ds["tokens", ROWS - 1, 2:4].tolist() == [ROWS + 1, ROWS + 2]


@heavy
def test_thousands_of_objects_are_all_listed_and_all_deleted_through_faults(tmp_path, publish, bucket, s3_proxy):
    count = 1100 * SCALE
    fields = {"tiny": cs.Field((), "int64", chunks=(1,)), "tokens": FIELDS["tokens"]}
    given = {"tiny": np.arange(count), "tokens": [[n] for n in range(count)]}
    cs.from_arrays(tmp_path / "many", given | {"more": np.arange(count) // 5}, fields=fields)
    url = publish(tmp_path / "many", "s3")
    s3_proxy.fault = every(4, QUICK_FAULTS)
    assert sorted(storage_at(url).list()) == sorted(bucket.keys("many"))
    ds = cs.open(url, "r+")
    ds.resize(count // 2)
    assert len(ds.cleanup()) >= count // 2
    assert sum(key.startswith("tiny/c/") for key in bucket.keys("many")) == count // 2
    cs.delete(url)
    assert bucket.keys("many") == []


def test_ranks_share_a_cache_smaller_than_the_data_while_others_are_killed_in_mid_download(on_s3, tmp_path):
    cache, ranks = cs.Cache(tmp_path / "cache", (1 << 20) * SCALE), min(2 * SCALE, 8)
    (tmp_path / "cache").mkdir()

    def train(rank):
        found = steps(on_ranks(mixed(cs.open(on_s3, cache=cache)), ranks)[rank])
        (tmp_path / f"{rank}.json").write_text(json.dumps(flat(found)))

    def train_until_killed(pieces):
        count, rename = itertools.count(), os.rename
        os.rename = lambda *paths: rename(*paths) if next(count) < pieces else os.kill(os.getpid(), signal.SIGKILL)
        epoch_of(cs.open(on_s3, cache=cache), 1, epochs=3)

    jobs = [partial(train, rank) for rank in range(ranks)] + [partial(train_until_killed, n) for n in range(SCALE)]
    sizes = []
    with running(jobs, [0] * ranks + [-signal.SIGKILL] * SCALE) as processes:
        while alive := [process for process in processes if process.is_alive()]:
            with open(tmp_path / "cache/chunkstore.ledger", "a") as ledger:  # so that the count is of one moment
                fcntl.flock(ledger, fcntl.LOCK_EX)
                sizes.append(bytes_in(tmp_path / "cache"))
            alive[0].join(0.05)
    assert cache.size / 2 < max(sizes) <= cache.size
    assert sorted(flat(json.loads((tmp_path / f"{n}.json").read_text()) for n in range(ranks))) == list(range(ROWS))


@pytest.mark.parametrize("how", ["overwritten", *map(if_scaled, ["zipped", "shrunk", "dropped"])])
def test_rows_that_are_rewritten_in_files_of_the_same_size_never_come_from_the_cache(s3_url, tmp_path, publish, how):
    url, names = f"{s3_url}/rows", ["id", "tokens"]
    write(url, range(40), names)
    for turn in range(2 * SCALE):
        numbers = range(700 * turn, 700 * turn + 40)  # rows 700 apart have equal lengths
        if how == "zipped":
            write(tmp_path / "rows", numbers, names, overwrite=True)
            url = publish(tmp_path / "rows", "zip on s3")
        elif how == "shrunk":
            (ds := cs.open(url, "r+")).resize(0)
            ds.extend(columns(numbers, names))
        elif how == "dropped":
            for name, column in columns(numbers, names).items():
                (ds := cs.open(url, "r+")).drop(name)
                ds.add(name, column)
        else:
            write(url, numbers, names, overwrite=True)
        assert epoch_of(mixed(cs.open(url, cache=tmp_path / "cache")), 2) == list(numbers)
