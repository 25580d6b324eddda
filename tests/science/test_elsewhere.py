"""Files on a server, datasets in a bucket, and other processes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import chunkstore as cs
from chunkstore.storage.urls import storage_at
from tests.science import test_anndata, weather

pytestmark = pytest.mark.slow


def test_netcdf_goes_from_a_server_to_a_bucket_through_another_process(tmp_path, http_url, s3_url):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for version in 3, 4:
            file = weather.netcdf(tmp_path / f"{version}.nc", version)
            cs.convert(f"{http_url}/{file.name}", s3_url, exact=True, overwrite=True, executor=executor)
            weather.assert_same(cs.open(s3_url).to_xarray(), weather.load(file))
    cs.delete(s3_url)
    assert not list(storage_at(s3_url, None).list())


def test_anndata_is_read_from_a_server_in_another_process(tmp_path, http_url):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for name in "a.h5ad", "a.zarr":
            expected = test_anndata.saved(test_anndata.cells(), tmp_path / name)
            ds = cs.convert(f"{http_url}/{name}", tmp_path / "ds", overwrite=True, executor=executor)
            test_anndata.assert_same(ds, expected)
