"""map and random_map."""

import datetime
import weakref

import numpy as np
import pytest
import scipy.sparse
from PIL import Image

import chunkstore as cs
from chunkstore import Field
from tests.varying.common import assert_same_rows, picture, rows_in

pytestmark = pytest.mark.filterwarnings("ignore:.*repeat:chunkstore.ChunkstoreWarning")

READS = {
    "iterating": list,
    "indexing": lambda view: rows_in([view[:]]),
    "loading": lambda view: rows_in(view.loader(16)),
}


@pytest.fixture(params=READS)
def read(request):
    return READS[request.param]


@pytest.mark.parametrize("batched", [False, True])
def test_a_map_that_does_nothing_keeps_every_field_and_value(ds, rows, batched):
    view = ds.map(lambda row: row, batched=batched)
    assert view.fields == ds.fields
    assert_same_rows(rows_in(view.loader(50)), rows)


@pytest.mark.parametrize(
    ("fn", "field"),
    [
        (lambda row: int(row["id"]), Field((), "int64")),
        (lambda row: row["id"] > 3, Field((), bool)),
        (lambda row: row["x"].T[::-1], Field((256, 8), "float32")),
        (lambda row: [ord(letter) for letter in row["text"]], Field((None,), "int64")),
        (lambda row: np.array([ord(letter) for letter in row["text"]]), Field((None,), "int64")),
        (lambda row: np.resize(row["tokens"], 4), Field((4,), "int32")),
        (lambda row: np.outer(row["tokens"], [1, 2]), Field((None, 2), "int64")),
        (lambda row: row["text"].encode(), Field((), bytes)),
        (lambda row: np.str_(row["id"]), Field((), str)),
        (lambda row: datetime.date(2000 + row["id"], 1, 1), Field((), "datetime64[D]")),
        (lambda row: Image.new("RGB", (3, 2), (int(row["id"]), 0, 0)), Field((2, 3, 3), "uint8")),
        (lambda row: cs.Sparse([row["id"]], [1.0], 200), Field((200,), "float64", sparse=True)),
        (lambda row: row["label"], Field((), "uint8", classes=["a", "b", "c"])),
        (lambda row: row["label"] // 2, Field((), "uint8")),
    ],
)
def test_the_field_of_a_result_is_learnt(ds, rows, fn, field):
    def plain(value):
        if field.kind in ("str", "bytes"):
            return value.item() if isinstance(value, np.generic) else value
        return value if field.sparse else np.array(value, field.dtype)

    view = ds.map(lambda row: {"label": fn(row)})
    assert view.fields["label"].replace(chunks=None, shards=None) == field
    for read in READS.values():
        assert_same_rows(read(view.take(20)), [{"label": plain(fn(row))} for row in rows[:20]])


def test_a_result_that_follows_a_ragged_input_is_ragged_though_the_rows_tried_agree(tmp_path):
    tokens = [[1, 2]] * 97 + [[3]] + [[1, 2]] * 2
    view = cs.from_arrays(tmp_path, {"tokens": tokens}).map(lambda row: {"twice": row["tokens"] * 2})
    assert view["twice", 96:98].tolist() == [[2, 4], [6]]


def test_declared_fields_let_results_vary_and_set_their_type(ds, read):
    fields = {"upto": Field((None,), "uint8"), "name": Field((), "int8", classes=["odd", "even"])}
    view = ds.select("id").map(lambda row: {"upto": range(row["id"]), "name": "even"}, fields=fields)
    assert_same_rows(read(view), [{"upto": np.arange(n, dtype=np.uint8), "name": np.int8(1)} for n in range(120)])


@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        (np.zeros(3), np.zeros(4), r"'y' of shape \(4,\) in row 17, but of shape \(3,\)"),
        (np.zeros(3), np.zeros((3, 1)), r"'y' of shape \(3, 1\) in row 17"),
        (np.zeros(3), [], r"'y' of shape \(0,\) in row 17"),
        (np.float32(1), np.float64(1), "'y' float64 in row 17, but float32"),
        (1, 1.5, "'y' float64 in row 17, but int64"),
        (np.uint8(1), 300, "300 for row 17 of the component 'y'"),
        (1, "a", "'y' 'a' in row 17"),
        ([[1], [2]], [[1], [2, 3]], "'y' .* in row 17"),
        ("a", b"a", "'y' a bytes in row 17, but str"),
        (np.zeros(3), cs.Sparse([], [], 3), "'y' Sparse.* in row 17"),
        (cs.Sparse([], [], 3), cs.Sparse([], [], 4), r"Row 17 of 'y' has shape \(4,\)"),
        (cs.Sparse([1], [1], 3), cs.Sparse([1], [0.5], 3), "row 17 of the component 'y'"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_result_that_changes_shape_or_type_is_named_with_its_row(ds, read, usual, odd, words):
    with pytest.raises(ValueError, match=words):
        read(ds.select("id").map(lambda row: {"y": odd if row["id"] == 17 else usual}))


def test_a_component_that_was_passed_on_is_checked_once_it_is_not(ds, read):
    with pytest.raises(ValueError, match="'x' float64 in row 17"):
        read(ds.map(lambda row: row | {"x": row["x"].astype(float)} if row["id"] == 17 else row))


@pytest.mark.parametrize(
    ("fn", "options", "error", "words"),
    [
        (lambda row: None, {}, TypeError, "must return a dict.*row 0"),
        (lambda row: {"a" if row["id"] < 17 else "b": 1}, {}, ValueError, r"\['b'\] for row 17"),
        (lambda row: {"y": 1 / int(row["id"] - 17)}, {}, ZeroDivisionError, "row 17"),
        (lambda row: row if row["id"] != 17 else row["nothing"], {}, KeyError, "row 17"),
        (lambda row: row if row["id"] != 17 else next(iter(())), {}, RuntimeError, "StopIteration"),
        (lambda row: {1: 2}, {}, TypeError, "keys are names"),
        (lambda row: {"y": None}, {"fields": {"y": Field()}}, ValueError, "Row 0 of 'y' is null"),
        (dict, {"fields": {"y": Field()}}, ValueError, r"fields names \['y'\]"),
        (dict, {"fields": {"id": "int8"}}, TypeError, "a Field for each"),
        ("id", {}, TypeError, "function"),
        (lambda batch: {"y": batch["id"][:1]}, {"batched": True}, ValueError, "keep the number of rows.*'y'"),
        (lambda batch: {"y": batch["id"].sum()}, {"batched": True}, ValueError, "single value of 'y'"),
        (lambda batch: {"y": [n if n != 17 else 0.5 for n in batch["id"]]}, {"batched": True}, ValueError, "row 17"),
    ],
)
def test_a_faulty_function_fails_in_the_caller(ds, read, fn, options, error, words):
    with pytest.raises(error, match=words):
        read(ds.map(fn, **options))


@pytest.mark.parametrize("batched", [False, True])
def test_results_are_the_callers_own_though_the_function_keeps_them(ds, read, batched):
    table = np.arange(240.0).reshape(120, 2)
    table.flags.writeable = False
    view = ds.map(lambda row: {"y": table[: len(row["id"]), ::-1] if batched else table[0, ::-1]}, batched=batched)
    for row in read(view):
        assert row["y"].flags.c_contiguous
        row["y"][:] = -1


def test_a_function_may_fill_the_same_memory_each_time(ds):
    scratch = np.zeros(1, np.int64)
    view = ds.map(lambda row: {"y": np.add(row["id"], 1, out=scratch)})
    assert view["y", :, 0].tolist() == list(range(1, 121))


def test_a_function_that_changes_its_row_changes_nothing_stored(ds, rows):
    def change(row):
        row["x"] += 1
        row["tokens"] += 1
        row["id"] += 1
        return row

    for batch in ds.take([5, 5]).map(change).loader(2, epochs=3):
        assert_same_rows(rows_in([batch]), [rows[5] | {name: rows[5][name] + 1 for name in ("id", "x", "tokens")}] * 2)


def test_a_batched_function_may_return_columns_of_any_kind(ds, rows, read):
    def fn(batch):
        return {
            "shout": [text + "!" for text in batch["text"]],
            "twice": cs.Ragged(batch["tokens"].values * 2, batch["tokens"].offsets),
            "counts": scipy.sparse.csr_array(batch["counts"].to_dense()),
        }

    expected = [{"shout": row["text"] + "!", "twice": row["tokens"] * 2, "counts": row["counts"]} for row in rows]
    assert_same_rows(read(ds.map(fn, batched=True)), expected)


def test_the_function_runs_once_for_each_row_that_is_read(ds, read):
    calls = []
    view = ds.map(lambda row: calls.append(row["id"]) or row)
    assert view.keys() == ds.keys()
    calls.clear()
    read(view.take(slice(10, 50)))
    assert sorted(calls) == list(range(10, 50))


def test_decoded_images_are_let_go_one_by_one(tmp_path):
    ds = cs.from_arrays(tmp_path, {"image": [picture(8, 8)] * 32}, compress="jpeg")
    alive = []

    def brightness(row):
        alive.append(weakref.ref(row["image"].base))
        return {"mean": row["image"].mean(), "held": row["image"].base.nbytes * sum(ref() is not None for ref in alive)}

    assert ds.map(brightness)["held", :].max() <= 2 * 8 * 8 * 3


def draws(view, size=7, **options):
    found = rows_in(view.loader(size, **options))
    return {int(row["id"]): int(row["draw1"]) for row in found}


def number(row, rng):
    return row | {f"draw{len(row)}": rng.integers(2**62)}


def test_random_numbers_depend_on_the_seed_the_epoch_and_the_row_alone(ds):
    view = ds.select("id").random_map(number)
    first = draws(view)
    assert first == draws(view, 50, shuffle=True, threads=3, buffer="300KiB") == dict(enumerate(view["draw1", :]))
    assert first == draws(view, rank=0, world_size=2) | draws(view, rank=1, world_size=2)
    assert draws(view.take([9, 4])) == {9: first[9], 4: first[4]}
    others = [draws(view, epoch=1), draws(view, seed=1), draws(view, seed=1, epoch=1)]
    assert len({value for one in (first, *others) for value in one.values()}) == 480


def test_each_random_map_of_a_chain_draws_its_own_numbers(ds):
    batch = cs.concat([ds.select("id").random_map(number).random_map(number)]).random_map(number)[:]
    assert len(set(np.concatenate([batch["draw1"], batch["draw2"], batch["draw3"]]))) == 360


def test_the_random_numbers_are_the_same_in_every_release(ds):
    view = ds.take(2).select("id").random_map(lambda row, rng: row | {"draw1": rng.bit_generator.random_raw() >> 40})
    assert [draws(view), draws(view, seed=3, epoch=2)] == [{0: 12130068, 1: 1012219}, {0: 8885647, 1: 15661942}]


@pytest.mark.parametrize("batched", [False, True])
def test_big_endian_results_come_in_native_order(tmp_path, batched):
    values = np.arange(12, dtype=np.float32).reshape(6, 2)
    view = cs.from_arrays(tmp_path, {"x": values}).map(lambda row: {"x": row["x"].astype(">f4")}, batched=batched)
    np.testing.assert_array_equal(view["x", :], values, strict=True)


def test_a_quick_batched_map_still_gets_single_batches_and_fails_only_after_those_before():
    def fn(batch):
        sizes.add(len(batch["n"]))
        if 4321 in batch["n"]:
            raise KeyError("bad row")
        return batch

    sizes, seen = set(), []
    loader = cs.from_arrays(cs.MemoryStorage(), {"n": np.arange(5000)}).map(fn, batched=True).loader(10)
    with pytest.raises(KeyError, match="bad row"):
        seen.extend(batch["n"][0] for batch in loader)
    assert (max(sizes), seen) == (10, list(range(0, 4320, 10)))


def test_a_column_passed_on_under_two_names_is_two_columns():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": np.arange(8).reshape(4, 2)})
    batch = next(iter(ds.map(lambda row: {"a": row["x"], "b": row["x"]}).loader(4)))
    batch["a"] += 1
    np.testing.assert_array_equal(batch["b"], ds["x"][:])
