import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from tests.sequences.promises import check_loading_promises, chunks_read
from tests.views.curated import check_refuses_state, each_kind, in_epoch, numbered, of_kind, plain, rows_of, wide

SKEWED = np.repeat([0, 1, 2], [560, 10, 30])


def draws(view, epochs, count):
    """How often each epoch draws each row."""
    return np.array([np.bincount(in_epoch(view, epoch)["row", :], minlength=count) for epoch in range(epochs)])


@settings(max_examples=20)
@given(st.lists(st.sampled_from([0, 1e-300, 0.1, 1, 7]), min_size=1, max_size=30).filter(any), st.integers(0, 90))
def test_each_row_gets_its_share_rounded_up_or_down(weights, rows):
    counts = draws(numbered(weight=np.array(weights, float)).sample("weight", rows=rows), 3, len(weights))
    assert (counts.sum(axis=1) == rows).all()
    assert (np.abs(counts - np.divide(weights, sum(weights)) * rows) < 1).all()


@settings(max_examples=20)
@given(st.lists(st.none() | st.integers(1, 4), min_size=1, max_size=40).filter(any), st.integers(0, 90))
def test_each_class_gets_as_many_draws_and_shares_them_evenly(labels, rows):
    classes, values = set(labels) - {None}, np.array(labels)
    counts = draws(numbered(label=labels).sample(balance="label", rows=rows), len(classes), len(labels))
    assert (counts.sum(axis=1) == rows).all()
    for label in classes:
        own = counts[:, values == label]
        assert (np.abs(own.sum(axis=1) - rows / len(classes)) < 1).all()
        assert np.ptp(own, axis=1).max() <= 1
        assert own.sum() == rows  # over as many epochs as there are classes, each has had the spare draws as often


@pytest.mark.parametrize("options", [{"weights": np.arange(12) % 4}, {"balance": "label"}, {}])
def test_over_many_epochs_rows_are_drawn_in_proportion(options):
    labels = np.arange(12) // 9
    weights = 1 / np.bincount(labels)[labels] if "balance" in options else options.get("weights", np.ones(12))
    counts = draws(numbered(label=labels).sample(rows=5, **options), 400, 12)
    assert np.abs(counts.mean(axis=0) - 5 * weights / weights.sum()).max() < 0.1  # four standard deviations


@pytest.mark.parametrize("weights", [None, np.ones(160_000)])
def test_every_epoch_is_a_new_half_with_no_pattern(weights):
    counts = draws(numbered(label=np.zeros(160_000, bool)).sample(weights, rows=80_000), 6, 160_000)
    assert counts.max() == 1
    assert (counts.sum(axis=1) == 80_000).all()
    assert ((counts @ counts.T)[np.triu_indices(6, 1)] < 60_000).all()
    assert np.abs(counts.reshape(6, -1, 32).mean(axis=1) - 0.5).max() < 0.035


def test_a_large_class_is_seen_whole_over_successive_epochs():
    view = numbered(label=SKEWED).sample(balance="label", rows=300)
    assert draws(view, 6, 600).any(axis=0).all()


def test_a_thousand_classes_are_balanced():
    labels = np.random.default_rng(0).permutation(np.arange(1000).repeat(1 + np.arange(1000) % 300))
    view = numbered(label=labels).sample(balance="label", rows=200_000)
    (batch,) = view.loader(200_000, shuffle=True)
    assert (np.bincount(batch["label"]) == 200).all()


def test_rows_with_no_weight_or_no_label_are_left_out():
    fields = {"label": cs.Field((), "int8", classes=["a", "b", "unused"], nullable=True)}
    ds = numbered(fields, label=[0, None, -1, 1], weight=[None, 3, 0, 1], text=["a", "a", None, "b"])
    assert rows_of(ds.sample(balance="label")) == [0, 0, 3, 3]
    assert rows_of(ds.sample(balance="text")) == [0, 1, 3, 3]
    for weights in ("weight", ds["weight"], ds["weight", :], [0, 3, 0, 1]):
        assert rows_of(ds.sample(weights)) == [1, 1, 1, 3]


@each_kind
def test_rows_of_any_kind_are_drawn(kind):
    ds = of_kind(kind, [0, 1, None, 2])
    expected = [plain(ds["value", row]) for row in (0, 0, 2, 3)]
    assert [plain(row["value"]) for row in ds.sample([2, 0, 1, 1])] == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda ds: ds.sample(balance="label", rows=700),
        pytest.param(lambda ds: ds.sort("key").sample("key").take(500), marks=pytest.mark.slow),
        lambda ds: cs.concat([ds.take(slice(0, 300, 2)), ds.sample(rows=200)]).sample(balance="label").take(340),
    ],
)
def test_the_loaders_promises_hold(make):
    check_loading_promises(make(wide(label=SKEWED, key=np.random.default_rng(0).random(600))), "1MiB")


