import json
from pathlib import Path

import numpy as np
import pytest
import zarr

import chunkstore as cs
from tests.cli.terminal import on_a_terminal
from tests.convert.media import plain, tar


def test_several_files_become_one_dataset_with_the_formats_own_options(run):
    Path("a.csv").write_text("x|y\n1,5|a\n")
    Path("b.csv").write_text("x|y\n2,5|b\n")
    status, out, err = run("convert", "a.csv", "b.csv", "out", "--option", "decimal=,", "-s", "x")
    assert (status, err) == (0, "")
    assert out.endswith("out: 2 rows, 1 component\n")
    assert zarr.open_array("out/x", mode="r")[:].tolist() == [1.5, 2.5]


def test_a_dataset_is_recompressed_and_rechunked_with_its_values_and_classes(run, pets):
    options = "--compress image=gzip --compress weight=zstd --chunks image=2,4,10,3 --shards image=4,8,10,3"
    assert run("convert", "pets", "copy", *options.split()).status == 0
    image = zarr.open_array("copy/image", mode="r")
    assert (image.chunks, image.shards) == ((2, 4, 10, 3), (4, 8, 10, 3))
    assert image.compressors[0].to_dict()["name"] == "gzip"
    assert np.array_equal(image[:], pets["image", :])
    assert run("head", "copy", "--json", "-n", 99).out == run("head", "pets", "--json", "-n", 99).out
    assert (cs.open("copy")["label"].classes, cs.open("copy").attrs) == (["cat", "dog", "eel"], {"source": "shelter"})


def test_one_value_serves_all_components(run, pets):
    assert run("convert", "pets", "copy", "--compress", "none", "--chunks", 3).status == 0
    components = json.loads(run("info", "copy", "--json").out)["components"]
    assert {about["compress"] for about in components.values()} == {None}
    assert [components[name]["chunks"][0] for name in ("image", "label", "weight")] == [3] * 3


def test_images_are_shrunk_and_damaged_ones_skipped(run):
    Path("a.tar").write_bytes(tar({"0.jpg": plain(9), "1.jpg": "no image"}))
    status, _, err = run("convert", "a.tar", "out", "--format", "webdataset", "--max-side", 6, "--skip-damaged")
    assert (status, cs.open("out")["jpg", 0].shape, len(cs.open("out"))) == (0, (4, 6, 3), 1)
    assert "a.tar/1.jpg" in err


def test_a_warning_is_one_line_and_no_failure(run):
    Path("a.jsonl").write_text('{"n": 1}\n{"n": null}\n')
    status, _, err = run("convert", "a.jsonl", "out")
    assert (status, err.count("\n")) == (0, 1)
    assert err.startswith("warning: ")
    assert "n_valid" in err


def test_a_dataset_is_replaced_only_when_asked(run, pets):
    np.save("a.npy", np.arange(3))
    status, _, err = run("convert", "a.npy", "pets")
    assert (status, len(cs.open("pets"))) == (1, 12)
    assert "--overwrite" in err
    assert (run("convert", "a.npy", "pets", "--overwrite").status, len(cs.open("pets"))) == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv out", "absent.csv"),
        ("bad.parquet out", "bad.parquet"),
        ("a.csv out --format xls", "no format 'xls'"),
        ("a.csv out --compress rar", "'rar'"),
        ("a.csv out --compress zstd --compress x=lz4", "one value for all"),
        ("a.csv out --chunks many", "whole numbers"),
        ("a.csv out --chunks z=4", "'z'"),
        ("a.csv out --option colour=red", "no option 'colour'"),
        ("a.csv", "DEST"),
    ],
)
def test_a_failure_is_one_line_and_leaves_nothing(run, arguments, cause):
    Path("a.csv").write_text("x\n1\n")
    Path("bad.parquet").write_bytes(b"PAR1\x15 and no more")
    status, out, err = run("convert", *arguments.split())
    assert (status > 0, out, err.count("\n"), Path("out").exists()) == (True, "", 1, False)
    assert cause in err


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(pets, tmp_path):
    assert "12/12" in on_a_terminal("convert", pets.url, tmp_path / "copy")
