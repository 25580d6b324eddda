import tracemalloc

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import chunkstore as cs
from chunkstore.tables.component import ReadOptions
from tests.sequences.promises import check_loading_promises, chunks_read, ragged, stored


def windows_of(array, size, stride=1):
    if len(array) < size:
        return np.empty((0, size, *array.shape[1:]), array.dtype)
    return np.moveaxis(sliding_window_view(array, size, axis=0), -1, 1)[::stride]


def documents(lengths):
    return np.split(np.arange(sum(lengths), dtype=np.int32), np.cumsum(lengths)[:-1])


@settings(max_examples=40)
@given(st.integers(0, 40), st.integers(1, 9), st.integers(1, 12), st.sampled_from([(), (2,), (300,)]), st.randoms())
def test_windows_are_numpys_sliding_windows(count, size, stride, shape, random):
    x = np.arange(count * int(np.prod(shape)), dtype=np.float32).reshape(count, *shape)
    ds = stored({"x": x}, fields={"x": cs.Field(shape, "float32", chunks=(3, *shape))})
    expected = windows_of(x, size, stride)
    picks = random.choices(range(len(expected)), k=5) if len(expected) else []
    for parent in (ds, ds.map(dict)):
        view = parent.windows(size, stride)
        assert view.shapes == {"x": expected.shape}
        np.testing.assert_array_equal(view["x", :], expected, strict=True)
        np.testing.assert_array_equal(view["x", picks], expected[picks])


@settings(max_examples=40)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=12), st.integers(1, 9), st.integers(1, 9), st.randoms())
def test_flatten_is_the_rows_end_to_end_through_any_view(lengths, size, stride, random):
    rows = documents(lengths)
    ds, order = ragged(rows), random.choices(range(2 * len(rows)), k=7)
    mapped = ds.map(dict, fields=ds.fields)
    for parent, parts in [(ds, rows), (cs.concat([ds, mapped]).take(order), [(rows * 2)[at] for at in order])]:
        stream, expected = parent.flatten("x"), np.concatenate(parts)
        np.testing.assert_array_equal(stream["x", ::-1], expected[::-1], strict=True)
        np.testing.assert_array_equal(stream.windows(size, stride)["x", :], windows_of(expected, size, stride))
        np.testing.assert_array_equal(stream.take(slice(2, None)).windows(size)["x", :], windows_of(expected[2:], size))


def test_flatten_keeps_the_shape_of_items_and_takes_fixed_rows():
    frames = [np.arange(n * 3.0).reshape(n, 3) for n in (2, 0, 5)]
    ds = stored({"frames": frames, "grid": np.arange(12).reshape(3, 2, 2)})
    assert ds.flatten("frames").shapes == {"frames": (7, 3)}
    np.testing.assert_array_equal(ds.flatten("frames").windows(2)["frames", :], windows_of(np.concatenate(frames), 2))
    many = stored({"x": np.arange(140_000).reshape(-1, 2)}).take(slice(None, None, -1))  # more than one scan holds
    np.testing.assert_array_equal(many.flatten("x")["x", :], np.arange(140_000).reshape(-1, 2)[::-1].ravel())
    np.testing.assert_array_equal(ds.flatten("grid")["grid", 1:], np.arange(2, 12).reshape(5, 2))


def test_windows_of_text_and_times():
    days = np.arange("2020-01-01", "2020-01-05", dtype="datetime64[D]")
    ds = stored({"word": ["a", "bb", "", "d"], "day": days})
    assert ds.windows(3)[1]["word"].tolist() == ["bb", "", "d"]
    np.testing.assert_array_equal(ds.select("day").windows(3)["day", :], windows_of(days, 3), strict=True)


def test_windows_of_weather_grids_match_zarr(shared_data, tmp_path):
    path = shared_data / "zarr" / "xarray" / "bcsd.zarr"
    view, group = cs.open(path).select("pr", "tas", "time").windows(4), zarr.open_group(path, mode="r")
    (batch,) = view.with_index().loader(16, shuffle=True)
    saved = view.save(tmp_path / "windows")
    assert sorted(batch["index"]) == list(range(9))
    for name in view.keys():  # noqa: SIM118
        np.testing.assert_array_equal(batch[name], windows_of(group[name][:], 4)[batch["index"]])
        np.testing.assert_array_equal(saved[name, :], windows_of(group[name][:], 4))


@pytest.fixture(scope="module")
def series():
    x = np.arange(12_000 * 128).reshape(-1, 128)
    return stored({"x": x, "t": np.arange(len(x))}, compress="lz4")


@pytest.fixture(scope="module")
def corpus():
    return ragged(documents(np.random.default_rng(0).integers(0, 900, 800).tolist()))


def test_a_stream_of_many_chunks_is_read_whole_and_checked(corpus, tmp_path):
    saved = corpus.save(tmp_path / "corpus")
    total = len(saved.flatten("x"))
    np.testing.assert_array_equal(saved.flatten("x")["x", 5:], np.arange(5, total))
    shard = next(path for path in (tmp_path / "corpus" / "x" / "values").rglob("0") if path.is_file())
    damaged = bytearray(shard.read_bytes())
    damaged[500_000] ^= 1
    shard.unlink()
    shard.write_bytes(damaged)
    with pytest.raises(cs.CorruptionError, match="'x' is damaged"):
        list(cs.open(saved.url).flatten("x").windows(64, 64).loader(8))


