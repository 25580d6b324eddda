"""A dataset names what it needs of a reader, and one that cannot give it refuses."""

import json

import pytest

import chunkstore as cs


def change(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_dataset_that_needs_nothing_is_in_format_1(tmp_path):
    cs.from_arrays(tmp_path / "ds", {"x": [1, 2], "text": ["a", "b"]})
    info = json.loads((tmp_path / "ds/info.json").read_text())
    assert (info["format"], "needs" in info) == (1, False)


def test_an_unknown_need_is_refused_by_readers_and_by_writers_that_were_already_open(tmp_path):
    ds = cs.from_arrays(tmp_path / "ds", {"x": [1, 2]})
    change(tmp_path / "ds/info.json", format=2, needs=["holograms"], rows="kept elsewhere")
    before = (tmp_path / "ds/info.json").read_bytes()
    for attempt in (
        lambda: cs.open(ds.url),
        lambda: ds.append({"x": 3}),
        lambda: ds.__setitem__(("x", 0), 5),
        lambda: cs.from_arrays(ds.url, {"x": [0]}, overwrite=True),
    ):
        with pytest.raises(cs.FormatError, match=r"needs \['holograms'\].*--upgrade"):
            attempt()
    assert (tmp_path / "ds/info.json").read_bytes() == before


@pytest.mark.parametrize("needs", ["nulls", [1], None])
def test_needs_that_are_no_list_of_names_are_damage(tmp_path, needs):
    cs.from_arrays(tmp_path / "ds", {"x": [1, 2]})
    change(tmp_path / "ds/info.json", format=2, needs=needs)
    with pytest.raises(cs.FormatError, match="damaged: its 'needs'"):
        cs.open(tmp_path / "ds")
