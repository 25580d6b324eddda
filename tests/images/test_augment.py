"""augment_images, against Pillow and plain NumPy."""

import hashlib
import io
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

import chunkstore as cs
from chunkstore.kinds.media import images
from tests.varying.common import assert_same, assert_same_rows, by_pillow, difference, encoded, picture, rows_in

PHOTO = cs.Field((None, None, 3), "uint8", compress="jpeg")
BOXES = cs.Field((None, 4), "float32")
ALL = {"jitter": (0.4, 0.4, 0.4), "masks": ["mask"], "boxes": ["boxes"]}


def stored(columns, url="memory://augment", **fields):
    return cs.from_arrays(url, columns, fields=fields, overwrite=True)


def drawn(shapes):
    """Each row's crop, as Pillow's box, and whether it is flipped: read from a mask that holds its own places."""
    places = [np.indices(shape, np.int16).transpose(1, 2, 0) for shape in shapes]
    probe = stored({"image": [np.zeros(shape, np.uint8) for shape in shapes], "at": places}, "memory://probe")
    side = max(map(max, shapes))
    for at in probe.augment_images("image", (side, side), masks="at")["at", :]:
        (top, left), (bottom, right) = at.min(axis=(0, 1)).tolist(), at.max(axis=(0, 1)).tolist()
        yield (left, top, right + 1, bottom + 1), at[0, 0, 1] > at[0, -1, 1]


def in_pillow(pixels, box, flipped, side, method=Image.Resampling.BILINEAR):
    image = Image.fromarray(pixels).crop(box).resize((side, side), method)
    return np.array(ImageOps.mirror(image) if flipped else image)


def scenes(count=12):
    """Each has one bright rectangle, which is also its mask and its box."""
    rng, columns = np.random.default_rng(0), {"image": [], "mask": [], "boxes": [], "id": list(range(count))}
    for height, width in rng.integers(150, 300, (count, 2)).tolist():
        left, top = rng.integers(10, 60, 2).tolist()
        mask = np.zeros((height, width), np.uint8)
        mask[top : top + 80, left : left + 70] = 7
        columns["image"].append(encoded(np.dstack([mask * 30] * 3), quality=95))
        columns["mask"].append(mask)
        columns["boxes"].append(np.array([[left, top, left + 70, top + 80]], np.float32))
    return stored(columns, image=PHOTO, mask=cs.Field((None, None), "uint8", compress="png"), boxes=BOXES)