def test_rows_that_are_staged_as_whole_blocks_are_the_ones_drawn():
    weights = np.random.default_rng(0).random(600) * (np.arange(600) // 128 % 2 == 0)
    view = wide().sample(weights, rows=400)
    drawn = view.source.parent_rows(np.arange(400))
    assert (view["x", :, 0] == drawn).all()
    assert (np.concatenate([batch["row"] for batch in view.loader(64)]) == drawn).all()


def test_a_state_from_other_draws_is_refused():
    ds = numbered(label=SKEWED, other=SKEWED[::-1])
    for other in ({"seed": 1}, {"rows": 601}, {"balance": "other"}, {"balance": None}):
        check_refuses_state(ds.sample(balance="label"), ds.sample(**{"balance": "label"} | other))
    check_refuses_state(ds.sample("label"), ds.sample("other"))
    before = ds.sample(rows=10)
    ds.append([600, 0, 0])
    check_refuses_state(before, ds.sample(rows=10))


def test_a_rare_class_in_one_block_is_spread_over_the_epoch_and_read_by_blocks():
    ds = wide(2000, label=np.arange(2000) >= 1990)
    with chunks_read() as reads:
        batches = list(ds.sample(balance="label").select("row", "x").loader(200, shuffle=True, buffer="4MiB"))
    rare = [batch["row"][batch["row"] >= 1990] for batch in batches]
    assert all(60 < len(rows) < 140 and len(set(rows)) == 10 for rows in rare)
    assert sum(count for chunk, count in reads.items() if "x" in chunk[0]) <= 1.2 * 2000 / ds.chunks["x"][0]


def test_views_that_are_laid_out_over_a_sample_keep_its_first_epoch():
    view = numbered(label=SKEWED).sample(rows=50)
    kept = view.filter(lambda row: row["row"] % 2)
    assert rows_of(in_epoch(kept, 3)) == rows_of(kept)
    assert rows_of(in_epoch(view.take(25), 3)) == rows_of(in_epoch(view, 3))[:25] != rows_of(view)[:25]


@pytest.mark.parametrize(
    ("options", "epochs"),
    [
        ({}, [[1, 6, 16, 11, 14, 10, 4], [13, 12, 8, 17, 2, 19, 3]]),
        ({"seed": 7}, [[0, 5, 17, 14, 16, 9, 1], [15, 10, 7, 18, 3, 19, 6]]),
        ({"balance": "label"}, [[2, 10, 19, 17, 18, 16, 3], [18, 17, 16, 19, 4, 19, 8]]),
        ({"weights": "row"}, [[11, 13, 19, 16, 17, 14, 12], [14, 13, 12, 18, 10, 19, 11]]),
    ],
)
def test_a_sample_and_its_order_are_the_same_in_every_release(options, epochs):
    view = numbered(label=np.arange(20) // 17).sample(rows=7, **options)
    assert [batch["row"].tolist() for batch in view.loader(7, shuffle=True, epochs=2)] == epochs


def test_the_order_of_a_sample_larger_than_the_buffer_is_the_same_in_every_release():
    batch = next(iter(wide(label=SKEWED).sample(balance="label").loader(10, shuffle=True, buffer="1MiB")))
    assert batch["row"].tolist() == [0, 570, 565, 330, 449, 569, 574, 560, 25, 586]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda ds: ds.sample(10), ValueError, "rows="),
        (lambda ds: ds.sample([1, 2, 3]), ValueError, "each of the 120 rows"),
        (lambda ds: ds.sample("text"), ValueError, "a number for each"),
        (lambda ds: ds.sample("x"), ValueError, "weights needs one value"),
        (lambda ds: ds.sample(np.zeros(120)), ValueError, "All weights"),
        (lambda ds: ds.sample(5 - np.arange(120)), ValueError, "Row 6 has the weight -1"),
        (lambda ds: ds.sample(np.full(120, np.nan)), ValueError, "Row 0 has the weight nan"),
        (lambda ds: ds.sample("id", balance="label"), ValueError, "not both"),
        (lambda ds: ds.sample(balance="nothing"), KeyError, "nothing"),
        (lambda ds: ds.sample(rows=-1), ValueError, "at least 0"),
        (lambda ds: ds.sample(rows=2**32), ValueError, "at most 4,294,967,295"),
        (lambda ds: ds.take(0).sample(), ValueError, "no rows"),
        (lambda ds: of_kind("class", [None]).sample(balance="value"), ValueError, "No row has a label"),
    ],
)
def test_bad_options_are_named(ds, call, error, words):
    with pytest.raises(error, match=words):
        call(ds)
