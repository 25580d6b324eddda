"""A history that a release stored opens whole in every later one."""

import json
import shutil

import pytest

import chunkstore as cs
from tests.released.history import FOLDER, STATE, VERSIONS, loader


def versions_in(ds):
    return {one.version: {name: rows.tolist() for name, rows in ds.at(one.version)[:].items()} for one in ds.versions()}


def test_every_version_reads_and_the_pending_commit_is_finished_by_the_next_write(tmp_path):
    ds = cs.open(shutil.copytree(FOLDER, tmp_path / "copy"), "r+")
    assert json.loads((FOLDER / "info.json").read_text())["pending"]
    assert (versions_in(ds), ds["x"][:].tolist()) == (VERSIONS, VERSIONS[6]["x"])
    assert [ds.at(version).verify() for version in VERSIONS] == [[]] * len(VERSIONS)
    assert (ds.at("first").attrs, ds.at(4)["text"].attrs) == ({"title": "released"}, {"language": "fr"})
    assert [(one.message, one.tags) for one in ds.versions()[:3]] == [
        ("", ["first"]),
        ("Remove 1 row", []),
        ("Rename", []),
    ]
    ds.restore("first")
    ds.cleanup()
    assert versions_in(ds) == VERSIONS | {7: VERSIONS[0]}


def test_a_pinned_state_resumes_on_its_version_alone():
    saved = json.loads(STATE.read_text())
    resumed = loader(cs.open(FOLDER, version="first"))
    resumed.load_state_dict(saved["state"])
    assert [batch["x"].tolist() for batch in resumed] == saved["rest"]
    with pytest.raises(ValueError, match="version=0"):
        loader(cs.open(FOLDER, version=3)).load_state_dict(saved["state"])
