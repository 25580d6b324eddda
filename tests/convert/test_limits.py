import gzip
import json
import re
import struct
import subprocess
import sys
import zlib
from functools import reduce
from operator import getitem

import numpy as np
import pytest

from chunkstore import FormatError, records
from chunkstore.importers.recordio.avro import AvroFile
from chunkstore.importers.recordio.tfrecord import _masked_crc
from tests.convert.capped import convert_capped
from tests.convert.test_tfrecord import example, framed
from tests.records.files import avro_bytes, avro_of, encode, record_schema


def test_the_limit_on_columns_counts_those_that_are_kept_and_can_be_raised(tmp_path, convert):
    np.savez(path := tmp_path / "a.npz", **{name: np.arange(2) for name in "abc"})
    with pytest.raises(FormatError, match=r"over 2 columns.*select.*max_columns \(--max-columns\)"):
        convert(path, max_columns=2)
    assert convert(path, max_columns=2, select=["a", "c"]).names == ["a", "c"]
    assert convert(path, max_columns=3).names == ["a", "b", "c"]


@pytest.mark.parametrize(
    "option", [{"max_columns": 0}, {"max_record_bytes": "much"}, {"max_row_bytes": -1}, {"max_depth": 10**6}]
)
def test_a_bad_limit_is_named(convert, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        convert("absent.csv", **option)


def gzipped(path, start, filler, gigabytes=3):
    """Members may follow one another in a gzip file, so a very long text is quick to make."""
    member = gzip.compress(filler * (10_000_000 // len(filler)), 6)
    path.write_bytes(gzip.compress(start) + member * 100 * gigabytes)
    return path


def csv_of(columns, rows):
    return "".join(",".join(f"{row or 'c'}{column}" for column in range(columns)) + "\n" for row in range(rows + 1))


def nested_records(depth):
    levels = (f'{{"type": "record", "name": "R{n}", "fields": [{{"name": "a", "type": ' for n in range(depth))
    return "".join(levels) + '"int"' + "}]}" * depth


def doubling_records(depth):
    kind = record_schema(a="null") | {"name": "R0"}
    for n in range(1, depth):
        kind = record_schema(a=kind, b=f"R{n - 1}") | {"name": f"R{n}"}
    return kind


def deflated_zeros(gigabytes):
    packer = zlib.compressobj(wbits=-15)
    return (packer.compress(bytes(10_000_000)) + packer.flush(zlib.Z_FULL_FLUSH)) * 100 * gigabytes


def tfrecord_header(size):
    length = struct.pack("<Q", size)
    return length + struct.pack("<I", _masked_crc(length))


LINKED = record_schema(next=["null", "Row"])
NULLS = record_schema(x={"type": "array", "items": "null"})
#: By file name, what makes its content (or the start and the filler of 3 GB), and the option that its refusal names.
PAST_A_LIMIT = {
    "wide.csv": (lambda: csv_of(50_000, 20), "one array with combine.*max_columns"),
    "wider.csv": (lambda: csv_of(1_000_000, 1), "max_columns"),
    "commas.csv": (lambda: "a" + "," * 100_000 + "\n1\n", "max_columns"),
    "keys.jsonl": (lambda: "".join(f'{{"k{n}": 1}}\n' for n in range(20_000)), "JSON object with combine.*max_columns"),
    "long_keys.jsonl": (lambda: "".join(f'{{"k{n}": "{"x" * 500}"}}\n' for n in range(20_000)), "max_columns"),
    "inner_keys.jsonl": (
        lambda: json.dumps({f"k{n}": dict.fromkeys(range(200), 1) for n in range(200)}),
        "max_columns",
    ),
    "index.json": (lambda: json.dumps({n: {"a": 1} for n in range(20_000)}), "layout 'index', pass exact=True"),
    "header.csv.gz": ((b"", b"abc"), "Line 1 .*max_record_bytes"),
    "line.csv.gz": ((b"a,b\n1,2\n3,", b"x"), "Line 3 .*max_record_bytes"),
    "late_line.csv.gz": ((b"a,b\n" + b"1,2\n" * 50_000, b"1,"), "Line 50002 .*max_record_bytes"),
    "quote.csv.gz": ((b'a,b\n1,"open\n', b"2,some more text\n"), "line 2 .*quotes close.*max_record_bytes"),
    "text.jsonl.gz": ((b'{"a": 1}\n{"a": "', b"x"), "line 2 .*max_record_bytes"),
    "list.jsonl.gz": ((b'{"a": [', b"1,"), "line 1 .*max_record_bytes"),
    "lines.jsonl.gz": ((b'{"a": [', b'{"b": "\\"}"},\n'), "line 1 .*max_record_bytes"),
    "deep.jsonl": (lambda: '{"a": 1}\n{"a": ' + "[" * 200 + "]" * 200 + "}", "line 2 .*max_depth"),
    "deeper.jsonl": (lambda: '{"a":' * 100_000, "max_depth"),
    "deep.avro": (lambda: avro_of(nested_records(1500)), "max_depth"),
    "quite_deep.avro": (lambda: avro_of(nested_records(129)), "max_depth"),
    "linked.avro": (lambda: avro_of(LINKED, 1, b"\x02" * 1_000_000 + b"\0"), "max_depth"),
    "doubling.avro": (lambda: avro_of(doubling_records(60)), "max_record_bytes"),
    "wide.avro": (lambda: avro_of(doubling_records(16)), "max_columns"),
    "nulls.avro": (lambda: avro_of(NULLS, 1, encode("long", 2**60) + b"\0"), "max_record_bytes"),
    "count.avro": (lambda: avro_of(record_schema(x="null"), 2**60), "max_record_bytes"),
    "block.avro": (lambda: avro_of('"int"', 3 * 10**9, deflated_zeros(3), "deflate"), "max_record_bytes"),
    "record.tfrecord.gz": ((tfrecord_header(3 * 10**9), b"\0"), "Record 0 .*max_record_bytes"),
    "wide.tfrecord": (lambda: framed(*(example(**{f"k{n}": [1]}) for n in range(20_000))), "max_columns"),
}
QUICK = ("wide.csv", "line.csv.gz", "linked.avro")
REACHING = 3  # seconds to read as far as a limit, which may lie 128 MiB into the file. The refusal has 2 more.
IMPORTS = [
    f"chunkstore.importers.{name}" for name in ("textual.csv", "textual.jsonl", "records.avro", "records.tfrecord")
]


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in PAST_A_LIMIT]
)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path, saved, name):
    content, message = PAST_A_LIMIT[name]
    path = saved(name, content()) if callable(content) else gzipped(tmp_path / name, *content)
    assert re.match(f"FormatError: .*{message}", convert_capped(path, imports=IMPORTS, seconds=REACHING + 2))


