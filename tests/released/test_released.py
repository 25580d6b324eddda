"""What a release stored opens whole in every later one."""

import json
import shutil

import numpy as np
import pytest

import chunkstore as cs
from tests.released.contents import FIELDS, HERE, LOADERS, ROWS, numbers, row

VERSIONS = [1]


def assert_rows(ds, count):
    assert len(ds) == count
    for n, found in enumerate(ds):
        for name, expected in row(n).items():
            value = found[name].to_dense() if name == "sparse" else found[name]
            assert value == expected if isinstance(expected, str | bytes) else np.array_equal(value, expected), (
                name,
                n,
            )


@pytest.mark.parametrize("version", VERSIONS)
def test_every_kind_of_component_reads_and_takes_more_rows(version, tmp_path):
    ds = cs.open(shutil.copytree(HERE / f"format-{version}", tmp_path / "copy"), "r+")
    assert (ds.verify(), ds.attrs, ds["tiled"].attrs) == ([], {"title": "released"}, {"units": "K"})
    assert (ds["label"].classes, ds["tiled"].dims) == (["cat", "dog"], ("row", "y", "x"))
    assert [(name, f.shape, f.dtype, f.compress) for name, f in ds.fields.items()] == [
        (name, f.shape, f.dtype, f.compress) for name, f in FIELDS.items()
    ]
    assert_rows(ds, ROWS)
    ds.append(row(ROWS))
    assert_rows(cs.open(ds.url), ROWS + 1)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", LOADERS)
def test_a_saved_state_resumes_with_the_batches_that_it_had_then(version, name):
    saved = json.loads((HERE / f"states-{version}.json").read_text())[name]
    loader = LOADERS[name](cs.open(HERE / f"format-{version}"))
    loader.load_state_dict(saved["state"])
    assert (numbers(loader), numbers(loader)) == (saved["rest"], saved["next epoch"])
