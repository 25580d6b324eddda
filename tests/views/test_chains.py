"""Any chain of views holds the rows that the same steps give on a list, and keeps the loading promises."""

import functools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from tests.varying.common import assert_same, assert_same_rows, counted, rows_in

pytestmark = pytest.mark.filterwarnings("ignore:.*repeat:chunkstore.ChunkstoreWarning")


def shifted(row):
    return row | {"label": row["label"] + np.uint8(1)}


def reversed_tokens(row):
    return row | {"tokens": row["tokens"][::-1], "text": row["text"] + "!"}


def is_kept(row):
    return row["id"] % 3 != 1


def applied(step, view, rows, data):
    """The view after one more step, and the list after the same."""
    if step == "slice":
        key = data.draw(st.slices(len(rows)))
        return view.take(key), rows[key]
    if step == "pick":
        key = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1), min_size=1, max_size=40)) if rows else []
        return view.take(key), [rows[n] for n in key]
    if step == "filter":
        return view.filter(is_kept, on="id", batched=data.draw(st.booleans())), list(filter(is_kept, rows))
    if step == "split":
        places = view.with_index("place").split({"a": 0.8, "b": 0.2})["a"]["place", :]
        return view.split({"a": 0.8, "b": 0.2})["a"], [rows[n] for n in places]
    if step == "select":
        names = [name for name in reversed(view.keys()) if name != "x"]
        return view.select(*names), [{name: row[name] for name in names} for row in rows]
    if step == "index":
        name = f"index{len(view.keys())}" + "_" * ("x" in view)
        return view.with_index(name), [row | {name: np.int64(n)} for n, row in enumerate(rows)]
    if step == "concat":
        return cs.concat([view, view.take(0), view.take(slice(None, None, -2))]), rows + rows[::-2]
    if step == "batched":
        return view.map(shifted, batched=True), list(map(shifted, rows))
    return view.map(reversed_tokens), list(map(reversed_tokens, rows))


STEPS = ["slice", "pick", "filter", "split", "select", "index", "concat", "batched", "map"]


@settings(max_examples=50)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), st.data())
def test_a_chain_of_views_is_the_same_steps_on_a_list(ds, rows, steps, data):
    view = ds
    for step in steps:
        view, rows = applied(step, view, rows, data)
    assert len(view) == len(rows)
    key = data.draw(st.slices(len(rows)))
    found = list(view)
    assert [row["id"] for row in found] == [row["id"] for row in rows]
    assert_same_rows(found[:10], rows[:10])
    assert_same_rows(rows_in([pickle.loads(pickle.dumps(view))[key]])[:10], rows[key][:10])
    assert_same_rows(view["tokens", key], [row["tokens"] for row in rows[key]])
    loaded = rows_in(view.with_index("place").loader(16, shuffle=True, buffer="300KiB"))
    assert sorted(row["place"] for row in loaded) == list(range(len(rows)))
    for row in loaded[::5]:
        assert_same(row, rows[row["place"]] | {"place": row["place"]})
    if rows:
        assert_same(view[-1], rows[-1])
        assert_same(view["tokens", -1, 1:], rows[-1]["tokens"][1:])


def noisy(row, rng):
    return row | {"noise": rng.integers(2**62)}


VIEWS = {
    "select": lambda ds: ds.select("text", "id"),
    "take": lambda ds: ds.take(np.random.default_rng(0).permutation(120)[:101]),
    "with_index": lambda ds: ds.with_index(),
    "filter": lambda ds: ds.filter(is_kept),
    "split": lambda ds: ds.split({"train": 0.9, "test": 0.1}, stratify="label")["train"],
    "map": lambda ds: ds.map(reversed_tokens),
    "random_map": lambda ds: ds.random_map(noisy),
    "resize_images": lambda ds: ds.resize_images("x", (2, 2), crop="random_resized"),
    "concat": lambda ds: cs.concat([ds.take(slice(70, None)), ds.take(33)]),
    "chain": lambda ds: cs.concat([ds.take(50), ds.take(slice(50, None)).map(dict)]).filter(is_kept).random_map(noisy),
}


@pytest.fixture(params=VIEWS)
def view(request, ds):
    return VIEWS[request.param](ds)


