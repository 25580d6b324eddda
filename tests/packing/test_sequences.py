import hashlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from chunkstore.packing import pack_sequences
from tests.sequences.promises import check_loading_promises, chunks_read, ragged, stored


def documents(lengths, **options):
    lengths = np.asarray(lengths, np.int64)
    return stored({"x": cs.Ragged(np.arange(1, lengths.sum() + 1, dtype=np.int32), shapes=lengths[:, None])}, **options)


@pytest.fixture(scope="module")
def corpus():
    return documents(np.random.default_rng(0).lognormal(4, 1, 6000) + 1, compress="lz4")


@settings(max_examples=60)
@given(st.lists(st.integers(0, 30), max_size=30), st.integers(1, 12), st.sampled_from([1, 20]))
def test_every_document_is_there_whole_unless_it_is_longer_than_a_row(lengths, length, times):
    ds = documents(lengths * times)
    view = pack_sequences(ds, "x", length, pad=-7)
    found = []
    for row in view:
        segments = [row["x"][row["segment_ids"] == n].tolist() for n in range(1, row["segment_ids"].max() + 1)]
        spare = length - sum(map(len, segments))
        assert segments
        assert row["x"].tolist() == [item for one in segments for item in one] + [-7] * spare
        assert row["positions"].tolist() == [at for one in segments for at in range(len(one))] + [0] * spare
        found += segments
    pieces = [row["x"][at : at + length].tolist() for row in ds for at in range(0, len(row["x"]), length)]
    assert sorted(found) == pieces
    for name in view.keys():  # noqa: SIM118
        np.testing.assert_array_equal(view[name, ::-1], view[:][name][::-1], strict=True)


@pytest.mark.parametrize("length", [1, 127, 128, 32_767, 32_768])
def test_documents_of_just_over_half_a_row_each_take_one(length):
    assert len(pack_sequences(documents([length // 2 + 1] * 300 + [length]), "x", length)) == 301


def test_log_normal_documents_leave_under_two_percent_padding(corpus):
    segments = pack_sequences(corpus, "x", 256)["segment_ids", :]
    assert (segments > 0).sum() == len(corpus.flatten("x"))
    assert (segments == 0).mean() < 0.02


def test_the_packing_is_frozen_however_many_groups_are_planned_together(monkeypatch):
    row = pack_sequences(ragged([[1, 2], [3, 4, 5, 6, 7, 8, 9], [10], [11, 12, 13]]), "x", 5)[:]
    assert row["x"].tolist() == [[1, 2, 11, 12, 13], [3, 4, 5, 6, 7], [8, 9, 10, 0, 0]]
    assert row["segment_ids"].tolist() == [[1, 1, 2, 2, 2], [1, 1, 1, 1, 1], [1, 1, 2, 0, 0]]
    for together in (1024, 2):
        monkeypatch.setattr("chunkstore.packing.sequences._GROUPS_TOGETHER", together)
        packed = pack_sequences(documents(np.arange(2000) ** 2 % 41), "x", 32)["x", :]
        assert hashlib.sha256(packed.astype("<i4").tobytes()).hexdigest()[:16] == "9cd76a629dc7d41f"


def test_items_may_be_vectors():
    frames = [np.full((n, 2), n, np.float32) for n in (3, 1, 2)]
    packed = pack_sequences(stored({"frames": frames}), "frames", 4, pad=np.nan)["frames", :]
    np.testing.assert_array_equal(packed[..., 1], [[3, 3, 3, 1], [2, 2, np.nan, np.nan]])


def test_several_components_are_packed_alike_each_with_its_own_pad(corpus):
    def with_labels(row, rng):
        ids = row["x"] + rng.integers(1, 1000)
        return {"ids": ids, "labels": -ids}

    drawn = corpus.take(300).random_map(with_labels)
    both = pack_sequences(drawn, ["ids", "labels"], 64, pad={"ids": 0, "labels": 7})
    alone = pack_sequences(drawn, "ids", 64).loader(1000)
    assert list(both.keys()) == ["ids", "labels", "segment_ids", "positions"]
    epochs = list(both.loader(1000, epochs=2))
    for batch in epochs:
        np.testing.assert_array_equal(batch["ids"], next(iter(alone))["ids"])
        np.testing.assert_array_equal(batch["labels"], np.where(batch["segment_ids"], -batch["ids"], 7))
    assert (epochs[0]["labels"] != epochs[1]["labels"]).any()


def test_components_that_cannot_be_packed_together_are_named():
    ds = stored({"x": [[1], [2, 3], [4]], "y": [[1], [2], [3, 4]]})
    for names, pad, message in [
        (["x", "y"], 0, "row 1 has 2 of 'x' and 1 of 'y'"),
        (["x", "y"], {"x": 0}, r"a value for each of \['x', 'y'\]"),
        (["x", "x"], 0, "once"),
        ([], 0, "once"),
    ]:
        with pytest.raises(ValueError, match=message):
            pack_sequences(ds, names, 4, pad=pad)


def test_packed_rows_keep_the_loading_promises_and_read_chunks_about_once(corpus):
    view = pack_sequences(corpus, "x", 256)
    check_loading_promises(view, "600KiB")
    with chunks_read() as seen:
        assert sum(len(batch["x"]) for batch in view.loader(64, shuffle=True, buffer="600KiB")) == len(view)
    counts = [count for key, count in seen.items() if key[0] == "x/values"]
    assert sum(counts) < 1.2 * len(counts)


def test_bad_arguments_are_named():
    ds = stored({"x": [np.uint8([1]), np.uint8([2, 3])], "text": ["a", "b"], "positions": [[1], [2, 3]]})
    for name, length, pad, message in [
        ("x", 0, 0, "length must be at least 1"),
        ("x", 4, -1, "padding 'x'"),
        ("x", 4, [1, 2], "pad must be one value"),
        ("text", 4, 0, "'text' must hold sequences"),
        ("positions", 4, 0, "adds a component called 'positions'"),
    ]:
        with pytest.raises(ValueError, match=message):
            pack_sequences(ds, name, length, pad=pad)
    with pytest.raises(TypeError, match="Expected a chunkstore Dataset or View"):
        pack_sequences([[1, 2]], "x", 4)
