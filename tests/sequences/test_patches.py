import itertools

import numpy as np
import pytest

import chunkstore as cs
from tests.sequences.promises import check_loading_promises, chunks_read, stored


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def corner_in(row, patch):
    """Where a patch of a row of distinct values starts, having checked that it is that box of the row."""
    corner = tuple(np.argwhere(row == patch.flat[0])[0].tolist())
    np.testing.assert_array_equal(patch, row[tuple(slice(a, a + n) for a, n in zip(corner, patch.shape, strict=True))])
    return corner


def volumes(kind):
    rows = list(numbered(3, 6, 7, 8) if kind == "small" else numbered(3, 30, 31, 32))
    if "ragged" in kind:
        rows = [row[: 30 - at, at:] for at, row in enumerate(rows)]
    field = cs.Field(
        (None, None, 32) if "ragged" in kind else rows[0].shape,
        "int32",
        chunks=(1, 8, 8, 8) if kind == "tiled" else None,
        compress="lz4",
    )
    columns = {"scan": rows, "mask": [-row for row in rows], "id": [0, 1, 2]}
    ds = stored(columns, fields={"scan": field, "mask": field})
    return rows, ds.map(dict) if "mapped" in kind else ds


@pytest.mark.parametrize("kind", ["small", "large", "tiled", "ragged", "mapped", "ragged, mapped"])
def test_patches_are_boxes_of_their_rows_with_one_corner(kind):
    rows, ds = volumes(kind)
    view = cs.concat([ds, ds]).take([5, 0, 1]).patches(["scan", "mask"], (4, 5), per_row=3)
    assert view.shapes == {"scan": (9, 4, 5, rows[0].shape[2]), "mask": (9, 4, 5, rows[0].shape[2]), "id": (9,)}
    assert view["id", :].tolist() == [2, 2, 2, 0, 0, 0, 1, 1, 1]
    (batch,) = view.with_index().loader(9, shuffle=True)
    corners = {corner_in(rows[row], patch) for row, patch in zip(batch["id"], batch["scan"], strict=True)}
    assert len(corners) > 3
    np.testing.assert_array_equal(batch["mask"], -batch["scan"])
    np.testing.assert_array_equal(view.select("mask")["mask", batch["index"]], batch["mask"])
    assert view[:0]["scan"].shape == (0, *batch["scan"].shape[1:])


def test_patches_do_not_depend_on_how_rows_are_stored():
    large, *others = (volumes(kind)[1].patches("scan", (4, 5, 6), per_row=2) for kind in ("large", "tiled", "mapped"))
    for other in others:
        np.testing.assert_array_equal(other["scan", :], large["scan", :])


def test_every_corner_comes_up_about_equally_often():
    firsts = stored({"x": numbered(1, 4, 5)}).patches("x", (3, 3), per_row=6000)["x", :, 0, 0]
    values, counts = np.unique(firsts, return_counts=True)
    assert values.tolist() == [0, 1, 2, 5, 6, 7]
    assert counts.min() > 900


def test_corners_are_frozen_and_change_with_the_seed_and_the_epoch():
    view = stored({"x": numbered(1, 1000)}).patches("x", 2, per_row=4)
    found = [batch["x"][:, 0].tolist() for seed in (0, 1) for batch in view.loader(4, seed=seed, epochs=2)]
    assert found == [[777, 791, 299, 213], [656, 301, 521, 426], [274, 222, 376, 181], [115, 638, 137, 373]]


def test_last_axes_whole_axes_and_images():
    image, mask = numbered(2, 3, 9, 9), numbered(2, 9, 9)
    row = stored({"image": image, "mask": mask}).patches(["image", "mask"], (..., 4, 5))[1]
    assert corner_in(image[1], row["image"]) == (0, *corner_in(mask[1], row["mask"]))
    assert stored({"image": image}).patches("image", (None, 4)).shapes == {"image": (2, 3, 4, 9)}
    photos = [numbered(8, 9, 3).astype(np.uint8), numbered(7, 10, 3).astype(np.uint8)]
    ds = stored({"photo": photos}, fields={"photo": cs.Field((None, None, 3), "uint8", compress="png")})
    saved = ds.patches("photo", (4, 4)).save(cs.MemoryStorage())
    assert [corner_in(photo, row["photo"])[2] for photo, row in zip(photos, saved, strict=True)] == [0, 0]


def test_a_patch_reads_only_the_chunks_under_it():
    rows, ds = volumes("tiled")
    with chunks_read() as seen:
        (batch,) = ds.take([2, 0]).patches("scan", (5, 9, 4)).select("scan", "id").loader(2, shuffle=True)
    under = []
    for row, patch in zip(batch["id"].tolist(), batch["scan"], strict=True):
        spans = [
            range(a // 8, (a + n - 1) // 8 + 1) for a, n in zip(corner_in(rows[row], patch), (5, 9, 4), strict=True)
        ]
        under += [("scan", row, *chunk) for chunk in itertools.product(*spans)]
    assert sorted(key for key in seen.elements() if key[0] != "id") == sorted(under)


def test_a_patch_of_a_ragged_row_reads_a_small_part_of_it():
    ds = stored({"x": [numbered(400, 1024), numbered(300, 1024)]}, compress="lz4")
    with chunks_read() as seen:
        ds.patches("x", (8, 8))[0]
    assert 2 <= sum(count for key, count in seen.items() if key[0] == "x/values") <= 3  # of 100


def test_patches_of_a_row_that_is_one_chunk_decode_it_once():
    with chunks_read() as seen:
        assert len(list(volumes("large")[1].select("scan").patches("scan", (4, 4), per_row=6).loader(3))) == 6
    assert list(seen.values()) == [1, 1, 1]


def test_a_map_under_patches_runs_once_for_each_row_of_a_batch():
    calls, ds = [], stored({"x": numbered(3, 9), "words": [[1], [], [2, 3]], "text": ["a", "b", "c"]})
    view = ds.map(lambda row: calls.append(row["text"]) or row).patches("x", 2, per_row=2)
    calls.clear()
    batch = view[[5, 0, 4, 2]]
    assert calls == ["a", "b", "c"]
    assert (batch["words"].tolist(), batch["text"].tolist()) == ([[2, 3], [1], [2, 3], []], ["c", "a", "c", "b"])


def test_patches_keep_the_loading_promises():
    check_loading_promises(stored({"x": numbered(900, 16, 16)}).patches("x", (3, 3), per_row=2), "300KiB")
    check_loading_promises(volumes("tiled")[1].patches("scan", (3, 3, 3), per_row=20).select("scan", "id"), "8KiB")


@pytest.mark.parametrize(
    ("names", "shape", "message"),
    [
        ("a", (5, 2), r"Row 0 of 'a' has the shape \(4, 4\), which is too small"),
        ("ragged", 2, r"Row 1 of 'ragged' has the shape \(1,\), which is too small"),
        (["a", "b"], (2, 2), "'a' and 'b' cannot share a corner"),
        ("a", (2, 2, 2), "Cannot cut patches .* from 'a'"),
        ("text", 1, "Cannot cut patches .* from 'text'"),
        ("boxes", 1, "Axis 1 of 'boxes' varies"),
        ("a", (0, 2), "at least 1"),
        ([], 2, "at least one component"),
    ],
)
def test_bad_patches_are_named(names, shape, message):
    columns = {"a": numbered(2, 4, 4), "b": numbered(2, 4, 5), "ragged": [[1, 2], [3]], "text": ["a", "b"]}
    with pytest.raises(ValueError, match=message):
        stored(columns | {"boxes": [numbered(2, 2), numbered(2, 3)]}).patches(names, shape)[:]
