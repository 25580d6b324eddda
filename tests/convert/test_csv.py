import bz2
import csv
import datetime
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore import Field, FormatError
from chunkstore.importers.textual import csv_cells

ROWS = [
    ["id", "name", "price", "count", "day", "at", "ok"],
    ["1", "Zoë", "1234.5", "12000", "2024-01-15", "2024-01-15 10:30:00", "true"],
    ["2", 'Bob, "Jr"', "-2.25", "3", "2024-02-25", "2024-02-25 06:00:05", "false"],
    ["3", "Al", "0.5", "7", "2024-03-01", "2024-03-01 00:00:00", "true"],
]


def written(rows=ROWS, **options):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n"} | options).writerows(rows)
    return file.getvalue()


def changed(delimiter=",", **columns):
    rows = [list(row) for row in ROWS]
    for name, cells in columns.items():
        for row, cell in zip(rows[1:], cells, strict=True):
            row[ROWS[0].index(name)] = cell
    return written(rows, delimiter=delimiter)


CLEAN = written()
SAME = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": written(delimiter="\t").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "CRLF": written(lineterminator="\r\n"),
    "CR": written(lineterminator="\r"),
    "no last line end": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "pipes": written(delimiter="|"),
    "a hint for Excel": "sep=;\n" + written(delimiter=";"),
    "a code fence": f"```csv\n{CLEAN}```\n",
    "spaces after commas": CLEAN.replace(",", ", ").replace("Bob,  ", "Bob, "),
    "spaces after names": written([[f"{name} " for name in ROWS[0]], *ROWS[1:]]),
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "decimal commas": changed(";", price=["1234,5", "-2,25", "0,5"]),
    "thousands points": changed(";", price=["1.234,5", "-2,25", "0,5"], count=["12.000", "3", "7"]),
    "thousands spaces": changed(";", price=["1\u00a0234,5", "\u22122,25", "0,5"], count=["12\u202f000", "3", "7"]),
    "thousands commas": changed(price=["1,234.5", " -2.25 ", "5E-1"], count=["12,000", "+3", "7"]),
    "capitals": changed(ok=["TRUE", "False", "TRUE"]),
    "day first": changed(day=["15/01/2024", "25/02/2024", "01/03/2024"]),
    "month first": changed(at=["1/15/2024 10:30", "2/25/2024 6:00:05", "3/1/2024 0:00"]),
    "dotted dates": changed(day=["15.01.2024", "25.2.2024", "1.3.2024"]),
    "month names": changed(day=["15 Jan 2024", "25-Feb-2024", "1 March 2024"]),
}
SAME_WITH_A_WARNING = {
    "Latin-1": (CLEAN.encode("latin-1"), "cp1252"),
    "a title": ("Sales, by day\n\n" + CLEAN, "line 3"),
    "a title from a spreadsheet": ("Sales,,,,,,\n,,,,,,\nExported:,2024-05-01,,,,,\n" + CLEAN, "Exported"),
    "a title over semicolons": ("Sales\n" + SAME["decimal commas"], "Sales"),
    "names of groups": ("Who,,Money,Stock,When,,Flag\n" + CLEAN, "Money"),
    "rows of separators": (CLEAN + ",,,,,,\n,,,,,,\n", "empty"),
}


@pytest.fixture
def column(saved, convert):
    """Convert a file whose column `x` has these cells."""
    return lambda cells, delimiter=",", **options: convert(
        saved("a.csv", written([["n", "x"], *enumerate(cells)], delimiter=delimiter)), **options
    )


def test_real_files_hold_what_pandas_reads(shared_data, convert):
    paths = sorted((shared_data / "csv").iterdir())
    assert len(paths) >= 5
    for path in paths:
        encoding = "cp1252" if path.name == "avengers.csv" else "utf-8"
        frame, result = pd.read_csv(path, encoding=encoding), convert(path)
        assert [name for name in result.names if not name.endswith("_valid")] == list(map(str.strip, frame))
        for name, expected in frame.items():
            stored = result.dataset[name.strip()][:]
            if expected.dtype.kind in "if":
                np.testing.assert_array_equal(stored, expected.to_numpy(), strict=True)
                continue
            assert stored.astype(str).tolist() == expected.fillna("").tolist()
            assert not expected.hasnans or result[f"{name.strip()}_valid"] == expected.notna().tolist()


