"""What was stored with each need opens whole in every later version."""

import json
import shutil

import pytest

import chunkstore as cs
from tests.kinds.nullable import plain
from tests.released.contents import HERE
from tests.released.needs import NEEDS


@pytest.mark.parametrize("need", NEEDS)
def test_it_reads_and_takes_more_rows(need, tmp_path):
    columns = {name: rows for name, (_, rows) in NEEDS[need].items()}
    info = json.loads((HERE / f"needs-{need}/info.json").read_text())
    ds = cs.open(shutil.copytree(HERE / f"needs-{need}", tmp_path / "copy"), "r+")
    assert (info["format"], info["needs"], ds.verify()) == (2, [need], [])
    assert plain(ds[:]) == columns
    ds.extend(columns)
    assert plain(cs.open(ds.url)[:]) == {name: rows * 2 for name, rows in columns.items()}
