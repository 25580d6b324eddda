"""examples/plugin, found through its entry points as an installed package is."""

import json
import os
import subprocess
import sys
import tomllib
from fractions import Fraction
from pathlib import Path

import pytest

import chunkstore as cs
from chunkstore.cli.jsonable import jsonable
from chunkstore.importers.registry import IMPORTERS
from chunkstore.kinds.base import KINDS
from chunkstore.storage.urls import STORAGES
from chunkstore.support import registry

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "plugin"
CUPS = [Fraction(3, 4), Fraction(2), Fraction(1, 3)]


def declare(folder, groups):
    """What pip writes when it installs a package."""
    info = folder / "chunkstore_recipes-1.0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: chunkstore-recipes\nVersion: 1.0\n")
    lines = [line for group, points in groups.items() for line in (f"[{group}]", *map(" = ".join, points.items()))]
    (info / "entry_points.txt").write_text("\n".join(lines))
    registry._entry_points.cache_clear()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    declare(tmp_path / "site", tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"])
    for folder in (tmp_path / "site", EXAMPLE):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PANTRY", str(tmp_path / "pantry"))
    monkeypatch.chdir(tmp_path)
    Path("cake.recipe").write_text("3/4 brown sugar\r\n2 flour\n\n1/3 oil\n")
    yield
    declare(tmp_path / "site", {})
    sys.modules.pop("chunkstore_recipes", None)
    for table, name in ((KINDS, "fraction"), (IMPORTERS, "recipe"), (STORAGES, "pantry")):
        table.pop(name, None)


def test_a_kind_an_importer_and_a_storage_work_together(installed):
    ds = cs.convert("cake.recipe", "pantry://cake", servings=2)
    assert ds["cups"][:].tolist() == [2 * cups for cups in CUPS]
    assert ds["ingredient"][:].tolist() == ["brown sugar", "flour", "oil"]
    assert json.loads(Path("pantry/cake/info.json").read_text())["needs"] == ["fraction"]


def test_a_new_process_finds_the_kind_by_itself(installed):
    cs.convert("cake.recipe", "cake")
    code = "import chunkstore as cs; print(cs.open('cake')['cups', 0])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3/4\n"


def test_the_kind_works_with_the_rest(installed):
    ds = cs.from_rows("cake", [{"cups": cups} for cups in [*CUPS, None, CUPS[0]]], history=True)
    assert ds.fields["cups"] == cs.Field((), "fraction", nullable=True)
    ds["cups", 1] = Fraction(5, 2)
    expected = [CUPS[0], Fraction(5, 2), CUPS[2], None]
    assert ds.unique("cups").map(dict).save("copy")["cups"][:].tolist() == expected
    assert next(iter(ds.loader(4)))["cups"].tolist() == expected
    assert ds.take(4).to_arrow().read_all()["cups"].to_pylist() == ["[3,4]", "[5,2]", "[1,3]", None]
    assert "[5,2]" in ds._repr_html_()
    assert jsonable(ds[0]) == {"cups": "3/4"}
    with pytest.raises(ValueError, match=r"Row 0 of 'cups' is 0\.5, which a fraction component cannot hold"):
        ds["cups", 0] = 0.5


def test_without_the_package_its_datasets_are_refused(installed, tmp_path):
    cs.convert("cake.recipe", "cake")
    declare(tmp_path / "site", {})
    del KINDS["fraction"]
    with pytest.raises(cs.FormatError, match=r"needs \['fraction'\].*install the package"):
        cs.open("cake")


def test_a_broken_entry_point_is_named_and_no_built_in_name_is_replaced(installed, tmp_path):
    declare(tmp_path / "site", {"chunkstore.kinds": {"third": "fractions:Fraction", "json": "no_such_module:Kind"}})
    with pytest.raises(ImportError, match=r"third = fractions:Fraction.*subclass of Kind.*chunkstore-recipes"):
        cs.Field((), "third")
    assert cs.Field((), "json").kind == "json"


def test_ordinary_reads_and_writes_do_not_look_through_the_installed_packages(tmp_path):
    registry._entry_points.cache_clear()
    cs.create(tmp_path / "ds", {"x": cs.Field((), "uint8", nullable=True), "y": cs.Field((), "json")}).resize(2)
    assert len(list(cs.open(tmp_path / "ds").loader(1))) == 2
    assert registry._entry_points.cache_info().misses == 0
