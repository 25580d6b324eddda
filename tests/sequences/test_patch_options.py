import itertools
import pickle

import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.views.cutting import foreground
from tests.sequences.promises import check_loading_promises, chunks_read, stored
from tests.sequences.test_patches import numbered, volumes

KINDS = ["small", "large", "tiled", "ragged", "mapped", "ragged, mapped"]


def box(row, corner, size, pad=0):
    padded = np.pad(row, [(0, n) for n in size] + [(0, 0)] * (row.ndim - len(size)), constant_values=pad)
    return padded[tuple(slice(start, start + n) for start, n in zip(corner, size, strict=True))]


def grid(shape, size, stride):
    starts = [sorted({*range(0, n - k, s), max(n - k, 0)}) for n, k, s in zip(shape, size, stride, strict=False)]
    return [list(corner) for corner in itertools.product(*starts)]


@pytest.mark.parametrize("kind", KINDS)
def test_the_corner_says_where_a_patch_is_from_and_changes_no_draw(kind):
    rows, ds = volumes(kind)
    view = ds.patches(["scan", "mask"], (4, 5), 3, corner="at")
    np.testing.assert_array_equal(view["scan", :], ds.patches(["scan", "mask"], (4, 5), per_row=3)["scan", :])
    np.testing.assert_array_equal(view["at", :], view[:]["at"])
    assert view[:0]["at"].shape == (0, 2)
    for batch in view.loader(4, shuffle=True, epochs=2):
        for row, corner, patch in zip(batch["id"], batch["at"], batch["scan"], strict=True):
            np.testing.assert_array_equal(patch, box(rows[row], corner, (4, 5)))


@pytest.mark.parametrize("kind", KINDS)
def test_padding_fills_what_lies_past_the_end_of_a_row(kind):
    rows, ds = volumes(kind)
    size = (29, 3) if "ragged" in kind else (33, 3)
    view = ds.patches(["scan", "mask"], size, 2, pad={"scan": -1000, "mask": 7}, corner="at")
    for patch in view:
        np.testing.assert_array_equal(patch["scan"], box(rows[patch["id"]], patch["at"], size, -1000))
        np.testing.assert_array_equal(patch["mask"], box(-rows[patch["id"]], patch["at"], size, 7))
    assert view["at", -1][0] == 0


def test_the_padding_of_a_null_is_null():
    rows = np.ma.masked_array(numbered(2, 3), [[0, 0, 0], [1, 1, 1]])
    ds = stored({"x": rows, "y": [[1], None]}, fields={"x": cs.Field(3, "int32", nullable=True)})
    assert ds.patches("x", 4, pad=9)["x", :].tolist() == [[0, 1, 2, 9], [None] * 4]
    assert ds.patches("y", 2, pad=9)["y", :].tolist() == [[1, 9], [None] * 2]


@pytest.mark.parametrize("kind", KINDS)
def test_a_grid_covers_each_row_and_ends_flush_with_its_edges(kind):
    rows, ds = volumes(kind)
    size, stride = ((4, 8), (3, 2)) if kind == "small" else ((16, 30), (13, 9))
    view = ds.patches("scan", size, stride=stride, pad=0, corner="at").select("scan", "id", "at")
    expected = [(at, corner) for at, row in enumerate(rows) for corner in grid(row.shape, size, stride)]
    for batch in view.loader(len(view), seed=5, epochs=2):
        assert list(zip(batch["id"].tolist(), batch["at"].tolist(), strict=True)) == expected
        np.testing.assert_array_equal(batch["scan"], [box(rows[at], corner, size) for at, corner in expected])


def test_a_grid_notices_a_row_whose_shape_has_changed():
    ds = stored({"x": [numbered(9), numbered(4)]})
    view = ds.patches("x", 2, stride=2)
    ds["x", 0] = numbered(3)
    with pytest.raises(cs.ConflictError, match="Row 0 no longer has the shape"):
        view[:]


def spotted(kind):
    masks = np.zeros((3, 40, 41, 42), np.uint8)
    masks[0, 20, 21, 22] = masks[0, 0, 40, 1] = 3
    masks[1, 8:30, 8:30, 8:30] = 1  # more than are kept for one row
    shape = (None, None, None) if kind == "ragged" else masks.shape[1:]
    field = cs.Field(shape, "uint8", chunks=(1, 16, 16, 16) if kind == "tiled" else None, compress="lz4")
    ds = stored({"scan": masks + 1, "mask": masks}, fields={"scan": field, "mask": field})
    return masks, ds.map(dict) if kind == "mapped" else ds


