"""TIFF stacks and OME-Zarr, against what tifffile and zarr read."""

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import chunkstore as cs
from tests.sequences.test_patches import numbered

STACK = numbered(5, 20, 30).astype("uint16")
MOVIE = numbered(2, 5, 2, 6, 7).astype("float32")
IMAGEJ = {"axes": "TZCYX", "spacing": 3.5, "unit": "um", "finterval": 0.25}
OME = {"axes": "TZCYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3.5, "TimeIncrement": 0.25}


def write(path, values=STACK, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, values, **{"photometric": "minisblack"} | options)
    return path


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "bigtiff": True},
        {"compression": "zlib", "tile": (16, 16)},
        {"metadata": None},
        {"imagej": True, "truncate": True, "byteorder": ">", "metadata": {"axes": "ZYX"}},
        {"values": numbered(2, 4, 5, 3).astype("uint8"), "photometric": "rgb"},
    ],
)
def test_a_stack_is_what_tifffile_reads(tmp_path, convert, options):
    path = write(tmp_path / "a.tif", **options)
    ds, warnings = convert(tmp_path, exact=True)
    np.testing.assert_array_equal(ds["image", 0], tifffile.imread(path), strict=True)
    assert (ds["image"].attrs["axes"][:3], ds["unit", 0], warnings) == (["z", "y", "x"], "", [])
    assert np.isnan(ds["spacing", 0]).all()


@pytest.mark.parametrize(
    ("options", "unit"),
    [({"imagej": True, "metadata": IMAGEJ, "resolution": (4, 2)}, "um"), ({"ome": True, "metadata": OME}, "µm")],
)
def test_imagej_and_ome_files_keep_their_axes_and_spacing(tmp_path, convert, options, unit):
    path = write(tmp_path / "a.tif", MOVIE, **options)
    row = convert(path, format="tiff").dataset[0]
    np.testing.assert_array_equal(row["image"], tifffile.imread(path), strict=True)
    assert (row["spacing"].tolist(), row["unit"]) == ([3.5, 0.5, 0.25], unit)
    assert (row["time_step"], row["time_unit"]) == (0.25, "s")


def test_planes_that_were_written_one_by_one_are_a_stack_and_ome_series_are_rows(tmp_path, convert):
    with tifffile.TiffWriter(tmp_path / "planes.tif") as writer:
        for plane in STACK:
            writer.write(plane)
    with tifffile.TiffWriter(tmp_path / "wells.ome.tif") as writer:
        for depth in 5, 2:
            writer.write(STACK[:depth], metadata={"axes": "ZYX", "PhysicalSizeZ": depth})
    result = convert(tmp_path, exact=True)
    assert result["case"] == ["planes", "wells#0", "wells#1"]
    assert result["image"] == [STACK.tolist(), STACK.tolist(), STACK[:2].tolist()]
    np.testing.assert_array_equal(result.dataset["spacing", :, 0], [np.nan, 5, 2])


def test_stacks_are_paired_with_exact_and_otherwise_convert_as_before(tmp_path, convert):
    for name, depth in {"a": 5, "b": 2, "c": 1}.items():
        write(tmp_path / f"images/{name}.tif", STACK[:depth].squeeze())
        write(tmp_path / f"masks/{name}.tif", (STACK[:depth] % 3).astype("uint8").squeeze())
    result = convert(tmp_path, exact=True)
    assert result["mask"] == [(STACK[:depth] % 3).tolist() for depth in (5, 2, 1)]
    assert result.warned("c.tif", "length 1")
    before = convert(tmp_path)
    assert before.dataset.shapes["image"] == (6, None, None, 3)
    assert before.warned("TIFF stacks", "exact=True")
    write(tmp_path / "masks/b.tif", STACK)
    with pytest.raises(cs.FormatError, match=r"masks/b\.tif has the shape \(5, 20, 30\)"):
        convert(tmp_path, exact=True)