@pytest.mark.slow
def test_the_command_has_a_flag_for_a_limit(saved, tmp_path):
    command = [sys.executable, "-c", "from chunkstore.cli import main; raise SystemExit(main())", "convert"]
    command += [saved("a.jsonl", '{"a": [[1]]}'), tmp_path / "out", "--max-depth"]
    refused, done = (subprocess.run([*command, depth], capture_output=True, text=True, check=False) for depth in "23")
    assert (refused.returncode, "--max-depth" in refused.stderr, done.returncode) == (1, True, 0)


LONG = "x" * 5000


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("line.csv", f"a,b\n1,y\n2,{LONG}\n"),
        ("cell.csv", f'a,b\n1,y\n2,"{LONG.replace("xx", "x" + chr(10))}"\n'),
        ("a.jsonl", f'{{"b": "y"}}\n{{"b": "{LONG}"}}\n'),
        ("a.json", json.dumps([{"b": "y"}, {"b": LONG}], indent=1)),
        ("a.tfrecord", framed(example(b=[b"y"]), example(b=[LONG.encode()]))),
        *(
            (f"{codec}.avro", avro_bytes(record_schema(b="string"), [{"b": "y"}, {"b": LONG}], codec=codec))
            for codec in ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")
        ),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_the_limit_on_a_record_can_be_raised(saved, convert, name, content):
    with pytest.raises(FormatError, match=rf"{name} is longer than 1 KiB.*max_record_bytes"):
        convert(saved(name, content), max_record_bytes="1KiB")
    assert list(map(len, convert(saved(name, content), max_record_bytes=6000)["b"])) == [1, 5000]


