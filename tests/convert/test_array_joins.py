"""Several files of arrays, whose numbers may not mean the same."""

import h5py
import numpy as np
import pytest
import zarr

import chunkstore as cs


def hdf5(path, values=(1, 2), attrs=(), root=(), dtype=None):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, dtype=dtype).attrs.update(attrs)
        file.attrs.update(root)


def store(path, attrs=(), root=(), **options):
    group = zarr.open_group(path, attributes=dict(root))
    group.create_array("x", data=np.ones((2, 2, 2)), attributes=dict(attrs), **options)


def dataset(path, attrs=(), root=()):
    cs.from_arrays(path, {"x": [1, 2]}, attrs=dict(root))["x"].attrs.update(attrs)


def enumeration(*names):
    return h5py.enum_dtype({name: number for number, name in enumerate(names)}, "u1")


@pytest.mark.parametrize("write", [hdf5, store, dataset])
@pytest.mark.parametrize(
    ("where", "name", "values"),
    [
        ("attrs", "units", ["days since 2000-01-01", "days since 2001-01-01"]),
        ("attrs", "scale_factor", [0.1, 0.01]),
        ("attrs", "flag_meanings", ["land sea", "sea land"]),
        ("root", "class_names", [["cat", "dog"], ["dog", "cat"]]),
    ],
)
def test_files_whose_attributes_give_other_meanings_are_refused(write, where, name, values, tmp_path, convert):
    for file, value in zip("ab", values, strict=True):
        write(tmp_path / file, **{where: {name: value}})
    with pytest.raises(cs.FormatError, match=f"/b to those of .*/a: the attribute '{name}'"):
        convert([tmp_path / "a", tmp_path / "b"])


def test_a_unit_that_one_file_lacks_and_other_differences_are_named(tmp_path, convert):
    hdf5(tmp_path / "a.h5", attrs={"units": "m", "day": 1})
    hdf5(tmp_path / "b.h5", attrs={"day": 2})
    result = convert(tmp_path)
    assert (result["x"], dict(result.dataset["x"].attrs)) == ([1, 2, 1, 2], {"units": "m", "day": 1})
    assert result.warned("'units'", "b.h5")
    assert result.warned("'day'")


def test_enumerations_are_matched_by_name(tmp_path, convert):
    hdf5(tmp_path / "a.h5", [0, 1], dtype=enumeration("cat", "dog"))
    hdf5(tmp_path / "b.h5", [0, 1, 2], dtype=enumeration("dog", "ant", "cat"))
    result = convert(tmp_path)
    assert [result.dataset["x"].classes[n] for n in result["x"]] == ["cat", "dog", "dog", "ant", "cat"]
    assert convert(tmp_path, fields={"x": cs.Field((), "u1", classes=["ant", "cat", "dog"])})["x"] == [1, 2, 2, 0, 1]
    for dtype in ("u1", h5py.enum_dtype({"cat": 1, "dog": 5}, "u1")):
        hdf5(tmp_path / "b.h5", [1], dtype=dtype)
        with pytest.raises(cs.FormatError, match=r"b\.h5.*classes"):
            convert(tmp_path)


def test_enumerations_of_other_numbers_must_agree_also_inside_records(tmp_path, convert):
    for name, labels in {"a.h5": {"low": 5, "high": 9}, "b.h5": {"low": 9, "high": 5}}.items():
        hdf5(tmp_path / name, np.array([(5,)], [("level", h5py.enum_dtype(labels, "u1"))]))
    assert convert(tmp_path / "a.h5").dataset["x.level"].attrs["enum"] == {"low": 5, "high": 9}
    with pytest.raises(cs.FormatError, match=r"'enum' of 'x\.level'"):
        convert(tmp_path)


@pytest.mark.parametrize("select", [None, "y"])
def test_archives_with_a_list_of_classes_must_agree(select, tmp_path, convert):
    for name in "ab":
        np.savez(tmp_path / name, y=np.arange(30) % 2, classes=["cat", "dog"])
    assert convert(tmp_path, select=select).dataset.attrs["classes"] == ["cat", "dog"]
    np.savez(tmp_path / "b", y=np.arange(30) % 2, classes=["dog", "cat"])
    with pytest.raises(cs.FormatError, match="'classes'"):
        convert(tmp_path, select=select)


def test_number_types_widen_where_no_value_can_change(tmp_path, convert):
    for number, values in enumerate([np.uint8([200]), np.int8([-1]), np.float32([0.5])]):
        np.save(tmp_path / f"p{number}", values)
    assert convert(tmp_path).everything == repr([("data", "float32", [200.0, -1.0, 0.5])])
    np.save(tmp_path / "p3", np.int64([7]))
    with pytest.raises(cs.FormatError, match=r"p3\.npy.*fields"):
        convert(tmp_path)
    assert convert(tmp_path, fields={"data": cs.Field((), "f8")})["data"] == [200, -1, 0.5, 7]


def test_axes_in_another_order_are_refused(tmp_path, convert):
    store(tmp_path / "a.zarr", dimension_names=["time", "y", "x"])
    store(tmp_path / "b.zarr", dimension_names=["time", "x", "y"])
    with pytest.raises(cs.FormatError, match="axes"):
        convert(tmp_path / "*.zarr")
