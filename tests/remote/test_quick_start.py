"""The start of a remote epoch: the first batch's own chunks, then longer ranges, and no byte twice."""

import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.loading import downloader
from chunkstore.storage.urls import storage_at
from tests.remote.data import asked_twice, chunk_requests, span_of

ROWS, WIDTH = 1536, 16 << 10
CHUNK = 8 * WIDTH + 4
#: 192 blocks of 8 rows, in 12 windows. A batch meets a few of a window's 16 blocks.
OPTIONS = {"batch_size": 4, "shuffle": True, "buffer": "4200KiB", "seed": 3}


def write(url, rows=ROWS, **options):
    x = np.random.default_rng(0).integers(0, 256, (rows, WIDTH), np.uint8)
    fields = {"x": cs.Field((WIDTH,), "uint8", chunks=(8, WIDTH), shards=(256, WIDTH))}
    return cs.from_arrays(url, {"x": x, "id": np.arange(rows)}, fields=fields, **options)


@pytest.fixture(scope="module")
def stored(s3_options, tmp_path_factory):
    """A URL, and the same dataset on this disk."""
    folder, url = tmp_path_factory.mktemp("quick") / "set", "s3://bucket/quick-start"
    local, source, target = write(folder), storage_at(folder), storage_at(url, s3_options)
    for key in source.list():
        target.put(key, source.get(key).data)
    return url, local


def loader(rows, **options):
    found = rows.loader(**options)
    found.set_epoch(0)  # the repeat is meant
    return found


def assert_same(batches, expected):
    for batch, other in zip(batches, expected, strict=True):
        assert batch["id"].tolist() == other["id"].tolist()
        assert np.array_equal(batch["x"], other["x"])


