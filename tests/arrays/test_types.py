import ml_dtypes
import numcodecs
import numpy as np
import pytest
import tensorstore
import xarray
import zarr

import chunkstore as cs
from tests.arrays.indices import assert_same

NUMBERS = ["bool", *(f"{kind}{n}" for kind in "iu" for n in (1, 2, 4, 8)), "f2", "f4", "f8", "c8", "c16"]
TIMES = ["datetime64[ns]", "datetime64[D]", "timedelta64[15s]"]
CODECS = [
    None,
    "lz4",
    "zstd",
    "gzip",
    "zlib",
    numcodecs.Blosc("zstd", 3),
    numcodecs.BZ2(),
    numcodecs.LZMA(),
    numcodecs.LZ4(),
]


def sample(dtype):
    return (np.arange(600).reshape(100, 2, 3) % 101).astype(dtype)


def with_tensorstore(path):
    return tensorstore.open({"driver": "zarr3", "kvstore": f"file://{path}"}).result().read().result()


@pytest.mark.parametrize("dtype", NUMBERS + TIMES)
def test_each_type_comes_back_the_same_from_every_reader(dtype, tmp_path):
    values = sample(dtype)
    cs.from_arrays(tmp_path, {"x": values})
    ds = cs.open(tmp_path)
    assert_same(ds["x"][:], values)
    assert_same(next(iter(ds.loader(100)))["x"], values)
    assert_same(zarr.open_group(tmp_path, mode="r")["x"][:], values)
    if dtype in NUMBERS:
        assert_same(with_tensorstore(tmp_path / "x"), values)


def test_bfloat16_is_its_bits_to_other_readers(tmp_path):
    values = sample(ml_dtypes.bfloat16)
    ds = cs.from_arrays(tmp_path, {"x": values}, fields={"x": cs.Field((2, 3), "bfloat16", fill=1.5)})
    ds.resize(101)
    assert_same(cs.open(tmp_path)["x", :100], values)
    assert (cs.open(tmp_path)["x", 100] == 1.5).all()
    assert_same(zarr.open_array(tmp_path / "x")[:100], values.view("uint16"))


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("codec", CODECS, ids=str)
def test_each_codec_shrinks_the_data_and_other_readers_decode_it(codec, level, tmp_path):
    values = sample("float32")
    cs.from_arrays(tmp_path, {"x": values, "y": values}, compress={"x": codec}, compresslevel=level)
    ds = cs.open(tmp_path)
    assert (ds.compress, ds.compresslevel) == ({"x": codec, "y": None}, {"x": level, "y": 0.5})
    assert_same(ds["x"][:], values)
    assert_same(zarr.open_array(tmp_path / "x")[:], values)
    if codec in CODECS[:4]:
        assert_same(with_tensorstore(tmp_path / "x"), values)
    sizes = [(tmp_path / name / "c/0/0/0").stat().st_size for name in "xy"]
    assert (sizes[0] < sizes[1]) == (codec is not None)


def test_xarray_sees_dimensions_attributes_and_appended_rows(tmp_path):
    fields = {
        "t": cs.Field((2, 3), dims=("lat", "lon")),
        "u": cs.Field((3,), dims=("lon",)),
        "n": cs.Field((), "int64"),
    }
    ds = cs.create(tmp_path, fields, attrs={"title": "grid"})
    ds.extend({"t": sample("f4"), "u": sample("f4")[:, 0], "n": range(100)})
    ds["t"].attrs["units"] = "K"
    found = xarray.open_zarr(tmp_path, consolidated=False)
    assert dict(found.sizes) == {"row": 100, "lat": 2, "lon": 3}
    assert (found.attrs, found["t"].attrs["units"]) == ({"title": "grid"}, "K")
    assert_same(found["t"].values, sample("f4"))
    assert_same(found["n"].values, np.arange(100))


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("f4", np.nan), ("f8", -np.inf), ("f2", 0.1), ("u8", 2**64 - 1), ("c8", 1 - 2j), ("bool", True), ("M8[s]", "NaT")],
)
def test_unwritten_rows_read_as_fill_here_and_in_zarr(dtype, fill, tmp_path):
    cs.create(tmp_path, {"x": cs.Field((300,), dtype, fill=fill)}, rows=5)
    ds, expected = cs.open(tmp_path), np.full((5, 300), fill, dtype)
    assert_same(ds["x"][:], expected)
    assert_same(ds["x"].fill, expected[0, 0])
    assert_same(next(iter(ds.loader(5)))["x"], expected)
    assert_same(zarr.open_array(tmp_path / "x")[:], expected)


