import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import chunkstore as cs
from tests.cli.terminal import on_a_terminal


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_info_describes_every_component(run, pets):
    status, out, _ = run("info", "pets")
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in out.splitlines() if line}
    assert status == 0
    assert "12 rows, 5 components" in out
    assert lines["image"].startswith("(8, 10, 3) uint8 zstd")
    assert lines["label"].endswith("cat, dog, eel")
    assert (lines["calls"], lines["source"]) == ("(?) int32", "shelter")


def test_info_as_json_agrees_with_zarr(run, pets):
    about = strict_json(run("info", "pets", "--json").out)
    stored, image = zarr.open_array("pets/image", mode="r"), about["components"]["image"]
    assert (about["rows"], about["attrs"], list(about["components"])) == (12, {"source": "shelter"}, list(pets.keys()))
    assert [image[key] for key in ("shape", "chunks", "shards")] == [[8, 10, 3], [*stored.chunks], [*stored.shards]]
    assert about["components"]["label"]["classes"] == ["cat", "dog", "eel"]


def test_head_shows_the_first_rows_with_class_names(run, pets):
    lines = [" ".join(line.split()) for line in run("head", "pets", "-n", 2).out.splitlines()]
    assert lines == [
        "row image label weight name calls",
        "0 (8, 10, 3) uint8 cat (0) 1.5 pet 0 []",
        "1 (8, 10, 3) uint8 cat (0) nan pet 1 [0]",
    ]
    rows = strict_json(run("head", "pets", "--json", "-n", 99, "-s", "calls", "-s", "weight").out)
    assert len(rows) == 12
    assert rows[:2] == [{"calls": [], "weight": 1.5}, {"calls": [0], "weight": None}]


def test_every_type_has_a_strict_json_form(run):
    columns = {
        "big": (np.array([2**64 - 1], np.uint64), 2**64 - 1),
        "flag": (np.array([True]), True),
        "edges": (np.array([[np.inf, -np.inf, 0.5]], np.float16), ["Infinity", "-Infinity", 0.5]),
        "complex": (np.array([1 + 2j]), [1, 2]),
        "when": (np.array([["2024-02-29", "NaT"]], "M8[D]"), ["2024-02-29", None]),
        "raw": ([b"\xff\0"], "/wA="),
        "large": (np.zeros((1, 200, 200), np.int8), {"shape": [200, 200], "dtype": "int8"}),
        "sparse": (cs.Sparse([[0, 3]], [2.0], (1, 9)), {"shape": [9], "indices": [[3]], "values": [2]}),
    }
    cs.from_arrays("types", {name: stored for name, (stored, _) in columns.items()})
    assert strict_json(run("head", "types", "--json").out) == [{name: shown for name, (_, shown) in columns.items()}]
    assert "2024-02-29" in run("head", "types").out


def test_other_writers_arrays_of_unequal_length_can_be_looked_at(run):
    group = zarr.open_group("grid", mode="w")
    for name, values in {"x": np.arange(3), "y": np.arange(2), "scale": np.array(5)}.items():
        group.create_array(name, data=values)
    about = strict_json(run("info", "grid", "--json").out)
    assert about["rows"] is None
    assert {name: one["rows"] for name, one in about["components"].items()} == {"x": 3, "y": 2, "scale": None}
    assert strict_json(run("head", "grid", "--json").out) == [{"x": 0, "y": 0}, {"x": 1, "y": 1}, {"x": 2}]
    assert [run(command, "grid").status for command in ("info", "head", "verify", "preview")] == [0] * 4


@pytest.mark.parametrize("store", ["zarrita/v2.zarr", "xarray/bcsd.zarr"])
def test_real_stores_with_tables_of_text_and_nested_groups_have_a_page(run, shared_data, store):
    assert run("preview", shared_data / "zarr" / store) == (0, "Wrote preview.html\n", "")
    assert "median" in Path("preview.html").read_text()