def chunks_under(request):
    shard, (start, stop) = int(request.path.split("/")[-2]), span_of(request)
    return {32 * shard + number for number in range(start // CHUNK, -(-stop // CHUNK))}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False}, {"start": 175}, {"rank": 1, "world_size": 3}, {"buffer": "64MiB"}, {"batch_size": 150}],
    ids=str,
)
def test_the_first_batch_needs_only_its_own_chunks_and_no_byte_comes_twice(stored, s3_proxy, tmp_path, options):
    url, local = stored
    expected, options = list(loader(local, **OPTIONS | options)), OPTIONS | options
    own, has_begun, held = set((expected[0]["id"] // 8).tolist()), threading.Event(), []
    if options["batch_size"] > 128:  # which runs on into a second window
        has_begun.set()

    def hold_back_the_rest(request):
        if "/x/c/" in request.path and not request.range.startswith("bytes=-") and not chunks_under(request) <= own:
            held.append(has_begun.wait(30))

    s3_proxy.fault = hold_back_the_rest
    batches = iter(loader(cs.open(url, cache=tmp_path), **options))
    first = next(batches)
    has_begun.set()
    assert_same([first, *batches], expected)
    assert held
    assert all(held)
    requests = chunk_requests(s3_proxy)
    assert asked_twice(requests) == []
    assert len(requests) < 48


@pytest.mark.slow
def test_the_first_batch_takes_no_more_requests_or_bytes_for_chunks_from_four_times_the_data(
    stored, s3_url, s3_proxy, tmp_path
):
    write(s3_url, ROWS // 4)
    for url in (s3_url, stored[0]):
        before, has_begun = [], threading.Event()

        def hold_after_four(request, before=before, has_begun=has_begun):
            if "/x/c/" in request.path and not request.range.startswith("bytes=-"):
                before.append(request)
                if len(before) > 4:
                    has_begun.wait(30)

        s3_proxy.fault = hold_after_four
        batches = iter(loader(cs.open(url, cache=tmp_path), **OPTIONS))
        next(batches)
        fetched = sum(request.fetched for request in before)
        has_begun.set()
        batches.close()
        assert fetched == 4 * CHUNK


def test_on_a_slow_link_ranges_widen_step_by_step_and_those_under_way_are_finished(
    stored, s3_proxy, tmp_path, monkeypatch
):
    url, local = stored
    asked = itertools.count()  # the link falls behind once two of the long ranges have begun
    monkeypatch.setattr("chunkstore.loading.downloader._BytesReceived.is_behind", property(lambda _: next(asked) >= 2))
    assert_same(loader(cs.open(url, cache=tmp_path), **OPTIONS), loader(local, **OPTIONS))
    requests = [request for request in chunk_requests(s3_proxy) if "/x/" in request.path]
    assert asked_twice(requests) == []
    assert sum(request.fetched for request in requests) == ROWS // 8 * CHUNK
    lengths = [len(chunks_under(request)) for request in requests]
    assert max(lengths[4:8]) > 7  # those that had begun
    assert lengths[4:].count(1) >= 8  # the rest of the first window
    assert np.mean(lengths[-8:]) >= 3


def test_ragged_and_compressed_rows_start_with_their_own_chunks_too(s3_url, s3_proxy):
    rng = np.random.default_rng(0)
    rows = [rng.integers(0, 2**31, length, np.int32) for length in rng.integers(0, 2000, 1500)]
    cs.from_arrays(s3_url, {"tokens": rows, "id": np.arange(1500)}, compress="zstd")
    s3_proxy.take()
    has_begun, held = threading.Event(), []

    def hold_back_long_ranges(request):
        is_range = "/values/c/" in request.path and not request.range.startswith("bytes=-")
        if is_range and np.diff(span_of(request)) > 256 << 10:
            held.append(has_begun.wait(30))

    s3_proxy.fault = hold_back_long_ranges
    for batch in cs.open(s3_url).loader(4, shuffle=True, buffer="2MiB"):
        has_begun.set()
        assert all(np.array_equal(row, rows[number]) for row, number in zip(batch["tokens"], batch["id"], strict=True))
    assert held
    assert all(held)
    assert asked_twice(chunk_requests(s3_proxy)) == []


def test_short_ranges_share_files_in_the_cache_which_serve_a_later_run(stored, s3_proxy, tmp_path, monkeypatch):
    url, local = stored
    monkeypatch.setattr("chunkstore.arrays.shards.remote_reader._DOWNLOADS_WANTED", 1)
    options = OPTIONS | {"batch_size": 32, "buffer": "64MiB"}
    assert_same(loader(cs.open(url, cache=tmp_path), **options), loader(local, **options))
    assert len(chunk_requests(s3_proxy)) > 2 * len(list(tmp_path.rglob("*.piece")))
    assert_same(loader(cs.open(url, cache=tmp_path), **OPTIONS), loader(local, **OPTIONS))
    assert chunk_requests(s3_proxy) == []


@pytest.mark.parametrize(
    ("seconds", "share", "is_behind"),
    [(0.3, 0, False), (0.5, 0, True), (1, 0.1, True), (1, 0.3, False), (9, 0.9, False)],
)
def test_long_ranges_are_given_up_only_when_they_are_slow_and_far_from_done(monkeypatch, seconds, share, is_behind):
    monkeypatch.setattr(downloader, "time", SimpleNamespace(monotonic=iter([0, seconds]).__next__))
    progress = downloader._BytesReceived(1000)
    progress.add(1000 * share)
    assert progress.is_behind == is_behind


def test_a_cold_epoch_counts_what_it_fetches_and_a_cached_one_a_hit_for_each_chunk(stored, s3_proxy, tmp_path):
    rows = cs.open(stored[0], cache=tmp_path).select("x")
    assert rows.dtype
    for hits in (0, ROWS // 8):
        s3_proxy.take()
        list(batches := loader(rows, **OPTIONS))
        assert batches.stats()["cache_hits"] == hits
        assert batches.stats()["bytes_fetched"] == sum(request.fetched for request in s3_proxy.take())


@pytest.mark.slow
@pytest.mark.parametrize("is_slow", [False, True])
def test_a_batch_that_is_too_scattered_comes_first_only_on_a_slow_link(
    stored, s3_proxy, tmp_path, monkeypatch, is_slow
):
    url, local = stored
    monkeypatch.setattr("chunkstore.loading.prefetch.REMOTE_THREADS", 4)
    monkeypatch.setattr(downloader._BytesReceived, "is_behind", is_slow)
    options = OPTIONS | {"batch_size": 32, "buffer": "64MiB"}
    expected = list(loader(local, **options))
    assert_same(loader(cs.open(url, cache=tmp_path), **options), expected)
    requests = [request for request in chunk_requests(s3_proxy) if "/x/" in request.path]
    assert asked_twice(requests) == []
    own = set((expected[0]["id"] // 8).tolist())
    came_first = itertools.takewhile(own.issuperset, map(chunks_under, requests))
    assert set().union(*came_first) == (own if is_slow else set())
    assert is_slow or len(requests) == 6  # one for each shard
