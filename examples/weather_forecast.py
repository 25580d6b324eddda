"""Forecast the weather six hours ahead in PyTorch: import NetCDF, train on patches, and read predictions in xarray.

    python examples/weather_forecast.py

It needs the extras torch and xarray. The weather is made up: waves of warm and cold air that drift east. As in real
archives, each year is a file with its own packing and its own origin of time.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import nn

import chunkstore as cs

LAT, LON = np.linspace(35, 66, 32), np.linspace(-20, 43, 64)
STEPS, LEAD = 48, 2  # a row every three hours, so that two rows on is six hours ahead
PATCH, MEAN, SPREAD = (16, 16), 280, 8


def make_up_years(folder):
    folder.mkdir()
    hours = 3 * np.arange(STEPS)
    for year in 2020, 2021:
        waves = np.random.default_rng(year).uniform((0.1, 0.1, 0), (0.5, 0.5, 6), (6, 3))
        east = LON - hours[:, None, None] / 3
        t2m = MEAN + sum(4 * np.sin(a * east + b * LAT[:, None] + phase) for a, b, phase in waves)
        time = np.datetime64(f"{year}-01-01", "ns") + hours.astype("timedelta64[h]")
        data = xr.Dataset(
            {"t2m": (("time", "lat", "lon"), t2m, {"units": "K"})}, {"time": time, "lat": LAT, "lon": LON}
        )
        packing = {"scale_factor": np.float32(np.ptp(t2m) / 30_000), "add_offset": np.float32(t2m.mean())}
        data["t2m"].encoding = {"dtype": "int16", "_FillValue": -32767, **packing}
        data.to_netcdf(folder / f"{year}.nc", engine="h5netcdf")


def forecast(model, now):
    return now + SPREAD * model((now[:, None] - MEAN) / SPREAD)[:, 0]


def trained(weather):
    torch.manual_seed(0)
    model = nn.Conv2d(1, 1, 5, padding=2, padding_mode="replicate")
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    pairs = weather.select("t2m").windows(2, step=LEAD).patches("t2m", (..., *PATCH), per_row=8)
    batches = pairs.to_pytorch(batch_size=16, shuffle=True)
    for _ in range(10):
        for batch in batches:
            now, later = batch["t2m"].unbind(1)
            loss = nn.functional.mse_loss(forecast(model, now), later)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


def predicted(model, weather, url):
    """A dataset of forecasts. The Field names the axes, so the latitudes and longitudes come along."""

    @torch.no_grad()
    def ahead(batch):
        t2m = forecast(model, torch.from_numpy(batch["t2m"])).numpy()
        return {"time": batch["time"] + np.timedelta64(3 * LEAD, "h"), "t2m": t2m}

    fields = {name: cs.Field(one.shape, one.dtype, dims=one.dims) for name, one in weather.fields.items()}
    return weather.map(ahead, batched=True, fields=fields).save(url)


def main(folder):
    make_up_years(folder / "years")
    weather = cs.convert(folder / "years", folder / "weather", exact=True, chunks={"t2m": (1, *PATCH)})
    train, test = (
        weather.filter(lambda row, year=year: row["time"].astype("datetime64[Y]") == year, on="time")
        for year in np.array(["2020", "2021"], "datetime64[Y]")
    )
    forecasts = predicted(trained(train), test, folder / "forecasts").to_xarray()
    forecasts.to_netcdf(folder / "forecasts.nc", engine="h5netcdf")

    truth = test.to_xarray()["t2m"]  # xarray lines the two up by time, latitude and longitude
    ours, unchanged = (float(abs(guess - truth).mean()) for guess in (forecasts["t2m"], truth.shift(time=LEAD)))
    print(f"Error after six hours: {ours:.2f} K, against {unchanged:.2f} K for assuming no change")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
