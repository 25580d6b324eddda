"""Writing, storing and indexing nulls."""

import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from tests.kinds.nullable import FIELDS, KINDS, ROWS, columns, loaded, plain, row, rows
from tests.storage.places import CLOUDS, writable_place

NUMBER = cs.Field((), "int64", nullable=True)


def test_rows_and_columns_of_every_kind_read_back(holes):
    ds = cs.open(holes.url)
    assert (ds.keys(), list(ds.paths), ds.verify()) == (list(FIELDS), list(FIELDS), [])
    assert [field.nullable for field in ds.fields.values()] == [False] + [True] * len(KINDS)
    assert plain(list(ds)) == rows(range(ROWS))
    assert [plain(ds[n]) for n in range(3)] == rows(range(3))
    assert plain(ds[::-3]) == columns(range(ROWS)[::-3])
    assert plain(ds[[5, 0, 5]]) == columns([5, 0, 5])
    assert plain(ds[3:3]) == columns([])
    assert plain(pickle.loads(pickle.dumps(ds[:]))) == columns(range(ROWS))
    assert plain(ds.__getitems__([4, 0])) == rows([4, 0])


def test_the_forms_that_nulls_take(holes):
    assert [type(holes[name, :]) for name in ("number", "matrix", "icon")] == [np.ma.MaskedArray] * 3
    assert (holes["number", 0], type(holes["number", 1]), type(holes["matrix", 0])) == (None, np.int64, np.ndarray)
    assert holes["float", :3].filled().tolist() == [0, 0.25, -1]
    assert holes["ragged", :4].valid.tolist() == [False, True, True, False]
    assert holes["ragged", :3].tolist() == [None, [[1, 1]], [[2, 2], [2, 2]]]
    assert [data is None for data in holes["photo"].encoded[:3]] == [False, False, True]
    assert holes["sparse", :2].to_dense().mask.all(axis=1).tolist() == [True, False]
    with pytest.raises(ValueError, match="'number' has nulls"):
        np.asarray(holes["number"])


@pytest.mark.parametrize("data", ["stored", "view"])
def test_indexing_inside_rows(holes, data):
    ds = holes if data == "stored" else holes.take(slice(None))
    assert [ds["matrix", 1, 0, 0], ds["matrix", 1, 0], ds["ragged", 3, 0], ds["text", 2, :1]] == [None] * 4
    assert (ds["matrix", 0, 0, 0], ds["text", 3, :2], ds["chat", 1, 0]["turn"]) == (1, "éé", 1)
    assert plain(ds["matrix", :3, 1, 2]) == [1, None, 3]
    assert plain(ds["ragged", 1:4, 0, 1]) == [1, 2, None]
    assert plain(ds["ragged", 1:4, :1]) == [[[1, 1]], [[2, 2]], None]
    assert plain(ds["sparse", :3, 2]) == [None, 0, 2]
    assert plain(ds["icon", :3, 0, 0]) == [1, None, 3]


def test_a_comparison_with_a_null_picks_no_row(tmp_path):
    ds = cs.from_arrays(tmp_path / "ds", {"rating": [1, None, 5, 0], "n": [0, 1, 2, 3]})
    is_low = ds["rating"][:] < 2
    assert ds["n", is_low].tolist() == ds.take(is_low)["n"][:].tolist() == [0, 3]
    with pytest.raises(IndexError, match="masked"):
        ds["n", ds["rating"][:] % 2]


@pytest.mark.slow
def test_zarr_reads_every_array(holes):
    group = zarr.open_group(holes.url, mode="r")
    for name in KINDS:
        assert group[f"{name}_valid"][:].tolist() == [value is not None for value in columns(range(ROWS))[name]]
    arrays = {path: node[...] for path, node in group.members(None) if isinstance(node, zarr.Array)}
    assert len(arrays) == sum('"array"' in file.read_text() for file in Path(holes.url).rglob("zarr.json"))
    assert group["float"][:3].tolist() == [0, 0.25, -1]
    start, length = group["chat/index"][1]
    assert json.loads(group["chat/values"][start : start + length].tobytes()) == row(1)["chat"]


def test_a_component_that_is_opened_alone(holes):
    assert cs.Array("number", cs.LocalStorage(holes.url), "r")[0] is None
    with pytest.warns(cs.ChunkstoreWarning, match="has nulls.*Open the dataset around it"):
        cs.open(Path(holes.url, "number"))


def by_append(ds, count):
    for n in range(count):
        ds.append({name: value for name, value in row(n).items() if value is not None})


def by_writer(ds, count):
    with ds.writer() as writer:
        writer.append({name: value for name, value in row(0).items() if value is not None})
        writer.extend({name: [row(n)[name] for n in range(1, count)] for name in FIELDS})


def by_assignment(ds, count):
    ds.resize(count)
    assert plain(ds[0]) == dict.fromkeys(FIELDS) | {"n": 0}
    ds[:] = {name: [row(n + 1)[name] for n in range(count)] for name in FIELDS}
    with ds.buffered():
        for n in range(count):
            ds[n] = row(n)


