"""Raw numbers decode as in xarray, and are never joined where they mean different things."""

import pickle

import numpy as np
import pytest
import xarray as xr

import chunkstore as cs
from tests.science.weather import from_folder, weather


def raw(values, dtype="int16", /, **attrs):
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": np.array(values, dtype)})
    ds["x"].attrs.update(attrs)
    return ds


def zarr_store(path, zarr_format=2, **options):
    data = weather(**options)[["t2m", "rain"]].drop_vars("lead")
    del data["t2m"].attrs["spread"], data["time"].attrs["bounds"]
    data.to_zarr(path, zarr_format=zarr_format, consolidated=False)
    return xr.open_zarr(path, consolidated=False, chunks=None).load()


@pytest.mark.parametrize(
    ("dtype", "attrs"),
    [
        ("int16", {"scale_factor": 0.1, "add_offset": 273.15, "_FillValue": -1}),
        ("int16", {"add_offset": 3}),
        ("int32", {"missing_value": 7, "long_name": "kept"}),
        ("int8", {"_Unsigned": "true", "_FillValue": -1, "scale_factor": 2.0}),
        ("float32", {"_FillValue": 7.0}),
        ("int64", {"units": "days since 2000-02-28", "_FillValue": 7}),
        ("float64", {"units": "hours since 1900-01-01 06:00 +02:00", "calendar": "gregorian"}),
        ("int64", {"units": "seconds", "dtype": "timedelta64[s]"}),
        ("int16", {"units": "K"}),
    ],
)
def test_decoding_gives_what_xarray_gives(dtype, attrs):
    values = np.array([[0, -1], [7, 100], [-100, 1]], dtype)
    expected = xr.decode_cf(xr.Dataset({"x": (("a", "b"), values, attrs)}))["x"]
    view = pickle.loads(pickle.dumps(raw(values, dtype, **attrs).decode_cf()))
    for found in view["x"][:], next(iter(view.loader(3)))["x"], view.decode_cf()[:]["x"]:
        np.testing.assert_array_equal(found, expected.values, strict=True)
    np.testing.assert_array_equal(view["x", 1, 0], expected.values[1, 0])
    assert view["x"].attrs == expected.attrs


def test_nulls_and_ragged_rows_are_decoded():
    ds = cs.from_arrays(cs.MemoryStorage(), {"a": [2, None], "b": [[2, 4], [6]]})
    for name in "ab":
        ds[name].attrs["scale_factor"] = 0.5
    view = ds.decode_cf()
    assert (view["a"][:].tolist(), view["a", 1], view["b"][:].tolist()) == ([1, None], None, [[1, 2], [3]])
    assert next(iter(view.loader(2, pad=0)))["b"].tolist() == [[1, 2], [3, 0]]


def test_patches_of_decoded_rows_are_decoded_patches():
    values = np.random.default_rng(0).integers(-9, 9, (3, 256, 256), dtype="int16")
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": values}, fields={"x": cs.Field((256, 256), "i2", chunks=(1, 64, 64))})
    ds["x"].attrs.update(scale_factor=0.5, _FillValue=3)
    batch = ds.decode_cf().windows(2).patches("x", (..., 8, 8), corner="at")[:]
    expected = np.where(values == 3, np.nan, values / 2)
    for row, (patch, (y, x)) in enumerate(zip(batch["x"], batch["at"], strict=True)):
        np.testing.assert_array_equal(patch, expected[row : row + 2, y : y + 8, x : x + 8])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"scale_factor": 0.1}, {"scale_factor": 0.2}),
        ({"add_offset": 100.0}, {"long_name": "not packed"}),
        ({"_FillValue": -1}, {"_FillValue": -2}),
        ({"units": "days since 2000-01-01"}, {"units": "days since 2001-01-01"}),
    ],
)
def test_numbers_that_differ_in_meaning_join_only_when_decoded(ours, theirs):
    a, b = raw([1, -1], **ours), raw([2, -2], "int16" if "long_name" not in theirs else "float64", **theirs)
    for join in cs.concat, lambda both: cs.mix(both, [1, 1]), lambda both: cs.concat([cs.concat(both[:1]), b.take(1)]):
        with pytest.raises(ValueError, match=f"'x' has the {next(iter(ours))} .*decode_cf"):
            join([a, b])
    with pytest.raises(ValueError, match="decode_cf"):
        a.extend(b)
    decoded = [a.decode_cf(), b.decode_cf()]
    np.testing.assert_array_equal(cs.concat(decoded)["x"][:], np.concatenate([one["x"][:] for one in decoded]))


def test_other_spellings_of_one_packing_join_and_still_decode():
    both = cs.concat([raw([2], scale_factor=0.5, _FillValue=[4]), raw([4], scale_factor=[0.5], missing_value=4)])
    with pytest.warns(cs.ChunkstoreWarning, match="no attributes"):
        cs.concat([both, raw([1])])
    np.testing.assert_array_equal(both.decode_cf()["x"][:], [1, np.nan])


@pytest.mark.filterwarnings("ignore:The values of .* are packed")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_missing_values_of_a_store_from_xarray_stay_missing(zarr_format, tmp_path):
    expected = zarr_store(tmp_path / "in", zarr_format)
    store = cs.open(tmp_path / "in")
    xr.testing.assert_identical(store.to_xarray(), expected)
    view = store.select("t2m", "rain", "time")
    copies = [view.save(tmp_path / "saved"), cs.convert(store.url, tmp_path / "exact", exact=True, progress=False)]
    for copy in copies:
        xr.testing.assert_identical(from_folder(copy.url), expected)
        xr.testing.assert_identical(copy.decode_cf().to_xarray(), expected)
    with pytest.warns(cs.ChunkstoreWarning):
        plain = cs.convert(store.url, tmp_path / "plain", progress=False)
    assert plain["t2m"].attrs["_FillValue"] == -32767
    np.testing.assert_array_equal(plain.decode_cf()["rain"][:], expected["rain"])


def test_stores_of_two_years_are_refused_raw_and_join_decoded(tmp_path):
    years = [zarr_store(tmp_path / f"{n}", year=2020 + n, offset=290.0 - 90 * n) for n in range(2)]
    views = [cs.open(tmp_path / f"{n}").select("t2m", "rain", "time") for n in range(2)]
    with pytest.raises(ValueError, match="decode_cf"):
        cs.concat(views)
    with pytest.raises(cs.FormatError, match="decode_cf"):
        cs.convert([tmp_path / "0", tmp_path / "1"], tmp_path / "out")
    expected = xr.concat(years, "time", data_vars="minimal", coords="minimal", compat="equals")
    xr.testing.assert_identical(cs.concat([view.decode_cf() for view in views]).to_xarray(), expected)


def test_a_real_store_agrees_with_xarray(shared_data, tmp_path):
    path = shared_data / "zarr/xarray/bcsd.zarr"
    expected = xr.open_zarr(path, chunks=None)
    xr.testing.assert_identical(cs.open(path).to_xarray(), expected)
    saved = cs.open(path).select("pr", "tas", "time").save(tmp_path / "saved", progress=False)
    xr.testing.assert_identical(from_folder(saved.url), expected)
    np.testing.assert_array_equal(saved.decode_cf()["pr"][:], expected["pr"])
