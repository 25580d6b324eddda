"""What holds for every format."""

import json
import pickle
import subprocess
import sys

import fastavro
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import chunkstore as cs
from chunkstore.errors import ChunkstoreWarning
from chunkstore.importers.base import Request, WrongGuessError
from chunkstore.importers.fitting import Storing, fitted
from chunkstore.importers.formats import Input
from chunkstore.importers.textual import json_reading
from chunkstore.storage.urls import storage_at
from tests.convert.test_tfrecord import example, framed

FILES = ["a b.csv", "a.jsonl", "a.parquet", "a.h5", "a.npz", "a.tfrecord", "a.avro"]
FOLDERS = ["photos", "store"]


@pytest.fixture
def sources(tmp_path, saved):
    """Each of FILES, and the store, holds x = [3, 4]."""
    folder, x = tmp_path / "in", np.array([3, 4])
    saved("in/a b.csv", "x,y\n3,0\n4,0\n")
    saved("in/a.jsonl", '{"x": 3, "y": 0}\n{"x": 4, "y": 0}\n')
    saved("in/a.tfrecord", framed(example(x=[3], y=[0]), example(x=[4], y=[0])))
    pq.write_table(pa.table({"x": x, "y": x * 0}), folder / "a.parquet")
    np.savez(folder / "a.npz", x=x, y=x * 0)
    with h5py.File(folder / "a.h5", "w") as file:
        file.update(x=x, y=x * 0)
    with (folder / "a.avro").open("wb") as file:
        schema = {"type": "record", "name": "r", "fields": [{"name": name, "type": "long"} for name in "xy"]}
        fastavro.writer(file, schema, [{"x": 3, "y": 0}, {"x": 4, "y": 0}])
    cs.from_arrays(folder / "store", {"x": x, "y": x * 0})
    for name in ("cat", "dog"):
        (folder / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (2, 2), "red").save(folder / "photos" / name / "a.png")
    return folder


@pytest.mark.slow
def test_every_format_converts_from_and_to_s3(sources, s3_url, convert):
    for path in sources.rglob("*"):
        if path.is_file():
            storage_at(s3_url).put(f"in/{path.relative_to(sources)}", path.read_bytes())
    for name in FILES + FOLDERS:
        assert convert(f"{s3_url}/in/{name}").everything == convert(sources / name).everything
    cs.convert(f"{s3_url}/in/*.parquet", f"{s3_url}/out")
    assert cs.open(f"{s3_url}/out")["x"][:].tolist() == [3, 4]


def test_storage_options_serve_the_remote_side(sources, s3_url, s3_options, tmp_path):
    cs.convert(sources / "a.npz", s3_url, storage_options=s3_options)
    assert cs.convert(s3_url, tmp_path / "out", storage_options=s3_options)["x", 1] == 4
    with pytest.raises(TypeError, match="colour"):
        cs.convert(s3_url, tmp_path / "other", storage_options=s3_options, source_storage_options={"colour": 1})


def test_every_file_converts_from_a_signed_web_address(sources, http_url, convert):
    for name in FILES:
        assert convert(f"{http_url}/in/{name.replace(' ', '%20')}?token=a/b*")["x"] == [3, 4]


@pytest.mark.parametrize("name", [*FILES, "store"])
def test_select_fields_and_compress_apply_to_every_format(sources, convert, name):
    result = convert([sources / name] * 2, select="x", fields={"x": cs.Field((), "uint8")}, compress="zstd")
    assert (result.types, result["x"], result.dataset.compress) == ({"x": "uint8"}, [3, 4, 3, 4], {"x": "zstd"})
    with pytest.raises(ValueError, match="'z'"):
        convert(sources / name, select=["x", "z"])


@pytest.mark.parametrize("name", FILES)
def test_a_format_is_told_from_the_content_where_the_name_says_nothing(sources, convert, name):
    assert convert((sources / name).rename(sources / "export"))["x"] == [3, 4]


@pytest.mark.parametrize("name", FILES + FOLDERS)
def test_parts_can_be_read_in_another_process(sources, name):
    source = fitted(Input(sources / name, None, {}, None).open(Request()), Request(), Storing())
    batches = [batch for part in pickle.loads(pickle.dumps(source.parts)) for batch in part.read()]
    assert [{key: len(column) for key, column in batch.items()} for batch in batches] == [
        dict.fromkeys(source.fields, 2)
    ]


def test_a_file_in_no_known_format_is_refused(saved, convert):
    with pytest.raises(cs.FormatError, match=r"Cannot tell the format of .*README\.md"):
        convert(saved("README.md", "These files, which are ours, hold\nnothing, really.\n"))