def test_a_clean_file_gives_typed_columns_and_no_warning(saved, convert):
    result = convert(saved("a.csv", CLEAN))
    assert list(result.types.values()) == ["int64", "str", "float64", "int64", "datetime64[D]", "datetime64[s]", "bool"]
    row = [2, 'Bob, "Jr"', -2.25, 3, datetime.date(2024, 2, 25), datetime.datetime(2024, 2, 25, 6, 0, 5), False]
    assert ([result[name][1] for name in ROWS[0]], result.warnings) == (row, [])


@pytest.mark.parametrize("form", [*SAME, *SAME_WITH_A_WARNING])
def test_files_as_people_save_them_give_the_same_dataset(saved, convert, form):
    content, word = SAME_WITH_A_WARNING.get(form) or (SAME[form], None)
    result = convert(saved("OTHER.CSV", content))
    assert result.everything == convert(saved("a.csv", CLEAN)).everything
    assert result.warned(word) if word else not result.warnings


@pytest.mark.parametrize(("late", "first", "last"), [("1.5", 7.0, 1.5), ("many", "7", "many"), ("007", "7", "007")])
def test_a_column_that_changes_late_gets_one_type_that_holds_it_all(saved, convert, monkeypatch, late, first, last):
    monkeypatch.setattr(csv_cells, "_BLOCK", 1 << 16)
    values = convert(saved("a.csv", "x,y\n" + "7,1\n" * 100_001 + f"{late},1\n"))["x"]
    assert (len(values), repr(values[0]), values[-1]) == (100_002, repr(first), last)


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["1", "NA", "", "#DIV/0!"], "float64", [1, np.nan, np.nan, np.nan]),
        (["", ""], "float64", [np.nan, np.nan]),
        (["9007199254740993", ""], "int64", [2**53 + 1, 0]),
        (["18446744073709551615", "1"], "uint64", [2**64 - 1, 1]),
        (["-inf", "1e-3", ".5", "0.30000000000000004"], "float64", [-np.inf, 0.001, 0.5, 0.1 + 0.2]),
        (["9007199254740993", "0.5"], "str", None),
        (["-1", "18446744073709551615"], "str", None),
        (["007", "12"], "str", None),
        (["0x1F", "1_000"], "str", None),
        (["2024-02-30", "2024-01-01"], "str", None),
        (["192.168.100.200", "10.100.200.100"], "str", None),
        (["1 234,567.5", "1,234 567"], "str", None),
        (["2024-01-01T00:00:00.123456789"], "datetime64[ns]", [1704067200123456789]),
        (["2024-01-01T01:00+01:00"], "datetime64[s]", [datetime.datetime(2024, 1, 1)]),
    ],
)
def test_no_value_is_changed_to_fit_a_type(column, cells, dtype, values):
    result = column(cells)
    assert result.types["x"] == dtype
    np.testing.assert_equal(result["x"], values or cells)


def test_missing_text_is_marked_and_can_be_kept(column):
    result = column(["DE", "NA", ""])
    assert (result["x"], result["x_valid"]) == (["DE", "", ""], [True, False, False])
    assert result.warned("'NA'", "missing=")
    assert column(["DE", "NA"], missing=[""])["x"] == ["DE", "NA"]


def test_what_is_ambiguous_is_named_and_has_an_option(column):
    with pytest.raises(FormatError, match=r"'x'.*1,234.*decimal="):
        column(["1,234", "5"], ";")
    assert column(["1,234", "5"], ";", decimal=",")["x"] == [1.234, 5]
    assert column(["1,234", "5"], ";", decimal=".")["x"] == [1234, 5]
    assert column(["1.234", "5"], ";").warned("'x'", "decimal=")
    undecided = column(["01/02/2024"])
    assert undecided["x"] == ["01/02/2024"]
    assert undecided.warned("'x'", "dayfirst")
    assert [column(["01/02/2024"], dayfirst=first)["x"][0].month for first in (True, False)] == [2, 1]
    assert column([" a "]).warned("'x'", "trim=True")
    assert (column([" a "])["x"], column([" a "], trim=True)["x"]) == ([" a "], ["a"])


@pytest.mark.parametrize("cells", [["kg", "1", "2"], ["1", "about 2", "3"], ["1 kg", "2.5 kg"], ["$1", "(2)"]])
def test_numbers_that_stay_text_are_pointed_out(column, cells):
    result = column(cells)
    assert result["x"] == cells
    assert result.warned("'x'", "looks like numbers")


def test_rows_below_the_table_are_pointed_out_and_can_be_left_out(saved, convert):
    path = saved("a.csv", "city,n\nOslo,1\nRome,2\nTotal,3\n")
    assert convert(path).warned("'Total'", "footer=1")
    assert convert(path, footer=1)["n"] == [1, 2]
    assert convert(saved("b.csv", "a,b\n1,2\n3,4\nSource: us\n")).warned("fewer cells", "4")


