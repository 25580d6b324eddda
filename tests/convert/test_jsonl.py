import gzip
import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore import Field, FormatError
from chunkstore.importers.textual import json_parsers, json_reading
from tests.convert.results import assert_holds_records

RECORDS = [
    {"id": 1, "name": "Zoë\u2028", "x": 1.5, "ok": True, "tokens": [1, 2], "when": "2024-01-15", "meta": {"a": 1}},
    {"id": 2, "name": "} {", "x": 2, "ok": False, "tokens": [], "when": "2024-02-25", "meta": {"a": 2}},
]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
CLEAN = "\n".join(LINES) + "\n"


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(json_reading, "_BLOCK", 24)


def lines_of(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_types_follow_the_values(saved, convert):
    result = convert(saved("a.jsonl", CLEAN))
    assert_holds_records(result, RECORDS)
    assert list(result.types.values()) == ["int64", "str", "float64", "bool", "int64", "str", "int64"]
    assert result.warnings == []


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.strip(),
        f"```json\n{CLEAN}```",
        f"// an export\n{CLEAN}",
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode()),
    ],
    ids=range(12),
)
def test_files_as_people_save_them_give_the_same_dataset(saved, convert, content, small_blocks):
    assert_holds_records(convert(saved("A.JSONL", content)), RECORDS)


@pytest.mark.parametrize(
    ("early", "late", "dtype"),
    [
        (1, 1.5, "float64"),
        (1, 2**63, "uint64"),
        (2**53 + 1, None, "int64"),
        (None, "text", "str"),
        ([], [1, None], "int64"),
        ({"a": 1}, None, None),
        (2**53 + 1, 0.5, "str"),
        (-1, 2**63, "str"),
        (1, "1", "str"),
        (1, True, "str"),
        ([1], ["a"], "str"),
        ([[1]], {}, "str"),
    ],
)
def test_a_type_that_changes_late_gives_one_that_holds_all(saved, convert, small_blocks, early, late, dtype):
    records = [{"x": early}] * 20 + [{"x": late}]
    result = convert(saved("a.jsonl", lines_of(*records)))
    assert_holds_records(result, records)
    assert result.types.get("x") == dtype


def test_keys_may_come_late_or_be_absent(saved, convert, small_blocks):
    result = convert(saved("a.jsonl", lines_of(*[{"a": 1}] * 9, {"b": {"c": "x"}})))
    assert_holds_records(result, [{"a": 1, "b": None}] * 9 + [{"a": None, "b": {"c": "x"}}])


def test_an_object_with_ever_new_keys_is_a_map(saved, convert):
    records = [{"counts": {f"word{n}": n}} for n in range(300)]
    result = convert(saved("a.jsonl", lines_of(*records)))
    assert [json.loads(text) for text in result["counts"]] == [record["counts"] for record in records]


SCALARS = st.none() | st.booleans() | st.integers(-(2**65), 2**65) | st.floats() | st.text(max_size=4)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"k": inner}), max_leaves=4
)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.fixed_dictionaries({"a": VALUES, "b": VALUES}), min_size=1, max_size=4), st.booleans())
def test_any_records_can_be_recovered(saved, convert, small_blocks, records, as_array):
    assert_holds_records(convert(saved("a.json", json.dumps(records) if as_array else lines_of(*records))), records)


@settings(max_examples=100)
@given(st.integers(0, len(CLEAN)), st.integers(0, 4), st.text('{}[]",:\\\n0e-', max_size=2))
def test_any_damage_gives_a_format_error_or_a_dataset(saved, convert, small_blocks, at, cut, inserted):
    path = saved("a.jsonl", CLEAN[:at] + inserted + CLEAN[at + cut :])
    try:
        assert len(convert(path).dataset) >= 2
    except FormatError as error:
        assert "a.jsonl" in str(error)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN * 3 + '{"id": 3, "name": "cut', "line 7"),
        (CLEAN + '{"id": 3,}\n' + CLEAN, "line 3"),
        (CLEAN + "12\n", "line 3.*an object"),
        ('[{"a": 1}]\n[{"a": 2}]\n', "line 2.*an object"),
        ('[{"a": 1},\n{"a": 2}', "cut short"),
        ('{"a": ' + "[" * 100_000, "line 1"),
        ('{"a": "\\ud83d"}', "surrogate"),
        ("", "no JSON object"),
    ],
    ids=range(8),
)
def test_a_bad_file_gets_a_message_with_the_place(saved, convert, content, message):
    with pytest.raises(FormatError, match=message):
        convert(saved("a.jsonl", content))


def test_of_flat_lists_that_are_given_a_shape_the_one_that_does_not_fit_is_named(saved, convert):
    path = saved("a.jsonl", lines_of({"m": [1, 2, 3, 4]}, {"m": [1, 2, 3]}))
    with pytest.raises(ValueError, match=r"Row 1 of 'm' has shape \(3,\)"):
        convert(path, fields={"m": Field((2, 2), "uint8")})


