"""Masks and boxes in the preview."""

import numpy as np
import pytest

import chunkstore as cs
from tests.cli.test_page import parse, pictures, text_of
from tests.varying.common import encoded

GREY = np.full((20, 30, 3), 100, np.uint8)


def shown(columns, **fields):
    return cs.from_arrays("memory://preview", columns, fields=fields, overwrite=True)


def changed(picture):
    return (picture != 100).any(axis=2)


def outline(left, top, right, bottom):
    edge = np.zeros((20, 30), bool)
    edge[top:bottom, left:right] = True
    edge[top + 1 : bottom - 1, left + 1 : right - 1] = False
    return edge


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("mask", cs.Field((20, 30), "int64")),
        ("target", cs.Field((None, None), "uint8", compress="png", classes=["a", "b", "c"])),
    ],
)
def test_a_mask_tints_its_image_with_a_colour_for_each_class(name, field):
    mask = np.zeros((20, 30), np.uint8)
    mask[2:5, 3:9], mask[10:, 20:] = 1, 2
    root = parse(shown({name: [mask], "image": [GREY]}, **{name: field})._repr_html_())
    alone, tinted = pictures(root)
    assert np.array_equal(changed(tinted), mask != 0)
    assert np.array_equal(alone.any(axis=2), mask != 0)
    assert tinted[3, 4].tolist() != tinted[15, 25].tolist()
    assert f"image 1 of 1 row, with {name}" in map(text_of, root.iter("h3"))


def test_boxes_are_outlined_in_their_labels_colours_and_follow_a_view():
    boxes = [[[2, 3, 10, 9], [15, 5, 40, 18], [5, 15, 5, 19], [np.nan] * 4, [12, 1, 14, 3]]]
    ds = shown({"image": [GREY], "boxes": boxes, "labels": [[0, 1, 1, 1, 0]]})
    expected = outline(2, 3, 10, 9) | outline(15, 5, 30, 18) | outline(12, 1, 14, 3)
    (picture,) = pictures(parse(ds._repr_html_()))
    assert np.array_equal(changed(picture), expected)
    assert picture[3, 2].tolist() == picture[1, 12].tolist() != picture[5, 15].tolist()
    (flipped,) = pictures(parse(ds.augment_images("image", (20, 30), crop=None, flip=1, boxes="boxes")._repr_html_()))
    assert np.array_equal(flipped, picture[:, ::-1])


def test_a_box_lands_in_place_on_a_large_jpeg():
    columns = {"image": [encoded(np.full((480, 960, 3), 100, np.uint8))], "bbox": [[240, 120, 720, 240]]}
    (picture,) = pictures(
        parse(shown(columns, image=cs.Field((None, None, 3), "uint8", compress="jpeg"))._repr_html_())
    )
    rows, columns = np.nonzero(np.abs(picture.astype(int) - 100).max(axis=2) > 40)
    assert np.allclose([columns.min(), rows.min(), columns.max(), rows.max()], [48, 24, 143, 47], atol=2)


def test_nulls_misfits_and_other_arrays_are_not_drawn():
    columns = {
        "image": [GREY] * 2,
        "mask": [None, np.ones((9, 9), np.uint8)],
        "boxes": [np.zeros((0, 4)), None],
        "quaternions": [[[1, 2, 9, 9]]] * 2,
    }
    fields = {"mask": cs.Field((None, None), "uint8", nullable=True), "boxes": cs.Field((None, 4), nullable=True)}
    first, second, _ = pictures(parse(shown(columns, **fields)._repr_html_()))
    assert np.array_equal([first, second], [GREY] * 2)