def turned(pixels, orientation, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(pixels, exif=exif, **options)


FILES = {
    "420": lambda pixels: encoded(pixels, quality=95),
    "444": lambda pixels: encoded(pixels, quality=95, subsampling=0),
    "progressive": lambda pixels: encoded(pixels, quality=95, progressive=True),
    "restarts": lambda pixels: encoded(pixels, quality=95, restart_marker_rows=1),
    "grey": lambda pixels: encoded(pixels[..., 0], quality=95),
    "cmyk": lambda pixels: encoded(Image.fromarray(pixels).convert("CMYK"), quality=95),
    "png": lambda pixels: encoded(pixels, "PNG", compress_level=1),
    "turned png": lambda pixels: turned(pixels, 6, format="PNG", compress_level=1),
    **{f"exif {n}": lambda pixels, n=n: turned(pixels, n, quality=95) for n in range(10)},
}


@pytest.mark.parametrize("side", [12, 64])  # JPEGs are decoded at a reduced scale for the first
@pytest.mark.parametrize("kind", FILES)
def test_each_kind_of_file_is_cropped_and_flipped_as_in_pillow(kind, side):
    files = [FILES[kind](picture(*shape, seed)) for seed, shape in enumerate([(101, 139), (150, 117), (64, 64)] * 2)]
    upright = [np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")) for data in files]
    found = stored({"image": files}, image=PHOTO).augment_images("image", (side, side))["image", :]
    for image, whole, draw in zip(found, upright, drawn([one.shape[:2] for one in upright]), strict=True):
        assert difference(image, in_pillow(whole, *draw, side)) < (2.5 if side == 12 else 1.5)


@pytest.mark.parametrize("kind", ["420", "444", "progressive", "restarts", "grey", "exif 3", "exif 5", "exif 8"])
def test_decoding_a_part_of_a_jpeg_gives_the_very_pixels_of_the_whole(kind):
    data = FILES[kind](np.random.default_rng(0).integers(0, 256, (45, 52, 3), np.uint8))
    files = stored({"image": [data]}, image=PHOTO)
    arrays = stored({"image": files["image", 0][None]}, "memory://arrays")
    part, whole = (ds.take([0] * 100).augment_images("image", (32, 32))["image", :] for ds in (files, arrays))
    assert_same(part, whole)


def test_rows_below_a_crop_are_not_decoded_and_the_rest_only_in_the_loaders_threads(monkeypatch):
    ds, calls, decode = stored({"image": [encoded(picture(200, 40))] * 4}, image=PHOTO), [], images.decode_jpeg

    def noted(*arguments, **options):
        pixels = decode(*arguments, **options)
        calls.append((len(pixels), threading.current_thread() is threading.main_thread()))
        return pixels

    monkeypatch.setattr(images, "decode_jpeg", noted)
    list(ds.augment_images("image", (40, 40), crop="center").loader(2))
    assert calls == [(122, False)] * 4


@pytest.mark.parametrize("folder", ["exif", "modes", "pngsuite"])
def test_real_files_are_close_to_pillows(shared_data, folder):
    ds = stored({"image": [path.read_bytes() for path in (shared_data / "images" / folder).iterdir()]}, image=PHOTO)
    for image, whole in zip(
        ds.augment_images("image", (96, 96), crop="center", flip=1)["image"], ds["image"], strict=True
    ):
        assert (
            difference(
                image[:, ::-1], np.array(ImageOps.fit(Image.fromarray(whole), (96, 96), Image.Resampling.BILINEAR))
            )
            < 4
        )


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
def test_arrays_keep_their_type_and_channels(dtype, channels):
    pixels = (np.random.default_rng(0).random((3, 8, 12, *channels)) * (250 if dtype == "uint8" else 6e4)).astype(dtype)
    view = stored({"x": pixels}).augment_images("x", (8, 8), crop="center", flip=1)
    assert_same(view["x", :], pixels[:, :, 9:1:-1])


@pytest.mark.parametrize("shape", [(None, None), (None, None, 1), (None, None, 4), (20, 30, 3)])
def test_image_components_of_any_channels_read_as_they_do_whole(shape):
    deep = encoded(picture(20, 30)[..., 0].astype(np.uint16) * 257 | 0x8000, "PNG")
    ds = stored({"x": [encoded(picture(20, 30)), deep]}, x=cs.Field(shape, "uint8", compress="png"))
    assert_same_rows(ds.augment_images("x", (20, 20), crop="center", flip=1)["x", :], [x[:, 24:4:-1] for x in ds["x"]])


def test_image_mask_and_box_show_the_same_rectangle():
    view, seen = scenes().augment_images("image", (40, 56), masks="mask", boxes="boxes"), 0
    for row in rows_in(view.loader(5, epochs=3)):
        ((left, top, right, bottom),), (y, x) = row["boxes"], np.indices((40, 56)) + 0.5

        def within(margin):
            return (left - margin < x) & (x < right + margin) & (top - margin < y) & (y < bottom + margin)  # noqa: B023

        assert set(np.unique(row["mask"])) <= {0, 7}
        for marked, margin in (row["mask"] == 7, 1e-3), (row["image"][..., 0] > 105, 0.75):
            assert marked[within(-margin)].all()
            assert not marked[~within(margin)].any()
        seen += 0 < row["mask"].mean() < 7
    assert seen > 20


@pytest.mark.parametrize("form", ["png", "palette", "uint8", "int64", "bool", "float64", "fixed"])
def test_masks_are_pillows_nearest_pixels_however_they_are_stored(form):
    rng, classes = np.random.default_rng(0), ["a", "b", "c", "d"]
    masks = [rng.integers(0, 4, (41, 53), np.uint8) for _ in range(8)]
    given, field = masks, cs.Field((None, None), "uint8", compress="png", classes=classes)
    if form == "palette":
        given = [Image.fromarray(mask) for mask in masks]
        for mask in given:
            mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 224, 224, 192])
        given = [encoded(mask, "PNG") for mask in given]
    elif form != "png":
        field = cs.Field((41, 53), "int16", classes=classes) if form == "fixed" else cs.Field((None, None), form)
        given = [mask.astype(field.dtype) for mask in masks]
    ds = stored({"image": [picture(41, 53)] * 8, "mask": given}, mask=field)
    view = ds.augment_images("image", (64, 64), masks=["mask"])  # no centre of 64 pixels falls on an edge of fewer
    assert view.fields["mask"] == cs.Field((64, 64), field.dtype, classes=field.classes)
    for found, mask, draw in zip(view["mask", :], masks, drawn([(41, 53)] * 8), strict=True):
        assert_same(found, in_pillow(mask, *draw, 64, Image.Resampling.NEAREST).astype(field.dtype))