@pytest.mark.parametrize(
    "change",
    [lambda x: x.astype(">i4"), np.asfortranarray, lambda x: x[::-1, ::-1], lambda x: np.broadcast_to(x[0], x.shape)],
)
def test_any_memory_layout_stores_the_same_values(change):
    values = change(sample("i4"))
    expected = np.array(values, "=i4", order="C")
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": values}, fields={"x": cs.Field((2, 3), "i4", chunks=(10, 2, 3))})
    ds.extend({"x": values})
    ds["x", 50:150] = values
    assert_same(ds["x"][:], np.concatenate([expected[:50], expected, expected[50:]]))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", 300),
        ("uint8", -1),
        ("int8", np.uint8(200)),
        ("int32", 1.5),
        ("int32", np.nan),
        ("int64", 2.0**63),
        ("int64", 2**70),
        ("uint64", np.int64(-1)),
        ("bool", 2),
        ("float32", 2**24 + 1),
        ("float16", 1e6),
        ("float32", 1j),
        ("float32", "1.5"),
        ("float32", None),
        ("datetime64[D]", np.datetime64("2020-01-01T12")),
        ("datetime64[ns]", np.datetime64("3000-01-01")),
        ("datetime64[s]", 1.5),
    ],
)
def test_a_write_that_would_change_a_value_is_refused(dtype, value):
    ds = cs.create(cs.MemoryStorage(), {"x": cs.Field((), dtype)}, rows=1)
    with pytest.raises(ValueError, match="'x'"):
        ds["x", 0] = value
    with pytest.raises(ValueError, match="'x'"):
        ds.append({"x": value})
    assert_same(ds["x"][:], np.zeros(1, dtype))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("uint8", [255.0, True]), ("float16", [0.1, np.inf]), ("uint64", [1, 2**64 - 1]), ("int64", [2**53 + 1, 1.0])],
)
def test_a_write_that_keeps_or_only_rounds_a_value_is_taken(dtype, values):
    ds = cs.create(cs.MemoryStorage(), {"x": cs.Field((), dtype)})
    ds.extend({"x": values})
    assert ds["x"][:].tolist() == [np.dtype(dtype).type(value) for value in values]


def test_classes_are_written_by_name_or_number():
    ds = cs.create(cs.MemoryStorage(), {"y": cs.Field((), "uint8", classes=["cat", "dog"])})
    ds.extend({"y": ["dog", 0, "dog"]})
    ds["y", 2] = "cat"
    assert (ds["y"][:].tolist(), ds["y"].classes) == ([1, 0, 0], ["cat", "dog"])
    with pytest.raises(ValueError, match=r"'cow'.*'cat', 'dog'"):
        ds["y", 0] = "cow"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (-1,)}, "shape"),
        ({"shape": "int64"}, "shape first"),
        ({"dtype": "object"}, "object"),
        ({"dtype": "floot"}, "floot"),
        ({"dtype": "datetime64"}, "unit"),
        ({"compress": "snappy"}, "snappy.*lz4"),
        ({"compress": numcodecs.Pickle()}, "Pickle"),
        ({"compresslevel": 9}, "0 to 1"),
        ({"shape": (3,), "chunks": (10,)}, "row axis"),
        ({"chunks": (3,), "shards": (10,)}, "multiple"),
        ({"shape": (None,), "chunks": (1, 1), "shards": (2, 2)}, "fixed shapes"),
        ({"dtype": str, "chunks": (1,)}, "fixed shapes"),
        ({"dtype": "uint8", "fill": 300}, "fill"),
        ({"classes": ["a"]}, "integer"),
        ({"shape": (3,), "dims": ("a", "b", "c")}, "dims"),
    ],
)
def test_a_bad_field_says_what_is_wrong(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cs.Field(**options)
