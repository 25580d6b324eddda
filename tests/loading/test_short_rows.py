"""Many short rows, which fill several windows, come in the planned order however they are stored."""

from unittest import mock

import numpy as np
import pytest
from numcodecs import blosc

import chunkstore as cs
from chunkstore.loading.order import Window

pytestmark = pytest.mark.filterwarnings("ignore:This loader repeats the order")

ROWS = 120_001
COLUMNS = {
    "x": np.arange(ROWS * 12, dtype="float32").reshape(ROWS, 4, 3),
    "id": np.arange(ROWS),
    "odd": np.arange(ROWS) % 2 == 1,
}
OPTIONS = {"shuffle": True, "buffer": "1500KiB"}
VIEWS = {
    "whole": lambda ds: ds,
    "split": lambda ds: ds.split({"a": 0.9, "b": 0.1})["a"],
    "thin": lambda ds: ds.take(slice(3, None, 3)).select("x", "id"),
    "backwards": lambda ds: ds.take(slice(None, 7, -1)).with_index(),
    "mapped": lambda ds: ds.map(lambda batch: batch, batched=True),
}


def assert_loads_as_planned(view):
    loader = view.loader(700, **OPTIONS)
    windows = list(next(loader.next_plan().epochs()).windows())
    assert len(windows) > 1
    rows, stored, batches = np.concatenate(list(map(Window.in_order, windows))), view[:], list(loader)
    np.testing.assert_array_equal(stored["x"], COLUMNS["x"][stored["id"]])
    for name, column in stored.items():
        np.testing.assert_array_equal(np.concatenate([batch[name] for batch in batches]), column[rows], strict=True)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("compress", "mmap"), [(None, True), ("lz4", True), ("zstd", True), ("lz4", False)])
def test_short_rows_come_in_the_planned_order(view, compress, mmap, tmp_path):
    cs.from_arrays(tmp_path, COLUMNS, compress=compress)
    assert_loads_as_planned(VIEWS[view](cs.open(tmp_path, storage_options={"mmap": mmap})))


@pytest.mark.parametrize("compress", [None, "lz4"])
def test_unwritten_and_held_rows_are_shuffled_like_any_other(compress):
    ds = cs.create(cs.MemoryStorage(), {"x": cs.Field((12,), "int32", fill=7, compress=compress)}, rows=ROWS)
    expected = np.full((ROWS, 12), 7, "int32")
    ds["x", 5000:9000] = expected[5000:9000] = 1

    def check():
        for batch in ds.with_index().loader(700, **OPTIONS):
            np.testing.assert_array_equal(batch["x"], expected[batch["index"]])

    check()
    with ds.buffered():
        ds["x", 8000:20_000] = expected[8000:20_000] = 2
        check()


@pytest.mark.parametrize("compress", [None, "lz4"])
@pytest.mark.parametrize("name", ["x", "id"])
def test_damage_among_short_rows_is_found(name, compress, tmp_path):
    cs.from_arrays(tmp_path, COLUMNS, compress=compress)
    shard = min(path for path in (tmp_path / name / "c").rglob("*") if path.is_file())
    data = bytearray(shard.read_bytes())
    data[100] ^= 1
    shard.write_bytes(data)
    with pytest.raises(cs.CorruptionError, match=f"'{name}'"):
        list(cs.open(tmp_path).loader(700, **OPTIONS))


def test_long_chunks_of_short_rows_are_decoded_once():
    field = cs.Field((16,), "int32", chunks=(40_000, 16), compress="lz4")
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": np.zeros((200_000, 16), "int32")}, fields={"x": field})
    with mock.patch("numcodecs.blosc.decompress", wraps=blosc.decompress) as decompress:
        assert sum(len(batch["x"]) for batch in ds.loader(700, shuffle=True, buffer="11MiB")) == 200_000
    assert decompress.call_count == 5


def test_compressed_labels_follow_every_write(tmp_path):
    ds = cs.from_arrays(
        tmp_path,
        {"label": np.arange(9000)},
        fields={"label": cs.Field((), "int64", compress="lz4", chunks=(100,), shards=(3000,))},
    )
    other, rows = cs.open(tmp_path), np.arange(5, 9000, 77)
    for reader in (ds, other):
        reader["label", rows][:] = -1  # the caller's own, so this changes nothing
        np.testing.assert_array_equal(reader["label", rows], rows)
    ds["label", rows] = rows + 1
    for reader in (ds, other):
        np.testing.assert_array_equal(reader["label", rows], rows + 1)


def test_batches_outlive_the_pools_that_later_passes_reuse():
    loader = cs.from_arrays(cs.MemoryStorage(), COLUMNS).loader(700, shuffle=True, buffer="4MiB")
    kept = [batch for _ in range(3) for batch in loader]
    for batch in kept:
        np.testing.assert_array_equal(batch["x"], COLUMNS["x"][batch["id"]])


@pytest.mark.parametrize(
    "rows",
    [slice(None), slice(777, -5), np.arange(99_000).reshape(-1, 330)[::-1].reshape(-1)],
    ids=["all", "most", "backwards"],
)
def test_many_small_chunks_are_copied_whole_to_the_right_rows(rows, tmp_path):
    field = cs.Field((), "int64", chunks=(50,), shards=(5000,))
    ds = cs.from_arrays(tmp_path, {"id": COLUMNS["id"]}, fields={"id": field})
    np.testing.assert_array_equal(ds["id", rows], COLUMNS["id"][rows])