corners = st.lists(st.integers(-20, 80), min_size=4, max_size=4).map(
    lambda n: [*np.sort(np.reshape(n, (2, 2)), 0).flat]
)


@settings(max_examples=20)
@given(st.lists(st.lists(corners, max_size=4), min_size=1, max_size=6), st.sampled_from(["int16", "float64"]))
def test_boxes_are_moved_flipped_and_clipped_and_none_is_dropped(rows, dtype):
    rows = [np.array(row, dtype).reshape(-1, 4) for row in rows]
    ds = stored({"image": np.zeros((len(rows), 50, 60), np.uint8), "boxes": rows}, boxes=cs.Field((None, 4), dtype))
    found = ds.augment_images("image", (30, 30), boxes="boxes")["boxes", :]
    assert found.dtype == (np.float32 if dtype == "int16" else np.float64)
    for moved, row, ((left, top, right, bottom), flipped) in zip(
        found, rows, drawn([(50, 60)] * len(rows)), strict=True
    ):
        x = np.interp(row[:, ::2], (left, right), (30, 0) if flipped else (0, 30))
        np.testing.assert_allclose(moved[:, ::2], np.sort(x), atol=1e-5)
        np.testing.assert_allclose(moved[:, 1::2], np.interp(row[:, 1::2], (top, bottom), (0, 30)), atol=1e-5)


def test_boxes_may_be_one_or_a_fixed_number_a_row_and_can_be_padded():
    box, outside = [10, 0, 20, 5], [0, 0, 4, 9]
    columns = {"one": [box] * 2, "two": [[box, outside]] * 2, "any": [[box, outside], []]}
    ds = stored({"image": np.zeros((2, 20, 30), np.uint8), **columns}, any=BOXES)
    (batch,) = ds.augment_images("image", (40, 40), crop="center", flip=1, boxes=list(columns)).loader(2, pad=-1)
    moved = [[10, 0, 30, 10], [40, 0, 40, 18]]
    assert [batch[name].tolist() for name in columns] == [[moved[0]] * 2, [moved] * 2, [moved, [[-1] * 4] * 2]]


def factors(count, strengths):
    """Each row's three factors, read from floats, which are not clipped."""
    pixels = np.tile(np.array([[[1, 0, 0], [1, 0, 0]], [[3, 0, 0], [3, 0, 0]]], np.float32), (count, 1, 1, 1))
    probe = stored({"x": pixels}, "memory://probe")
    each = [probe.augment_images("x", (2, 2), crop=None, jitter=one)["x", :] for one in np.diag(strengths)]
    return np.stack([one[:, 0, 0, 0] - one[:, 0, 0, 1] for one in each], axis=1).astype(float)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
