"""xarray, reading the originals, agrees with what comes back."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import chunkstore as cs
from tests.science.weather import assert_same, from_folder, load, netcdf, weather


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return netcdf(tmp_path_factory.mktemp("weather") / "2020.nc")


@pytest.fixture(scope="module")
def original(file):
    return load(file)


@pytest.fixture(scope="module")
def ds(file):
    with xr.open_dataset(file, engine="h5netcdf") as lazy:
        return cs.from_xarray(file.with_name("ds"), lazy, "time", chunks=3)


def test_everything_comes_back_and_can_go_on_to_netcdf(ds, original, tmp_path):
    back = cs.open(ds.url).to_xarray()
    assert_same(back, original)
    assert back.encoding["unlimited_dims"] == {"time"}
    back.to_netcdf(tmp_path / "again.nc", engine="h5netcdf")
    assert_same(load(tmp_path / "again.nc"), original)
    np.testing.assert_array_equal(ds["t2m"][:], original["t2m"])
    np.testing.assert_array_equal(ds.constants["orography"], original["orography"])


def test_xarray_shows_the_same_in_the_folder(ds, original):
    xr.testing.assert_identical(from_folder(ds.url), original)


def test_views_and_their_copies_keep_everything(ds, original, tmp_path):
    for view, rows in [(ds.take([5, 1, 1]), [5, 1, 1]), (cs.concat([ds.take(2), ds.take([7])]), [0, 1, 7])]:
        assert_same(pickle.loads(pickle.dumps(view)).to_xarray(), original.isel(time=rows))
    with ThreadPoolExecutor(2) as executor:
        saved = view.save(tmp_path / "saved", executor=executor, progress=False)
    assert_same(saved.to_xarray(), original.isel(time=rows))
    assert_same(cs.convert(ds.url, cs.MemoryStorage(), compress="zstd", progress=False).to_xarray(), original)


def test_a_view_has_the_constants_whose_axes_it_leaves_whole(ds, original):
    assert set(ds.select("frozen").constants) == {"lat", "height"}
    assert set(ds.select("t2m", "frozen").patches("t2m", (2, 2)).constants) == {"lat", "height"}
    pairs = ds.select("t2m").windows(2).to_xarray()
    assert pairs["t2m"].dims == ("row", "time", "lat", "lon")
    xr.testing.assert_identical(pairs["lat"], original["lat"])
    assert ds.with_index().to_xarray()["index"].dims == ("time",)


def test_values_are_read_only_when_they_are_used(ds, original):
    seen = []
    lazy = ds.select("t2m").map(lambda row: seen.append(1) or row).to_xarray()
    seen.clear()
    part = lazy["t2m"][2:][[3, 0], ::-2, [5, 0, 0]]
    assert not seen
    np.testing.assert_array_equal(part, original["t2m"][2:][[3, 0], ::-2, [5, 0, 0]])
    assert len(seen) == 2
    for key in [(1,), (slice(0, 0),), (slice(None), 2, 3), (-1, [3, 1], 0), (slice(None, None, -3), 1)]:
        xr.testing.assert_identical(ds.to_xarray()["t2m"][key], original["t2m"][key])


def test_appended_rows_join_the_rest(original, tmp_path):
    ds = cs.from_xarray(tmp_path / "ds", original.isel(time=slice(5)), "time")
    ds.extend(cs.from_xarray(cs.MemoryStorage(), original.isel(time=slice(5, 7)), "time"))
    ds.append({name: original[name].values[7] for name in ds.keys()})  # noqa: SIM118
    assert_same(ds.to_xarray(), original)
    xr.testing.assert_identical(from_folder(ds.url), original)
    with pytest.raises(ValueError, match="'lon' differs"):
        ds.extend(cs.from_xarray(cs.MemoryStorage(), original.assign_coords(lon=original["lon"] + 1), "time"))
    with pytest.warns(cs.ChunkstoreWarning, match="'t2m'.*drop_encoding"):
        ds.extend(cs.from_xarray(cs.MemoryStorage(), weather(offset=200.0), "time"))


@pytest.mark.parametrize("value", [400.0, 200.0, 280 - 32.767, np.inf])
def test_a_value_that_the_packing_would_change_is_named(original, value):
    ds = cs.from_xarray(cs.MemoryStorage(), original, "time")
    ds["t2m", 2, 1, 1] = 280 + 32.767
    ds.to_xarray().load()
    ds["t2m", 2, 1, 1] = value
    with pytest.warns(cs.ChunkstoreWarning, match="'t2m' holds.*int16.*drop_encoding"):
        assert ds.to_xarray()["t2m"].values[2, 1, 1] == np.float32(value)


def test_rows_can_lie_along_any_axis_and_hold_text():
    data = xr.Dataset(
        {
            "flow": (("day", "station"), np.arange(6.0).reshape(2, 3)),
            "owner": ("station", np.array(["a", None, "ü"], object)),
            "notes": (("day", "station"), [["a", "b", ""], ["dd", "e", "f"]]),
            "codes": (("station", "day"), np.array([[b"\xff", b"b"]] * 3)),
            "kind": ("station", pd.Categorical(["x", "y", "x"])),
        },
        {"station": ["Aare", "Inn", "Rhône"], "day": ["Mon", "Tue"], "tag": ("day", [b"a", b"\xfe"]), "run": "first"},
    )
    ds = cs.from_xarray(cs.MemoryStorage(), data, "station")
    assert (ds[2]["station"], ds[2]["flow"].tolist(), ds[1]["owner"]) == ("Rhône", [2, 5], None)
    data["kind"] = ("station", ["x", "y", "x"])
    xr.testing.assert_identical(ds.to_xarray(), data)
    xr.testing.assert_identical(ds.to_xarray().isel(day=1, station=[2, 0]), data.isel(day=1, station=[2, 0]))


def test_a_data_array_and_no_rows(original):
    back = cs.from_xarray(cs.MemoryStorage(), original["t2m"], "time").to_xarray()
    xr.testing.assert_identical(back["t2m"], original["t2m"])
    assert cs.from_xarray(cs.MemoryStorage(), xr.DataArray([1, 2], dims="x"), "x").keys() == ["data"]
    empty = original.isel(time=slice(0))
    xr.testing.assert_identical(cs.from_xarray(cs.MemoryStorage(), empty, "time").to_xarray(), empty)


def test_raw_numbers_stay_raw_and_decode_as_the_file_does(file, original, tmp_path):
    ds = cs.from_xarray(tmp_path / "raw", load(file, decode_cf=False), "time")
    assert ds["t2m"].dtype == "int16"
    assert_same(ds.to_xarray(), original)
    assert_same(pickle.loads(pickle.dumps(cs.concat([ds.decode_cf()]))).to_xarray(), original)
    xr.testing.assert_allclose(from_folder(ds.url), original)  # xarray takes the scale in JSON for a float64


def test_any_dataset_of_fixed_shapes_goes_to_xarray():
    columns = {"n": [1, None], "text": ["a", "b"], "s": cs.Sparse([[1, 2]], [7], (2, 3)), "ragged": [[1], [1, 2]]}
    ds = cs.from_arrays(cs.MemoryStorage(), columns)
    expected = {
        "n": ("row", [1, np.nan]),
        "text": ("row", ["a", "b"]),
        "s": (("row", "s_dim1"), [[0, 0, 0], [0, 0, 7]]),
    }
    xr.testing.assert_identical(ds.select("n", "text", "s").to_xarray(), xr.Dataset(expected))
    with pytest.raises(ValueError, match=r"'ragged'.*select"):
        ds.to_xarray()


@pytest.mark.parametrize(
    ("change", "dim", "problem"),
    [
        (lambda data: data.convert_calendar("360_day", align_on="date"), "time", "'360_day'.*decode_times=False"),
        (lambda data: data.convert_calendar("noleap"), "lat", "'noleap'"),
        (lambda data: data, "month", "no dimension 'month'.*'time'"),
        (lambda data: data.stack(cell=["lat", "lon"]), "cell", "'cell'.*reset_index"),
        (lambda data: data.assign(n=("time", pd.array([None, *range(7)], "Int64"))), "time", "'n'.*Int64.*astype"),
        (lambda data: data.assign_coords(time=data.indexes["time"].tz_localize("CET")), "time", "CET.*tz_convert"),
    ],
)
def test_what_cannot_be_stored_is_named_first(original, change, dim, problem, tmp_path):
    with pytest.raises(ValueError, match=problem):
        cs.from_xarray(tmp_path / "ds", change(original[["t2m"]]), dim)
    assert not list(tmp_path.iterdir())


def test_a_dataset_is_not_overwritten_from_its_own_lazy_rows(ds):
    with pytest.raises(ValueError, match="read from"):
        cs.from_xarray(ds.url, ds.to_xarray(), "time", overwrite=True)


def test_other_units_are_never_joined(ds, original):
    celsius = original.assign(t2m=original["t2m"].assign_attrs(units="degC"))
    with pytest.raises(ValueError, match=r"'t2m' has the units 'K' .* 'degC'.*map\(\)"):
        cs.concat([ds, cs.from_xarray(cs.MemoryStorage(), celsius, "time")])


def test_a_given_field_keeps_the_names_of_the_axes(original):
    fields = {"t2m": cs.Field((4, 6), "float64", compress="zstd")}
    xr.testing.assert_identical(
        cs.from_xarray(cs.MemoryStorage(), original, "time", fields=fields).to_xarray(), original
    )


@pytest.mark.slow
def test_dask_arrays_go_in_and_come_out(original):
    lazy = cs.from_xarray(cs.MemoryStorage(), original.chunk(time=3), "time", chunks=2, shards=4).to_xarray(chunks={})
    assert lazy["t2m"].chunks[0] == (4, 4)
    xr.testing.assert_identical(lazy.compute(), original)
