"""Nested values, and Fields that give way to late rows."""

import enum
import json

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs
from chunkstore.kinds.base import AsStored
from tests.kinds.nullable import plain

JSON = cs.Field((), "json")
CHAT = [{"role": "user", "content": "naïve 👩‍🔬"}, {"role": "assistant", "content": "", "tools": None}]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


def nested(depth):
    value = "core"
    for _ in range(depth):
        value = [value]
    return value


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(VALUES, min_size=1, max_size=5))
def test_whatever_json_holds_comes_back_with_its_types_and_order(values):
    fields = {"x": JSON.replace(nullable=True)}
    ds = cs.from_rows(cs.MemoryStorage(), [{"x": value} for value in values], fields=fields)
    assert repr(ds["x"][:].tolist()) == repr([row["x"] for row in ds]) == repr(values)


def test_chats_are_inferred_everywhere():
    chats = [CHAT, [], CHAT[:1]]
    ds = cs.from_rows(cs.MemoryStorage(), ({"messages": chat} for chat in chats))
    ds.add("added", chats)
    arrays = cs.from_arrays(cs.MemoryStorage(), {"x": chats, "dicts": [{"a": 1}, {}, {"b": [2]}]})
    mapped = ds.map(lambda row: {"roles": [turn["role"] for turn in row["messages"]], "first": {"n": len(row)}})
    assert {*ds.fields.values(), *arrays.fields.values(), *mapped.fields.values()} == {JSON}
    assert (ds[0], arrays["dicts", 2]) == ({"messages": CHAT, "added": CHAT}, {"b": [2]})
    assert mapped.save(cs.MemoryStorage(), progress=False)["roles"][:].tolist() == [["user", "assistant"], [], ["user"]]
    assert next(iter(ds.loader(3)))["messages"].tolist() == chats
    assert (repr(JSON), repr(ds["added"])) == ("Field((), 'json')", "<Array 'added': (3,) json>")


def test_rows_are_copies_in_both_directions():
    def rows():
        chat = [{"turn": 0}]
        for turn in range(3):
            chat[0]["turn"] = turn
            yield {"x": chat}

    ds = cs.from_rows(cs.MemoryStorage(), rows())
    first, second = ds["x", [0, 0]]
    first[0]["turn"] = 9
    assert [second, *ds["x"]] == [[{"turn": turn}] for turn in (0, 0, 1, 2)]


def test_numpy_values_tuples_and_enums_become_their_plain_forms():
    level = enum.IntEnum("Level", "LOW")
    ds = cs.create(cs.MemoryStorage(), {"x": JSON}, rows=2)
    ds["x", 0] = {np.str_("a"): (np.int64(2**62), np.float32(0.5), np.arange(2), np.True_, level.LOW)}
    assert repr(list(ds["x"])) == repr([{"a": [2**62, 0.5, [0, 1], True, 1]}, None])


