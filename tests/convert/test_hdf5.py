"""HDF5 files whose values lie elsewhere, need a plug-in, or were written through another library."""

import shutil
import subprocess
import sys
import zipfile

import h5py
import hdf5plugin
import numpy as np
import pytest

from chunkstore import FormatError
from tests.convert.capped import convert_capped


def write(path, **arrays):
    with h5py.File(path, "a") as file:
        file.update(arrays)
    return path


def virtual(path, sources, name="x", dtype="int64"):
    """Three rows from each source, which is a file's name and a dataset's."""
    layout = h5py.VirtualLayout((3 * len(sources),), dtype)
    for at, source in enumerate(sources):
        layout[3 * at : 3 * at + 3] = h5py.VirtualSource(*source, shape=(3,))[0:3]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(name, layout)
    return path


def test_a_virtual_dataset_reads_its_sources_also_after_a_move(tmp_path, convert):
    (tmp_path / "old").mkdir()
    write(tmp_path / "old/a.h5", x=[1, 2, 3])
    write(tmp_path / "old/100%.h5", y=[4, 5, 6])
    write(tmp_path / "old/all.h5", own=[7, 8, 9])
    virtual(tmp_path / "old/all.h5", [(str(tmp_path / "old/a.h5"), "x"), ("100%%.h5", "y"), (".", "own")])
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert convert(tmp_path / "new/all.h5")["x"] == list(range(1, 10))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (("gone.h5", "x"), "'gone.h5' is missing"),
        (("a.h5", "gone"), r"'gone' in .*a\.h5 is missing"),
        (("a.h5", "short"), r"'short' in .*a\.h5 has the shape \(2,\)"),
        (("a.h5", "inner"), "'deeper.h5' is missing"),
        (("cut.h5", "x"), "'cut.h5' cannot be opened"),
        ((".", "x"), "its own source"),
    ],
)
def test_a_virtual_dataset_with_a_bad_source_names_it(source, message, tmp_path, convert):
    virtual(write(tmp_path / "a.h5", x=[1, 2, 3], short=[1, 2]), [("deeper.h5", "x")], "inner")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "a.h5").read_bytes()[:900])
    path = virtual(write(tmp_path / "all.h5", y=np.arange(6)), [("a.h5", "x"), source])
    with pytest.raises(FormatError, match=message):
        convert(path)
    assert convert(path, select="y")["y"] == list(range(6))


def test_a_gap_among_numbered_sources_is_named(tmp_path, convert):
    settings, unlimited = h5py.h5p.create(h5py.h5p.DATASET_CREATE), h5py.h5s.UNLIMITED
    for start, side in enumerate("ab"):
        space = h5py.h5s.create_simple((0,), (unlimited,))
        space.select_hyperslab((3 * start,), (unlimited,), (6,), (3,))
        settings.set_virtual(space, f"{side}%b.h5".encode(), b"x", h5py.h5s.create_simple((3,)))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_INT64, space, dcpl=settings)
    for at, name in enumerate(["a0", "b0", "a1", "b1"]):
        write(tmp_path / f"{name}.h5", x=np.arange(3) + 3 * at)
    assert convert(tmp_path / "all.h5")["x"] == list(range(12))
    (tmp_path / "a1.h5").unlink()
    with pytest.raises(FormatError, match=r"'a1\.h5' is missing"):
        convert(tmp_path / "all.h5")


def test_a_virtual_dataset_of_a_narrower_type_than_its_source_is_named(tmp_path, convert):
    write(tmp_path / "a.h5", x=[1, 2, 300])
    assert convert(virtual(tmp_path / "all.h5", [("a.h5", "x")], dtype="int8")).warned("'/x'", "clips")


def in_child(code, *arguments):
    program = f"import sys, chunkstore as cs\n{code}\ncs.convert(sys.argv[1], cs.MemoryStorage())"
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True).stderr


@pytest.mark.slow
def test_more_sources_than_may_be_open_are_not_read_as_zeros(tmp_path):
    sources = [(write(tmp_path / f"{n}.h5", x=[1, 2, 3]).name, "x") for n in range(80)]
    path = virtual(tmp_path / "all.h5", sources)
    assert "ulimit -n" in in_child("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))", path)


def test_nothing_outside_the_file_is_opened_off_a_local_disk(tmp_path, convert):
    write(tmp_path / "part.h5", x=[1, 2, 3])
    (tmp_path / "raw").write_bytes(b"abc")
    path = virtual(write(tmp_path / "all.h5", y=[4, 5, 6]), [("part.h5", "x")])
    write(path, link=h5py.ExternalLink("part.h5", "/"), through=h5py.SoftLink("/link/y"))
    for name, source in {"own": "y", "by_own": "x", "by_link": "through"}.items():
        virtual(path, [(".", source)], name)
    with h5py.File(path, "a") as file:
        file.create_dataset("raw", (3,), "u1", external=str(tmp_path / "raw"))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("all.h5", "part.h5"):
            archive.write(tmp_path / name, name)
    url = f"zip://all.h5::{tmp_path}/a.zip"
    for name in ("x", "by_own", "by_link", "raw"):
        with pytest.raises(FormatError, match=f"'{name}'.*local disk"):
            convert(url, select=name)
    assert convert(url, select="own")["own"] == [4, 5, 6]
    with pytest.raises(FormatError, match="'through' is left out: a link to another file"):
        convert(url, select="through")