def loader(view, size=12, **options):
    return view.loader(size, shuffle=True, buffer="300KiB", **options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def test_ranks_share_out_every_row_once_in_the_same_steps(view):
    alone = ids(loader(view))
    ranks = [ids(loader(view, 4, rank=rank, world_size=3)) for rank in range(3)]
    together = [sorted(np.concatenate(step)) for step in zip(*ranks, strict=True)]
    assert sorted(np.concatenate(together)) == sorted(np.concatenate(alone)) == sorted(view["id", :])
    assert together[:-2] == [sorted(step) for step in alone[:-2]]
    assert np.concatenate(ids(view.loader(12))).tolist() == view["id", :].tolist() != np.concatenate(alone).tolist()


def test_select_and_threads_do_not_change_the_order(view):
    assert ids(loader(view.select("id"), threads=3)) == ids(loader(view, threads=1))


def test_a_resumed_loader_gives_the_rest_of_an_unbroken_run(view):
    first = loader(view, epochs=2, seed=5)
    batches = iter(first)
    for _ in range(3):
        next(batches)
    second = loader(pickle.loads(pickle.dumps(view)), epochs=2, seed=5)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    rest, resumed = rows_in(batches), rows_in(second)
    assert len(rest) == 2 * len(view) - 36
    assert [(row["id"], row.get("noise")) for row in resumed] == [(row["id"], row.get("noise")) for row in rest]
    assert_same_rows(resumed[::20], rest[::20])


def test_a_state_from_other_rows_is_refused(ds):
    one, other = (ds.split({"a": 0.5, "b": 0.5}, seed=seed)["a"] for seed in (0, 1))
    with pytest.raises(ValueError, match="state"):
        loader(other).load_state_dict(loader(one).state_dict())


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """16 MiB, in about 128 blocks."""
    columns = {"x": np.zeros((16384, 128), np.float32), "y": np.arange(16384), "text": ["abcd" * 128] * 16384}
    return cs.from_arrays(tmp_path_factory.mktemp("wide"), columns).url


def cost(url, make, **options):
    ds, storage = counted(url)
    view = make(ds)
    storage.taken()
    assert sum(len(batch["y"]) for batch in view.loader(64, shuffle=True, buffer="4MiB", **options)) > 0
    return storage.taken()


def most(ds):
    return ds.split({"train": 0.9, "test": 0.1})["train"]


def test_a_random_split_and_views_of_it_are_read_by_the_chunk(wide):
    whole_reads, whole_bytes = cost(wide, lambda ds: ds)
    for make in (most, lambda ds: most(most(ds).with_index().map(dict, batched=True)).select("y")):
        reads, size = cost(wide, make)
        assert reads <= 1.25 * whole_reads < 16384 / 20
        assert size <= 1.15 * whole_bytes


def test_each_rank_reads_little_more_than_its_share_of_a_split(wide):
    def make(ds):
        return most(ds).select("x", "y")

    assert cost(wide, make, rank=1, world_size=2)[1] <= 1.3 * cost(wide, make)[1] / 2


def test_components_that_are_not_needed_are_never_read(wide):
    ds, storage = counted(wide)
    view = ds.with_index().take(slice(1, None)).filter(lambda row: row["y"] % 2, on="y")
    list(cs.concat([view, view]).split({"a": 1}, group="y")["a"].select("y", "index").loader(999))
    assert {key.partition("/")[0] for key, _ in storage.reads} == {"y"}


def test_making_a_view_reads_nothing_and_calls_nothing(wide):
    ds, storage = counted(wide)
    view = most(cs.concat([ds, ds]).select("x").with_index()).take(9).map(lambda row: 1 / 0)
    assert (len(view), storage.reads) == (9, [])


def test_a_view_is_read_only_and_keeps_its_length_when_the_dataset_grows(tmp_path):
    ds = cs.from_arrays(tmp_path, {"x": np.arange(3)})
    view = ds.select("x")
    ds.append({"x": 3})
    assert view["x", :].tolist() == [0, 1, 2]
    for target, key in ((view, 0), (view, ("x", 0)), (view["x"], 0)):
        with pytest.raises(cs.ReadOnlyError, match="with_index"):
            target[key] = 1


def test_concat_lets_an_axis_vary_where_one_side_is_ragged_or_both_are_images(tmp_path):
    fixed, ragged = (cs.from_arrays(tmp_path / str(n), {"x": x}) for n, x in enumerate([[[1, 2]], [[3], []]]))
    both = cs.concat([fixed, ragged])
    assert both.shapes == {"x": (3, None)}
    assert (both["x", ::-1].tolist(), both["x", :1].tolist()) == ([[], [3], [1, 2]], [[1, 2]])
    pictures = [
        np.full((1, 2, 2, 3), 7, np.uint8),
        np.full((1, 3, 3, 3), 8, np.uint8),
        np.full((1, 2, 2, 1), 9, np.uint8),
    ]
    parts = [cs.from_arrays(tmp_path / f"png{n}", {"x": x}, compress="png") for n, x in enumerate(pictures)]
    assert_same_rows(cs.concat(parts).save(tmp_path / "saved")["x"], [x[0] for x in pictures])
    assert cs.concat(parts[:2]).resize_images("x", (1, 1))["x", :, 0, 0, 0].tolist() == [7, 8]


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda ds: ds.select(1, 2), TypeError, r"take\(\)"),
        (lambda ds: ds.select("nothing"), KeyError, "'nothing'.*'id'"),
        (lambda ds: ds.select("id").select("x"), KeyError, "'x'"),
        (lambda ds: ds.with_index("id"), ValueError, "not one of the components"),
        (lambda ds: ds.take(5)["x", 5, 0], IndexError, "5"),
        (lambda ds: cs.concat([]), TypeError, "at least one"),
        (lambda ds: cs.concat(ds), TypeError, "a list"),
        (lambda ds: cs.concat([ds, ds.select("id")]), ValueError, r"'counts'.*select\(\)"),
        (lambda ds: cs.concat([ds, ds.map(lambda row: row | {"id": 0.5})]), ValueError, "'id' is int64.*float64"),
        (lambda ds: cs.concat([ds, ds.map(lambda row: row | {"x": row["x"][:1]})]), ValueError, r"'x'.*\(1, 256\)"),
        (lambda ds: cs.concat([ds, ds.map(shifted)]), ValueError, "'label'.*classes"),
    ],
)
def test_views_that_cannot_be_are_refused_with_the_way_out(ds, make, error, words):
    with pytest.raises(error, match=words):
        make(ds)


def test_thousands_of_views_joined_in_a_loop_read_and_pickle_like_one_list_of_them():
    ds = cs.from_arrays(cs.MemoryStorage(), {"n": np.arange(6000)})
    views = [ds.take(slice(at, at + 2)) for at in range(5998, -1, -2)]
    looped, listed = functools.reduce(lambda a, b: cs.concat([a, b]), views), cs.concat(views)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(looped))["n"][:], np.arange(6000).reshape(-1, 2)[::-1].ravel()
    )
    assert looped.loader(7, shuffle=True).state_dict() == listed.loader(7, shuffle=True).state_dict()