def test_fields_turn_lists_into_arrays_and_text_into_dates(saved, convert):
    fields = {"boxes": Field((None, 2), "float32"), "when": Field((), "datetime64[D]")}
    path = saved(
        "a.jsonl", lines_of({"boxes": [[1, 2], [3, 4]], "when": "2024-01-15"}, {"boxes": [], "when": "1999-12-31"})
    )
    result = convert(path, fields=fields)
    assert (result["boxes"], result.warnings) == ([[[1, 2], [3, 4]], []], [])
    np.testing.assert_equal(result.dataset["when"][:], np.array(["2024-01-15", "1999-12-31"], "datetime64[D]"))


ODD = ["-0", "9007199254740993", "18446744073709551615", "1.0", "NaN", "-Infinity", "null", '"1"', "[null]", "[]", "{}"]


@settings(max_examples=40)
@given(st.sampled_from(["1", "0.5", '"a"', "true", "[1]", "[0.5]", '{"k": 1.5}']), st.sampled_from(ODD), st.booleans())
def test_the_fast_parsers_give_what_pythons_does(saved, convert, small_blocks, monkeypatch, usual, odd, inside):
    odd = re.sub(r"[\d.]+", odd, usual) if inside else odd
    path = saved("a.jsonl", "".join(f'{{"x": {value}}}\n' for value in [usual] * 12 + [odd] + [usual] * 12))
    fast = convert(path)
    with monkeypatch.context() as patch:
        for name in ("by_arrow", "by_msgspec"):
            patch.setattr(json_parsers, name, lambda *_: None)
        plain = convert(path)
    assert (fast.everything, fast.warnings) == (plain.everything, plain.warnings)


@pytest.mark.parametrize("number", ["1e999", "-1E-400", "12345678901234567.89", "0.12345678901234567890123"])
def test_a_late_number_that_float64_would_change_is_named(saved, convert, small_blocks, number):
    result = convert(saved("a.jsonl", '{"x": 0.5}\n' * 20 + f'{{"x": {number}}}\n'))
    assert result["x"][-1] == float(number)
    assert result.warned(number, "exact=True")


def test_a_key_that_an_object_has_twice_is_named(saved, convert, small_blocks):
    result = convert(saved("a.jsonl", '{"x": 1}\n' * 20 + '{"x": 2, "x": 3}\n'))
    assert result["x"][-1] == 3
    assert result.warned("'x'", "more than once")


@settings(max_examples=300)
@given(VALUES | st.lists(st.text() | st.floats()), st.booleans())
def test_msgspec_gives_the_values_and_the_text_that_python_does(value, as_ascii):
    records = json_parsers.by_msgspec(json.dumps({"x": value}, ensure_ascii=as_ascii).encode(), 10)
    if records is not None:
        assert repr(records[0]["x"]) == repr(value)
    if isinstance(records, json_parsers.PlainRecords):
        assert json_parsers.plain_json(value).decode() == json.dumps(value, ensure_ascii=False)


FRAME = pd.DataFrame({"n": [5, 6, 7], "name": ["a", "b", "c"], "x": [0.5, 1.5, 2.5]})


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
@pytest.mark.parametrize("labels", [None, [7, 3, 9], ["p", "q", "r"]])
def test_a_table_in_one_object_gives_its_rows_or_a_warning(saved, convert, orient, labels):
    frame = FRAME.set_axis(labels) if labels else FRAME
    path = saved("a.json", frame.to_json(orient=orient))
    default, exact = convert(path), convert(path, exact=True)
    assert len(default.dataset) == 1
    assert default.warned(repr(orient), "exact=True")
    assert {name: exact[name] for name in exact.names} == frame.reset_index(drop=not labels).to_dict("list")
    assert convert(path, orient=orient).everything == exact.everything


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (FRAME[["n", "x"]].to_json(orient="values"), {"column_1": [5, 6, 7], "column_2": [0.5, 1.5, 2.5]}),
        (FRAME.to_json(orient="split", index=False, indent=2), FRAME.to_dict("list")),
        (json.dumps(FRAME.to_dict("list")), FRAME.to_dict("list")),
        (json.dumps(FRAME.to_dict("tight")), FRAME.to_dict("list")),
        (FRAME["n"].to_json(), {"data": [5, 6, 7]}),
        (FRAME["n"].to_json(orient="split"), {"n": [5, 6, 7]}),
        (pd.DataFrame([[1, 2], [3, 4]]).to_json(), {"0": [1, 3], "1": [2, 4]}),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]).to_json(orient="split"), {"a": [1], "a_2": [2]}),
        (pd.DataFrame({"index": [8]}, ["p"]).to_json(orient="split"), {"index_2": ["p"], "index": [8]}),
    ],
    ids=range(9),
)
def test_other_layouts_of_pandas_give_their_rows(saved, convert, content, columns):
    result = convert(saved("a.json", content), exact=True)
    assert {name: result[name] for name in result.names} == columns


def test_an_object_that_may_be_one_row_stays_one_unless_it_is_a_json_file_by_itself(saved, convert):
    content = json.dumps({"tokens": [1, 2], "labels": [3, 4]})
    for source in (saved("a.jsonl", content), [saved("a.json", content)] * 2):
        result = convert(source, exact=True)
        assert (result["tokens"][0], result.warnings) == ([1, 2], [])
    assert convert(saved("a.json", content), exact=True).warned("'list'", "orient")
    assert convert(saved("a.json", content), exact=True, orient="records")["tokens"] == [[1, 2]]
    with pytest.raises(FormatError, match="layout 'split'"):
        convert(saved("a.json", content), orient="split")