def test_windows_keep_the_loading_promises(series, corpus):
    check_loading_promises(series.select("t").windows(5), "4MiB")
    check_loading_promises(series.take(3000).windows(3, 2), "2MiB")
    check_loading_promises(corpus.flatten("x").windows(129, 128), "600KiB")
    check_loading_promises(corpus.take(12).flatten("x"), "64KiB")


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_of_windows_reads_each_chunk_about_once(series, shuffle):
    with chunks_read() as seen:
        assert sum(len(batch["x"]) for batch in series.windows(4).loader(500, shuffle=shuffle, buffer="5MB")) == 11_997
    counts = [count for key, count in seen.items() if key[0] == "x"]
    assert len(counts) == -(-12_000 // series.chunks["x"][0])
    assert sum(counts) <= 1.15 * len(counts)


def test_a_window_in_a_long_document_reads_only_the_chunks_under_it():
    ds = stored({"x": [np.arange(3), np.arange(500_000)]}, compress="lz4")
    view = ds.flatten("x").windows(100, 100)
    with chunks_read() as seen:
        np.testing.assert_array_equal(view["x", 2000], np.arange(199_997, 200_097))
    assert sum(count for key, count in seen.items() if key[0] == "x/values") == 1


def test_a_window_in_a_long_fixed_row_reads_only_the_chunks_under_it():
    x = np.arange(400_000).reshape(2, -1)
    view = stored({"x": x}, fields={"x": cs.Field(200_000, "int64", chunks=(1, 20_000), compress="lz4")}).flatten("x")
    with chunks_read() as seen:
        np.testing.assert_array_equal(view.windows(100)["x", 199_950], np.arange(199_950, 200_050))
    assert dict(seen) == {("x", 0, 9): 1, ("x", 1, 0): 1}


def test_long_windows_are_not_all_built_at_once():
    view = stored({"x": np.arange(12_000.0)}).windows(4000)
    tracemalloc.start()
    try:
        assert sum(len(batch["x"]) for batch in view.loader(32, threads=1)) == sum(1 for _ in view) == 8001
        assert tracemalloc.get_traced_memory()[1] < 40e6  # of 256 MB
    finally:
        tracemalloc.stop()


def test_a_thin_sample_of_windows_is_read_as_it_is_needed(series, monkeypatch):
    monkeypatch.setattr("chunkstore.views.cutting.windows._MOST_STAGED_BYTES", 1 << 20)
    sample = series.windows(50).take(slice(None, None, 60))
    with chunks_read() as seen:
        stage = sample.source.stage(np.arange(len(sample)), ["t"], ReadOptions())
    assert not seen
    np.testing.assert_array_equal(stage.gather(np.array([7, 2]))["t"], [np.arange(420, 470), np.arange(120, 170)])


def test_a_map_under_windows_runs_once_for_each_row_of_a_batch():
    calls = []
    view = stored({"x": np.arange(20)}).map(lambda row: calls.append(row["x"]) or row).windows(5)
    calls.clear()
    assert view[:]["x"].shape == (16, 5)
    assert calls == list(range(20))


def test_splits_that_leak_through_windows_warn():
    ds, halves = stored({"x": np.arange(40)}), {"a": 0.5, "b": 0.5}
    with pytest.warns(cs.ChunkstoreWarning, match="Windows over a shuffled split leak") as caught:
        cs.concat([ds.split(halves)["a"].take(10).map(dict), ds]).windows(3)
    assert caught[0].filename == __file__
    with pytest.warns(cs.ChunkstoreWarning, match="shuffled split of overlapping windows leaks"):
        ds.windows(3, 2).with_index().split(halves)


def test_splits_that_do_not_leak_are_quiet(recwarn):
    ds, halves = stored({"x": np.arange(40), "patient": np.arange(40) // 10}), {"a": 0.5, "b": 0.5}
    ds.split(halves, shuffle=False)["a"].windows(3)
    ds.split(halves, group="patient")["a"].windows(3)
    ds.windows(3, 3).split(halves)
    ds.windows(3).split(halves, shuffle=False)
    ragged(documents([3, 4, 5, 6])).split(halves)["a"].flatten("x").windows(3)
    assert not recwarn


def test_a_state_survives_an_append_but_not_other_windows():
    ds = ragged(documents([30, 40, 50]))
    loader = ds.flatten("x").windows(8, 4).loader(4, shuffle=True)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), [batch["x"].tolist() for batch in batches]
    ds.append({"x": np.arange(25)})
    resumed = ds.flatten("x").windows(8, 4).loader(4, shuffle=True)
    resumed.load_state_dict(state)
    assert [batch["x"].tolist() for batch in resumed] == rest
    with pytest.raises(ValueError, match="other rows"):
        ds.flatten("x").windows(8, 3).loader(4, shuffle=True).load_state_dict(state)


def test_a_row_that_changes_length_is_an_error_and_not_a_wrong_stream():
    ds = ragged(documents([3, 4, 5]))
    stream = ds.flatten("x")
    ds["x", 1] = [1, 2]
    with pytest.raises(cs.ConflictError, match="'x' in or near row 1"):
        stream[:]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda ds: ds.windows(2), ValueError, "'tokens' is .* flatten"),
        (lambda ds: ds.select("n").windows(0), ValueError, "size must be at least 1"),
        (lambda ds: ds.select("n").windows(2, 1.5), TypeError, "stride must be a whole number"),
        (lambda ds: ds.flatten("n"), ValueError, "'n' must hold sequences"),
        (lambda ds: ds.flatten("text"), ValueError, "'text' must hold sequences"),
        (lambda ds: ds.flatten("token"), KeyError, "no component 'token'"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make(stored({"n": [1, 2], "tokens": [[1], [2, 3]], "text": ["a", "b"]}))
