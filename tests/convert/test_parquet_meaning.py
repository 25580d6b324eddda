"""Parquet whose values or files mean more than they seem to, and formats that are recognised but not read."""

import base64
import datetime
import json
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.parquet import encryption

from chunkstore import Field, FormatError


def labelled(labels, names, nest=lambda feature: feature):
    features = {"label": nest({"_type": "ClassLabel", "names": names})}
    return pa.table({"label": labels}, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def test_int96_times_keep_their_date_and_others_their_nanoseconds(parquet, convert):
    far = [datetime.datetime(2020, 1, 1)] * 999 + [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]
    columns = {"near": pa.array(range(1001), pa.timestamp("ns")), "far": far, "inner": [{"at": at} for at in far]}
    paths = [
        parquet(pa.table(columns)[:rows], f"{rows}.parquet", use_deprecated_int96_timestamps=True, row_group_size=300)
        for rows in (5, 1001)
    ]
    result = convert(paths)
    assert result["far"] == result["inner.at"] == far[:5] + far
    assert (result["near"], result.warnings) == ([*range(5), *range(1001)], [])
    assert convert(paths[0]).types["far"] == result.types["near"] == "datetime64[ns]"


def test_nanoseconds_that_far_int96_times_cost_are_named(parquet, convert):
    options = {"use_deprecated_int96_timestamps": True}
    fine = parquet({"at": pa.array([1001], pa.timestamp("ns"))}, "fine.parquet", **options)
    result = convert([fine, parquet({"at": [datetime.datetime(9999, 12, 31)]}, **options)])
    assert result["at"] == [datetime.datetime(1970, 1, 1, microsecond=1), datetime.datetime(9999, 12, 31)]
    assert result.warned("'at'", "nanoseconds")


def test_a_folder_gives_the_rows_that_pyarrow_reads(parquet, convert, tmp_path):
    for name in ("part-0.parquet", "_temporary/0/part-0.parquet", ".staging/part-0.parquet"):
        parquet({"x": [1, 2]}, f"table/{name}")
    assert convert(tmp_path / "table")["x"] == pq.read_table(tmp_path / "table")["x"].to_pylist() == [1, 2]
    hidden = parquet({"x": [3]}, "table/_old.parquet")
    result = convert(f"{tmp_path}/table/**/*.parquet")
    assert (result["x"], result.warned("_old.parquet"), convert(hidden)["x"]) == ([1, 2], True, [3])
    (tmp_path / "table/part-0.parquet").unlink()
    hidden.unlink()
    with pytest.raises(FormatError, match="unfinished"):
        convert(tmp_path / "table")


@pytest.mark.parametrize(
    ("name", "log", "data"),
    [
        ("Delta", "_delta_log/00000000000000000000.json", ""),
        ("Iceberg", "metadata/00001-a.metadata.json", "data/"),
        ("Hudi", ".hoodie/hoodie.properties", ""),
    ],
)
def test_a_table_with_a_log_is_refused_by_name_however_it_is_reached(
    parquet, saved, convert, tmp_path, name, log, data
):
    path = parquet({"x": [1]}, f"lake/table/{data}year=2024/a.parquet")
    saved(f"lake/table/{log}", "{}")
    for place in ("", "table", f"table/{data}year=2024", "table/**/*.parquet", f"table/{data}year=2024/*.parquet"):
        with pytest.raises(FormatError, match=f"lake/table: it is an? {name} table"):
            convert(f"{tmp_path}/lake/{place}")
    assert convert([path])["x"] == [1]


def test_a_folder_called_metadata_does_not_make_an_iceberg_table(parquet, saved, convert, tmp_path):
    parquet({"x": [1]}, "table/data/a.parquet")
    saved("table/metadata/notes.txt", "")
    assert convert(tmp_path / "table")["x"] == [1]


def test_class_labels_are_named_in_a_warning_and_matched_by_name(parquet, convert):
    first = parquet(labelled([0, 1], ["cat", "dog"]))
    assert convert(first).warned("'label'", "ClassLabel", "exact=True")
    second = parquet(labelled([0, 1, -1, 2], ["dog", "cat", "eel"]), "b.parquet")
    result = convert([first, second])
    assert result["label"] == [0, 1, 1, 0, -1, 2]
    assert result.warned("'label'", "['cat', 'dog', 'eel']")
    given = convert(first, fields={"label": Field((), "uint8", classes=["eel", "dog", "cat"])})
    assert (given["label"], given.warnings) == ([2, 1], [])
    assert convert(first, fields={"label": Field((), "uint8", classes=["Katze", "Hund"])})["label"] == [0, 1]


def test_classes_in_lists_are_matched_and_those_in_records_must_agree(parquet, convert):
    def files(labels, nest):
        return [parquet(labelled(labels, list(names), nest), f"{names}.parquet") for names in ("ab", "ba")]

    lists = convert(files([[0, 1], [], [1]], lambda feature: {"_type": "List", "feature": feature}))
    assert lists["label"] == [[0, 1], [], [1], [1, 0], [], [0]]
    with pytest.raises(FormatError, match=r"'label\.kind' has the classes \['b', 'a'\] in .*ba\.parquet"):
        convert(files([{"kind": 0}], lambda feature: {"kind": feature}))


def test_units_must_agree_while_number_types_widen(parquet, convert):
    def lengths(name, kind, unit):
        return parquet(pa.table([[1]], pa.schema([pa.field("x", kind, metadata={"units": unit})])), name)

    metres = lengths("m.parquet", pa.int8(), "m")
    assert convert([metres, lengths("wide.parquet", pa.float64(), "m")]).types == {"x": "float64"}
    with pytest.raises(FormatError, match=r"'x' has the unit 'km' in .*km\.parquet, but 'm'"):
        convert([metres, lengths("km.parquet", pa.int8(), "km")])
    waits = [parquet({"x": pa.array([1], pa.duration(unit))}, f"{unit}.parquet") for unit in ("s", "ms")]
    assert convert(waits).dataset["x"][:].astype(np.int64).tolist() == [1000, 1]


def test_a_value_that_a_wider_type_would_change_is_named(parquet, convert):
    floats = parquet({"x": [0.5]})
    with pytest.raises(FormatError, match=r"'x' in .*b\.parquet holds a value that does not fit double"):
        convert([floats, parquet({"x": [2**53 + 1]}, "b.parquet")])
    assert convert([floats, parquet({"x": [Decimal("0.1")]}, "c.parquet")]).warned("'x'", "rounded")


class PlainKeys(encryption.KmsClient):
    def wrap_key(self, key_bytes, master_key_identifier):
        return base64.b64encode(key_bytes)


@pytest.mark.parametrize("plain_footer", [True, False])
def test_encrypted_parquet_is_called_so(parquet, convert, plain_footer):
    how = encryption.EncryptionConfiguration("footer", column_keys={"key": ["secret"]}, plaintext_footer=plain_footer)
    keys = encryption.CryptoFactory(lambda _: PlainKeys())
    properties = keys.file_encryption_properties(encryption.KmsConnectionConfig(), how)
    path = parquet({"open": [1, None], "secret": [3, 4]}, "table", encryption_properties=properties)
    with pytest.raises(FormatError, match="is encrypted Parquet"):
        convert(path)
    if plain_footer:
        assert convert(path, select="open")["open_valid"] == [True, False]


def test_formats_that_are_not_read_are_named(tmp_path, saved, convert):
    for name in ("book.xlsx", "renamed.csv", "folder/book.xlsx"):
        with zipfile.ZipFile(saved(name, ""), "w") as book:
            book.writestr("[Content_Types].xml", "<Types/>")
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        database.execute("create table t (x)")
    with tarfile.open(tmp_path / "shard.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "app.db", "a")
    saved("repo/train.parquet", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    expected = {"app.db": "SQLite", "shard.tar.gz": "Unpack", "repo": "git lfs pull"}
    for name, words in (dict.fromkeys(("book.xlsx", "renamed.csv", "folder"), "Excel.*as CSV") | expected).items():
        with pytest.raises(FormatError, match=words):
            convert(tmp_path / name)
    saved("folder/a.csv", "PARENT,ORCID\n1,2\n")
    assert convert(tmp_path / "folder")["PARENT"] == [1]


def test_the_limits_hold(parquet, convert):
    path = parquet({"a": [[[[1]]]], "b": pa.array([[1] * 200], pa.list_(pa.int64(), 200)), "c": [1]})
    for option, value in {"max_columns": 2, "max_depth": 2, "max_row_bytes": 1500}.items():
        with pytest.raises(FormatError, match=option):
            convert(path, **{option: value})
        assert convert(path, select="c", **{option: value})["c"] == [1]
