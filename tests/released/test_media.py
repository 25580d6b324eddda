"""Audio and video that were stored with their seek tables read the same in every later version."""

import json
import shutil

import numpy as np
import pytest

import chunkstore as cs
from tests.media.files import frames_of, samples_of
from tests.released.contents import HERE
from tests.released.media import ARRAYS


@pytest.mark.parametrize(("need", "read"), [("audio", samples_of), ("video", frames_of)])
def test_it_reads_by_its_stored_seek_tables_and_takes_more_rows(need, read, tmp_path, monkeypatch):
    ds = cs.open(shutil.copytree(HERE / f"needs-{need}", tmp_path / "copy"), "r+")
    assert (set(json.loads((tmp_path / "copy/info.json").read_text())["needs"]), ds.verify()) == ({need, "lengths"}, [])
    np.testing.assert_array_equal(ds["x", 0], np.array(ARRAYS[need], ds.fields["x"].dtype))
    ds.extend(ds)
    monkeypatch.setattr(type(ds.fields["x"].handler), "scan", lambda *_, **__: pytest.fail("A file was scanned."))
    for row, data in enumerate(ds["x"].encoded[:]):
        whole = read(data)
        assert ds.source.lengths("x", np.array([row])).tolist() == [len(whole)]
        for part in (slice(None), slice(-2, None)):
            np.testing.assert_allclose(ds["x", row, part], whole[part], rtol=0, atol=1e-4)