def test_a_folder_of_several_formats_needs_one_named(sources, saved, convert):
    for name in ("a.csv", "b.jsonl"):
        saved(f"mixed/{name}", (sources / "a b.csv").read_bytes())
    with pytest.raises(cs.FormatError, match="csv, jsonl"):
        convert(sources.parent / "mixed")
    result = convert(sources.parent / "mixed", format="csv")
    assert result["x"] == [3, 4]
    assert result.warned("'b.jsonl'")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"format": "xlsx"}, ValueError, "xlsx.*parquet"),
        ({"format": "parquet"}, cs.FormatError, "as Parquet"),
        ({"format": "zarr"}, cs.FormatError, "not a Zarr store"),
        ({"sep": ";"}, TypeError, "'sep'.*delimiter"),
        ({"delimiter": "::"}, ValueError, "one character"),
        ({"encoding": "klingon"}, ValueError, "klingon"),
        ({"encoding": 1252}, ValueError, "1252 is not an encoding"),
        ({"encoding": "utf-16"}, cs.FormatError, r"a b\.csv.*utf-16"),
        *(({name: "no"}, TypeError, f"{name} must be True or False") for name in ("quotes", "dayfirst", "trim")),
        ({"fields": {"z": cs.Field()}}, ValueError, "'z'.*'x', 'y'"),
        ({"fields": {"x": "int8"}}, TypeError, "needs a Field"),
        ({"fields": {"x": cs.Field((), "bool")}}, ValueError, "'x'"),
        ({"compress": "rar"}, ValueError, "rar"),
        ({"chunks": 0}, ValueError, "chunks"),
        ({"chunks": {"z": 4}}, ValueError, "'z'"),
        ({"select": []}, ValueError, "select"),
    ],
)
def test_a_bad_argument_is_named_before_anything_is_overwritten(sources, options, error, message):
    with pytest.raises(error, match=message):
        cs.convert(sources / "a b.csv", sources / "store", overwrite=True, **options)
    assert cs.open(sources / "store")["x"][:].tolist() == [3, 4]


def test_an_existing_dataset_is_replaced_only_when_asked(sources):
    with pytest.raises(FileExistsError):
        cs.convert(sources / "photos", sources / "store")
    assert list(cs.convert(sources / "photos", sources / "store", overwrite=True).keys()) == ["image", "label", "path"]


def test_a_late_failure_leaves_nothing_behind(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(json_reading, "_BLOCK", 16)
    with pytest.raises(cs.FormatError, match="line 21"):
        cs.convert(saved("a.jsonl", '{"x": 1}\n' * 20 + "oops\n"), tmp_path / "out")
    with pytest.raises(ChunkstoreWarning):  # warnings are errors here
        cs.convert(saved("a.jsonl", '{"x": 1}\n' * 20 + "{}\n"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_progress_is_told_the_rows_done_and_their_total(sources, convert):
    calls = []
    for name in ("a.parquet", "a.jsonl"):
        convert(sources / name, progress=lambda *call: calls.append(call))
    assert calls == [(2, 2), (2, None)]


def test_only_the_formats_own_reader_is_needed(sources, tmp_path):
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "pyarrow", "h5py", "fastavro", "PIL"]))
import chunkstore as cs
print(cs.convert({str(sources / "a.tfrecord")!r}, "memory://a")["x", 1])
cs.convert({str(sources / "a.parquet")!r}, "memory://b")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == "4\n"
    assert 'pip install "chunkstore[tables]"' in done.stderr


def test_a_level_with_no_codec_and_a_table_in_memory_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(5))
    with pytest.raises(ValueError, match="needs a codec"):
        cs.convert(tmp_path / "x.npy", tmp_path / "out", compresslevel=0.9)
    with pytest.raises(TypeError, match="from_arrays"):
        cs.convert(pa.table({"x": [1]}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("ending", ["jsonl", "tfrecord"])
def test_a_part_that_shows_the_guess_wrong_does_not_change_what_the_others_give(saved, ending):
    """Parts run side by side in an executor's threads."""
    rows = [{"x": [1]}, {"x": [2, 3], "late": [3]}, {"x": [4]}]
    contents = [json.dumps(row) if ending == "jsonl" else framed(example(**row)) for row in rows]
    paths = [saved(f"{number}.{ending}", content) for number, content in enumerate(contents)]
    _, surprising, last = Input(paths, None, {}, None).open(Request()).parts
    before = repr(list(last.read()))
    with pytest.raises(WrongGuessError):
        list(surprising.read())
    assert repr(list(last.read())) == before
