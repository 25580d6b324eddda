import gzip
import json

import pyarrow.dataset
import pytest

from chunkstore import ChunkstoreWarning, Field, FormatError, records
from tests.convert.test_tfrecord import example, framed
from tests.records.files import avro_bytes, record_schema

WRITERS = {
    "csv": lambda x: f"x,y\n{x},0\n",
    "jsonl": lambda x: json.dumps({"x": x, "y": 0}),
    "avro": lambda x: avro_bytes(record_schema(x="long", y="long"), [{"x": x, "y": 0}]),
    "tfrecord": lambda x: framed(example(x=[x], y=[0])),
}
LEFTOVERS = [
    "_temporary/0/part-0.{}",
    "_tmp.part-0.{}",
    ".hive-staging/part-0.{}",
    "beam-temp-out-1f/part-0.{}",
    "1.0.0.incomplete4X/part-0.{}",
    "~$part-0.{}",
    "part-0.{}~",
    "part-0.{}.tmp",
    "part-0.{}._COPYING_",
    "dataset_info.json",
]


@pytest.fixture(params=WRITERS)
def folder(request, saved, tmp_path):
    """A folder with a file of one row for each name, whose `x` is the name's place."""

    def folder(*names):
        for x, name in enumerate(names):
            saved(f"in/{name.format(request.param)}", WRITERS["jsonl" if ".json" in name else request.param](x))
        return tmp_path / "in"

    return folder


def test_unfinished_and_spare_files_are_left_out_unless_named(folder, convert):
    path = folder("part-0.{}", "part-1.{}", *LEFTOVERS)
    for source in (path, path / "**"):
        result = convert(source)
        assert result["x"] == [0, 1]
        assert result.warned("_temporary", "left out")
    assert convert(list(path.glob("_temporary/0/*")))["x"] == [2]


def test_a_job_that_never_finished_is_refused(folder, convert):
    with pytest.raises(FormatError, match="did not finish"):
        convert(folder("_temporary/0/part-0.{}"))


def test_records_are_read_from_the_same_files(saved, tmp_path):
    for x, name in enumerate(["a.avro", "_temporary/0/a.avro", "b.avro.tmp", "dataset_info.json"]):
        saved(name, WRITERS["avro"](x))
    with pytest.warns(ChunkstoreWarning, match="left out"):
        assert [record["x"] for record in records.read(tmp_path)] == [0]


def test_partition_folders_become_columns(folder, convert):
    path = folder("n=1/at=a%2Fb/0.{}", "n=20/at=007/0.{}", "n=__HIVE_DEFAULT_PARTITION__/at=c/y=5/0.{}")
    result = convert(path)
    assert [result[name] for name in result.names] == [
        [0, 1, 2],
        [0, 0, 0],
        [1, 20, 0],
        [True, True, False],
        ["a/b", "007", "c"],
    ]
    assert result.names == ["x", "y", "n", "n_valid", "at"]
    assert convert(path, select="at").names == ["at"]
    assert convert(path, fields={"at": Field((), "uint8", classes=["c", "007", "a/b"])})["at"] == [2, 1, 0]


def test_a_partitioned_csv_folder_holds_what_pyarrow_reads(tmp_path, saved, convert):
    table = pyarrow.table({"x": [1, 2, 3], "name": ["a", "b", "c"], "year": [2020, 2021, 2021]})
    options = {"format": "csv", "partitioning": ["year"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(table, tmp_path / "in", **options)
    saved("in/_temporary/0/year=2020/part-0.csv", "x,name\n1,a\n")
    expected = pyarrow.dataset.dataset(tmp_path / "in", format="csv", partitioning="hive").to_table().to_pydict()
    saved("in/year=2019/part-0.csv", "")
    result = convert(tmp_path / "in")
    assert {name: result[name] for name in result.names} == expected


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a-00000-of-00003.csv", "a-00002-of-00003.csv"], "2 of the 3 shards"),
        (["a-00000-of-00001.csv", "a-00000-of-00002.csv", "a-00001-of-00002.csv"], "several sets"),
        (["test.csv", "train.csv"], "splits 'test', 'train'"),
        (["a.csv", "a.csv.gz"], "several compressions"),
        (["a-00000-of-00002.csv", "a-00001-of-00002.csv", "contest.csv", "train.csv"], None),
    ],
)
def test_files_that_seem_missing_repeated_or_unrelated_are_pointed_out(saved, tmp_path, convert, names, words):
    paths = [saved(f"in/{name}", gzip.compress(b"x\n1\n") if "gz" in name else "x\n1\n") for name in names]
    result = convert(tmp_path / "in")
    assert result["x"] == [1] * len(names)
    assert result.warned(words) if words else not result.warnings
    assert not convert(paths).warnings