@pytest.mark.parametrize(
    "write", [by_writer, *(pytest.param(one, marks=pytest.mark.slow) for one in (by_append, by_assignment))]
)
def test_each_way_of_writing_rows(tmp_path, write):
    write(ds := cs.create(cs.MemoryStorage(), FIELDS), 3)
    assert plain(list(ds)) == rows(range(3))


@pytest.mark.slow
def test_each_way_of_copying(holes, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        copies = [holes.save(cs.MemoryStorage(), executor=pool, progress=False)]
    copies += [
        holes.save(cs.MemoryStorage(), progress=False),
        cs.from_rows(cs.MemoryStorage(), holes),
        cs.from_arrays(cs.MemoryStorage(), dict(holes.items())),
        cs.from_arrays(cs.MemoryStorage(), holes[:], fields=FIELDS),
        cs.convert(holes.url, tmp_path / "converted", progress=False),
        cs.create(cs.MemoryStorage(), FIELDS),
    ]
    copies[-1].extend(holes)
    for copy in copies:
        assert plain(copy[:]) == columns(range(ROWS))


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 3],
        [1, pd.NA, 3],
        [1, np.ma.masked, 3],
        np.array([1, None, 3]),
        np.ma.masked_equal([1, 2, 3], 2),
        pd.array([1, None, 3], "Int64"),
        pd.Series([1, None, 3], dtype="Int64", index=[7, 8, 9]),
    ],
    ids=repr,
)
def test_each_spelling_of_a_null_is_inferred_taken_and_refused(column):
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": column})
    ds.extend({"x": column})
    ds["x", 3:] = column
    ds.add("y", [*column, *column])
    assert plain(ds[:]) == dict.fromkeys("xy", [1, None, 3] * 2)
    assert [(field.dtype, field.nullable) for field in ds.fields.values()] == [(np.int64, True)] * 2
    strict = cs.from_arrays(cs.MemoryStorage(), {"x": [0] * 5})
    with pytest.raises(ValueError, match=r"Row 6 of 'x' is null.*nullable=True"):
        strict.extend({"x": column})
    assert len(strict) == 5


def test_nan_is_a_value_among_floats_and_a_null_in_pandas_text():
    frame = pd.DataFrame({"x": [1.0, np.nan], "text": ["a", np.nan], "kind": pd.Categorical(["a", None])})
    ds = cs.from_arrays(cs.MemoryStorage(), dict(frame) | {"both": [np.nan, None]})
    assert (ds.fields["x"].nullable, ds["text", 1], ds["kind", 1], ds["both", 1]) == (False, None, None, None)
    assert np.isnan([ds["x", 1], ds["both", 0]]).all()


@pytest.mark.parametrize("name", [name for name in KINDS if name != "time"])
def test_a_component_that_is_not_nullable_refuses_and_keeps_what_it_has(holes, name):
    field, value = KINDS[name]
    ds = cs.from_arrays(cs.MemoryStorage(), {name: [value(1)] * 3}, fields={name: field.replace(nullable=False)})
    for attempt, number in [
        (lambda: ds.append({name: None}), 3),
        (lambda: ds.__setitem__((name, 2), None), 2),
        (lambda: ds.extend({name: holes[name, :3]}), "[345]"),
        (lambda: ds.extend(holes.select(name)), "[345]"),
    ]:
        with pytest.raises(ValueError, match=f"Row {number} of '{name}' is null.*nullable=True"):
            attempt()
    assert plain(ds[name][:]) == [plain(value(1))] * 3


KEYS = st.one_of(st.integers(-6, 5), st.slices(6), st.lists(st.integers(0, 5), max_size=4))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from(["number", "matrix", "ragged", "text"]), st.data())
def test_assignments_agree_with_a_list(name, data):
    field, value = KINDS[name]
    ds, model = cs.create(cs.MemoryStorage(), {name: field}, rows=6), [None] * 6
    for _ in range(3):
        key = data.draw(KEYS)
        picked = np.atleast_1d(np.arange(6)[key]).tolist()
        values = [data.draw(st.none() | st.integers(0, 9).map(value)) for _ in picked]
        ds[name, key] = values[0] if isinstance(key, int) else values
        for at, one in zip(picked, values, strict=True):
            model[at] = one
        assert plain(ds[name][:]) == plain(model)


def test_one_value_for_many_rows_and_a_part_of_a_row():
    fields = {"x": cs.Field((2,), "int8", nullable=True), "t": cs.Field((None,), "int8", nullable=True)}
    ds = cs.create(cs.MemoryStorage(), fields, rows=4)
    ds["x", :3], ds["x", 3], ds["t", 1] = [1, 2], 7, [5, 6]
    ds["x", 1:3] = None
    ds["x", 0, 1] = ds["t", 1, 0] = 9
    for key, value in [(("x", 1, 0), 3), (("x", 0, 0), None), (("t", 0, 0), 3)]:
        with pytest.raises(ValueError, match="Assign whole rows"):
            ds[key] = value
    assert plain(ds[:]) == {"x": [[1, 9], None, None, [7, 7]], "t": [None, [9, 6], None, None]}