@pytest.mark.parametrize(
    ("content", "options", "columns"),
    [
        ("price\n1,5\n2,5\n", {}, {"price": [1.5, 2.5]}),
        ("text\nyes, we do\nno, never\n", {}, {"text": ["yes, we do", "no, never"]}),
        ("1,0.5\n2,1.5\n", {}, {"column_1": [1, 2], "column_2": [0.5, 1.5]}),
        ("a,b\nc,d\n", {"header": 0}, {"column_1": ["a", "c"], "column_2": ["b", "d"]}),
        ("x,y\na,b\n1,2\n", {"header": 2}, {"a": [1], "b": [2]}),
        ("5,3,Iris\n4,3,Rose\n", {}, {"column_1": [5, 4], "column_2": [3, 3], "column_3": ["Iris", "Rose"]}),
        ("# by us\n# in May, mostly\na,b\n1,2\n3,4\n", {}, {"a": [1, 3], "b": [2, 4]}),
        ("#,b\n1,x\n", {}, {"#": [1], "b": ["x"]}),
        ('"a, b",c\n x,2\n', {}, {"a, b": [" x"], "c": [2]}),
        ("a,b,,,\nx,y,,,\nu,v,k,l,m\n", {"select": ["a"]}, {"a": ["x", "u"]}),
        ("0,1\n5,6\n", {}, {"0": [5], "1": [6]}),
        ("land,1990,2000\nNorway,1,2\n", {}, {"land": ["Norway"], "1990": [1], "2000": [2]}),
        (",a\n0,5\n", {}, {"column_1": [0], "a": [5]}),
        ("a,,b\nx,y,z\nu,v,w\n", {}, {"a": ["x", "u"], "column_2": ["y", "v"], "b": ["z", "w"]}),
        ("a,a\n1,2\n", {}, {"a": [1], "a_2": [2]}),
        ("a,b\n", {}, {"a": [], "b": []}),
        ('a\tb\n"Hi" she said\t1\n"no\t2\nend"\t3\n', {}, {"a": ['"Hi" she said', '"no', 'end"'], "b": [1, 2, 3]}),
        ("a b\n1 2\n", {"delimiter": " "}, {"a": [1], "b": [2]}),
        ("имя\nЯна\n".encode("cp1251"), {"encoding": "cp1251"}, {"имя": ["Яна"]}),
    ],
    ids=range(19),
)
def test_the_table_is_found(saved, convert, content, options, columns):
    result = convert(saved("a.csv", content), **options)
    assert {name: result[name] for name in result.names} == columns


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "Line 4 .* 3 cells"),
        ("a,b\nrow1,1,2\nrow2,3,4\n", "Line 2 .* 3 cells"),
        ('a,b\n1,"open\n2,x\n3,y\n', "quote in line 2"),
        ('a,b\n1,"open\n2,"again\n3,y\n', "quote in line 2"),
        ("имя,город\nЯна,Москва\n".encode("cp1251"), "encoding"),
        ("a\né\n".encode() + "é\n".encode("latin-1"), "mixes UTF-8"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (b"PK\x03\x04" + bytes(100), "workbook"),
    ],
    ids=range(9),
)
def test_a_bad_file_gets_a_message_with_the_cause(saved, convert, content, message):
    with pytest.raises(FormatError, match=message):
        convert(saved("a.csv", content))


def test_latin_1_that_shows_only_late_is_still_read(saved, convert):
    result = convert(saved("a.csv", ("name\n" + ("a" * 999 + "\n") * 1200 + "Zoë\n").encode("latin-1")))
    assert (result["name"][-1], len(result.warnings)) == ("Zoë", 1)


def test_files_with_their_own_dialects_and_orders_are_joined_by_name(saved, convert):
    result = convert([saved("a.csv", "x,y\n1,a\n"), saved("b.tsv", "y\tz\tx\nb\t3\t2.5\n")])
    np.testing.assert_equal([result[name] for name in "xyz"], [[1, 2.5], ["a", "b"], [np.nan, 3]])
    assert result.warned("a.csv", "'z'")


def test_numbers_whose_decimal_marks_differ_stay_text_with_a_warning(saved, convert, column):
    joined = convert([saved("a.csv", "n,x\n1,2.5\n"), saved("b.csv", "n;x\n2;0,25\n")])
    for result in (joined, column(["2.5", "0,25"])):
        assert result["x"] == ["2.5", "0,25"]
        assert result.warned("'x'", "decimal mark")
    assert column(["2.5", "007"]).warnings == column(["192.168.100.200"]).warnings == []


