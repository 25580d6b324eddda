"""The less usual forms of other writers' Zarr."""

import json
import pickle
import warnings

import numcodecs
import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.errors import ChunkstoreWarning
from tests.servers.proxy import Proxy

VALUES = np.arange(70, dtype="int32").reshape(10, 7)


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("dtype", ["M8[s]", ">M8[D]", "m8[ms]"])
def test_missing_times_with_no_fill_value_are_not_a_time(dtype, tmp_path):
    theirs = zarr.create_array(tmp_path / "a", shape=4, chunks=2, dtype=dtype, fill_value=None, zarr_format=2)
    theirs[:2] = np.array([0, 5]).astype(dtype)
    assert np.isnat(theirs[:]).tolist() == [False, False, True, True]
    for ds in (cs.open(tmp_path / "a"), cs.convert(tmp_path / "a", tmp_path / "b")):
        np.testing.assert_array_equal(ds["data"][:], theirs[:])


@pytest.mark.parametrize("shards", [None, (8, 3)])
@pytest.mark.parametrize("keys", ["default", "v2"])
def test_codecs_and_key_encodings_may_be_bare_names(keys, shards, tmp_path):
    options = {"chunks": (4, 3), "shards": shards, "compressors": zarr.codecs.Crc32cCodec()}
    zarr.create_array(tmp_path, data=VALUES.astype("u1"), chunk_key_encoding={"name": keys}, **options)
    text = json.dumps(json.loads((tmp_path / "zarr.json").read_text()) | {"chunk_key_encoding": keys})
    assert '{"name": "crc32c"}' in text
    (tmp_path / "zarr.json").write_text(
        text.replace('{"name": "crc32c"}', '"crc32c"').replace('{"name": "bytes"}', '"bytes"')
    )
    ds = cs.open(tmp_path, "r+")
    np.testing.assert_array_equal(ds["data"][:], VALUES)
    ds["data", 0, 0] = 99
    assert pickle.loads(pickle.dumps(ds))["data", 0, :2].tolist() == [99, 1]


def test_a_separator_beside_the_name_of_its_encoding_is_heeded(tmp_path):
    zarr.create_array(tmp_path, data=VALUES, chunk_key_encoding={"name": "default", "separator": "."})
    rewrite(tmp_path / "zarr.json", chunk_key_encoding={"name": "default", "separator": "."})
    np.testing.assert_array_equal(cs.open(tmp_path)["data"][:], VALUES)


def test_scale_offset_is_read_where_zarr_has_it(tmp_path):
    zarr.create_array(tmp_path, data=VALUES.astype("f4"), compressors=None)
    codecs = json.loads((tmp_path / "zarr.json").read_text())["codecs"]
    rewrite(
        tmp_path / "zarr.json", codecs=[{"name": "scale_offset", "configuration": {"offset": 3, "scale": 2}}, *codecs]
    )
    if hasattr(zarr.codecs, "ScaleOffset"):
        np.testing.assert_array_equal(cs.open(tmp_path)["data"][:], VALUES / 2 + 3)
    else:
        with pytest.raises(cs.FormatError, match=r"scale_offset.*upgrade zarr"):
            cs.open(tmp_path)


def test_a_rectilinear_grid_is_read_where_zarr_has_it(tmp_path):
    zarr.create_array(tmp_path / "a", shape=VALUES.shape, dtype="<i4", compressors=None)
    grid = {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [[1, [2, 2], 5], 7]}}
    rewrite(tmp_path / "a/zarr.json", chunk_grid=grid)
    for number, chunk in enumerate(np.split(VALUES, [1, 3, 5])):
        (tmp_path / f"a/c/{number}").mkdir(parents=True)
        (tmp_path / f"a/c/{number}/0").write_bytes(chunk.tobytes())
    if not hasattr(zarr.Array, "read_chunk_sizes"):
        with pytest.raises(cs.FormatError, match=r"rectilinear.*upgrade zarr"):
            cs.open(tmp_path / "a")
        return
    ds = cs.open(tmp_path / "a", "r+")
    np.testing.assert_array_equal(ds["data"][::-1, 2:], VALUES[::-1, 2:])
    np.testing.assert_array_equal(cs.convert(tmp_path / "a", tmp_path / "b")["data"][:], VALUES)
    ds["data", 2:7, 0] = -1
    assert pickle.loads(pickle.dumps(ds))["data", :, 0].tolist() == [0, 7, -1, -1, -1, -1, -1, 49, 56, 63]


