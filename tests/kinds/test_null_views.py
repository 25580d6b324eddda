"""Nulls through views, loaders, the command and the preview."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import chunkstore as cs
from chunkstore.cli.app import app
from tests.kinds.nullable import FIELDS, ROWS, columns, loaded, plain, row, rows

SAME_ROWS = {
    "take": lambda ds: ds.take([9, 3, 4, 30]),
    "filter": lambda ds: ds.filter(lambda row: row["number"] is None),
    "split": lambda ds: ds.split({"a": 0.5, "b": 0.5}, stratify="label")["a"],
    "concat": lambda ds: cs.concat([ds.take(5), ds.take(slice(20, 30)).map(dict)]),
    "mix": lambda ds: cs.mix([ds.take(7), ds], [1, 1], rows=20),
    "map": lambda ds: ds.map(lambda row: row),
    "copying map": lambda ds: ds.map(
        lambda row: {k: v if v is None else np.copy(v)[()] if k == "matrix" else v for k, v in row.items()}
    ),
    "batched map": lambda ds: ds.map(
        lambda batch: {name: one[:] for name, one in batch.items()}, batched=True, fields=FIELDS
    ),
}


QUICK = ("concat", "batched map")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in SAME_ROWS]
)
def test_nulls_follow_their_rows(holes, name):
    view = SAME_ROWS[name](holes)
    numbers = view["n"][:].tolist()
    assert numbers
    assert plain(view[:]) == columns(numbers)
    assert plain(list(view)) == rows(numbers)
    assert plain(view.save(cs.MemoryStorage(), progress=False)[:]) == columns(numbers)
    for batch in view.loader(7, shuffle=True, seed=list(SAME_ROWS).index(name)):
        assert plain(batch) == loaded(batch["n"].tolist())
        assert not any(np.ma.isMaskedArray(column) or hasattr(column, "valid") for column in batch.values())


@pytest.mark.slow
def test_batches_that_span_windows_and_buckets(holes):
    for options in [{"buffer": "4KiB"}, {"bucket_by": "ragged"}, {"bucket_by": "chat"}, {"bucket_by": "photo"}]:
        batches = list(holes.loader(6, shuffle=True, **options))
        assert sorted(n for batch in batches for n in batch["n"]) == list(range(ROWS))
        assert [plain(batch) for batch in batches] == [loaded(batch["n"].tolist()) for batch in batches]


def test_a_clash_with_the_flags_is_refused_by_loaders_alone():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": [1, None], "x_valid": ["yes", "no"]})
    with pytest.raises(ValueError, match="'x_valid', which exists"):
        ds.loader(2)
    assert plain(ds.save(cs.MemoryStorage(), progress=False)[:]) == {"x": [1, None], "x_valid": ["yes", "no"]}
    assert plain(next(iter(ds.select("x").loader(2)))) == {"x": [1, 0], "x_valid": [True, False]}


@pytest.mark.parametrize("form", [lambda one: one, list, np.ma.MaskedArray.tolist, lambda one: pd.array(one.tolist())])
def test_masked_counts_as_false_in_a_batched_filter(holes, form):
    kept = holes.filter(lambda batch: form(batch["float"] < 2), on="float", batched=True)
    assert kept["n"][:].tolist() == [n for n in range(8) if row(n)["float"] is not None]


@pytest.mark.parametrize("name", ["label", "text", "chat"])
def test_nulls_are_a_group_of_their_own(holes, name):
    parts = holes.split({"a": 0.5, "b": 0.5}, group=name).values()
    first, second = ({json.dumps(value) for value in plain(part[name][:])} for part in parts)
    assert "null" in first ^ second
    assert not first & second


def test_joining_a_component_that_is_nullable_in_one_dataset_only():
    full = cs.from_arrays(cs.MemoryStorage(), {"x": [1, 2], "t": [[1], [2, 3]]})
    holed = cs.from_arrays(cs.MemoryStorage(), {"x": [None, 4], "t": [[5], None]})
    view = cs.concat([full, holed])
    assert plain(view[:]) == {"x": [1, 2, None, 4], "t": [[1], [2, 3], [5], None]}
    assert (view["x", :2].mask.tolist(), view[:2]["t"].valid.tolist()) == ([False] * 2, [True] * 2)
    assert [batch["t_valid"].tolist() for batch in view.loader(2)] == [[True, True], [True, False]]


def test_windows_have_a_flag_for_each_step(holes):
    names = ["number", "matrix", "icon", "text", "chat"]
    view = holes.select(names).windows(3, 2)
    expected = {name: [columns(range(n, n + 3))[name] for n in range(0, ROWS - 2, 2)] for name in names}
    assert plain(view[:]) == expected
    assert plain(view.map(lambda row: {"number": row["number"] + 0})[:])["number"] == expected["number"]
    assert plain(view.select(names[:3]).save(cs.MemoryStorage(), progress=False)[:]) == dict(list(expected.items())[:3])
    batch = plain(next(iter(view.loader(2))))
    for name in names:
        for key in name, f"{name}_valid":
            assert batch[key] == [loaded(range(3))[key], loaded(range(2, 5))[key]]


@pytest.mark.parametrize("names", [["matrix"], ["photo"], ["photo", "icon"]])
def test_the_patch_of_a_null_is_null(holes, names):
    view = holes.filter(lambda row: row["n"] % 2 == 0).select("n", *names)
    view = (
        view.map(lambda row: row | {"photo": row["photo"] if row["photo"] is None else row["photo"][:, :2]})
        if names[1:]
        else view
    )
    for found in view.patches(names, (1, 2), per_row=2):
        for name in names:
            whole = row(int(found["n"]))[name]
            assert plain(found[name]) == (whole if whole is None else plain(whole[:1, :2]))


def test_resizing_flattening_and_packing(holes):
    for name in "photo", "icon":
        expected = [image and image[0][0] for image in columns(range(ROWS))[name]]
        assert plain(holes.resize_images(name, (4, 4))[name, :, 3, 3]) == expected
    for name in "ragged", "matrix":
        items = [item for sequence in columns(range(ROWS))[name] for item in sequence or []]
        assert holes.flatten(name)[name][:].tolist() == items
    packed = cs.packing.pack_sequences(holes, "ragged", 8)[:]
    assert np.count_nonzero(packed["segment_ids"]) == sum(len(one or []) for one in columns(range(ROWS))["ragged"])


def test_a_map_learns_whether_its_results_are_nullable():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": np.ma.masked_equal(np.arange(900, dtype="float32"), 777)})
    doubled = ds.map(lambda row: {"y": None if row["x"] is None else row["x"] * 2})
    filled = ds.map(lambda row: {"x": -1 if row["x"] is None else row["x"]})
    rare = ds.map(lambda row: {"y": "last" if row["x"] == 898 else None})
    assert [next(iter(view.fields.values())) for view in (doubled, filled, rare)] == [
        cs.Field((), "float32", nullable=True),
        cs.Field((), "float32"),
        cs.Field((), str, nullable=True),
    ]
    assert (doubled["y", 776:778].tolist(), filled["x", 777]) == ([1552, None], -1)


@pytest.mark.slow
@pytest.mark.parametrize("batched", [False, True])
def test_a_null_that_a_map_gives_late(batched):
    def without(given):
        return {
            "y": np.ma.masked_equal(given["x"], 2500) if batched else None if given["x"] == 2500 else given["x"] + 0
        }

    ds = cs.from_arrays(cs.MemoryStorage(), {"x": np.arange(3000)})
    view, expected = ds.map(without, batched=batched), [None if n == 2500 else n for n in range(3000)]
    with ThreadPoolExecutor(2) as pool:
        saved = [view.save(cs.MemoryStorage(), progress=False, executor=one) for one in (None, pool)]
    ds.add("y", view["y"])
    assert view[2500] == {"y": None}
    assert [one["y"][:].tolist() for one in (view, ds, *saved)] == [expected] * 4
    with pytest.raises(ValueError, match=r"'y' None in row 2500.*nullable=True"):
        list(view.loader(100))
    with pytest.raises(ValueError, match="Row 2500 of 'y' is null"):
        ds.map(without, batched=batched, fields={"y": cs.Field((), "int64")})[2500]


def test_a_late_null_that_a_later_map_fills_or_passes_on():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": np.arange(300)})
    view = ds.map(lambda row: {"y": None if row["x"] == 250 else "a"})
    (batch,) = view.map(lambda row: {"y": row["y"] or "none"}).loader(300)
    assert batch["y"][249:251].tolist() == ["a", "none"]
    for batched in False, True:
        with pytest.raises(ValueError, match="'y' None in row 250"):
            list(view.map(dict, batched=batched).loader(300))


def test_a_batched_map_in_a_loader_may_change_its_masks(holes):
    def without_corners(batch):
        batch["matrix"][:, 0, 0] = 7
        return {"matrix": batch["matrix"].filled(-1)}

    (batch,) = holes.take(2).select("matrix").map(without_corners, batched=True).loader(2)
    assert batch["matrix"][:, 0].tolist() == [[7, 1, 1], [7, -1, -1]]


@pytest.mark.slow
def test_dask_arrays_are_masked(holes):
    array = holes["matrix"].to_dask(7)
    assert plain(array.compute(scheduler="sync")) == columns(range(ROWS))["matrix"]
    assert array[1].compute(scheduler="sync").mask.all()
    copy = cs.from_arrays(cs.MemoryStorage(), {"matrix": array})
    assert plain(copy["matrix"][:]) == columns(range(ROWS))["matrix"]


@pytest.mark.slow
def test_the_command_and_the_preview(holes, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, [*arguments], env={"COLUMNS": "200"})
        assert result.exit_code == 0, result.output
        return result.output

    head = json.loads(run("head", holes.url, "--json"))
    for name in FIELDS:
        assert [one[name] is None for one in head] == [value is None for value in columns(range(5))[name]]
    assert head[1]["chat"] == row(1)["chat"]
    assert json.loads(run("info", holes.url, "--json"))["components"]["chat"]["nullable"] is True
    assert "json, nullable" in run("info", holes.url)
    assert '[{"role":"user"' in run("head", holes.url, "--select", "chat")
    run("preview", holes.url, "-o", str(tmp_path / "page.html"))
    assert (tmp_path / "page.html").read_text().count(">not null<") == len(FIELDS) - 3  # but for n and the images
    assert "null" in holes.select("number", "text").windows(2)._repr_html_()
