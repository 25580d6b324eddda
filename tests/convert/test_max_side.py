import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import chunkstore as cs
from chunkstore import Field
from tests.convert.media import photo, plain, saved_as, turned

CLASSES = np.random.default_rng(0).choice(np.array([0, 3, 200], np.uint8), (60, 90))
NEAREST = CLASSES[1::3, 1::3]


def assert_like_pillows(pixels, original):
    expected = np.asarray(Image.fromarray(original).resize(pixels.shape[1::-1], Image.Resampling.BOX))
    assert np.abs(pixels.astype(int) - expected).mean() < 2


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF"])
def test_a_large_image_keeps_its_proportions_and_a_small_one_its_bytes(saved, tmp_path, convert, format):
    small = saved_as(photo(50, 20), format)
    for name, data in (("a", saved_as(photo(150, 301), format)), ("b", small), ("c", saved_as(photo(400, 2), format))):
        saved(f"in/{name}.{format}", data)
    result = convert(tmp_path / "in", max_side=50)
    images = result.dataset["image"]
    assert ([row.shape for row in images[:]], result.warnings) == ([(25, 50, 3), (50, 20, 3), (50, 1, 3)], [])
    assert_like_pillows(images[0], photo(150, 301))
    assert images.encoded[1] == small
    assert images.encoded[0].startswith(b"\x89PNG" if format == "PNG" else b"\xff\xd8")


def test_fine_detail_is_averaged(saved, convert):
    stripes = np.tile(np.array([0, 255], np.uint8), (60, 45))
    assert np.abs(np.array(convert(saved("a.jpg", saved_as(stripes, "JPEG")), max_side=45)["image"]) - 127).max() < 9


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_turned_image_is_shrunk_upright(saved, convert, format):
    data = turned(photo(80, 160), 6, format)
    pixels = convert(saved(f"a.{format}", data), max_side=80).dataset["image", 0]
    assert pixels.shape == (80, 40, 3)
    assert_like_pillows(pixels, np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))))


def test_masks_are_never_blended(saved, convert):
    colours = np.random.default_rng(1).integers(0, 256, (256, 3), np.uint8)
    indexed = Image.fromarray(CLASSES, "P")
    indexed.putpalette(colours.tobytes())
    grey, palette = saved("grey.png", saved_as(CLASSES)), saved("palette.png", saved_as(indexed))
    numbered = Field((None, None), "uint8", compress="png", classes=list(map(str, range(201))))
    for source, how, expected in [
        (grey, {}, np.dstack([NEAREST] * 3)),
        (grey, {"exact": True}, NEAREST),
        (grey, {"fields": {"image": Field((20, 30), "int64")}}, NEAREST),
        (palette, {}, colours[NEAREST]),
        (palette, {"exact": True}, NEAREST),
        (palette, {"fields": {"image": numbered}}, NEAREST),
        (saved("colours.bmp", saved_as(colours[CLASSES], "BMP")), {}, colours[NEAREST]),
        (saved("deep.png", saved_as(CLASSES * np.uint16(300))), {"exact": True}, NEAREST * np.uint16(300)),
    ]:
        np.testing.assert_array_equal(convert(source, max_side=30, **how).dataset["image", 0], expected)
    for source in (palette, saved("deep.png", saved_as(CLASSES.astype(np.uint16)))):
        stored = convert(source, max_side=30).dataset["image"].encoded[0]
        np.testing.assert_array_equal(Image.open(io.BytesIO(stored)), NEAREST)


def test_transparency_bands_and_pages_are_kept(saved, convert):
    pixels = np.dstack([photo(60, 90), np.full((60, 90), 128, np.uint8)])
    small = convert(saved("a.png", saved_as(pixels)), exact=True, max_side=30).dataset["image", 0]
    assert_like_pillows(small, pixels)
    bands = np.random.default_rng(0).integers(0, 2**20, (60, 90, 6), np.int32)
    tifffile.imwrite(file := saved("bands.tif", b""), bands, photometric="minisblack", planarconfig="contig")
    small = convert(file, exact=True, max_side=30).dataset["image", 0]
    np.testing.assert_allclose(small, bands.reshape(20, 3, 30, 3, 6).mean((1, 3)), atol=1)
    tifffile.imwrite(file := saved("pages.tif", b""), np.stack([CLASSES, CLASSES + 1]), photometric="minisblack")
    expected = [NEAREST.tolist(), (NEAREST + 1).tolist()]
    assert convert(file, format="images", exact=True, max_side=30)["image"] == expected
    assert convert(file, format="images", fields={"image": Field((None, 20, 30), "uint8")}, max_side=30)["image"] == [
        expected
    ]


def test_a_column_of_image_files_is_shrunk_once_it_has_a_field(parquet, convert):
    file = parquet({"photo": [saved_as(photo(60, 90), "JPEG"), None, plain(5)], "bbox": [1, 2, 3]})
    with pytest.raises(ValueError, match=r"max_side shrinks images.*'photo'.*Field"):
        convert(file, max_side=30)
    for codec in ("jpeg", "lz4"):
        field = Field((None, None, 3), "uint8", compress=codec, nullable=True)
        result = convert(file, fields={"photo": field}, max_side=30)
        assert [row if row is None else row.shape for row in result.dataset["photo"][:]] == [
            (20, 30, 3),
            None,
            (8, 12, 3),
        ]
        assert result.warned("max_side", "'bbox'")


def test_a_dataset_of_one_size_gets_a_smaller_one(tmp_path, convert):
    dataset = cs.create(tmp_path / "full", {"image": Field((60, 90, 3), "uint8", compress="png")}, rows=2)
    dataset["image", 0] = photo(60, 90)
    small = convert(tmp_path / "full", max_side=30).dataset
    assert small.fields["image"].shape == (20, 30, 3)
    assert_like_pillows(small["image", 0], photo(60, 90))
    assert not small["image", 1].any()


def test_a_chosen_quality_is_heeded_and_a_bad_side_is_refused(saved, convert):
    file = saved("a.jpg", saved_as(photo(200, 300), "JPEG"))
    usual, low = (convert(file, max_side=150, **how) for how in ({}, {"compress": "jpeg", "compresslevel": 0.2}))
    assert len(low.dataset["image"].encoded[0]) < len(usual.dataset["image"].encoded[0]) / 2
    for side, error in ((0, ValueError), (1.5, TypeError), (True, TypeError)):
        with pytest.raises(error, match="max_side"):
            convert(file, max_side=side)