def test_jitter_is_pillows_brightness_contrast_and_colour(mode):
    originals, strengths = [Image.fromarray(picture(16, 16, n)).convert(mode) for n in range(20)], (0.5, 0.6, 1.5)
    for image in originals if "A" in mode else ():
        image.putalpha(Image.fromarray(picture(16, 16)[..., 0]))
    ds = stored({"x": np.stack(originals)})
    found = ds.augment_images("x", (16, 16), crop=None, flip=0, jitter=strengths)["x", :]
    for image, expected, (brightness, contrast, colour) in zip(found, originals, factors(20, strengths), strict=True):
        expected = ImageEnhance.Contrast(ImageEnhance.Brightness(expected).enhance(brightness)).enhance(contrast)
        expected = np.array(ImageEnhance.Color(expected).enhance(colour))
        assert np.abs(image.astype(int) - expected).max() <= 7  # Pillow rounds down at each step
        assert difference(image, expected) < 2.5
        assert "A" not in mode or (image[..., -1] == expected[..., -1]).all()


def test_jitter_of_16_bits_is_clipped_at_their_range():
    pixels = np.tile(np.array([[300, 60_000]], np.uint16), (20, 1, 1))
    found = stored({"x": pixels}).augment_images("x", (1, 2), crop=None, flip=0, jitter=(0.5, 0, 0))["x", :]
    expected = (pixels * factors(20, (0.5, 0, 0))[:, :1, None]).clip(0, 65_535)
    assert found.max() == 65_535
    np.testing.assert_allclose(found, expected, atol=0.51)


def test_draws_span_their_ranges_and_are_unrelated():
    boxes, flips = map(np.array, zip(*drawn([(40, 40)] * 400), strict=True))
    areas, jitters = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / 1600, factors(400, (0.2, 0.5, 2))
    assert 0.07 < areas.min() < 0.11 < 0.85 < areas.max() <= 1
    assert 0.42 < flips.mean() < 0.58
    np.testing.assert_allclose([jitters.min(axis=0), jitters.max(axis=0)], [[0.8, 0.5, 0], [1.2, 1.5, 3]], atol=0.05)
    assert np.abs(np.corrcoef([areas, flips, *jitters.T]) - np.eye(5)).max() < 0.2
    pair = stored({"x": np.tile(np.array([[0, 1]], np.uint8), (400, 1, 1))})
    assert 0.05 < pair.augment_images("x", (1, 2), crop=None, flip=0.1)["x", :, 0, 0].mean() < 0.15


def test_rows_depend_on_the_seed_and_the_epoch_and_on_nothing_else():
    view = scenes().augment_images("image", (24, 24), **ALL)

    def by_id(*loaders):
        return sorted((row for loader in loaders for row in rows_in(loader)), key=lambda row: row["id"])

    options = {"seed": 3, "epoch": 2}
    first = by_id(view.loader(12, threads=1, **options))
    assert_same_rows(by_id(view.loader(5, threads=3, shuffle=True, buffer="16KiB", **options)), first)
    assert_same_rows(by_id(*(view.loader(2, rank=n, world_size=3, **options) for n in range(3))), first)
    assert_same_rows(by_id(pickle.loads(pickle.dumps(view)).loader(1, **options)), first)
    for name in ("image", "mask", "boxes"):
        assert_same_rows(
            [row[name] for row in by_id(view.select(name, "id").loader(4, **options))], [r[name] for r in first]
        )
    for other in ({"seed": 4}, {"epoch": 3}):
        pairs = zip(by_id(view.loader(12, **options | other)), first, strict=True)
        assert sum((one["image"] != row["image"]).any() for one, row in pairs) >= 10  # some crops are all black