def test_the_limit_on_nesting_can_be_raised_beyond_pythons_own(saved, convert):
    usual, text = sys.getrecursionlimit(), "[" * 1200 + "]" * 1200
    assert convert(saved("a.jsonl", f'{{"a": {text}}}'), max_depth=1201)["a"] == [text]
    with pytest.raises(FormatError, match="max_depth"):
        convert(saved("a.jsonl", f'{{"a": {text}}}'), max_depth=1200)
    path = saved("a.avro", avro_of(LINKED, 1, b"\x02" * 1199 + b"\0"))
    assert convert(path, max_depth=1200)["next"] == ['{"next": ' * 1199 + "null" + "}" * 1199]
    with pytest.raises(FormatError, match="max_depth"):
        list(records.read(path, max_depth=1199))
    (record,) = records.read(saved("b.avro", avro_of(nested_records(400), 1, b"\x0e")), max_depth=400)
    assert reduce(getitem, "a" * 400, record) == 7
    assert sys.getrecursionlimit() == usual


def test_a_fastavro_that_stops_at_its_own_depth_is_not_taken_for_damage(saved, monkeypatch):
    def stop():
        raise RecursionError("Maximum fastavro reader recursion depth of 200 exceeded")

    monkeypatch.setattr(AvroFile, "_block", lambda *_: iter(stop, None))
    with pytest.raises(FormatError, match=r"cannot follow the nesting of record 0 .*a\.avro.*fastavro 1\.14"):
        list(records.read(saved("a.avro", avro_of(LINKED, 1, b"\x02" * 99 + b"\0"))))


def test_brackets_in_text_and_side_by_side_are_not_nesting(saved, convert):
    record = {"a": '\\"' + "[{" * 300, "b": [[]] * 300}
    assert convert(saved("a.jsonl", json.dumps(record)))["a"] == [record["a"]]


def test_too_many_csv_columns_can_be_kept_as_one_array_or_selected(saved, convert):
    path = saved("a.csv", csv_of(12, 2))
    result = convert(path, max_columns=2, combine="x", apart="c3")
    assert (result.names, result["c3"], result.warnings) == (["c3", "x"], [13, 23], [])
    assert result["x"] == [[int(f"{row}{n}") for n in range(12) if n != 3] for row in (1, 2)]
    assert result.dataset["x"].attrs["columns"] == [f"c{n}" for n in range(12) if n != 3]
    assert convert(path, max_columns=2, select=["c11"])["c11"] == [111, 211]


def test_combined_columns_are_matched_by_name_and_take_one_type(saved, convert):
    paths = [saved("a.csv", "id,p,q\nu,1,2\n"), saved("b.csv", "q;id;p\n0,5;v;\n3;w;4\n")]
    np.testing.assert_equal(convert(paths, combine="x", apart=["id"])["x"], [[1, 2], [np.nan, 0.5], [4, 3]])
    with pytest.raises(FormatError, match=r"'id' holds 'u'.*apart"):
        convert(paths, combine="x")
    with pytest.raises(FormatError, match="differ in the columns"):
        convert([paths[0], saved("c.csv", "id,p\nu,1\n")], combine="x", apart="id")
    with pytest.raises(ValueError, match="apart names 'ID'"):
        convert(paths, combine="x", apart="ID")


def test_too_many_json_keys_can_be_kept_as_one_object_or_selected(saved, convert):
    path = saved("a.jsonl", "".join(f'{{"id": {n}, "k{n}": {n}}}\n' for n in range(5)))
    result = convert(path, max_columns=2, combine="rest", apart=["id"])
    assert (result["id"], result["rest"]) == ([0, 1, 2, 3, 4], [f'{{"k{n}": {n}}}' for n in range(5)])
    assert convert(path, max_columns=2, select="id").names == ["id"]