def test_training_and_test_files_get_one_schema(saved, convert):
    fields = {"kind": Field((), "uint8", classes=["1", "3", "5"]), "zip": Field((), str), "n": Field((), "int16")}
    train = convert(saved("train.csv", "kind,zip,n,note\n1,10115,,a\n5,20095,2,\n"), fields=fields)
    test = convert(saved("test.csv", "kind,zip,n,note\n3,80331,4,\n"), fields=train.dataset.fields)
    assert (train["kind"], train["zip"], train["n_valid"]) == ([0, 2], ["10115", "20095"], [False, True])
    assert (test.types, test["kind"], test["n_valid"], test["note_valid"]) == (train.types, [1], [True], [False])


CELLS = st.text(' ,;"\t\r\né', max_size=5).map("<{}>".format) | st.text(',"\n', max_size=3).map('"{}x'.format)


@settings(max_examples=60)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6), st.sampled_from(",;\t"), st.integers(1, 40))
def test_any_text_comes_back_wherever_the_blocks_end(saved, convert, monkeypatch, rows, delimiter, block):
    monkeypatch.setattr(csv_cells, "_BLOCK", block)
    result = convert(saved("a.csv", written([("a", "b"), *rows], delimiter=delimiter, lineterminator="\r\n")))
    assert list(zip(result["a"], result["b"], strict=True)) == rows


@settings(max_examples=150)
@given(st.text(',;\t" \r\n1.a\0é-', max_size=30))
def test_any_file_gives_a_dataset_or_a_message_that_names_it(saved, convert, content):
    try:
        assert convert(saved("a.csv", content)).names
    except FormatError as error:
        assert "a.csv" in str(error)


LOST = ["1e999", "-1e-400", "12345678901234567.89", "99999999999999.99", "0.12345678901234567890123"]


@pytest.mark.parametrize("cell", LOST)
@pytest.mark.parametrize("before", [1, 2000])
def test_a_number_that_float64_would_change_is_named_or_kept(column, cell, before):
    cells = ["0.5"] * before + [cell]
    result = column(cells)
    assert result["x"][-1] == float(cell)
    assert result.warned("'x'", cell, "exact=True")
    assert column(cells, exact=True)["x"] == cells


def test_floats_written_with_more_digits_than_they_need_get_no_warning(column):
    numbers = np.random.default_rng(0).normal(size=30) * 10.0 ** np.arange(-300, 300, 20)
    cells = [f"{number:{form}}" for number in numbers.tolist() for form in (".18e", ".25e", "")]
    result = column([*cells, "0.100000000000000000000", "0e-999", "5e-324"], exact=True)
    assert (result["x"], result.warnings) == ([*numbers.repeat(3), 0.1, 0, 5e-324], [])


@pytest.mark.parametrize(
    ("early", "late", "dtype", "last"),
    [
        ("18446744073709551615", "-1", "str", "-1"),
        ("-1", "18446744073709551615", "str", "18446744073709551615"),
        ("0.5", "9007199254740993", "str", "9007199254740993"),
        ("0.5", "00.5", "str", "00.5"),
        ("1", "0x1F", "str", "0x1F"),
        ("1", "1\n2", "str", "1\n2"),
        ("1", " 1,000 ", "int64", 1000),
        ("0.5", "", "float64", np.nan),
        ("1", "-999", "float64", np.nan),
    ],
)
def test_one_odd_cell_among_plain_numbers_is_noticed(column, early, late, dtype, last):
    result = column([early] * 1100 + [late], **{"missing": ["-999"]} if late == "-999" else {})
    np.testing.assert_equal((result.types["x"], result["x"][-1]), (dtype, last))


def test_cells_of_many_lines_keep_their_rows_and_the_numbers_of_later_lines(saved, convert, monkeypatch):
    monkeypatch.setattr(csv_cells, "_BLOCK", 100)
    rows = [[f"{n}", 'a "line"\r\n' * 1100, "x" * 140_000] for n in range(3)]
    content = written([["n", "a", "b"], *rows], lineterminator="\r\n")
    result = convert(saved("a.csv", content))
    assert (result["a"], result["b"]) == ([row[1] for row in rows], [row[2] for row in rows])
    with pytest.raises(FormatError, match="Line 3305 "):
        convert(saved("a.csv", content + "1,2,3,4\r\n"))