def test_a_resumed_loader_and_a_saved_copy_give_the_same_rows(tmp_path):
    view = scenes().augment_images("image", (24, 24), **ALL)
    whole, resumed = (view.loader(4, shuffle=True, epochs=2) for _ in range(2))
    batches, states = zip(*((batch, whole.state_dict()) for batch in whole), strict=True)
    resumed.load_state_dict(states[3])
    assert_same_rows(rows_in(resumed), rows_in(batches[4:]))
    assert_same_rows(view.save(tmp_path / "saved"), view)


def test_the_draws_are_frozen():
    assert list(drawn([(30, 40)] * 3)) == [((3, 4, 28, 24), True), ((4, 13, 21, 27), False), ((13, 4, 39, 28), False)]


def test_resize_images_gives_what_release_0_1_gave():
    rng, digest = np.random.default_rng(0), hashlib.sha256()
    ds = stored(
        {"x": [np.indices(shape).transpose(1, 2, 0).astype(np.float32) for shape in rng.integers(1, 90, (30, 2))]}
    )
    for crop in (None, "center", "random_resized"):
        places = (
            ds.resize_images("x", (8, 16), crop=crop)["x", :] + 0.2371
        )  # off the halves, where rounding could differ
        digest.update(places.round().astype(np.uint8).tobytes())
    assert digest.hexdigest()[:16] == "65aa9ef65281bd36"


def test_nulls_stay_null_and_leave_the_other_components_alone():
    fields = {"image": PHOTO, "mask": cs.Field((None, None), "uint8", compress="png"), "boxes": BOXES}
    row = {"image": encoded(picture(20, 30)), "mask": picture(20, 30)[..., 0], "boxes": np.array([[5, 5, 25, 15]])}
    full = stored({name: [value] * 4 for name, value in row.items()}, "memory://full", **fields)
    columns = {name: [None if n == at else row[name] for n in range(4)] for at, name in enumerate(row)}
    holed = stored(columns, **{name: field.replace(nullable=True) for name, field in fields.items()})
    expected, view = list(full.augment_images("image", (8, 8), **ALL)), holed.augment_images("image", (8, 8), **ALL)
    expected[0]["boxes"] = view[0]["boxes"]  # with no image, there is nothing for it to be inside
    assert np.prod(expected[0]["boxes"][0, 2:] - expected[0]["boxes"][0, :2]) == 0
    (batch,) = view.loader(4)
    for at, name in enumerate(row):
        assert batch[f"{name}_valid"].tolist() == [n != at for n in range(4)]
        assert view[at][name] is None
        assert_same_rows(
            [view[n][name] for n in range(4) if n != at], [r[name] for r in expected if r is not expected[at]]
        )


def test_null_pixels_of_a_mask_and_null_boxes_move_with_the_rest():
    depth = np.ma.masked_less(np.random.default_rng(0).random((3, 4, 6)), 0.3)
    boxes = np.ma.masked_greater([[[1, 0, 2, 2], [99, 98, 97, 96]]] * 3, 50)
    fields = {
        "depth": cs.Field((4, 6), "float64", nullable=True, null_axes=2),
        "boxes": cs.Field((2, 4), "int64", nullable=True, null_axes=1),
    }
    ds = stored({"image": np.zeros((3, 4, 6), np.uint8), "depth": depth, "boxes": boxes}, **fields)
    batch = ds.augment_images("image", (4, 4), crop="center", flip=1, masks="depth", boxes="boxes")[:]
    assert batch["depth"].tolist() == depth[:, :, 4:0:-1].tolist()
    assert batch["boxes"].tolist() == [[[3, 0, 4, 2], [None] * 4]] * 3