def test_a_share_of_the_patches_is_centred_on_the_mask_however_it_is_stored(monkeypatch):
    masks, ds = spotted("tiled")
    options = {"around": "mask", "p": 0.3, "corner": "at"}
    corners = ds.patches(["scan", "mask"], (4, 5, 6), 400, **options)["at", :]
    plain = ds.patches("scan", (4, 5, 6), 400, corner="at")["at", :]
    spots, block, empty = (
        corners[at : at + 400][(corners != plain).any(axis=1)[at : at + 400]] for at in (0, 400, 800)
    )
    assert 90 < len(spots) < 150 and 90 < len(block) < 150 and not len(empty)
    assert set(map(tuple, spots.tolist())) == {(18, 19, 19), (0, 36, 0)}
    centres = block + np.array([2, 2, 3])
    assert masks[1][*centres.T].all()
    assert (centres.min(axis=0) < 11).all() and (centres.max(axis=0) > 26).all()
    monkeypatch.setattr(foreground, "_SLAB_BYTES", 30_000)
    monkeypatch.setattr(foreground, "_PIECE_VALUES", 7000)
    for kind in "ragged", "mapped", "whole":
        np.testing.assert_array_equal(spotted(kind)[1].patches("scan", (4, 5, 6), 400, **options)["at", :], corners)


def test_centres_are_frozen():
    view = stored({"x": (numbered(1, 20_000) % 3 == 0)}).patches("x", 2, 6, around="x", corner="at")
    assert view["at", :, 0].tolist() == [19727, 6897, 10904, 12539, 6530, 1076]


def test_a_mask_is_scanned_once_until_it_is_changed():
    ds = spotted("tiled")[1]
    view = ds.take(1).patches(["scan", "mask"], (4, 4, 4), 5, around="mask", p=1).select("scan")
    with chunks_read() as seen:
        assert all(batch["scan"].max() == 4 for batch in view.loader(1, shuffle=True, epochs=3))
    assert {count for key, count in seen.items() if key[0] == "mask"} == {1}
    ds["mask", 0] = 0
    ds["mask", 0, 30, 5, 5] = ds["scan", 0, 30, 5, 5] = 9
    for one in view, pickle.loads(pickle.dumps(view)):
        assert one["scan", :, 2, 2, 2].tolist() == [9] * 5


def test_nan_and_nulls_are_not_foreground():
    mask = np.ma.masked_array([[np.nan, 0, 5, 0, 1, 0]], [[0, 0, 1, 0, 0, 0]])
    assert stored({"m": mask}).patches("m", 1, 20, around="m", p=1)["m", :, 0].tolist() == [1] * 20


def test_grids_and_centred_patches_keep_the_loading_promises():
    rows = [numbered(5 + at % 7, 16) * (at % 3) for at in range(300)]
    check_loading_promises(stored({"x": rows}).patches("x", (3, 8), stride=(3, 8), corner="at"), "100KiB")
    check_loading_promises(spotted("tiled")[1].patches(["scan", "mask"], (3, 3, 3), 12, around="mask"), "1KiB")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stride": 2, "per_row": 2}, ValueError, "stride gives every patch"),
        ({"stride": 2, "around": "a"}, ValueError, "stride gives every patch"),
        ({"stride": (1, 2, 3)}, ValueError, "one for each of the cropped axes"),
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"around": "nothing"}, KeyError, "no component 'nothing'"),
        ({"around": "b"}, ValueError, "'a' and 'b' cannot share a corner"),
        ({"around": "a", "p": 50}, ValueError, "from 0 to 1, not 50"),
        ({"corner": "b"}, ValueError, "corner needs a name"),
        ({"pad": 0.5}, ValueError, "Cannot use 0.5 for padding the component 'a'"),
        ({"pad": True}, ValueError, "pad is the one value"),
        ({"pad": {"b": 0}}, ValueError, "pad names 'b'"),
    ],
)
def test_bad_options_are_named_at_once(options, error, message):
    with pytest.raises(error, match=message):
        stored({"a": numbered(2, 4, 4), "b": numbered(2, 4, 5)}).patches("a", (2, 2), **options)


