"""Other writers' Zarr stores, and chunkstore's own datasets."""

import json

import numpy as np
import pytest
import zarr

import chunkstore as cs

METADATA = ("zarr.json", ".zarray", ".zgroup")
#: These declare 80 MB each, and store nothing.
TOO_LARGE = "hierarchy.zarr"


def stores_in(folder):
    if any((folder / name).exists() for name in METADATA):
        return [folder]
    return [store for child in sorted(folder.iterdir()) if child.is_dir() for store in stores_in(child)]


def assert_holds(result, name, expected):
    stored = result.dataset[name][:]
    if expected.dtype.kind in "OUST":
        assert (stored.tolist() if expected.ndim == 1 else list(map(json.loads, stored))) == expected.tolist()
    else:
        np.testing.assert_array_equal(stored, expected.astype(expected.dtype.newbyteorder("=")), strict=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.ZarrDeprecationWarning")
def test_real_stores_hold_what_zarr_reads(shared_data, convert):
    stores = [store for store in stores_in(shared_data / "zarr") if store.name != TOO_LARGE]
    assert len(stores) >= 40
    for store in stores:
        root, whole = zarr.open(store, mode="r"), convert(store)
        members = {"data": root} if isinstance(root, zarr.Array) else dict(root.members(max_depth=None))
        arrays = {name: node for name, node in members.items() if isinstance(node, zarr.Array)}
        while arrays:
            name, array = next(iter(arrays.items()))
            assert name in whole.names or whole.warned(repr(name))
            if not array.shape:
                assert whole.dataset.attrs[name] == arrays.pop(name)[()]
                continue
            alike = [other for other in arrays if arrays[other].shape[:1] == array.shape[:1]]
            result = whole if name in whole.names else convert(store, select=alike)
            for other in alike:
                assert_holds(result, other, arrays.pop(other)[:])


def test_a_zipped_store_gives_the_same_dataset(shared_data, convert):
    folder = shared_data / "zarr" / "zarrita"
    assert convert(folder / "v3.zarr.zip").everything == convert(folder / "v3.zarr").everything


def test_an_xarray_store_keeps_its_axes_attributes_and_coordinates(shared_data, convert):
    path = shared_data / "zarr" / "xarray" / "bcsd.zarr"
    ds, group = convert(path).dataset, zarr.open_group(path, mode="r")
    assert (list(ds.keys()), ds["tas"].dims) == (["pr", "tas", "time"], ("time", "latitude", "longitude"))
    assert ds["tas"].attrs["units"] == group["tas"].attrs["units"]
    assert ds.attrs["latitude"] == group["latitude"][:].tolist()


@pytest.fixture
def original(tmp_path):
    fields = {
        "x": cs.Field((4, 6), "float32", compress="lz4", chunks=(5, 4, 6), shards=(10, 4, 6), dims=("h", "w")),
        "label": cs.Field((), "uint8", classes=["a", "b"]),
        "tokens": cs.Field((None,), "int32"),
        "text": cs.Field((), str, compress="gzip"),
        "image": cs.Field((None, None, 3), "uint8", compress="jpeg"),
        "clicks": cs.Field((9,), "int8", sparse=True),
    }
    ds = cs.create(tmp_path / "original", fields, attrs={"by": "us"})
    with ds.writer() as writer:
        for n in range(12):
            image = np.full((8, 8 + n, 3), n, np.uint8)
            row = np.full((4, 6), n), n % 2, list(range(n)), "é" * n, image, np.arange(9) == n
            writer.append(dict(zip(fields, row, strict=True)))
    ds["x"].attrs["units"] = "m"
    return ds


def values_of(ds):
    columns = ds[:]
    return {name: (column.to_dense() if name == "clicks" else column).tolist() for name, column in columns.items()}


def test_a_dataset_converts_to_a_faithful_copy(original, tmp_path, convert):
    copy = convert(tmp_path / "original").dataset
    assert (copy.fields, values_of(copy)) == (original.fields, values_of(original))
    assert (dict(copy.attrs), dict(copy["x"].attrs)) == ({"by": "us"}, {"units": "m"})


def test_a_dataset_can_be_recompressed_and_rechunked(original, tmp_path, convert):
    copy = convert(tmp_path / "original", compress="zstd", compresslevel=0.1, chunks=2, shards={"x": 4}).dataset
    assert values_of(copy) == values_of(original)
    assert copy.compress == dict.fromkeys(original.keys(), "zstd") | {"image": "jpeg"}
    assert copy["image"].encoded[3] == original["image"].encoded[3]
    assert (copy.chunks["x"], copy.fields["x"].shards, copy.compresslevel["x"]) == ((2, 4, 6), (4, 4, 6), 0.1)
    assert copy.chunks["label"] == (2,)
    assert copy.fields["label"].shards[0] > 12
    plain = convert(tmp_path / "original", compress="none", chunks={"x": (1, 3, 4)}).dataset
    assert (plain.compress["x"], plain.compress["text"], plain.chunks["x"]) == (None, None, (1, 3, 4))
    assert values_of(plain) == values_of(original)


def test_a_glob_of_stores_joins_them_if_they_are_alike(tmp_path, convert):
    for n in range(2):
        cs.from_arrays(tmp_path / f"ours{n}", {"x": np.array([n, 5])})
        zarr.create_array(tmp_path / f"theirs{n}.zarr", data=np.array([n, 5]), zarr_format=2)
    assert convert(tmp_path / "ours*")["x"] == convert(tmp_path / "*.zarr")["data"] == [0, 5, 1, 5]
    cs.from_arrays(tmp_path / "ours2", {"x": np.array([0.5])})
    with pytest.raises(cs.FormatError, match="ours2"):
        convert(tmp_path / "ours*")


def test_a_dataset_is_never_converted_onto_itself(original, tmp_path):
    for target in ("original", "original/inner"):
        with pytest.raises(ValueError, match="one holds the other"):
            cs.convert(tmp_path / "original", tmp_path / target, overwrite=True)
    assert cs.open(tmp_path / "original").verify() == []


def test_a_store_past_the_limits_is_refused(tmp_path, convert):
    group = zarr.open_group(tmp_path)
    for name in "abc":
        group.create_array(name, shape=(1, 1 << 32) if name == "c" else (1,), chunks="auto", dtype="u1")
    with pytest.raises(cs.FormatError, match="max_columns"):
        convert(tmp_path, max_columns=2)
    with pytest.raises(cs.FormatError, match=r"'c'.*4 GiB"):
        convert(tmp_path)
    assert convert(tmp_path, max_columns=2, select=["a", "b"]).names == ["a", "b"]
