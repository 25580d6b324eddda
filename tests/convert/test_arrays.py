"""HDF5, npy and npz."""

import gzip
import json
import pickle

import h5py
import numpy as np
import pytest

from chunkstore import FormatError
from chunkstore.importers import base


def as_text(value):
    if isinstance(value, list):
        return list(map(as_text, value))
    return (
        as_text(value.tolist())
        if isinstance(value, np.ndarray)
        else value.decode()
        if isinstance(value, bytes)
        else value
    )


def assert_holds_array(result, name, expected):
    for member in expected.dtype.names or ():
        assert_holds_array(result, f"{name}.{member}", expected[member])
    if expected.dtype.kind in "OS":
        assert (result[name] if expected.ndim == 1 else list(map(json.loads, result[name]))) == as_text(expected)
    elif not expected.dtype.names:
        stored = result.dataset[name][:]
        assert stored.tobytes() == expected.astype(expected.dtype.newbyteorder("=")).tobytes()
        assert stored.shape == expected.shape


def assert_holds_or_names(convert, path, arrays):
    """Each array is a component, or is named in a warning and can be selected."""
    whole = convert(path)
    for name, expected in arrays.items():
        is_kept = any(component == name or component.startswith(f"{name}.") for component in whole.names)
        assert is_kept or whole.warned(name)
        assert_holds_array(whole if is_kept else convert(path, select=[name]), name, expected)
    return whole


def test_real_hdf5_files_hold_what_h5py_reads(shared_data, convert):
    paths = sorted(path for path in (shared_data / "hdf5").rglob("*") if path.is_file())
    assert len(paths) >= 17
    for path in paths:
        with h5py.File(path) as file:
            names = []
            file.visit(names.append)
            values = {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}
        if arrays := {name: value for name, value in values.items() if isinstance(value, np.ndarray)}:
            assert_holds_or_names(convert, path, arrays)
        else:
            with pytest.raises(FormatError, match="no array with rows") as raised:
                convert(path)
            assert all(name in str(raised.value) for name in values)


def test_real_numpy_files_hold_what_numpy_reads(shared_data, convert):
    paths = sorted((shared_data / "npy").iterdir())
    assert len(paths) >= 7
    for path in paths:
        with path.open("rb") as file:
            loaded = np.load(file)
            assert_holds_or_names(convert, path, {"data": loaded} if path.suffix == ".npy" else dict(loaded))


def test_hdf5_oddities_are_converted_or_named(tmp_path, convert):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g/x"] = np.arange(4, dtype=">i2")
        file["g/x"].attrs["units"] = np.bytes_("µm".encode())
        file.attrs.update(title=np.bytes_(b"run"), names=np.array([b"a", b"b"]), gap=np.nan, link=file["g"].ref)
        file.create_dataset("kind", data=[1, 0, 1, 1], dtype=h5py.enum_dtype({"off": 0, "on": 1}, "u1"))
        file.create_dataset("code", data=[5, 9, 5, 5], dtype=h5py.enum_dtype({"low": 5, "high": 9}, "u1"))
        file["latin"] = np.array([b"a", b"b", b"c", b"\xe9"])
        file["references"] = np.array([file["g"].ref] * 4, h5py.ref_dtype)
        file["rate"] = 44100
        file["nowhere"], file["g/loop"] = h5py.SoftLink("/absent"), h5py.SoftLink("/g")
        file["elsewhere"], file["self"] = h5py.ExternalLink("absent.h5", "/x"), h5py.SoftLink("/self")
    result = convert(tmp_path / "a.h5")
    assert {name: result[name] for name in result.names} == {
        "code": [5, 9, 5, 5],
        "g/x": [0, 1, 2, 3],
        "kind": [1, 0, 1, 1],
        "latin": [b"a", b"b", b"c", b"\xe9"],
    }
    assert result.dataset["kind"].classes == ["off", "on"]
    assert dict(result.dataset["g/x"].attrs) == {"units": "µm"}
    assert dict(result.dataset["code"].attrs) == {"enum": {"low": 5, "high": 9}}
    assert dict(result.dataset.attrs) == {"title": "run", "names": ["a", "b"], "gap": "NaN", "rate": 44100}
    for name in ("link", "latin", "references", "rate", "nowhere", "g/loop", "elsewhere", "self"):
        assert result.warned(repr(name))


def test_of_unequal_lengths_the_largest_is_kept_and_the_rest_named(tmp_path, convert):
    np.savez(tmp_path / "a.npz", names=["cat", "dog"], x_test=np.ones((30, 200)), x=np.ones((50, 200)), y=np.arange(50))
    result = convert(tmp_path / "a.npz")
    assert (result.names, result.dataset.attrs["names"]) == (["x", "y"], ["cat", "dog"])
    assert result.warned("'x_test'", "30 rows", "select")
    with pytest.raises(FormatError, match=r"'x_test'.*30"):
        convert(tmp_path / "a.npz", select=["x", "x_test"])


