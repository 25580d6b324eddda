"""Rows that vary in shape and are stored in tiles behave as those that are not."""

import itertools
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import chunkstore as cs
from chunkstore.arrays import tiles
from tests.kinds.nullable import plain
from tests.sequences.promises import check_loading_promises, chunks_read, stored
from tests.sequences.test_patch_options import box
from tests.sequences.test_patches import numbered

FIELD = cs.Field((None, None, None), "int32", chunks=(1, 4, 3, 5), compress="lz4")
ROWS = [numbered(9, 7, 11), numbered(0, 4, 4), -numbered(4, 6, 5), numbered(1, 1, 1), numbered(3, 20, 2)]
LISTS = [row.tolist() for row in ROWS]


def tile_by_tile(row, tile):
    corners = itertools.product(*(range(0, n, size) for n, size in zip(row.shape, tile, strict=True)))
    parts = (row[tuple(slice(at, at + n) for at, n in zip(corner, tile, strict=True))] for corner in corners)
    return [value for part in parts for value in part.reshape(-1).tolist()]


def test_zarr_finds_the_values_in_the_documented_order(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "_PIECE_BYTES", 500)
    ds = cs.from_arrays(tmp_path / "a", {"x": ROWS, "n": range(5)}, fields={"x": FIELD})
    expected = [value for row in ROWS for value in tile_by_tile(row, (4, 3, 5))]
    assert zarr.open_array(tmp_path / "a/x/values", mode="r")[:].tolist() == expected
    assert cs.open(ds.url).fields["x"] == FIELD
    assert ds.chunks["x"] == (1, 4, 3, 5)
    assert json.loads((tmp_path / "a/info.json").read_text())["needs"] == ["tiles"]
    ds.drop("x")
    assert json.loads((tmp_path / "a/info.json").read_text())["format"] == 1


@settings(max_examples=40)
@given(st.data())
def test_an_index_inside_a_row_gives_what_numpy_does(data):
    shape = data.draw(hnp.array_shapes(max_dims=4, min_side=0, max_side=7))
    tile = data.draw(st.tuples(*[st.integers(1, 5)] * len(shape)))
    row, field = numbered(*shape), cs.Field([None] * len(shape), "int32", chunks=(1, *tile))
    ds = stored({"x": [np.ones([2] * len(shape), "int32"), row]}, fields={"x": field})
    keys = hnp.basic_indices(shape, allow_newaxis=True)
    for _ in range(4):
        key = data.draw(keys | hnp.integer_array_indices(shape) if row.size else keys)
        key = key if isinstance(key, tuple) else (key,)
        np.testing.assert_array_equal(ds["x", 1, *key], row[key], strict=True)
    np.testing.assert_array_equal(ds["x", 1], row, strict=True)


@pytest.mark.parametrize("history", [False, True])
def test_appends_assignments_and_nulls(tmp_path, history):
    ds = cs.create(tmp_path / "a", {"x": FIELD.replace(nullable=True)}, rows=1, history=history)
    ds.extend({"x": ROWS})
    ds.append({"x": None})
    with ds.writer() as writer:
        writer.append({"x": np.asfortranarray(ROWS[0]).astype(">i4")})
    expected = [None, *LISTS, None, LISTS[0]]
    assert plain(ds["x", :]) == expected
    version = ds.version
    ds["x", 0], ds["x", 3] = ROWS[2], None
    with ds.buffered():
        ds["x", [2, 6]] = [ROWS[4], ROWS[0]]
        ds["x", 1, 2:7, 1] = 99
        assert ds["x", 6, 5, 5].tolist() == LISTS[0][5][5]
    changed = ROWS[0].copy()
    changed[2:7, 1] = 99
    now = [LISTS[2], changed.tolist(), LISTS[4], None, *LISTS[3:], LISTS[0], LISTS[0]]
    assert plain(cs.open(ds.url)["x", :]) == now
    assert ds.verify() == []
    if history:
        assert plain(ds.at(version)["x", :]) == expected
        assert ds.at(version)["x", 1, 3, 1, 2:4].tolist() == LISTS[0][3][1][2:4]
        ds.remove_rows([1])
        assert plain(ds["x", :]) == now[:1] + now[2:]
        ds.restore(version)
        assert plain(ds["x", :]) == expected


