"""Small weather data, as people save it."""

import numpy as np
import xarray as xr

#: What describes one copy of the values.
_OF_A_COPY = {
    "source",
    "original_shape",
    "preferred_chunks",
    "chunks",
    "shards",
    "compressors",
    "filters",
    "serializer",
}


def weather(year=2020, steps=8, offset=280.0, seed=0):
    rng = np.random.default_rng(seed)
    time = np.datetime64(f"{year}-01-01", "ns") + np.arange(steps) * np.timedelta64(6, "h")
    t2m = rng.uniform(offset - 20, offset + 20, (steps, 4, 6)).astype("float32")
    t2m[1, 2, 3] = np.nan
    described = {"units": "K", "valid_range": np.array([150, 350], "float32"), "spread": np.float32("nan")}
    data = xr.Dataset(
        {
            "t2m": (("time", "lat", "lon"), t2m, described),
            "rain": (("time", "lat", "lon"), np.where(t2m > offset + 15, np.nan, t2m / 100)),
            "frozen": (("time", "lat"), t2m[:, :, 0] < 273),
            "time_bnds": (("time", "nv"), np.stack([time, time + np.timedelta64(6, "h")], 1)),
            "orography": (("lat", "lon"), np.arange(24.0).reshape(4, 6), {"units": "m"}),
        },
        {
            "time": ("time", time, {"bounds": "time_bnds"}),
            "lat": ("lat", np.linspace(50, 53, 4, dtype="float32"), {"units": "degrees_north"}),
            "lon": np.arange(6.0),
            "height": ((), 2.0, {"units": "m"}),
            "lead": ("time", np.arange(steps) * np.timedelta64(6, "h").astype("m8[ns]")),
            "area": (("lat", "lon"), np.ones((4, 6))),
        },
        {"title": "naïve weather", "levels": np.array([1, 2], "int32"), "version": np.float32(0.1)},
    )
    packing = {"scale_factor": np.float32(0.001), "add_offset": np.float32(offset), "_FillValue": np.int16(-32767)}
    data["t2m"].encoding = {"dtype": "int16", **packing}
    data["rain"].encoding = {"_FillValue": np.float32(-999)}
    data["time"].encoding = {"units": f"hours since {year}-01-01", "dtype": "int32"}
    data.encoding["unlimited_dims"] = {"time"}
    return data


def netcdf(path, version=4, **options):
    weather(**options).to_netcdf(path, engine={3: "scipy", 4: "h5netcdf"}[version])
    return path


def load(path, **options):
    return xr.load_dataset(path, engine="h5netcdf" if path.read_bytes()[:3] != b"CDF" else "scipy", **options)


def assert_same(ours, theirs, encodings=True):
    xr.testing.assert_identical(ours, theirs)
    for name, expected in theirs.variables.items():
        found = ours.variables[name]
        assert found.dtype == expected.dtype or expected.dtype.kind in "US", name
        assert {k: type(v) for k, v in found.attrs.items()} == {k: type(v) for k, v in expected.attrs.items()}, name
        wanted = {key: value for key, value in expected.encoding.items() if encodings and key not in _OF_A_COPY}
        np.testing.assert_equal({key: found.encoding.get(key) for key in wanted}, wanted, name)


def from_folder(path):
    """What xarray shows by itself, less the library's own attribute."""
    data = xr.open_zarr(path, consolidated=False, chunks=None).load()
    for variable in data.variables.values():
        del variable.attrs["chunkstore"]
        variable.attrs = {k: np.nan if isinstance(v, str) and v == "NaN" else v for k, v in variable.attrs.items()}
    return data