@pytest.mark.parametrize(
    ("size", "stride", "step"), [(2, 1, 6), (3, 2, 4), (4, 5, 3), (1, 2, 7), (2, 1, 99), (2, 1, 100)]
)
@pytest.mark.parametrize("width", [1, 400])
def test_a_step_spreads_the_rows_of_a_window(size, stride, step, width):
    rows = numbered(100, width)
    wanted = np.arange(0, 100 - (size - 1) * step, stride)[:, None] + np.arange(size) * step
    ds = stored({"x": rows})
    for source in ds, ds.map(dict):
        view = source.windows(size, stride, step=step)
        np.testing.assert_array_equal(view["x", :], rows[wanted])
        np.testing.assert_array_equal(view["x", ::-3], rows[wanted][::-3])
    if width == 1:
        np.testing.assert_array_equal(ds.flatten("x").windows(size, stride, step=step)["x", :], wanted)


def test_windows_with_a_step_keep_the_loading_promises():
    check_loading_promises(stored({"x": numbered(3000, 64)}).windows(3, 2, step=5), "300KiB")


@pytest.mark.parametrize(("step", "first"), [(1, 0), (1, 2), (3, 0)])
def test_patches_of_windows_read_only_the_tiles_under_them(step, first):
    rows = numbered(9, 100, 128)
    field = cs.Field((100, 128), "int32", chunks=(1, 32, 32), shards=(1, 128, 128), compress="lz4")
    ds = stored({"x": rows}, fields={"x": field})
    windows = (ds.take(range(first, 9)) if first else ds).windows(2, step=step).with_index()
    with chunks_read() as seen:
        batch = windows.patches("x", (..., 32, 32), 2, corner="at")[:]
    under = set()
    for at, (y, x), patch in zip(batch["index"] + first, batch["at"].tolist(), batch["x"], strict=True):
        np.testing.assert_array_equal(patch, rows[[at, at + step], y : y + 32, x : x + 32])
        under |= {*itertools.product(["x"], [at, at + step], {y // 32, (y + 31) // 32}, {x // 32, (x + 31) // 32})}
    assert seen == dict.fromkeys(under, 1)
    for patch in windows.patches("x", (3, 8, 130), pad=-1, corner="at"):
        whole = rows[first + patch["index"] + np.array([0, step])]
        np.testing.assert_array_equal(patch["x"], box(whole, patch["at"], (3, 8, 130), -1))


def test_patches_of_long_windows_of_narrow_rows():
    ds = stored({"x": numbered(4, 20_000)})
    for patch in ds.flatten("x").windows(30_000, 25_000).with_index().patches("x", 5, 2, corner="at"):
        assert patch["x"].tolist() == [patch["index"] * 25_000 + patch["at"][0] + n for n in range(5)]


def test_windows_over_patches_warn_that_they_pair_different_places():
    patches = stored({"x": numbered(4, 8)}).patches("x", 2)
    with pytest.warns(cs.ChunkstoreWarning, match="pair different places"):
        patches.take(3).windows(2)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_lone_zarr_array_is_patched_in_place(tmp_path, zarr_format):
    volume = numbered(40, 50, 60)
    zarr.create_array(tmp_path / "volume", data=volume, chunks=(16, 16, 16), zarr_format=zarr_format)
    ds = cs.open(tmp_path / "volume")
    view = ds.patches("data", (8, 9, 10), 6, corner="at")
    assert view.shapes == {"data": (6, 8, 9, 10), "at": (6, 3)}
    with chunks_read() as seen:
        view[0]
    assert 1 <= seen.total() <= 8
    for batch in view.loader(4, shuffle=True, seed=zarr_format):
        np.testing.assert_array_equal(batch["data"], [box(volume, at, (8, 9, 10)) for at in batch["at"]])
    whole = ds.patches("data", (32, 32, 64), stride=32, pad=-1, corner="at")[:]
    assert whole["at"].tolist() == grid(volume.shape, (32, 32, 64), (32, 32, 32))
    np.testing.assert_array_equal(whole["data"], [box(volume, at, (32, 32, 64), -1) for at in whole["at"]])
    assert ds.patches("data", (8, 9)).shapes == {"data": (40, 8, 9)}


def test_a_zarr_group_is_patched_around_its_mask(tmp_path):
    group, mask = zarr.open_group(tmp_path / "case"), np.zeros((40, 50, 60), bool)
    mask[30, 20, 10] = True
    for name, values in {"scan": numbered(40, 50, 60), "mask": mask}.items():
        group.create_array(name, data=values, chunks=(16, 16, 16))
    batch = cs.open(tmp_path / "case").patches("scan", (4, 4, 4), 3, around="mask", p=1)[:]
    assert list(batch) == ["scan"]
    np.testing.assert_array_equal(batch["scan"], [box(numbered(40, 50, 60), (28, 18, 8), (4, 4, 4))] * 3)
