"""Arrays without the row axis, through all that can happen to a dataset."""

import json
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
import xarray as xr
import zarr

import chunkstore as cs
from chunkstore.writing.history import draft


def grid(url, lat=(50, 51), axis="lat", **options):
    data = xr.Dataset({"t": (("time", axis), [[1.0] * len(lat)] * 2)}, {axis: list(lat)})
    return cs.from_xarray(url, data, "time", **options)


def seen_by_zarr(ds):
    return {name: array[...].tolist() for name, array in zarr.open_group(ds.url, mode="r").arrays() if name != "t"}


def values(ds):
    return {name: array.tolist() for name, array in ds.constants.items()}


def test_they_are_a_need_and_outlast_upkeep_but_not_the_dataset(tmp_path):
    ds = grid(tmp_path / "ds", ["north", "süd"])
    assert json.loads((tmp_path / "ds/info.json").read_text())["needs"] == ["constants"]
    ds.add("lat_", [1, 2])
    ds.drop("lat_")
    ds.resize(1)
    ds.cleanup()
    assert values(cs.open(ds.url)) == seen_by_zarr(ds) == {"lat": ["north", "süd"]}
    new = grid(ds.url, axis="y", overwrite=True)
    assert seen_by_zarr(new) == {"y": [50, 51]}
    with pytest.raises(cs.ConflictError):
        ds.constants["lat"]
    cs.delete(ds.url)
    assert not list(Path(ds.url).rglob("*"))


def test_damage_is_found(tmp_path):
    ds = grid(tmp_path / "ds")
    (tmp_path / "ds/lat/0").write_bytes(bytes(16))
    assert ["'lat'" in problem for problem in ds.verify()] == [True]
    with pytest.raises(cs.CorruptionError, match="'lat'"):
        ds.constants["lat"]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_each_version_has_its_own(from_the_start, tmp_path):
    grid(tmp_path / "ds", history=from_the_start).keep_history()
    grid(tmp_path / "ds", (1, 2), overwrite=True)
    with mock.patch.object(draft, "finish", side_effect=KeyboardInterrupt), suppress(KeyboardInterrupt):
        grid(tmp_path / "ds", (7, 8, 9), "y", overwrite=True)
    versions = [{"lat": [50, 51]}, {"lat": [1, 2]}, {"y": [7, 8, 9]}]
    ds = cs.open(tmp_path / "ds", "r+")
    ds.cleanup()
    assert [values(cs.open(ds.url, version=n)) for n in range(3)] == versions
    assert seen_by_zarr(ds) == versions[2]
    assert ds.diff(0, 1).constants == ["lat"]
    ds.restore(0)
    ds.expire(3)
    assert values(ds) == seen_by_zarr(ds) == versions[0]
    assert (ds.verify(), len(list(tmp_path.rglob("constant")))) == ([], 1)
    cs.delete(ds.url)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_datasets_whose_constants_differ_join_only_without_them(tmp_path):
    a, b = grid(tmp_path / "a"), grid(tmp_path / "b", (0, 1))
    for join in cs.concat, lambda both: cs.mix(both, [1, 1]):
        with pytest.raises(ValueError, match=r"'lat' differs.*without_constants"):
            join([a, b.take(1)])
    with pytest.raises(cs.FormatError, match="'lat'"):
        cs.convert([a.url, b.url], tmp_path / "out")
    assert values(cs.concat([a.without_constants(), b.without_constants("lat")])) == {}
    assert values(cs.concat([a, grid(cs.MemoryStorage(), (50.0, 51.0))])) == {"lat": [50, 51]}


def test_other_writers_stores_still_join_but_lose_coordinates_that_differ(tmp_path):
    for name, lat in ("a", [1, 2]), ("b", [3, 4]):
        xr.Dataset({"t": (("time", "lat"), [[1, 2]])}, {"lat": lat}).to_zarr(tmp_path / name, consolidated=False)
    a, b = (cs.open(tmp_path / name).select("t") for name in "ab")
    alike = cs.concat([a, cs.open(tmp_path / "a").select("t")])
    assert len(cs.concat([alike, b.without_constants("lat")])) == 3
    with pytest.warns(cs.ChunkstoreWarning, match="'lat' differs.*without_constants"):
        both = cs.concat([alike, b])
    with pytest.warns(cs.ChunkstoreWarning, match="'lat'.* differ"):
        assert values(both.save(tmp_path / "out", progress=False)) == {}
    with pytest.raises(cs.FormatError, match="'lat'"):
        cs.convert([tmp_path / "a", tmp_path / "b"], tmp_path / "exact", exact=True)


def test_a_coordinate_that_is_as_long_as_the_rows_names_exact(tmp_path):
    xr.Dataset({"t": (("time", "lat"), [[1, 2]] * 2)}, {"lat": [50, 51]}).to_zarr(tmp_path / "a", consolidated=False)
    with pytest.raises(cs.FormatError, match=r"'lat' have as many.*exact=True"):
        cs.convert(tmp_path / "a", tmp_path / "ds")
    assert values(cs.convert(tmp_path / "a", tmp_path / "ds", exact=True)) == {"lat": [50, 51]}


def test_a_summary_lists_them(tmp_path):
    page = grid(tmp_path / "ds", axis="a<b")._repr_html_()
    assert "a&lt;b" in page.partition("Constants")[2]
    assert "Constants" not in cs.from_arrays(tmp_path / "plain", {"x": [1]})._repr_html_()
