import gzip
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import pytest

import chunkstore as cs
from chunkstore.importers.science import nifti
from tests.sequences.test_patches import numbered

AFFINE = np.array([[0, -0.75, 0, 10], [0.5, 0, 0, -20], [0, 0, 2.5, 30], [0, 0, 0, 1]])
SCAN = numbered(9, 40, 7).astype("int16")
SAMPLES = Path(nibabel.__file__).parent / "tests/data"


def write(path, values=SCAN, affine=AFFINE, kind=nibabel.Nifti1Image, order="<", scaling=None):
    image = kind(values, affine, kind.header_class(endianness=order), dtype=values.dtype)
    image.header.set_xyzt_units("mm", "sec")
    image.header.set_slope_inter(*scaling or (None, None))
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def assert_as_nibabel_reads(ds, row, path, name="image"):
    image = nibabel.load(path)
    np.testing.assert_array_equal(ds[name, row], image.get_fdata())
    np.testing.assert_array_equal(ds["affine", row], image.affine)
    np.testing.assert_array_equal(ds["spacing", row], image.header.get_zooms()[:3])


@pytest.mark.parametrize("name", ["a.nii", "a.NII.GZ"])
@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({}, "int16"),
        ({"order": ">"}, "int16"),
        ({"kind": nibabel.Nifti2Image, "order": ">"}, "int16"),
        ({"scaling": (0.1, 3.7)}, "float64"),
        ({"scaling": (1, -1024), "order": ">"}, "float32"),
        ({"scaling": (2, 1), "values": SCAN.astype("int32") * 2**19}, "float64"),
        ({"scaling": (0.1, 0), "values": SCAN / np.float32(7)}, "float64"),
        ({"values": numbered(4, 5, 6, 7)}, "int32"),
        ({"values": numbered(4, 5, 3, 2, 3)}, "int32"),
        ({"values": numbered(4, 50)}, "int32"),
    ],
)
def test_values_and_affines_are_those_of_nibabel(tmp_path, convert, monkeypatch, name, options, dtype):
    monkeypatch.setattr(nifti, "_SLAB_VALUES", 64)
    path = write(tmp_path / name, **options)
    ds, warnings = convert(path)
    assert_as_nibabel_reads(ds, 0, path)
    assert (ds.fields["image"].dtype, ds["unit", 0], ds["case", 0], warnings) == (dtype, "mm", "a", [])


@pytest.mark.parametrize("name", ["anatomical.nii", "functional.nii", "example4d.nii.gz", "example_nifti2.nii.gz"])
def test_the_scans_that_come_with_nibabel(name, convert):
    ds, header = convert(SAMPLES / name).dataset, nibabel.load(SAMPLES / name).header
    assert_as_nibabel_reads(ds, 0, SAMPLES / name)
    assert name == "anatomical.nii" or ds["time_step", 0] == header.get_zooms()[3]


def test_colours_get_an_axis(tmp_path, convert):
    colours = numbered(4, 5, 2, 3).astype("uint8")
    path = write(tmp_path / "a.nii", colours.view([(band, "u1") for band in "RGB"])[..., 0])
    np.testing.assert_array_equal(convert(path).dataset["image", 0], colours)


@pytest.fixture
def task(tmp_path):
    for name, depth in {"Tr/a": 7, "Tr/b": 5, "Ts/c": 6}.items():
        write(tmp_path / f"task/images{name}.nii.gz", SCAN[..., :depth], AFFINE * [[depth], [1], [1], [1]])
        if name != "Ts/c":
            mask = (SCAN[..., :depth] == 900).astype("uint8" if depth == 7 else "int16")
            write(tmp_path / f"task/labels{name}.nii.gz", mask, AFFINE * [[depth], [1], [1], [1]])
    (tmp_path / "task/dataset.json").write_text('{"name": "heart"}')
    (tmp_path / "task/imagesTr/._a.nii.gz").write_text("clutter")
    return tmp_path / "task"


