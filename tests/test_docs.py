"""The examples in the docs run as they are printed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
IMPORTS_A_FRAMEWORK = re.compile(r"torch|tensorflow|jax|dask|xarray|anndata|import datasets|sklearn")


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def write_photos(folder):
    """The folder of class folders that the README's reader is assumed to have."""
    for name in ("cat", "dog"):
        (folder / name).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (80, 60 + number), (number, 0, 0)).save(folder / name / f"{number}.jpg")


def case(page):
    is_slow = IMPORTS_A_FRAMEWORK.search("\n".join(examples_in(page)))
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize("page", [case(page) for page in PAGES if examples_in(page)])
def test_examples_run_in_order_without_a_warning(page, tmp_path):
    if page.name == "README.md":
        write_photos(tmp_path / "photos")
    script = tmp_path / "page.py"
    strict = "import warnings, chunkstore\nwarnings.simplefilter('error', chunkstore.ChunkstoreWarning)\n"
    script.write_text(strict + "\n".join(examples_in(page)))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_that_exist(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_links_every_guide():
    linked = set(re.findall(r"docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    guides = {page.name for page in ROOT.glob("docs/*.md") if not page.name.startswith(("index", "reference-"))}
    assert guides - linked == set()


def test_examples_that_pages_name_exist():
    named = {path for page in PAGES for path in re.findall(r"(?<![\w/])examples/[\w/]+(?:\.py)?", page.read_text())}
    assert named and [path for path in named if not (ROOT / path).exists()] == []