def test_copies_keep_the_tiles_and_the_values(tmp_path):
    ds = cs.from_arrays(tmp_path / "a", {"x": ROWS}, fields={"x": FIELD})
    other = stored({"x": ROWS}, fields={"x": FIELD.replace(chunks=(1, 2, 2, 2))})
    with ThreadPoolExecutor(2) as pool:
        copies = [
            cs.concat([ds.take(2), other.take([2, 3, 4])]).save(tmp_path / "b"),
            ds.save(tmp_path / "c", executor=pool),
            cs.convert(ds.url, tmp_path / "d", executor=pool),
        ]
    for copy in copies:
        assert (copy.fields["x"], plain(copy["x", :])) == (FIELD, LISTS)
    other.extend(ds)
    assert plain(pickle.loads(pickle.dumps(other))["x", :]) == LISTS * 2
    assert ds.to_arrow().read_all()["x"].to_pylist() == LISTS
    (batch,) = ds.loader(5, pad=7)
    np.testing.assert_array_equal(batch["x"], [box(row, (0, 0, 0), (9, 20, 11), 7) for row in ROWS])


def test_a_stream_of_tiled_rows():
    rows = [numbered(9, 7), numbered(0, 7), numbered(6, 7)]
    ds = stored({"x": rows}, fields={"x": cs.Field((None, 7), "int32", chunks=(1, 4, 3))})
    np.testing.assert_array_equal(ds.flatten("x")["x", 2:13], np.concatenate(rows)[2:13])


def scans(url):
    rows = [numbered(70, 90, 100), numbered(100, 60, 80)]
    field = cs.Field((None, None, None), "int32", chunks=(1, 16, 16, 16), compress="lz4")
    columns = {"scan": rows, "mask": [None, rows[1] == 200_000], "id": [0, 1]}
    return rows, cs.from_arrays(url, columns, fields={"scan": field, "mask": field.replace(nullable=True)})


def test_a_patch_reads_little_more_than_the_tiles_under_it():
    rows, ds = scans(cs.MemoryStorage())
    view = ds.join(stored({"id": [1, 0], "age": [30, 40]}), "id").patches(["scan", "mask"], (16, 16, 16), corner="at")
    with chunks_read() as seen:
        first, second = view
    assert sum(count for key, count in seen.items() if key[0] == "scan/values") <= 2 * 12  # of 272
    assert first["mask"] is None
    np.testing.assert_array_equal(first["scan"], box(rows[0], first["at"], (16, 16, 16)))
    np.testing.assert_array_equal(second["mask"], second["scan"] == 200_000)


def test_patches_of_tiles_are_those_of_whole_rows_also_from_a_server(tmp_path, http_url):
    rows, ds = scans(tmp_path / "a")
    options = {"per_row": 3, "pad": 0, "around": "mask", "p": 1, "corner": "at"}
    tiled, remote, whole = (
        one.patches(["scan", "mask"], (5, 64, 6), **options) for one in (ds, cs.open(f"{http_url}/a"), ds.map(dict))
    )
    assert plain(tiled[:]) == plain(whole[:]) == plain(remote[:])
    assert tiled["mask", 3:].sum() == 3
    (batch,) = cs.open(f"{http_url}/a").loader(2)
    np.testing.assert_array_equal(batch["scan"][1], rows[1])
    check_loading_promises(ds.patches(["scan", "mask"], (3, 3, 3), 12), "1KiB")


def test_damage_under_a_patch_is_named(tmp_path):
    ds = cs.from_arrays(tmp_path / "a", {"x": ROWS}, fields={"x": FIELD})
    data = bytearray((path := tmp_path / "a/x/values/c/0").read_bytes())
    data[40] ^= 1
    path.write_bytes(data)
    with pytest.raises(cs.CorruptionError, match="'x' is damaged in rows 2 to 2"):
        cs.open(ds.url).patches("x", (1, 1, 1), pad=0)[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chunks": (2, 8, 8)}, r"must start with 1, as \(1, 8, 8\) does"),
        ({"chunks": (8, 8)}, "includes the row axis"),
        ({"shards": (1, 8, 8)}, "shards is for fixed shapes only"),
        ({"chunks": (1, 8, 8), "compress": "png"}, "leave it out for this image component"),
    ],
)
def test_bad_tiles_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cs.Field((None, None), "uint8", **options)