def test_unwritten_rows_are_black_and_no_rows_are_an_empty_batch(tmp_path):
    ds = cs.create(tmp_path, {"image": PHOTO, "mask": cs.Field((None, None), "uint8"), "boxes": BOXES}, rows=2)
    view = ds.augment_images("image", (4, 4), **ALL)
    blank = {"image": np.zeros((4, 4, 3), "u1"), "mask": np.zeros((4, 4), "u1"), "boxes": np.zeros((0, 4), "f4")}
    assert_same(view[1], blank)
    assert [len(column) for column in view[:0].values()] == [0, 0, 0]


def test_it_reads_through_other_views():
    ds = scenes(4)
    expected = list(ds.augment_images("image", (200, 200), **ALL))
    for under in (cs.concat([ds.take([0, 1]), ds.take([2, 3])]), ds.map(lambda row: row)):
        assert_same_rows(under.augment_images("image", (200, 200), **ALL), expected)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"name": "id"}, ValueError, "Cannot resize 'id'"),
        ({"size": 8}, ValueError, "height, width"),
        ({"crop": "random"}, ValueError, "'random_resized'"),
        *[({"flip": flip}, ValueError, "chance") for flip in (True, 2, -0.1, "0.5", float("nan"))],
        *[({"jitter": one}, ValueError, "brightness, contrast") for one in (0.4, (0.4,) * 4, (0, 0, -1), "abc")],
        ({"masks": "other"}, KeyError, "no component 'other'"),
        ({"masks": None}, TypeError, "list of names"),
        ({"masks": "id"}, ValueError, "'id' cannot be a mask"),
        ({"masks": "small"}, ValueError, r"\(3, 3\), but 'image' has \(6, 8\)"),
        ({"masks": "image"}, ValueError, "each component once"),
        ({"boxes": ["boxes", "boxes"]}, ValueError, "each component once"),
        ({"boxes": "small"}, ValueError, "'small' cannot be boxes"),
    ],
)
def test_bad_arguments_fail_at_once(options, error, words):
    ds = stored({"image": [picture(6, 8)], "small": np.zeros((1, 3, 3)), "boxes": np.zeros((1, 1, 4)), "id": [0]})
    with pytest.raises(error, match=words):
        ds.augment_images(**{"name": "image", "size": (4, 4)} | options)


def test_a_mask_of_another_size_and_a_reversed_box_name_their_row():
    ds = scenes(3)
    ds["mask", 1], ds["boxes", 2] = np.zeros((5, 6), np.uint8), [[0, 0, 1, 1], [50, 60, 20, 30]]
    with pytest.raises(ValueError, match=r"Row 1 of 'mask' has the height and width \(5, 6\)"):
        list(ds.augment_images("image", (8, 8), masks="mask").loader(3))
    with pytest.raises(ValueError, match=r"Row 2 of 'boxes' has the box \[50.0, 60.0, 20.0, 30.0\].*width, height"):
        list(ds.augment_images("image", (8, 8), boxes="boxes").loader(3))


def test_a_file_that_is_damaged_inside_is_named_and_nothing_is_printed(capfd):
    png, jpeg = encoded(picture(64, 16), "PNG"), encoded(picture(64, 16))
    scan = jpeg.index(b"\xff\xda")
    for damaged in (png[:100] + bytes(200) + png[300:], jpeg[: scan + 6] + b"\x33" + jpeg[scan + 7 :]):
        view = stored({"image": [png, damaged]}, image=PHOTO).augment_images("image", (16, 16), crop="center")
        with pytest.raises(cs.CorruptionError, match="Row 1 of 'image' cannot be decoded"):
            list(view.loader(2))
    assert capfd.readouterr() == ("", "")


def test_stray_bytes_in_a_jpeg_are_forgiven_as_in_pillow():
    data = encoded(picture(24, 24))[:-2] + b"stray bytes" * 9 + b"\xff\xd9"
    view = stored({"image": [data]}, image=PHOTO).augment_images("image", (24, 24), crop=None, flip=0)
    assert_same(view["image", 0], by_pillow(data))