def looped():
    value = {}
    value["self"] = [value]
    return [value]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([{"a": float("nan")}], "has nan.*Put None"),
        ([{1: "a"}], "has the key 1.*Make every key a str"),
        ([{"a": b"raw"}], "has the bytes b'raw'.*from_arrow"),
        ([{"a": {1, 2}}], "has the set"),
        ([{"a": np.datetime64(1, "ns")}], "has the datetime64"),
        (["\ud800"], "not valid Unicode"),
        (nested(129), "nested more than 128 deep"),
        (nested(5000), "nested more than 128 deep"),
        (looped(), "nested more than 128 deep"),
        (None, "is null.*nullable=True"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_json_cannot_hold_is_named_and_nothing_is_stored(tmp_path, value, words):
    with pytest.raises(ValueError, match=f"Row 1 of 'x'.*{words}"):
        cs.from_rows(tmp_path / "ds", [{"x": CHAT}, {"x": value}], fields={"x": JSON})
    assert not (tmp_path / "ds").exists()
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": [nested(128)]})
    with pytest.raises(ValueError, match=f"Row 2 of 'x'.*{words}"):
        ds.extend({"x": [CHAT, value]})
    assert list(ds["x"]) == [nested(128)]


def test_stored_text_that_is_not_json_is_damage():
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": [["a"], ["b"]]})
    ds.extend({"x": AsStored(cs.Ragged(np.frombuffer(b"1,2", np.uint8), [0, 3]))})
    with pytest.raises(cs.CorruptionError, match="Row 2 of 'x'"):
        ds["x"][:]
    with pytest.raises(cs.CorruptionError, match="A row of 'x' cannot be decoded"):
        list(ds.loader(2))


def test_what_other_writers_leave_in_json_text_is_read_as_json_reads_it():
    texts = [b"[NaN, 1e999]", b'"\\ud800"', b" [1,\n 2] "]
    stored = cs.Ragged.from_rows(np.frombuffer(text, np.uint8) for text in texts)
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": AsStored(stored)}, fields={"x": JSON})
    assert repr(list(ds["x"])) == repr(list(map(json.loads, texts)))


def test_dicts_become_members_that_select_finds_by_their_prefix():
    rows = [
        {"meta": None, "metal": 1},
        {"meta": {"a": 1, "in": {"b": "x"}}, "metal": 2},
        {"meta": {}, "metal": 3},
        {"meta": {"a": 4}, "metal": 4},
    ]
    ds = cs.from_rows(cs.MemoryStorage(), rows)
    assert plain(ds.select("meta")[:]) == {"meta.a": [None, 1, None, 4], "meta.in.b": [None, "x", None, None]}
    assert ds.select("metal", "meta.in").keys() == ["metal", "meta.in.b"]
    assert len(ds.filter(lambda row: len(row) == 2 and row["meta.a"], on="meta")) == 2
    whole = cs.from_rows(cs.MemoryStorage(), rows, fields={"meta": JSON.replace(nullable=True)})
    assert list(whole["meta"]) == [row["meta"] for row in rows]


def test_the_rows_that_made_a_dataset_can_be_added_to_it():
    rows = [{"meta": {"a": 1, "in": {"b": "x"}}}, {"meta": None}, {"meta": {"a": 2, "in": {}}}]
    ds = cs.from_rows(cs.MemoryStorage(), rows)
    ds.extend({"meta": [row["meta"] for row in rows]})
    with ds.writer() as writer:
        for row in rows:
            writer.append(row)
    ds.append(rows[0])
    for refused in (lambda: ds.append({"meta": {"c": 1}}), lambda: ds.extend({"meta": [{"c": 1}]})):
        with pytest.raises(ValueError, match=r"has 'meta\.c', which is not one"):
            refused()
    assert plain(ds[:]) == {"meta.a": [1, None, 2] * 3 + [1], "meta.in.b": ["x", None, None] * 3 + ["x"]}


def test_an_array_of_texts_is_lists():
    assert cs.from_arrays(cs.MemoryStorage(), {"x": np.array([["a", "b"]])})[0] == {"x": ["a", "b"]}


def test_keys_without_end_and_dicts_without_bottom_are_refused():
    with pytest.raises(ValueError, match=r"By row 1001, over 1,000 names.*'meta.1001'.*\"json\""):
        cs.from_rows(cs.MemoryStorage(), ({"meta": {str(n): n}} for n in range(20_000)))
    deep = 1
    for _ in range(5000):
        deep = {"a": deep}
    with pytest.raises(ValueError, match="Row 0 of 'a' has dicts nested more than 128"):
        cs.from_rows(cs.MemoryStorage(), [deep])


LATE = 2100
EARLY_AND_LATE = {
    "number": (7, None, cs.Field((), "int64", nullable=True)),
    "text": ("a", None, cs.Field((), str, nullable=True)),
    "unknown": (None, 1.5, cs.Field((), "float64", nullable=True)),
    "tags": ([], ["a"], JSON),
    "scores": ([1, 2], [3, None], JSON),
    "never": (None, None, JSON.replace(nullable=True)),
}


def test_fields_give_way_to_rows_that_come_long_after_the_first(tmp_path):
    early, late = ({name: pair[at] for name, pair in EARLY_AND_LATE.items()} for at in (0, 1))
    rows = [early | {"gone": 1, "meta": None}] * LATE + [late | {"new": "x", "meta": {"a": 2}}] + [early | {"gone": 1}]
    ds = cs.open(cs.from_rows(tmp_path / "ds", iter(rows), compress="lz4").url)
    expected = {name: [one] * LATE + [other, one] for name, (one, other, _) in EARLY_AND_LATE.items()}
    expected |= {
        "gone": [1] * LATE + [None, 1],
        "new": [None] * LATE + ["x", None],
        "meta.a": [None] * LATE + [2, None],
    }
    assert (plain(ds[:]), ds.keys(), ds.verify()) == (expected, list(expected), [])
    for name, (_, _, field) in EARLY_AND_LATE.items():
        assert ds.fields[name].replace(chunks=None, shards=None) == field.replace(compress="lz4")
    info = json.loads((tmp_path / "ds/info.json").read_text())
    assert {path.name for path in (tmp_path / "ds").glob("*/")} == set(info["paths"].values())
    group = zarr.open_group(tmp_path / "ds", mode="r")
    assert (group["unknown"][LATE], group["number_valid"][LATE - 1 :].tolist()) == (1.5, [True, False, True])


def test_a_failure_after_widening_leaves_nothing(tmp_path):
    rows = [{"x": 1, "y": None}] * 1024 + [{"x": None, "y": 1, "z": 1}] * 1024 + [{"x": 1.5}]
    with pytest.raises(ValueError, match="row 2048 of the component 'x'"):
        cs.from_rows(tmp_path / "ds", rows)
    assert not (tmp_path / "ds").exists()


def test_a_field_that_was_given_does_not_give_way():
    for last, words in [({"x": None}, "Row 1500 of 'x' is null"), ({"y": 1}, "Row 1500 lacks the component 'x'")]:
        with pytest.raises(ValueError, match=words):
            cs.from_rows(cs.MemoryStorage(), [{"x": 1}] * 1500 + [last], fields={"x": cs.Field((), "int8")})


@pytest.mark.slow
def test_the_first_null_after_a_million_rows(tmp_path):
    ds = cs.from_rows(tmp_path / "ds", ({"x": n if n != 1_000_001 else None} for n in range(1_000_003)))
    assert np.flatnonzero(ds["x"][:].mask).tolist() == [1_000_001]
    assert ds["x"][:].sum() == sum(range(1_000_003)) - 1_000_001


def test_text_in_a_file_is_parsed_for_a_json_field(tmp_path):
    (tmp_path / "in.csv").write_text('n,meta\n1,"{""a"": [1]}"\n2,\n')
    ds = cs.convert(tmp_path / "in.csv", tmp_path / "ds", fields={"meta": JSON.replace(nullable=True)}, progress=False)
    assert list(ds["meta"]) == [{"a": [1]}, None]
