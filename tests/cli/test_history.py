"""The commands about versions, and `--version` on those that read."""

import json

import pytest

import chunkstore as cs


@pytest.fixture
def edited(pets, run):
    assert run("keep-history", "pets").out.endswith("is at version 0.\n")
    pets.refresh()
    with pets.transaction("Fix \x1b[31m[bold]labels"):
        pets["label", [1, 2]] = 2
        pets.attrs["source"] = "vet"
        pets.drop("calls")
        pets.resize(10)
    return pets


def test_log_tag_restore_and_expire(edited, run):
    assert run("tag", "pets", "raw", "--version", "0").out == "raw is version 0.\n"
    assert run("restore", "pets", "raw").out == "Restored raw as version 2.\n"
    lines = run("log", "pets").out.splitlines()
    assert [line.split()[0] for line in lines] == ["version", "2", "1", "0"]
    assert lines[2].endswith("Fix \\x1b[31m[bold]labels") and lines[3].split()[3:] == ["12", "raw"]
    assert run("expire", "pets", "9").out == "Freed 1 version.\n"
    logged = json.loads(run("log", "pets", "--json").out)
    assert [(one["version"], one["tags"], one["rows"]) for one in logged] == [(2, [], 12), (0, ["raw"], 12)]
    assert len(json.loads(run("log", "pets", "--json", "-n", 1).out)) == 1
    assert run("tag", "pets", "raw", "--delete").status == 0
    assert [one.version for one in edited.versions()] == [2]


def test_diff(edited, run):
    assert [line.split() for line in run("diff", "pets", 0).out.splitlines()] == [
        line.split()
        for line in (
            "Versions 0 and 1 differ:",
            "length 12 -> 10",
            "dropped calls",
            "changed label 2 rows: 1, 2",
            "attribute source: 'shelter' -> 'vet'",
        )
    ]
    found = json.loads(run("diff", "pets", 1, 0, "--json").out)
    assert (found["rows"], found["added"], found["length"]) == ({"label": [1, 2]}, ["calls"], [10, 12])
    assert run("diff", "pets", 1).out == "Versions 1 and 1 are the same.\n"


def test_every_command_that_reads_takes_a_version(edited, run, tmp_path):
    assert "10 rows, 4 components, version 1" in run("info", "pets").out
    assert json.loads(run("info", "pets", "--version", 0, "--json").out)["version"] == 0
    assert [row["label"] for row in json.loads(run("head", "pets", "--version", 0, "--json").out)] == [0] * 5
    assert run("verify", "pets", "--version", 0).out == "OK: no damage found.\n"
    assert run("bench", "pets", "--version", 0, "--seconds", 0, "-s", "calls").status == 0
    assert run("export", "pets", "out.jsonl", "--version", 0, "-s", "name").out == "Wrote 12 rows.\n"
    run("preview", "pets", "--version", 0)
    assert "12 rows, 5 components, version 0" in (tmp_path / "preview.html").read_text()
    assert run("convert", "pets", "copy", "--version", 0, "--history").status == 0
    assert (len(cs.open("copy")), cs.open("copy").version) == (12, 0)


def test_errors_name_the_way_out(pets, run):
    assert "keep-history" in run("log", "pets").err
    pets.keep_history()
    for arguments in (("head", "pets", "--version", 7), ("restore", "pets", "old"), ("verify", "pets", "--version", 7)):
        status, _, error = run(*arguments)
        assert (status, "It keeps version 0." in error) == (1, True)