def test_a_dataset_with_no_rows_can_be_looked_at(run):
    cs.create("empty", {"x": cs.Field((28, 28), "uint8"), "text": cs.Field((), str)})
    assert [run(command, "empty").status for command in ("info", "head", "verify", "preview")] == [0] * 4
    assert "has no rows" in run("bench", "empty").err


def test_verify_exits_with_1_on_damage_and_names_the_file(run, pets):
    assert run("verify", "pets") == (0, "OK: no damage found.\n", "")
    assert strict_json(run("verify", "pets", "--json").out) == {"ok": True, "problems": []}
    shard = Path("pets/weight/c/0")
    data = shard.read_bytes()
    shard.write_bytes(bytes([data[0] ^ 1]) + data[1:])
    status, out, _ = run("verify", "pets")
    assert (status, str(shard) in out) == (1, True)
    status, out, _ = run("verify", "pets", "--json")
    assert (status, strict_json(out)["ok"], len(strict_json(out)["problems"])) == (1, False, 1)
    assert run("preview", "pets").status == 1
    assert not Path("preview.html").exists()


def test_verify_reports_damaged_metadata_as_a_problem(run, pets):
    Path("pets/info.json").write_text('{"format": 1, "i')
    status, out, _ = run("verify", "pets", "--json")
    assert (status, "info.json" in strict_json(out)["problems"][0]) == (1, True)


def test_bench_counts_what_the_loader_gave(run, pets):
    figures = strict_json(run("bench", "pets", "--seconds", 0, "-b", 5, "-s", "image", "--json").out)
    assert figures["rows"] == 5
    assert figures["bytes_per_second"] / figures["rows_per_second"] == pytest.approx(8 * 10 * 3)
    assert "rows/s" in run("bench", "pets", "--seconds", 0.01, "--no-shuffle").out


def test_bench_can_resize_images(run):
    cs.from_arrays("photos", {"image": np.zeros((2, 20, 30, 3), np.uint8)}, compress="png")
    figures = strict_json(run("bench", "photos", "--seconds", 0, "--resize", 4, "--json").out)
    assert figures["bytes_per_second"] / figures["rows_per_second"] == pytest.approx(4 * 4 * 3)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        *((f"{command} absent", 1, "absent") for command in ["info", "head", "verify", "bench", "preview"]),
        ("info pets/info.json", 1, "info.json"),
        ("head pets -s nmae", 1, "no component 'nmae'"),
        ("head pets -n -1", 2, "--rows"),
        ("bench pets --buffer lots", 1, "lots"),
        ("bench pets --resize 8", 2, "no JPEG or PNG"),
        ("preview pets -o absent/page.html", 1, "absent/page.html"),
        ("info pets --storage-option secret", 2, "KEY=VALUE"),
        ("info", 2, "DATASET"),
        ("inof pets", 2, "inof"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(run, pets, arguments, status, cause):
    result = run(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert result.err.startswith("error: ")
    assert cause in result.err


@pytest.mark.parametrize("arguments", ["info", "head", "info --json", "head --json", "head -s \x1b[2J[red]"])
def test_hostile_names_and_values_stay_text(run, hostile, arguments):
    command, *options = arguments.split()
    _, out, err = run(command, hostile.url, *options)
    assert "[red]:pig:" in out + err
    assert (out + err).replace("\n", "").isprintable()


def test_on_a_terminal_rows_too_wide_for_a_table_are_shown_whole_one_by_one(hostile):
    shown = on_a_terminal("head", hostile.url, columns=130)
    assert "row 2" in shown
    assert shown.count(r"[red]:pig:\x1b[2J\x9b\u202e\n") == 9
    assert "\x1b[2J" not in shown


def test_the_module_runs_and_a_closed_pipe_is_no_error_message(pets):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run(
        [sys.executable, "-m", "chunkstore", "info", pets.url], stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert result.stderr == b""


def test_help_lists_the_commands(run):
    for arguments in [], ["--help"]:
        status, out, _ = run(*arguments)
        assert status == 0
        assert {"convert", "info", "head", "verify", "bench", "preview"} <= set(out.split())
    assert run("--version").out.startswith("chunkstore 0.")
