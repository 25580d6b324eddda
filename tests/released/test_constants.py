"""A dataset with constants, as it was first stored. Never write it again."""

import json
import shutil

import numpy as np

import chunkstore as cs
from tests.released.contents import HERE

FOLDER = HERE / "needs-constants"


def original():
    import xarray as xr

    coords = {"lat": np.array([50, 51], "float32"), "name": ("lat", ["naïve", ""]), "height": 2.0}
    data = xr.Dataset({"t": (("lat", "time"), [[1.0, 2], [3, 4]], {"step": np.float32(0.1)})}, coords)
    data["t"].encoding = {"dtype": np.dtype("int16"), "scale_factor": np.float32(0.5)}
    return data


def write():
    cs.from_xarray(FOLDER, original(), "time", fields={"t": cs.Field((2,), "f8", chunks=(2, 2), dims=("time", "lat"))})


def test_it_reads_and_takes_more_rows(tmp_path):
    ds = cs.open(shutil.copytree(FOLDER, tmp_path / "copy"), "r+")
    assert (json.loads((FOLDER / "info.json").read_text())["needs"], ds.verify()) == (["constants"], [])
    back = ds.to_xarray()
    assert back.identical(original())
    assert original()["t"].encoding.items() <= back["t"].encoding.items()
    ds.append({"t": [5, 6]})
    assert (ds["t"][:].tolist(), ds.constants["name"].tolist()) == ([[1, 3], [2, 4], [5, 6]], ["naïve", ""])