def test_flat_tiffs_stay_with_the_importer_of_images(tmp_path, convert):
    write(tmp_path / "a.tif", STACK[0])
    result = convert(tmp_path, exact=True)
    assert (result.names, result.warnings) == (["image", "path"], [])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"compression": "zlib"},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True},
    ],
)
@pytest.mark.parametrize("share", [0.3, 0.8])
def test_a_stack_that_is_cut_short_is_named(tmp_path, convert, options, share):
    data = write(tmp_path / "a.tif", **options).read_bytes()
    (tmp_path / "a.tif").write_bytes(data[: int(len(data) * share)])
    with pytest.raises(cs.FormatError, match=r"a\.tif as TIFF.*cut short"):
        convert(tmp_path, format="tiff")


def test_an_ome_tiff_that_is_spread_over_files_is_refused(tmp_path, convert):
    planes = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="5"><UUID FileName="{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in (0, 1)
    )
    sizes = 'DimensionOrder="XYZCT" Type="uint16" SizeX="30" SizeY="20" SizeZ="5" SizeC="2" SizeT="1"'
    for c in 0, 1:
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
        write(tmp_path / f"{c}.ome.tif", description=xml, metadata=None)
    assert tifffile.imread(tmp_path / "0.ome.tif").shape == (2, *STACK.shape)
    for options in {"exact": True}, {"format": "tiff"}:
        with pytest.raises(cs.FormatError, match=r"0\.ome\.tif are spread over several files"):
            convert(tmp_path, **options)


def test_a_compression_that_needs_imagecodecs_says_so(tmp_path, convert):
    first, *others = map(Image.fromarray, STACK)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others, compression="tiff_lzw")
    try:
        found = convert(tmp_path, exact=True)["image"]
    except ImportError as error:
        assert "pip install imagecodecs" in str(error)
    else:
        assert found == [STACK.tolist()]


def described(group, version, attributes):
    group.attrs.update({"ome": {"version": version, **attributes}} if version == "0.5" else attributes)
    return group


def pyramid(group, version, values, axes):
    types = {"t": {"type": "time", "unit": "second"}, "c": {"type": "channel"}}
    datasets = []
    for level in 0, 1:
        step = 2**level
        group.create_array(f"s{level}", data=values[..., ::step, ::step], chunks=(1,) * (values.ndim - 2) + (4, 4))
        lead = len(axes) - 3
        steps = [
            {"type": "scale", "scale": [1] * lead + [2, 0.5 * step, 0.25 * step]},
            {"type": "translation", "translation": [0] * lead + [1, 2, 3]},
        ]
        datasets.append({"path": f"s{level}", "coordinateTransformations": steps})
    named = [{"name": axis} | types.get(axis, {"type": "space", "unit": "micrometer"}) for axis in axes]
    whole = [{"type": "scale", "scale": [10] * len(axes)}]
    described(
        group, version, {"multiscales": [{"axes": named, "datasets": datasets, "coordinateTransformations": whole}]}
    )


def ome_zarr(path, version, values, mask=None):
    group = zarr.open_group(path, zarr_format=3 if version == "0.5" else 2)
    pyramid(group, version, values, "czyx")
    if mask is not None:
        labels = described(group.create_group("labels"), version, {"labels": ["nuclei"]})
        pyramid(labels.create_group("nuclei"), version, mask, "zyx")
    return group


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_images_and_labels_are_what_zarr_reads(tmp_path, convert, version):
    images = [numbered(2, 2, 6, 7).astype(">u2"), numbered(2, 1, 8, 5).astype(">u2")]
    groups = [ome_zarr(tmp_path / f"{n}.ome.zarr", version, one, one[0] % 3) for n, one in enumerate(images)]
    (tmp_path / "notes.txt").write_text("two wells")
    for level in 0, 1:
        result = convert(tmp_path, exact=True, level=level)
        assert result["image"] == [group[f"s{level}"][:].tolist() for group in groups]
        assert result["nuclei"] == [group[f"labels/nuclei/s{level}"][:].tolist() for group in groups]
        assert result["spacing"] == [[20, 5 * 2**level, 2.5 * 2**level]] * 2
    assert (result["origin"], result["unit"], result["case"]) == ([[10, 20, 30]] * 2, ["micrometer"] * 2, ["0", "1"])
    assert len(result.warnings) == 1 and result.warned("notes.txt")
    with pytest.raises(cs.FormatError, match="has no level 2"):
        convert(tmp_path, exact=True, level=2)