def test_what_a_null_replaced_never_shows():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": [5, 6, None], "t": [[1, 2], [3], None]})
    ds[0] = {}
    assert plain(next(iter(ds.loader(3, pad=-1)))) == {
        "x": [0, 6, 0],
        "x_valid": [False, True, False],
        "t": [[-1], [3], [-1]],
        "t_length": [0, 1, 0],
        "t_valid": [False, True, False],
    }
    assert ds.flatten("t")["t"][:].tolist() == ds["t"][:].values.tolist() == [3]


def test_a_flag_is_not_set_for_a_value_whose_write_failed(tmp_path):
    class Failing(cs.LocalStorage):
        def put(self, key, *arguments, **options):
            if key.startswith("x/c"):
                raise OSError("The disk is full.")
            return super().put(key, *arguments, **options)

    cs.create(tmp_path / "ds", {"x": NUMBER}, rows=2)
    ds = cs.Dataset("", Failing(tmp_path / "ds"))
    with pytest.raises(OSError, match="full"):
        ds["x", 0] = 5
    with pytest.raises(OSError, match="full"), ds.buffered():
        ds["x", 1] = 5
    assert plain(cs.open(tmp_path / "ds")["x"][:]) == [None, None]


def test_nulls_inside_rows():
    grid = np.ma.masked_invalid([[1, np.nan], [np.nan, np.nan], [3, 4]])
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": grid})
    assert (ds.fields["x"].null_axes, ds["x", 1], ds["x", 0, 1], ds["x", 0].tolist()) == (1, None, None, [1, None])
    ds.extend({"x": [[None, 5], None]})
    ds["x", 2, 0], ds["x", 1] = None, [None, 2]
    assert ds["x"][:].tolist() == [[1, None], [None, 2], [None, 4], [None, 5], [None, None]]
    assert next(iter(ds.loader(2)))["x_valid"].tolist() == [[True, False], [False, True]]
    with pytest.raises(ValueError, match=r"Row 0 of 'x' is partly masked.*null_axes=1"):
        cs.from_arrays(cs.MemoryStorage(), {"x": grid}, fields={"x": cs.Field((2,), nullable=True)})


def test_needs_come_and_go_with_the_components_that_have_them(tmp_path):
    def stated():
        info = json.loads((tmp_path / "ds/info.json").read_text())
        return info["format"], info.get("needs"), sorted(path.name for path in (tmp_path / "ds").glob("*/"))

    ds = cs.from_arrays(tmp_path / "ds", {"n": [1, 2]})
    ds.add("x", NUMBER)
    ds.add("tags", [["a"], []])
    assert (ds.cleanup(), stated()) == ([], (2, ["json", "nulls"], ["n", "tags", "x", "x_valid"]))
    with pytest.raises(KeyError):
        ds.drop("x::valid")
    with pytest.raises(ValueError, match="library's own"):
        ds.add("n::valid", [True, True])
    ds.drop("x")
    assert stated() == (2, ["json"], ["n", "tags"])
    ds.drop("tags")
    assert stated() == (1, None, ["n"])


def test_shrinking_and_growing_gives_nulls():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": [1, 2, 3]}, fields={"x": NUMBER})
    ds.resize(1)
    ds.resize(3)
    assert plain(ds["x"][:]) == [1, None, None]


def test_damage_to_the_flags_is_reported(tmp_path):
    cs.from_arrays(tmp_path / "ds", {"x": [1, None]})
    (tmp_path / "ds/x_valid/c/0").unlink()
    assert len(cs.open(tmp_path / "ds").verify()) == 1
    with pytest.raises(cs.CorruptionError, match="x_valid"):
        cs.open(tmp_path / "ds")[0]


@pytest.mark.slow
def test_nulls_in_a_bucket_and_from_other_processes(holes, request):
    url, options = writable_place(CLOUDS[0], request)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        ds = holes.save(url, executor=pool, storage_options=options, progress=False)
        with pytest.raises(ValueError, match="Row 0 of 'x' is null"):
            pool.submit(cs.from_arrays, "unused", {"x": [None]}, fields={"x": cs.Field()}).result()
    ds[0] = row(1)
    (batch,) = cs.open(url, storage_options=options).loader(ROWS)
    assert plain(batch) == loaded([1, *range(1, ROWS)])
    late = cs.from_rows(url, [{"x": []}] * 1024 + [{"x": ["a"]}, {"y": 1}], overwrite=True, storage_options=options)
    assert (plain(late[-3:]), late.verify()) == ({"x": [[], ["a"], None], "y": [None, None, 1]}, [])
