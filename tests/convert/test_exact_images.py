"""Image files that hold more than 8-bit pixels: kept with exact=True or a Field that fits, and otherwise named."""

import io
import struct
import zlib

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

import chunkstore as cs
from chunkstore.errors import ChunkstoreWarning
from tests.convert.capped import convert_capped

DEEP = np.array([[3, 200, 4000], [0, 63, 65535]], np.uint16)
COLOUR = np.stack([DEEP, DEEP // 2, DEEP // 3], axis=-1)
CLASSES = np.array([[0, 1, 2], [2, 2, 0]], np.uint8)
PAGES = np.arange(3 * 4 * 5, dtype=np.uint8).reshape(3, 4, 5)
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def by_pillow(image, format="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **options)
    return file.getvalue()


def by_opencv(image, ending):
    """Its TIFFs are compressed with LZW."""
    return cv2.imencode(ending, image if image.ndim == 2 else image[..., [2, 1, 0, 3][: image.shape[2]]])[1].tobytes()


def by_tifffile(image, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, image, **{"photometric": "minisblack"} | options)
    return file.getvalue()


def with_palette(numbers=CLASSES, colours=(0, 0, 0, 128, 0, 0, 0, 128, 0)):
    image = Image.fromarray(numbers)
    image.putpalette(colours)
    return image


def many_pages(format, pages=PAGES):
    first, *rest = map(Image.fromarray, pages)
    return by_pillow(first, format, save_all=True, append_images=rest, lossless=True)


def bands(count, dtype):
    return np.arange(6 * count).reshape(2, 3, count).astype(dtype)


NUMBERS = {
    "grey.png": (DEEP, by_pillow(DEEP)),
    "colour.png": (COLOUR, by_opencv(COLOUR, ".png")),
    "alpha.png": (np.dstack([COLOUR, DEEP]), by_opencv(np.dstack([COLOUR, DEEP]), ".png")),
    "12-bit.pgm": (DEEP % 4096, b"P5\n# scan\n3 2\n4095\n" + (DEEP % 4096).astype(">u2").tobytes()),
    "colour.ppm": (COLOUR, by_opencv(COLOUR, ".ppm")),
    "big-endian.tif": (DEEP, by_tifffile(DEEP, byteorder=">")),
    "lzw.tif": (DEEP, by_pillow(DEEP, "TIFF", compression="tiff_lzw")),
    "lzw-colour.tif": (COLOUR, by_opencv(COLOUR, ".tif")),
    "planes.tif": (COLOUR, by_tifffile(np.moveaxis(COLOUR, 2, 0), photometric="rgb", planarconfig="separate")),
    "infrared.tif": (bands(4, "u1"), by_tifffile(bands(4, "u1"), photometric="rgb", extrasamples=[0])),
    "13-bands.tif": (bands(13, "u2"), by_tifffile(bands(13, "u2"), planarconfig="contig", compression="zlib")),
    **{
        f"{dtype}.tif": (values.astype(dtype), by_tifffile(values.astype(dtype)))
        for dtype, values in {
            "int8": CLASSES - 1.0,
            "int16": CLASSES - 1000.0,
            "uint32": CLASSES * 2e9,
            "float32": CLASSES / 7,
            "float64": CLASSES / 7,
        }.items()
    },
}


@pytest.mark.parametrize("name", NUMBERS)
def test_samples_of_any_type_are_kept_or_named(name, saved, tmp_path, convert):
    values, data = NUMBERS[name]
    saved(f"in/{name}", data)
    field = cs.Field((None, None, *values.shape[2:]), values.dtype)
    for options in ({"exact": True}, {"fields": {"image": field}}, {"exact": True, "skip_damaged": True}):
        if name != "infrared.tif" or "exact" in options:
            result = convert(tmp_path / "in", **options)
            np.testing.assert_array_equal(result.dataset["image", 0], values, strict=True)
            assert result.warnings == []
    written = cs.from_arrays(cs.MemoryStorage(), {"x": [data]}, fields={"x": field.replace(dtype="f8")})
    np.testing.assert_array_equal(written["x", 0], values)
    try:
        assert convert(tmp_path / "in").warned(name, "exact=True")
    except cs.FormatError as error:  # it makes no 8-bit picture at all
        assert name in ("13-bands.tif", "float64.tif")
        assert "exact=True" in str(error)


def test_real_16_bit_pngs_hold_the_numbers_in_their_data(shared_data, convert):
    """The low bytes too, which are checked against the unfiltered first pixel."""
    for path in sorted((shared_data / "images/pngsuite").glob("basn*16.png")):
        data, image = path.read_bytes(), np.atleast_3d(convert(path, exact=True).dataset["image", 0])
        at = data.index(b"IDAT") + 4
        first = zlib.decompressobj().decompress(data[at:], 9)[1:]
        channels = {0: [0], 2: [0, 1, 2], 4: [0, 0, 0, 1], 6: [0, 1, 2, 3]}[data[25]]
        assert image[0, 0].tolist() == [struct.unpack(">4H", first)[n] for n in channels]
        if image.shape[2] > 1:
            with Image.open(path) as coarse:
                np.testing.assert_array_equal(image >> 8, coarse.convert("RGBA" if image.shape[2] == 4 else "RGB"))


def test_numbers_that_a_field_cannot_hold_are_refused_or_named(saved, convert):
    path, small = saved("a.png", by_pillow(DEEP)), cs.Field((None, None), "uint8", compress="png")
    for field in (small, small.replace(compress=None), cs.Field((2, 3), "int16")):
        with pytest.raises(ValueError, match=r"4000|65535"):
            convert(path, fields={"image": field}, exact=True)
    result = convert(path, fields={"image": small})
    assert result["image"] == [(DEEP >> 8).tolist()]
    assert result.warned("16-bit")
    saved("a.png", by_pillow(DEEP % 64))
    assert convert(path, fields={"image": small}, exact=True)["image"] == [(DEEP % 64).tolist()]


@pytest.mark.parametrize("exact", [False, True])
def test_one_odd_file_among_many_is_not_missed(exact, saved, tmp_path, convert):
    for number in range(80):
        saved(f"{number:02}.png", by_pillow(DEEP if number in (41, 42) else CLASSES))
    result = convert(tmp_path, exact=exact)
    assert (len(result.warnings), result.warned("'41.png'")) == ((0, False) if exact else (1, True))
    assert not exact or result["image"][40:42] == [CLASSES.tolist(), DEEP.tolist()]


def test_exact_keeps_ordinary_files_untouched_with_the_channels_that_they_need(saved, tmp_path, convert):
    files = [by_pillow(CLASSES, "JPEG"), by_pillow(with_palette(), "GIF"), by_pillow(bands(4, "u1"))]
    for count, channels in ((1, ()), (2, (3,)), (3, (4,))):
        saved(f"{count}.jpg", files[count - 1])
        result = convert(tmp_path, exact=True)
        assert (result.dataset.fields["image"].shape[2:], result.warnings) == (channels, [])
        assert list(result.dataset["image"].encoded[:]) == files[:count]
    np.testing.assert_array_equal(result.dataset["image", 2], bands(4, "u1"))
    assert convert(tmp_path).warned("'3.jpg'", "alpha")


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG", "WEBP"])
def test_every_page_is_a_row_with_exact_and_otherwise_named(format, saved, tmp_path, convert):
    saved(f"cat/a.{format}", many_pages(format))
    saved(f"dog/b.{format}", many_pages(format, PAGES[2:]))
    result = convert(tmp_path, exact=True)
    assert (result["page"], result["label"], result.warnings) == ([0, 1, 2, 0], [0, 0, 0, 1], [])
    assert [np.atleast_3d(image)[..., 0].tolist() for image in result.dataset["image"]] == PAGES[[0, 1, 2, 2]].tolist()
    result = convert(tmp_path)
    assert len(result.dataset) == 2
    assert result.warned(f"a.{format}", "pages", "exact=True")
    result = convert(tmp_path, fields={"image": cs.Field((None, 4, 5), "uint8")})
    assert (result["image"][0], len(result["image"][1]), result.warnings) == (PAGES.tolist(), 1, [])


def test_thumbnails_are_no_pages_and_lost_pages_are_an_error(saved, convert):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(DEEP, metadata=None)
        writer.write(DEEP[:1, :1], subfiletype=1, metadata=None)
        writer.write(DEEP.T, metadata=None)
    assert convert(saved("a.tif", file.getvalue()), exact=True)["image"] == [DEEP.tolist(), DEEP.T.tolist()]
    whole = many_pages("TIFF")
    for data in (whole[: len(whole) // 3], by_tifffile(PAGES, imagej=True, truncate=True)):
        assert convert(saved("a.tif", data)).warned("pages")
        with pytest.raises(cs.FormatError, match=r"a\.tif.*cut short"):
            convert(saved("a.tif", data), format="images", exact=True)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP"])
@pytest.mark.parametrize("shape", [(None, None), (2, 3, 1)])
@pytest.mark.parametrize("compress", [None, "png"])
def test_a_palette_gives_class_numbers_where_they_are_asked_for(format, shape, compress, saved, convert):
    data, field = by_pillow(with_palette(), format), cs.Field(shape, "uint8", compress=compress)
    path, named = saved(f"a.{format}", data), field.replace(classes=["sky", "cat", "dog"])
    for result in (convert(path, fields={"image": named}), convert(path, fields={"image": field}, exact=True)):
        assert (np.ravel(result["image"]).tolist(), result.warnings) == (CLASSES.ravel().tolist(), [])
    assert convert(path, fields={"image": field}).warned("palette", "exact=True")
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": [data, with_palette()]}, fields={"x": named})
    assert np.ravel(ds["x"][:].tolist()).tolist() == 2 * CLASSES.ravel().tolist()
    with pytest.warns(ChunkstoreWarning, match="'x' has a palette"):
        ds = cs.from_arrays(cs.MemoryStorage(), {"x": [data]}, fields={"x": field})
    assert ds["x", 0].ravel()[:3].tolist() == [0, 38, 75]


def test_a_grey_palette_is_its_shades_with_no_warning(saved, convert):
    path = saved("a.png", by_pillow(with_palette(colours=[0] * 3 + [9] * 3 + [99] * 3 + [255, 0, 0])))
    result = convert(path, fields={"image": cs.Field((None, None), "uint8")})
    assert (result["image"][0][0], result.warnings) == ([0, 9, 99], [])


def test_a_folder_of_masks_keeps_their_numbers_and_palettes(saved, tmp_path, convert):
    saved("a.png", by_pillow(with_palette(), transparency=0))
    saved("b.png", by_pillow(CLASSES))
    result = convert(tmp_path, exact=True)
    assert result["image"] == [CLASSES.tolist()] * 2
    assert result["palette"] == [[[0, 0, 0, 0], [128, 0, 0, 255], [0, 128, 0, 255]], []]
    assert result.warned("'palette'")


def test_masks_of_few_bits_are_class_numbers_and_colours_are_none():
    ds = cs.create(cs.MemoryStorage(), {"x": cs.Field((None, None), "uint8", compress="png", classes=list("abc"))})
    grey_as_colour = np.dstack([CLASSES] * 3)
    ds.extend({"x": [by_pillow(CLASSES > 0), b"P5 3 2 20\n" + CLASSES.tobytes(), by_pillow(grey_as_colour)]})
    assert ds["x"][:].tolist() == [(CLASSES > 0).tolist(), CLASSES.tolist(), CLASSES.tolist()]
    with pytest.raises(ValueError, match=r"row 3 of 'x'.*no class numbers"):
        ds.append({"x": by_pillow(with_palette().convert("RGB"))})


def test_an_orientation_in_xmp_turns_every_format_with_exact(saved, tmp_path, convert):
    image, info = np.repeat(np.repeat(CLASSES * 100, 8, 0), 8, 1), PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", XMP, zip=True)
    saved("a.jpg", by_pillow(image, "JPEG", xmp=XMP.encode(), quality=100))
    png = saved("b.png", by_pillow(image, pnginfo=info))
    result = convert(tmp_path, exact=True)
    assert (result["image"], result.warnings) == ([np.rot90(image, -1).tolist()] * 2, [])
    result = convert(tmp_path)
    assert [image.shape[:2] for image in result.dataset["image"]] == [(16, 24), (24, 16)]
    assert result.warned("'a.jpg'", "XMP", "exact=True")
    fixed = cs.Field((24, 16), "uint8", compress="png")
    assert convert(png, fields={"image": fixed})["image"] == [np.rot90(image, -1).tolist()]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_images_are_turned_as_others_are(orientation):
    exif, small = Image.Exif(), np.arange(6, dtype=np.uint8).reshape(2, 3)
    exif[0x0112] = orientation
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(by_pillow(small, exif=exif)))))
    files = [
        by_pillow(small.astype(dtype), format, exif=exif, **options)
        for dtype in ("u1", "u2")
        for format, options in (("PNG", {}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"}))
    ]
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": files}, fields={"x": cs.Field((None, None), "uint16")})
    assert ds["x"][:].tolist() == [expected.tolist()] * len(files)


def test_a_16_bit_file_that_would_read_as_black_is_named_when_it_is_written():
    ds = cs.create(cs.MemoryStorage(), {"x": cs.Field((None, None), "uint8", compress="png")})
    with pytest.warns(ChunkstoreWarning, match="'x' has 16-bit"):
        ds.append({"x": by_pillow(DEEP % 64)})
    assert ds.save(cs.MemoryStorage())["x"].encoded[0] == by_pillow(DEEP % 64)


@pytest.mark.parametrize("compress", [None, "png"])
def test_a_column_of_files_is_read_as_a_folder_is(compress, tmp_path, convert):
    def converted(data, field, **options):
        pq.write_table(pa.table({"x": [data]}), tmp_path / "a.parquet")
        return convert(tmp_path / "a.parquet", fields={"x": field}, **options)

    field, mask = cs.Field((None, None), "uint8", compress=compress), by_pillow(with_palette())
    assert converted(by_pillow(DEEP), cs.Field((2, 3), "uint16"))["x"] == [DEEP.tolist()]
    assert converted(mask, field, exact=True)["x"] == [CLASSES.tolist()]
    assert converted(mask, field).warned("'x' has a palette")


def test_a_dataset_of_16_bit_files_converts_unchanged_or_to_their_numbers(saved, tmp_path, convert):
    with pytest.warns(ChunkstoreWarning):
        cs.convert(saved("a.png", by_pillow(DEEP)), tmp_path / "ds")
    copy = convert(tmp_path / "ds", exact=True)
    assert (copy.dataset["image"].encoded[0], copy.warnings) == (by_pillow(DEEP), [])
    assert convert(tmp_path / "ds", fields={"image": cs.Field((None, None), "uint16")})["image"] == [DEEP.tolist()]


def test_the_images_of_a_hugging_face_table_stay_untouched_and_their_loss_is_named(tmp_path, convert):
    data, features = by_pillow(DEEP % 64), '{"info": {"features": {"x": {"_type": "Image"}}}}'
    table = pa.table({"x": [{"bytes": data, "path": "a.png"}, None]}, metadata={"huggingface": features})
    pq.write_table(table, tmp_path / "a.parquet")
    result = convert(tmp_path / "a.parquet", exact=True)
    assert (result.dataset["x"].encoded[0], result.dataset["x", 1]) == (data, None)
    assert result.warned("'x' has 16-bit")
    field = cs.Field((None, None), "uint16", nullable=True)
    assert convert(tmp_path / "a.parquet", exact=True, fields={"x": field})["x"] == [(DEEP % 64).tolist(), None]


def test_pillow_images_keep_their_numbers_or_are_named():
    def stored(picture, *field):
        return cs.from_arrays(cs.MemoryStorage(), {"x": [picture]}, fields={"x": cs.Field(*field)})["x", 0]

    assert stored(Image.fromarray(DEEP), (None, None, 1), "uint16")[..., 0].tolist() == DEEP.tolist()
    for picture in (Image.fromarray(DEEP), Image.fromarray(np.float32(DEEP))):
        with pytest.warns(ChunkstoreWarning, match="'x' has 16-bit"):
            stored(picture, (2, 3, 3), "uint8")
    with pytest.warns(ChunkstoreWarning, match="several pages"):
        stored(Image.open(io.BytesIO(many_pages("TIFF"))), (4, 5), "uint8")
    with pytest.warns(ChunkstoreWarning, match="several pages"):
        cs.from_rows(cs.MemoryStorage(), [{"x": Image.open(io.BytesIO(many_pages("TIFF")))}])
    big_endian = Image.open(io.BytesIO(NUMBERS["big-endian.tif"][1]))
    assert cs.from_rows(cs.MemoryStorage(), [{"x": big_endian}])["x", 0].tolist() == DEEP.tolist()


@pytest.mark.parametrize("folders", [("train", "test"), ("seg_train", "seg_test"), ("val2017",), ("images", "masks")])
def test_folders_that_do_not_look_like_classes_are_named(folders, saved, tmp_path, convert):
    for folder in folders:
        saved(f"{folder}/a.png", by_pillow(CLASSES))
    result = convert(tmp_path)
    assert result.dataset["label"].classes == sorted(folders)
    assert result.warned(repr(folders[0]), "each folder by itself")


def test_a_train_among_vehicles_is_a_class(saved, tmp_path, convert):
    for folder in ("bus", "train"):
        saved(f"{folder}/a.png", by_pillow(CLASSES))
    assert convert(tmp_path).warnings == []


def test_a_format_that_is_not_read_and_an_image_past_the_limit_are_named(saved, convert):
    with pytest.raises(cs.FormatError, match="format HEIC"):
        convert(saved("in/a.jpg", b"\0\0\0\x18ftypheic" + bytes(40)).parent)
    with pytest.raises(cs.FormatError, match="max_row_bytes"):
        convert(saved("b.png", by_pillow(DEEP)), exact=True, max_row_bytes=11)


def test_a_tiff_that_lacks_strips_is_not_filled_with_zeros(saved, convert):
    path = saved("a.tif", by_tifffile(DEEP, compression="zlib", rowsperstrip=1))
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages[0].tags["ImageLength"].overwrite(9)
    with pytest.raises(cs.FormatError, match="too few strips"):
        convert(path, exact=True)


def test_a_claim_of_countless_frames_takes_no_memory(saved):
    data = bytearray(many_pages("PNG"))
    at = data.index(b"acTL")
    data[at + 4 : at + 8] = struct.pack(">I", 2**31 - 1)
    data[at + 12 : at + 16] = struct.pack(">I", zlib.crc32(data[at : at + 12]))
    assert "cut short" in convert_capped(saved("a.png", bytes(data)), imports=["PIL.Image"], exact=True)
