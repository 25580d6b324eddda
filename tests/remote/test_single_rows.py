"""Small reads keep their chunks in memory for the next."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.arrays.shards import recent_chunks, shard_reader
from tests.remote.data import WIDTH, asked_twice, chunk_requests, columns, write


@pytest.mark.slow
@pytest.mark.parametrize(("cache", "compress"), [(None, None), (False, "zstd"), ("folder", None)])
def test_consecutive_rows_read_one_by_one_fetch_each_chunk_once(s3_url, s3_proxy, tmp_path, cache, compress):
    write(s3_url, compress=compress)
    ds, x = cs.open(s3_url, cache=tmp_path if cache else cache), columns()["x"]
    s3_proxy.take()
    for row in range(320):
        assert np.array_equal(ds["x", row], x[row])
        assert (ds[row]["id"], ds["x", row, 7]) == (row, x[row, 7])
    assert np.array_equal(ds["x", 10:300:7], x[10:300:7])
    requests = chunk_requests(s3_proxy)
    assert len([request for request in requests if "/x/" in request.path]) == 10
    assert asked_twice(requests) == []


def test_so_do_rows_that_vary_and_rows_in_tiles(s3_url, s3_proxy):
    rng = np.random.default_rng(0)
    given = {
        "tokens": [rng.integers(0, 2**31, length, np.int32) for length in rng.integers(0, 6000, 60)],
        "text": [f"row {number}" * 100 for number in range(60)],
        "grid": rng.random((60, 8, 8)),
    }
    cs.from_arrays(s3_url, given, fields={"grid": cs.Field((8, 8), "float64", chunks=(10, 4, 4), shards=(30, 8, 8))})
    ds = cs.open(s3_url)
    s3_proxy.take()
    for number in range(60):
        row = ds[number]
        assert all(np.array_equal(row[name], column[number]) for name, column in given.items())
    assert asked_twice(chunk_requests(s3_proxy)) == []


@pytest.mark.parametrize("place", ["s3", "disk"])
def test_a_kept_chunk_hides_no_assignment_and_is_not_changed_through_a_row(request, tmp_path, place):
    url = request.getfixturevalue("s3_url") if place == "s3" else tmp_path / "set"
    writer = cs.from_arrays(url, {"x": np.zeros((40, 3), int), "text": ["a"] * 40}, compress="zstd")
    reader = cs.open(url)
    for ds in (writer, reader):
        for found in (ds["x", 5], ds[5]["x"], ds["x", [5, 9]]):
            found += 1
        assert (ds["x", 5].tolist(), ds[5]["text"]) == ([0, 0, 0], "a")
    writer[5] = {"x": [1, 2, 3], "text": "new"}
    if place == "s3":
        reader.refresh()
    for ds in (writer, reader):
        assert ds["x", 5].tolist() == ds[5]["x"].tolist() == ds["x", [5, 9]][0].tolist() == [1, 2, 3]
        assert ds[5]["text"] == "new"


def test_the_chunks_in_memory_keep_to_their_limit(s3_url, s3_proxy, monkeypatch):
    write(s3_url)
    ds, limit = cs.open(s3_url), 4 * 32 * WIDTH
    ds[0]
    monkeypatch.setattr(recent_chunks._recent, "_capacity", limit)
    tracemalloc.start()
    try:
        for row in range(0, 1024, 16):
            assert ds[row]["id"] == row
        kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    finally:
        tracemalloc.stop()
    assert limit / 2 < sum(trace.size for trace in kept.traces) < 1.1 * limit
    assert asked_twice(chunk_requests(s3_proxy)) == []  # the chunk of ids stays, since every row uses it


def test_random_reads_of_local_compressed_labels_decode_each_chunk_once(tmp_path):
    labels, rng = np.arange(20_000) % 251, np.random.default_rng(0)
    field = cs.Field((), "int64", chunks=(500,), shards=(10_000,), compress="zstd")
    ds = cs.from_arrays(tmp_path / "set", {"label": labels}, fields={"label": field})
    with mock.patch.object(shard_reader, "check_and_decode", wraps=shard_reader.check_and_decode) as calls:
        for rows in rng.integers(0, len(labels), (40, 16)):
            assert ds["label", rows[0]] == ds[int(rows[0])]["label"] == labels[rows[0]]
            assert np.array_equal(ds["label", rows], labels[rows])
    assert sum(len(call.args[3]) for call in calls.call_args_list) == 40