ARRAYS = {
    "big-endian": np.arange(60, dtype=">f4").reshape(10, 2, 3),
    "Fortran": np.asfortranarray(np.arange(1500).reshape(10, 3, 50)),
    "no rows": np.zeros((0, 3)),
    "empty rows": np.zeros((4, 0)),
    "dates": np.arange(10).astype("datetime64[ms]"),
    "records": np.array(
        [(n, [n, 0.5], (n > 1,)) for n in range(9)], [("größe€", "u2"), ("v", "f4", 2), ("r", [("b", "?")])]
    ),
}


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("form", ARRAYS)
def test_any_layout_reads_the_same_in_small_batches(tmp_path, convert, monkeypatch, form):
    monkeypatch.setattr(base, "BATCH_BYTES", 50)
    np.save(tmp_path / "a.npy", ARRAYS[form])
    np.savez_compressed(tmp_path / "a.npz", data=ARRAYS[form])
    for name in ("a.npy", "a.npz"):
        assert_holds_array(convert(tmp_path / name), "data", ARRAYS[form])


def test_text_bytes_and_a_single_value_are_kept(tmp_path, convert):
    np.savez(tmp_path / "a.npz", text=["é", ""], raw=[b"\xff", b"a"], pairs=[["a", "b"], ["c", "d"]], seed=7)
    result = convert(tmp_path / "a.npz")
    assert [result[name] for name in result.names] == [["é", ""], [b"\xff", b"a"], ['["a", "b"]', '["c", "d"]']]
    assert result.dataset.attrs["seed"] == 7


def test_numbered_files_are_joined_and_others_are_components(tmp_path, convert):
    for name, values in {
        "parts/p0": [1, 2],
        "parts/p1": [3],
        "set/x": [[1], [2]],
        "set/y": [0, 1],
        "odd/p0": [1],
        "odd/p1": [0.5],
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, values)
    assert convert(tmp_path / "parts")["data"] == [1, 2, 3]
    assert convert(tmp_path / "set").names == ["x", "y"]
    with pytest.raises(FormatError, match=r"p1\.npy.*float64"):
        convert(tmp_path / "odd")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_python_objects_are_refused_without_unpickling(tmp_path, convert):
    objects = np.array([Trap(tmp_path / "ran")])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", objects=objects, x=[1])
    (tmp_path / "b.npy").write_bytes(pickle.dumps(objects))
    for name, message in (("a.npy", "Python objects"), ("a.npz", "Python objects"), ("b.npy", "NumPy array")):
        with pytest.raises(FormatError, match=message):
            convert(tmp_path / name)
    assert convert(tmp_path / "a.npz", select=["x"])["x"] == [1]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.npy", "f.npy", "a.npz", "a.h5"])
def test_a_file_cut_anywhere_is_named(tmp_path, convert, name):
    values = np.arange(200).reshape(20, 10)
    np.save(tmp_path / "a.npy", values)
    np.save(tmp_path / "f.npy", values.T)
    np.savez(tmp_path / "a.npz", x=values)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = values
    whole = (tmp_path / name).read_bytes()
    for size in (0, 1, 7, 40, 130, len(whole) // 2, len(whole) - 1):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(FormatError, match=name):
            convert(tmp_path / name)


def test_a_flipped_bit_in_an_archive_is_found(tmp_path, convert):
    np.savez(tmp_path / "a.npz", x=np.zeros(10_000))
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[50_000] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(FormatError, match="CRC"):
        convert(tmp_path / "a.npz")


def test_arrays_saved_after_the_first_in_one_file_are_named(tmp_path, convert):
    with (tmp_path / "a.npy").open("wb") as file:
        np.save(file, [1, 2])
        np.save(file, [3, 4])
    result = convert(tmp_path / "a.npy")
    assert result["data"] == [1, 2]
    assert result.warned("144 bytes after", "a.npy")


def test_a_packed_or_encrypted_numpy_file_is_not_called_damaged(tmp_path, convert):
    np.save(tmp_path / "a.npy", [1, 2])
    (tmp_path / "a.npy.gz").write_bytes(gzip.compress((tmp_path / "a.npy").read_bytes()))
    np.savez(tmp_path / "a.npz", x=[1, 2])
    archive = bytearray((tmp_path / "a.npz").read_bytes())
    archive[archive.index(b"PK\1\2") + 8] |= 1
    (tmp_path / "a.npz").write_bytes(archive)
    for name, cause in {"a.npy.gz": "compressed", "a.npz": "encrypted"}.items():
        with pytest.raises(FormatError, match=f"it is {cause}") as raised:
            convert(tmp_path / name)
        assert "It may be damaged" not in str(raised.value)
