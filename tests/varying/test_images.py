"""Image components and resize_images, against Pillow."""

import io
import struct
import threading
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from PIL import Image, ImageOps

import chunkstore as cs
from chunkstore.kinds.media import images
from tests.varying.common import assert_same, assert_same_rows, by_pillow, difference, encoded, picture

PHOTO = cs.Field((None, None, 3), "uint8", compress="jpeg")


def photos(url, files, field=PHOTO):
    return cs.from_arrays(url, {"image": files}, fields={"image": field}, overwrite=True)


def upright(path):
    with Image.open(path) as image:
        if image.mode == "I;16":
            return np.repeat((np.array(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
        return np.array(ImageOps.exif_transpose(image).convert("RGBA").convert("RGB"))


@pytest.mark.parametrize("folder", ["grocery", "exif", "modes", "pngsuite"])
def test_real_files_are_kept_untouched_and_read_upright_as_rgb(tmp_path, shared_data, folder):
    paths = sorted(path for path in (shared_data / "images" / folder).rglob("*") if path.is_file())
    files = [path.read_bytes() for path in paths]
    ds = photos(tmp_path, files)
    assert list(ds["image"].encoded[:]) == files
    small = np.concatenate([batch["image"] for batch in ds.resize_images("image", (224, 224)).loader(16)])
    for path, image, resized in zip(paths, ds["image"], small, strict=True):
        expected = upright(path)
        assert difference(image[::5, ::5], expected[::5, ::5]) < 0.5, path.name
        assert (
            difference(resized, np.array(Image.fromarray(expected).resize((224, 224), Image.Resampling.BILINEAR))) < 5
        )


@settings(max_examples=30)
@given(hnp.arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3, 4]))), st.booleans())
def test_png_gives_back_every_pixel(image, fixed):
    image = image[..., 0] if fixed and image.shape[2] == 1 else image
    field = cs.Field(image.shape if fixed else (None, None, None), "uint8", compress="png")
    ds = photos("memory://png", [image, image[::-1]], field)
    assert_same_rows(ds["image", :], [image, image[::-1]])
    assert_same(ds["image", 1, -1], image[0])


@pytest.mark.parametrize("orientation", range(10))
def test_a_turned_jpeg_is_measured_upright_without_being_decoded(monkeypatch, orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)).save(file, "JPEG", exif=exif)
    expected, data = upright(file), file.getvalue()
    with monkeypatch.context() as patch:
        patch.delattr(images, "decode")
        ds = photos("memory://turned", [data], cs.Field(expected.shape, "uint8", compress="jpeg"))
    assert difference(ds["image", 0], expected) < 0.5
    with pytest.raises(ValueError, match="cut short"):
        photos("memory://turned", [data[:-100]])


def test_compresslevel_is_the_quality_of_a_jpeg(tmp_path):
    image, errors = picture(40, 56), []
    for level in (0.1, 0.5, 1):
        ds = cs.from_arrays(tmp_path / str(level), {"image": image[None]}, compress="jpeg", compresslevel=level)
        assert difference(ds["image", 0], by_pillow(ds["image"].encoded[0])) < 0.5
        errors.append(difference(ds["image", 0], image))
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 1


@pytest.mark.parametrize("mode", ["L", "P", "CMYK", "RGBA", "1"])
def test_a_pillow_image_of_any_mode_can_be_appended(tmp_path, mode):
    image = Image.fromarray(picture(6, 8)).convert(mode)
    ds = cs.create(tmp_path, {"image": PHOTO.replace(compress="png"), "raw": cs.Field((6, 8, 3), "uint8")})
    ds.append({"image": image, "raw": image})
    assert_same(ds[0], dict.fromkeys(ds.keys(), np.array(image.convert("RGB"))))


def claiming(height, width, format):
    """A small file whose header gives another size."""
    data = bytearray(encoded(picture(8, 8), format))
    if format == "JPEG":
        at = data.index(b"\xff\xc0") + 5
        data[at : at + 4] = struct.pack(">HH", height, width)
    else:
        data[16:24] = struct.pack(">II", width, height)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not an image"),
        (b"<html>Not found</html>", "not an image"),
        (b"\xff\xd8\xff\xd9", "not an image"),
        (encoded(picture(64, 64))[:-100], "cut short"),
        (encoded(picture(64, 64), "PNG")[:-100], "cut short"),
        *[(claiming(n, n, kind), "80,000,000 pixels") for n in (9000, 10_000, 60_000) for kind in ("JPEG", "PNG")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bytes_that_are_no_image_or_too_large_are_refused_by_row(tmp_path, data, words):
    with pytest.raises(ValueError, match=f"row 20 of 'image'.*{words}"):
        photos(tmp_path / "ds", [encoded(picture(8, 8))] * 20 + [data])
    assert not (tmp_path / "ds").exists()


def test_an_array_past_the_pixel_limit_and_a_file_of_the_wrong_size_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"row 0 of 'image'.*80,000,000 pixels"):
        photos(tmp_path, [np.broadcast_to(np.uint8(0), (9000, 9000, 3))])
    with pytest.raises(ValueError, match=r"Row 0 of 'image' has shape \(8, 9, 3\)"):
        photos(tmp_path, [encoded(picture(8, 9))], PHOTO.replace(shape=(8, 8, 3)))


