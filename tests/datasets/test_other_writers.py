import json
import warnings

import numcodecs
import numpy as np
import pytest
import zarr

import chunkstore as cs
from tests.arrays.indices import assert_same

VALUES = np.arange(70, dtype="int32").reshape(10, 7)
FORMS = {
    "v2": {"zarr_format": 2},
    "v2 Fortran": {"zarr_format": 2, "order": "F"},
    "v3": {},
    "v3 raw": {"compressors": None},
    "v3 sharded": {"shards": (8, 3)},
    "v3 transposed": {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
}


@pytest.mark.slow
def test_every_shared_store_reads_as_zarr_reads_it(shared_data):
    nodes = {path.parent for name in ("zarr.json", ".zarray", ".zgroup") for path in (shared_data / "zarr").rglob(name)}
    count = 0
    for root in sorted(node for node in nodes if node.parent not in nodes):
        ds = cs.open(root)
        for name, array in ds.items():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                theirs = zarr.open_array(root / ds.paths[name], mode="r")
                key = np.s_[:50] if theirs.size > 10**6 else ...
                expected = np.asarray(theirs[key])
            assert array.shape == theirs.shape
            assert array[key].dtype.isnative
            assert same_values(array[key], expected), (root, name)
            if expected.ndim and key is ...:
                loaded = np.concatenate([batch[name] for batch in ds.select(name).loader(3)])
                assert same_values(loaded, expected), (root, name)
            count += 1
        assert ds.verify() == []
    assert count == sum(map(is_array, nodes))


def same_values(ours, theirs):
    if theirs.dtype.kind in "OUST":
        return ours.tolist() == theirs.tolist()
    return ours.dtype == theirs.dtype.newbyteorder("=") and np.array_equal(ours, theirs, equal_nan=True)


def is_array(node):
    metadata = node / "zarr.json"
    return "shape" in json.loads(metadata.read_text()) if metadata.exists() else (node / ".zarray").exists()


def test_components_of_unequal_length_are_read_by_name_or_selected(shared_data):
    ds = cs.open(shared_data / "zarr/xarray/bcsd.zarr")
    with pytest.raises(ValueError, match=r"'latitude': 33.*select"):
        len(ds)
    assert ds["tas"].dims == ("time", "latitude", "longitude")
    assert [batch["tas"].shape for batch in ds.select("pr", "tas").loader(8, shuffle=True)] == [
        (8, 33, 81),
        (4, 33, 81),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_their_arrays_can_be_assigned_but_not_grown(form, tmp_path):
    options = dict(FORMS[form])
    group = zarr.open_group(tmp_path, zarr_format=options.pop("zarr_format", 3), attributes={"by": "zarr"})
    theirs = group.create_array("a/b", shape=(10, 7), chunks=(4, 3), dtype="int32", fill_value=-1, **options)
    theirs[:4] = VALUES[:4]
    ds, expected = cs.open(tmp_path, "r+"), theirs[:]
    assert (ds.keys(), ds.attrs) == (["a/b"], {"by": "zarr"})
    assert_same(ds["a/b"][:], expected)
    expected[::-3, [6, 0]] = ds["a/b", ::-3, [6, 0]] = 99
    assert_same(theirs[:], expected)
    assert_same(ds["a/b"][:], expected)
    with pytest.raises(cs.FormatError, match="save"):
        ds.resize(11)
    assert_same(ds.save(cs.MemoryStorage())["a/b"][:], expected)


@pytest.mark.parametrize("form", FORMS)
def test_damage_in_their_arrays_is_a_corruption_error(form, tmp_path):
    zarr.create_array(tmp_path, data=VALUES, chunks=(4, 3), **FORMS[form])
    chunk = min(path for path in tmp_path.rglob("*0") if path.is_file())
    chunk.write_bytes(chunk.read_bytes()[:-5])
    with pytest.raises(cs.CorruptionError, match="'data'"):
        cs.open(tmp_path)["data"][:]


def test_an_array_with_no_axes_is_read_and_assigned(tmp_path):
    zarr.open_group(tmp_path).create_array("crs", shape=(), dtype="int32", fill_value=4)
    ds = cs.open(tmp_path, "r+")
    assert (ds.shape, ds["crs"][()]) == ((), 4)
    ds["crs"][...] = 5
    assert zarr.open_array(tmp_path / "crs")[()] == 5


def test_an_info_json_of_paths_names_arrays_from_the_storages_root(tmp_path):
    zarr.create_array(tmp_path / "arrays/x", data=VALUES)
    (tmp_path / "ds").mkdir()
    (tmp_path / "ds/info.json").write_text(json.dumps({"paths": {"image": "arrays/x"}}))
    storage = cs.LocalStorage(tmp_path)
    assert_same(cs.Dataset("ds", storage)["image"][:], VALUES)
    assert_same(cs.Array("arrays/x", storage)[:], VALUES)
    for path in ("../arrays/x", str(tmp_path / "arrays/x")):
        (tmp_path / "ds/info.json").write_text(json.dumps({"paths": {"image": path}}))
        with pytest.raises(cs.FormatError, match="leaves"):
            cs.open(tmp_path / "ds")


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("key", ["filters", "compressor"])
def test_a_codec_that_unpickles_is_refused(key, tmp_path):
    zarr.create_array(tmp_path, data=VALUES, zarr_format=2)
    codec = {"id": "pickle"}
    rewrite(tmp_path / ".zarray", **{key: [codec] if key == "filters" else codec})
    with pytest.raises(cs.FormatError, match="pickle"):
        cs.open(tmp_path)


def test_a_chunk_past_the_limit_or_larger_than_it_claims_is_refused(tmp_path):
    zarr.create_array(tmp_path, data=VALUES, zarr_format=2, compressors=numcodecs.Zlib())
    (tmp_path / "0.0").write_bytes(numcodecs.Zlib().encode(bytes(1 << 24)))
    with pytest.raises(cs.CorruptionError, match="280 bytes"):
        cs.open(tmp_path)["data", 0]
    rewrite(tmp_path / ".zarray", chunks=[1 << 20, 1 << 20])
    with pytest.raises(cs.FormatError, match="1 GiB"):
        cs.open(tmp_path)