def test_a_folder_of_scans_and_masks_is_tiled_and_ready_for_patches(task, convert):
    result = convert(task)
    ds = result.dataset
    assert (result["case"], result["split"]) == (["train/a", "train/b", "test/c"], [1, 1, 0])
    for row, path in enumerate(result["path"]):
        assert_as_nibabel_reads(ds, row, task / path)
    assert_as_nibabel_reads(ds, 1, task / "labelsTr/b.nii.gz", "mask")
    assert ds["mask", 2] is None
    assert result.warned("'mask' is null", "test/c") and result.warned("left out", "dataset.json")
    assert ds.fields["image"] == cs.Field((9, 40, None), "int16", chunks=(1, 9, 32, 16), compress="lz4")
    assert ds["image"].attrs["axes"] == ["x", "y", "z"]
    patches = ds.take(2).patches(["image", "mask"], (3, 3, 3), 2, around="mask", p=1)[:]
    assert patches["image"][patches["mask"] == 1].tolist() == [900] * 4


def test_options_of_convert_apply(task, convert):
    whole = convert(task).dataset
    with ThreadPoolExecutor(2) as pool:
        ds = convert(task, chunks={"image": (1, 4, 4, 4)}, compress="zstd", executor=pool).dataset
    assert (ds.chunks["image"], ds.fields["image"].compress) == ((1, 4, 4, 4), "zstd")
    assert (ds["image", :].tolist(), ds["mask", :].tolist()) == (whole["image", :].tolist(), whole["mask", :].tolist())
    floats = convert(task, fields={"image": cs.Field((None,) * 3, "float32")}, select="image")
    assert (floats.names, floats["image"]) == (["image"], whole["image", :].tolist())
    assert len(convert(task, pair=False).dataset) == 5
    assert convert([task / "imagesTr", task / "labelsTr"])["mask"] == whole["mask", :2].tolist()
    with pytest.raises(cs.FormatError, match=r"a\.nii\.gz takes .* max_row_bytes"):
        convert(task, max_row_bytes=1000)
    with pytest.raises(ValueError, match="needs the shape of a tile"):
        convert(task, chunks={"image": 1})


def test_a_file_on_a_server(task, convert, http_url):
    ds = convert(f"{http_url}/task/imagesTr/a.nii.gz").dataset
    assert_as_nibabel_reads(ds, 0, task / "imagesTr/a.nii.gz")


def test_folders_of_several_scans_are_classes_and_equal_shapes_one_array(tmp_path, convert):
    for name in "AD/01", "AD/02", "CN/03":
        write(tmp_path / f"{name}.nii")
    result = convert(tmp_path)
    assert (result.dataset.fields["label"].classes, result["label"]) == (["AD", "CN"], [0, 0, 1])
    np.testing.assert_array_equal(result.dataset["image", :], [SCAN] * 3, strict=True)


def test_a_mask_of_another_shape_is_named_before_anything_is_stored(task, tmp_path):
    write(task / "labelsTr/b.nii.gz", SCAN[:, :, :4])
    old = cs.from_arrays(tmp_path / "old", {"x": [1]})
    message = r"mask .*labelsTr/b.nii.gz has the shape \(9, 40, 4\), but its scan .*imagesTr/b.nii.gz has \(9, 40, 5\)"
    for url in tmp_path / "new", old.url:
        with pytest.raises(cs.FormatError, match=message):
            cs.convert(task, url, overwrite=True)
    assert not (tmp_path / "new").exists()
    assert cs.open(old.url)["x", 0] == 1


def test_a_mask_that_lies_elsewhere_keeps_its_own_affine(tmp_path, convert):
    write(tmp_path / "a.nii", numbered(9, 40, 7, 2))
    write(tmp_path / "a_seg.nii", affine=np.eye(4))
    result = convert(tmp_path)
    assert (result["affine"], result["mask_affine"]) == ([AFFINE.tolist()], [np.eye(4).tolist()])
    assert result.warned("a_seg.nii", "not resampled")


@pytest.mark.parametrize("fault", ["cut", "cut gzip", "checksum", "text", "empty"])
def test_a_damaged_file_is_named(tmp_path, fault):
    data = write(tmp_path / "in/a.nii").read_bytes()
    packed = gzip.compress(data, 0)
    (tmp_path / "in/b.nii.gz").write_bytes(
        {
            "cut": data[:-10],
            "cut gzip": packed[:-100],
            "checksum": packed[:1000] + b"?" + packed[1001:],
            "text": b"no scan " * 100,
            "empty": b"",
        }[fault]
    )
    with pytest.raises(cs.FormatError, match=r"Cannot read .*b\.nii\.gz as NIfTI"):
        cs.convert(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out/info.json").exists()