@pytest.mark.parametrize("name", ["zstd", "numcodecs.zlib", "numcodecs.crc32"])
def test_a_misspelt_codec_key_is_a_format_error(name, tmp_path):
    zarr.create_array(tmp_path, data=VALUES, compressors=None)
    codecs = json.loads((tmp_path / "zarr.json").read_text())["codecs"]
    rewrite(tmp_path / "zarr.json", codecs=[*codecs, {"name": name, "configuration": {"levle": 1}}])
    with pytest.raises(cs.FormatError, match="levle"):
        cs.open(tmp_path)


def test_a_codec_that_is_not_installed_names_its_package(tmp_path, monkeypatch):
    monkeypatch.delitem(numcodecs.registry.codec_registry, "pcodec", raising=False)
    zarr.create_array(tmp_path, data=VALUES)
    rewrite(tmp_path / "zarr.json", codecs=["numcodecs.pcodec"])
    with pytest.raises(ImportError, match=r"numcodecs\[pcodec\]"):
        cs.open(tmp_path)


def test_settings_spelt_as_netcdf_and_gdal_do_still_convert(tmp_path):
    for codec, spelling in ((numcodecs.Zlib(), {"level": "4"}), (numcodecs.Blosc(), {"shuffle": "BYTE"})):
        zarr.create_array(tmp_path / "a", data=VALUES, zarr_format=2, compressors=codec, overwrite=True)
        rewrite(tmp_path / "a/.zarray", compressor=codec.get_config() | spelling)
        np.testing.assert_array_equal(cs.convert(tmp_path / "a", cs.MemoryStorage())["data"][:], VALUES)


def test_an_assignment_that_their_codec_changes_is_named(tmp_path):
    packing = numcodecs.FixedScaleOffset(0, 10, "f8", "u1")
    zarr.create_array(tmp_path, data=np.zeros(3), zarr_format=2, filters=[packing])
    ds = cs.open(tmp_path, "r+")
    ds["data", 0] = 2.5
    with (
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
        pytest.warns(ChunkstoreWarning, match="wrap"),
    ):
        ds["data", 1] = 30


def test_the_attributes_of_inner_groups_are_converted(tmp_path):
    inner = zarr.open_group(tmp_path / "a").create_group("g", attributes={"site": "Oslo"})
    inner.create_array("x", data=VALUES, attributes={"note": "vlen-bytes"})
    inner.create_array("text", shape=10, dtype=str, attributes={"note": "vlen-bytes"})
    ds = cs.convert(tmp_path / "a", tmp_path / "b")
    assert (dict(ds.attrs), ds["g/text", 0]) == ({"g@site": "Oslo"}, "")


@pytest.fixture
def unlisted(tmp_path, http_url):
    """The URL of `tmp_path` on a server that, like S3 without the right to list, refuses whatever is not a file."""
    forbidden = set()

    def fault(request):
        return None if (tmp_path / request.path[1:]).is_file() and request.path not in forbidden else 403

    with Proxy(http_url, fault=fault) as proxy:
        yield proxy.url, forbidden


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_their_arrays_open_where_missing_files_are_refused(version, tmp_path, unlisted):
    url, forbidden = unlisted
    zarr.open_group(tmp_path / "a", zarr_format=version).create_array("g/x", data=VALUES, chunks=(5, 7))
    for path in tmp_path.rglob(".zattrs"):
        path.unlink()
    zarr.consolidate_metadata(tmp_path / "a")
    for path, name in {"a": "g/x", "a/g/x": "data"}.items():
        np.testing.assert_array_equal(cs.open(f"{url}/{path}")[name][:], VALUES)
        np.testing.assert_array_equal(cs.convert(f"{url}/{path}", cs.MemoryStorage())[name][:], VALUES)
    forbidden.add("/a/g/x/1.0" if version == 2 else "/a/g/x/c/1/0")
    with pytest.raises(PermissionError):  # never the fill value
        cs.open(f"{url}/a", cache=False)["g/x"][:]
    with pytest.raises(PermissionError, match=r"info\.json"):
        cs.open(f"{url}/absent")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_dataset_whose_commit_is_forbidden_is_not_opened_as_plain_zarr(tmp_path, unlisted):
    url, forbidden = unlisted
    cs.from_arrays(tmp_path / "a", {"x": VALUES})
    zarr.consolidate_metadata(tmp_path / "a")
    forbidden.add("/a/info.json")
    with pytest.raises(PermissionError, match=r"info\.json"):
        cs.open(f"{url}/a")