def test_ome_zarr_converts_as_before_unless_exact(tmp_path, convert):
    ome_zarr(tmp_path / "a.zarr", "0.5", numbered(2, 2, 6, 7))
    before = convert(tmp_path / "a.zarr")
    assert before.dataset.shapes == {"s0": (2, 2, 6, 7), "s1": (2, 2, 3, 4)}
    assert before.warned("OME-Zarr", "exact=True")
    assert convert(tmp_path / "a.zarr", format="ome-zarr")["case"] == ["a"]
    with pytest.warns(cs.ChunkstoreWarning, match="OME-Zarr"):
        copy = cs.convert(tmp_path / "a.zarr", tmp_path / "copy")
    assert convert(copy.url, exact=True).names == ["s0", "s1"]


def test_each_image_of_a_plate_is_a_row(tmp_path, convert):
    plate = described(zarr.open_group(tmp_path / "p.zarr"), "0.5", {"plate": {"wells": [{"path": "A/1"}]}})
    well = described(plate.create_group("A/1"), "0.5", {"well": {"images": [{"path": "0"}, {"path": "1"}]}})
    for number in 0, 1:
        pyramid(well.create_group(str(number)), "0.5", numbered(1, 4, 4) + number, "zyx")
    result = convert(tmp_path / "p.zarr", exact=True)
    assert (result["case"], result.dataset["image", :, 0, 0, 0].tolist()) == (["p#A#1#0", "p#A#1#1"], [0, 1])


@pytest.mark.parametrize("axes", [{}, {"axes": list("tczyx")}], ids=["0.2", "0.3"])
def test_each_series_from_bioformats2raw_is_a_row_also_before_version_04(tmp_path, convert, axes):
    root, values = zarr.open_group(tmp_path / "a.zarr", zarr_format=2), numbered(1, 2, 3, 4, 5)
    root.attrs["bioformats2raw.layout"] = 3
    root.create_group("OME")
    for number in 0, 1:
        series = root.create_group(str(number), attributes={"multiscales": [{"datasets": [{"path": "0"}], **axes}]})
        series.create_array("0", data=values + number, chunk_key_encoding={"name": "v2", "separator": "/"})
    result = convert(tmp_path / "a.zarr", exact=True)
    assert (result["case"], result["image"]) == (["a#0", "a#1"], [values.tolist(), (values + 1).tolist()])
    assert result.dataset["image"].attrs["axes"] == list("tczyx") and np.isnan(result["spacing"]).all()


def test_bad_ome_zarr_is_named(tmp_path, convert):
    group = ome_zarr(tmp_path / "a.zarr", "0.4", numbered(1, 2, 6, 7), numbered(2, 3, 4))
    with pytest.raises(cs.FormatError, match=r"labels/nuclei has the shape \(2, 3, 4\).*leave out 'nuclei'"):
        convert(tmp_path, exact=True)
    assert convert(tmp_path, exact=True, select="image").names == ["image"]
    group.attrs["multiscales"] = [{"datasets": [{"path": "../other"}]}]
    with pytest.raises(cs.FormatError, match=r"Cannot read .*a\.zarr as OME-Zarr"):
        convert(tmp_path, format="ome-zarr")


def test_ome_zarr_from_another_writer(convert, shared_data):
    store = shared_data / "zarr/zarr-java/ome_v0.5"
    row, group = convert(store, exact=True).dataset[0], zarr.open_group(store, mode="r")
    np.testing.assert_array_equal(row["image"], group["0"][:])
    np.testing.assert_array_equal(row["nuclei"], group["labels/nuclei/0"][:])
