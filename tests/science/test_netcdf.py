import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

import chunkstore as cs
from tests.science.weather import assert_same, load, netcdf, weather


def convert(source, **options):
    return cs.convert(source, cs.MemoryStorage(), progress=False, **options)


@pytest.mark.parametrize("version", [3, 4])
def test_a_file_reads_as_in_xarray_also_from_an_archive(version, tmp_path):
    file = netcdf(tmp_path / "a.nc", version)
    assert_same(convert(file, exact=version == 4).to_xarray(), load(file))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(file, "a.nc")
    assert_same(convert(tmp_path / "a.zip", format="netcdf").to_xarray(), load(file))


def test_netcdf_4_keeps_its_raw_result_unless_exact_and_can_be_decoded(tmp_path):
    file = netcdf(tmp_path / "a.nc")
    with pytest.warns(cs.ChunkstoreWarning) as caught:
        ds = convert(file)
    assert any("exact=True" in str(one.message) for one in caught)
    np.testing.assert_array_equal(ds["t2m"][:], load(file, decode_cf=False)["t2m"])
    for name in "t2m", "rain":
        np.testing.assert_allclose(ds.decode_cf()[name][:], load(file)[name], 1e-6)
    for name in "time", "time_bnds":
        np.testing.assert_array_equal(ds.decode_cf()[name][:], load(file)[name])


def test_years_with_their_own_packing_join_as_values(tmp_path):
    (tmp_path / "in").mkdir()
    files = [netcdf(tmp_path / f"in/{2020 + n}.nc", 3 + n, year=2020 + n, offset=290.0 - 90 * n) for n in range(2)]
    expected = xr.concat(list(map(load, files)), "time", data_vars="minimal", coords="minimal", compat="equals")
    with ThreadPoolExecutor(2) as executor:
        back = convert(tmp_path / "in", exact=True, executor=executor).to_xarray()
    xr.testing.assert_identical(back, expected)
    back["time"].encoding["units"] = "hours since 2000-01-01"
    back.to_netcdf(tmp_path / "both.nc", engine="h5netcdf")  # which the first year's packing would overflow
    xr.testing.assert_identical(load(tmp_path / "both.nc"), expected)
    with pytest.raises(cs.FormatError, match=r"'add_offset' of 't2m' is 200.0 .* 290.0.*decode_cf"):
        convert(files, exact=True, mask_and_scale=False)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda data: data.assign_coords(lat=data["lat"] + 1), r"b\.nc to those of .*a\.nc: 'lat'"),
        (lambda data: data.isel(lat=slice(None, None, -1)), "'lat'"),
        (lambda data: data.assign(t2m=data["t2m"].assign_attrs(units="degC")), "'units' of 't2m'"),
        (lambda data: data.drop_vars("t2m"), "only one of them has 't2m'"),
        (lambda data: data.convert_calendar("noleap"), r"b\.nc.*'time'.*'noleap'.*decode_times=False"),
    ],
)
def test_files_that_differ_in_meaning_are_named_before_anything_is_stored(change, problem, tmp_path):
    data = weather()[["t2m", "rain"]]
    data["time"].attrs.clear()
    data.to_netcdf(tmp_path / "a.nc", engine="scipy")
    change(data).to_netcdf(tmp_path / "b.nc", engine="scipy")
    with pytest.raises(cs.FormatError, match=problem):
        cs.convert(tmp_path / "*.nc", tmp_path / "ds")
    assert not (tmp_path / "ds").exists()


def test_files_whose_names_are_not_in_the_order_of_their_times_are_named(tmp_path):
    files = [netcdf(tmp_path / f"year{n}.nc", 3, year=2000 + n) for n in (9, 10)]
    with pytest.warns(cs.ChunkstoreWarning, match=r"year9\.nc starts at 2009.*year10\.nc.*as a list"):
        ds = convert(tmp_path)
    np.testing.assert_array_equal(ds.sort("time")["time"][:], convert(files)["time"][:])


def test_another_calendar_can_stay_as_numbers(tmp_path):
    time = xr.date_range("2000-02-29", periods=3, calendar="360_day", use_cftime=True)
    xr.Dataset({"t": ("time", [1.0, 2, 3])}, {"time": time}).to_netcdf(tmp_path / "a.nc", engine="scipy")
    ds = convert(tmp_path / "a.nc", decode_times=False)
    xr.testing.assert_identical(ds.to_xarray(), load(tmp_path / "a.nc"))
    with pytest.raises(ValueError, match=r"'time'.*'360_day'.*decode_times=False"):
        ds.decode_cf()
    assert ds.decode_cf(decode_times=False)["time"][:].tolist() == [0, 1, 2]


def test_files_of_one_time_each_become_rows(tmp_path):
    data = xr.Dataset({"t": (("time", "x"), np.arange(6.0).reshape(2, 3))}, {"time": [10, 20], "x": [1, 2, 3]})
    for n in range(2):
        data.isel(time=n).to_netcdf(tmp_path / f"{n}.nc", engine="scipy")
    xr.testing.assert_identical(convert(tmp_path, dim="time").to_xarray(), data)


def test_groups_are_named_and_can_be_chosen(tmp_path):
    inner = xr.Dataset({"v": ("n", [1, 2])})
    xr.Dataset({"u": ("m", [3])}).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    inner.to_netcdf(tmp_path / "a.nc", "a", group="inner", engine="h5netcdf")
    with pytest.warns(cs.ChunkstoreWarning, match="'/inner'.*group"):
        assert convert(tmp_path / "a.nc", exact=True).keys() == ["u"]
    xr.testing.assert_identical(convert(tmp_path / "a.nc", exact=True, group="inner").to_xarray(), inner)
    with pytest.raises(cs.FormatError, match="no group 'other'"):
        convert(tmp_path / "a.nc", exact=True, group="other")


@pytest.mark.parametrize("version", [3, 4])
def test_a_file_that_is_cut_short_is_named(version, tmp_path):
    file = netcdf(tmp_path / "a.nc", version)
    file.write_bytes(file.read_bytes()[:-300])
    with pytest.raises(cs.FormatError, match=r"a\.nc.*cut short"):
        convert(file, exact=True)


def test_other_files_in_the_folder_are_named_or_if_they_are_most_are_read(tmp_path):
    netcdf(tmp_path / "grid.nc", 3)
    for name in "README", "about.md":
        (tmp_path / name).write_text("Weather")
    with pytest.warns(cs.ChunkstoreWarning, match="not NetCDF .* 'README', 'about.md'"):
        assert len(convert(tmp_path)) == 8
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", [1])
    with pytest.warns(cs.ChunkstoreWarning, match=r"not in the format npy .*'grid\.nc'"):
        assert convert(tmp_path, exact=True).keys() == ["a", "b"]