def test_a_file_that_is_damaged_inside_is_named_when_it_is_decoded(tmp_path):
    good = encoded(picture(64, 64), "PNG")
    ds = photos(tmp_path, [good, good[:100] + bytes(200) + good[300:]])
    for rows in (ds, ds.resize_images("image", (8, 8))):
        with pytest.raises(cs.CorruptionError, match="Row 1 of 'image' cannot be decoded"):
            list(rows.loader(2))


def test_decoding_happens_once_and_in_the_loaders_threads(tmp_path, monkeypatch):
    ds, threads, decode = photos(tmp_path, [encoded(picture(16, 16))] * 6), [], images.decode
    monkeypatch.setattr(images, "decode", lambda *given: threads.append(threading.current_thread()) or decode(*given))
    list(ds.resize_images("image", (8, 8)).loader(2))
    assert len(threads) == 6
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("compress", [None, "jpeg", "png"])
@pytest.mark.parametrize("crop", [None, "center"])
def test_resizing_is_close_to_pillows(tmp_path, compress, crop):
    originals = [
        picture(*shape, seed) for seed, shape in enumerate([(30, 40), (401, 203), (9, 16), (500, 700), (1, 1)])
    ]
    level = 0.95 if compress else None
    ds = cs.from_arrays(tmp_path, {"image": originals, "label": range(5)}, compress=compress, compresslevel=level)
    view = ds.resize_images("image", (30, 40), crop=crop)
    assert view.shapes == {"image": (5, 30, 40, 3), "label": (5,)}
    for row, original in zip(view, map(Image.fromarray, originals), strict=True):
        expected = ImageOps.fit(original, (40, 30)) if crop else original.resize((40, 30))
        assert difference(row["image"], np.array(expected)) < 4


def test_fine_detail_does_not_alias_when_one_side_shrinks_far(tmp_path):
    stripes = np.tile(np.array([0, 0, 255, 0, 0], np.uint8), (1, 8, 8))  # which plain sampling would turn white
    resized = cs.from_arrays(tmp_path, {"x": stripes}).resize_images("x", (8, 8))["x", 0]
    assert difference(resized, np.full((8, 8), 255 // 5)) < 15


def test_random_crops_span_the_stated_areas_and_follow_the_seed_and_the_epoch(tmp_path):
    places = np.stack(np.meshgrid(np.arange(100), np.arange(100), indexing="ij"), axis=-1).astype(np.float32)
    view = (
        cs.from_arrays(tmp_path, {"x": places[None]})
        .take([0] * 200)
        .resize_images("x", (100, 100), crop="random_resized")
    )

    def sides(size=50, **options):
        return np.concatenate([np.ptp(batch["x"], axis=(1, 2)) + 1 for batch in view.loader(size, **options)])

    first = sides()
    areas, ratios = first.prod(axis=1) / 100**2, first[:, 0] / first[:, 1]
    assert 0.075 < areas.min() < 0.12 < 0.85 < areas.max() <= 1
    assert 0.72 < ratios.min() < 0.8 < 1.25 < ratios.max() < 1.39
    assert_same(sides(7, threads=3), first)
    assert (sides(epoch=1) != first).mean() > 0.9
    assert (sides(seed=1) != first).mean() > 0.9


def test_unwritten_images_resize_to_black(tmp_path):
    view = cs.create(tmp_path, {"image": PHOTO}, rows=2).resize_images("image", (4, 4))
    assert_same(view["image", :], np.zeros((2, 4, 4, 3), np.uint8))


@pytest.mark.parametrize(
    ("name", "size", "crop", "error", "words"),
    [
        ("other", (4, 4), None, KeyError, "no component"),
        ("label", (4, 4), None, ValueError, "Cannot resize 'label'"),
        ("image", 4, None, ValueError, "height, width"),
        ("image", (0, 4), None, ValueError, "at least 1"),
        ("image", (4, 4), "centre", ValueError, "'center'"),
    ],
)
def test_bad_arguments_to_resize_images_fail_at_once(tmp_path, name, size, crop, error, words):
    with pytest.raises(error, match=words):
        cs.from_arrays(tmp_path, {"image": [picture(4, 4)], "label": [1]}).resize_images(name, size, crop=crop)


def test_copying_an_image_component_never_encodes_it_again(tmp_path):
    files = [encoded(picture(20, 20 + n, n), quality=97) for n in range(3)]
    ds = photos(tmp_path / "ds", files)
    ds.add("again", ds["image"])
    copies = [cs.from_rows(tmp_path / "rows", ds), cs.from_arrays(tmp_path / "arrays", {"image": ds["image"]})]
    for array in (ds["again"], *(copy["image"] for copy in copies)):
        assert list(array.encoded[:]) == files