def test_values_in_a_raw_file_that_is_cut_short_are_not_read_as_zeros(tmp_path, convert):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(9), external=str(tmp_path / "raw"))
    assert convert(tmp_path / "a.h5")["x"] == list(range(9))
    (tmp_path / "raw").write_bytes((tmp_path / "raw").read_bytes()[:-8])
    with pytest.raises(FormatError, match="raw', which is missing or cut short"):
        convert(tmp_path / "a.h5")


def test_a_filter_is_read_through_its_plug_in_or_the_package_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, codec in {"x": hdf5plugin.Zstd(), "y": hdf5plugin.Blosc()}.items():
            file.create_dataset(name, data=np.arange(5000) // 9, **codec)
    assert in_child("", tmp_path / "a.h5") == ""
    for path in (tmp_path / "a.h5", virtual(tmp_path / "all.h5", [("a.h5", "x")])):
        error = in_child("sys.modules['hdf5plugin'] = None", path).splitlines()[-1]
        assert "filter 32015" in error
        assert error.endswith("pip install hdf5plugin")


def test_a_filter_that_no_package_has_is_not_called_damage(tmp_path, convert):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": (3,), "compression": 300, "allow_unknown_filter": True}
        file.create_dataset("x", (3,), "u1", **options).id.write_direct_chunk((0,), b"abc")
        file.create_dataset("skipped", (3,), "u1", **options).id.write_direct_chunk((0,), b"abc", filter_mask=1)
    with pytest.raises(FormatError, match=r"filter 300.*HDF5_PLUGIN_PATH"):
        convert(tmp_path / "a.h5")
    assert convert(tmp_path / "a.h5", select="skipped")["skipped"] == list(b"abc")


def test_big_endian_rows_of_varying_length_keep_their_values(tmp_path, convert):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        rows = file.create_dataset("x", (2,), h5py.vlen_dtype(">i4"))
        rows[0], rows[1] = np.array([1, 2], ">i4"), np.array([3], ">i4")
    assert b"\0\0\0\1\0\0\0\2" in (tmp_path / "a.h5").read_bytes()
    assert convert(tmp_path / "a.h5")["x"] == [[1, 2], [3]]


def test_the_bookkeeping_of_netcdf_and_pytables_is_not_data(tmp_path, convert):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file.update({"rain": np.arange(4, dtype="i2"), "time": np.zeros(4), "_i_rain/sorted": np.zeros(900)})
        file["time"].make_scale("This is a netCDF dimension but not a netCDF variable.         4")
        file["rain"].dims[0].attach_scale(file["time"])
        file.attrs["PYTABLES_FORMAT_VERSION"] = "2.1"
    result = convert(tmp_path / "a.nc")
    assert (result.names, result.warnings) == (["rain"], [])


@pytest.mark.parametrize(
    ("owner", "attrs", "advice"),
    [
        ("g/data", {"scale_factor": [0.1]}, "xarray"),
        ("g/data", {"MATLAB_class": "double"}, "transpose"),
        ("g", {"pandas_type": "frame"}, "read_hdf"),
        ("g", {"encoding-type": "csr_matrix"}, "sparse matrix"),
    ],
)
def test_arrays_that_their_writer_shows_otherwise_get_a_warning(owner, attrs, advice, tmp_path, convert):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g/data"] = [1, 2]
        file[owner].attrs.update(attrs)
    result = convert(tmp_path / "a.h5")
    assert result["g/data"] == [1, 2]
    assert result.warned(repr(owner), advice)


def test_a_row_past_the_limit_is_refused_before_it_is_read(tmp_path, convert):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2, 1 << 32), "u1", chunks=(1, 1 << 20))
    assert "'x'" in (error := convert_capped(tmp_path / "a.h5", imports=["h5py"]))
    assert "takes 4 GiB" in error
    with pytest.raises(FormatError, match="max_row_bytes"):
        convert(write(tmp_path / "b.h5", x=np.zeros((1, 9)), y=np.zeros((1, 9))), max_row_bytes=100)


def test_groups_past_the_limits_are_refused(tmp_path, convert):
    deep = write(tmp_path / "deep.h5", **{"g/" * 200 + "x": [1]})
    with pytest.raises(FormatError, match="max_depth"):
        convert(deep)
    with h5py.File(tmp_path / "doubling.h5", "w") as file:
        group = file
        for _ in range(60):
            group["b"] = group.create_group("a")
            group = group["a"]
    wide = write(tmp_path / "wide.h5", **{f"x{n}": [n] for n in range(51)})
    for path in (tmp_path / "doubling.h5", wide):
        with pytest.raises(FormatError, match="max_columns"):
            convert(path, max_columns=50)
    assert convert(wide, max_columns=50, select="x7")["x7"] == [7]


def test_several_texts_or_lists_in_a_row_are_nested_values_or_json(tmp_path, convert):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["words"] = [["a", "é"], ["", "d"]]
        file.create_dataset("runs", (2, 1), h5py.vlen_dtype("i4"))[0, 0] = [1, 2]
    result = convert(tmp_path / "a.h5", exact=True)
    assert (result["words"], result["runs"]) == ([["a", "é"], ["", "d"]], ["[[1, 2]]", "[[]]"])
    assert (len(result.warnings), result.warned("'runs'", "JSON")) == (1, True)
    assert convert(tmp_path / "a.h5")["words"] == ['["a", "é"]', '["", "d"]']
