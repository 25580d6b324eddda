"""The examples in docstrings run as they are printed."""

import ast
import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.kinds.base import KINDS

ROOT = Path(__file__).resolve().parents[1]
IMPORTS_A_FRAMEWORK = re.compile(r"^\s*(>>>|\.\.\.) .*(torch|tensorflow|keras|jax|dask|xarray|anndata)", re.MULTILINE)


def docstrings_under(node, prefix=""):
    if text := ast.get_docstring(node):
        yield prefix.rstrip("."), text, node.body[0].lineno
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef):
            yield from docstrings_under(child, f"{prefix}{child.name}.")


def examples():
    """They are found in the source, so that collecting them imports no framework."""
    for file in sorted([*ROOT.glob("chunkstore/**/*.py"), *ROOT.glob("integrations/chunkstore_*/**/*.py")]):
        if ">>> " in (source := file.read_text()):
            for name, text, line in docstrings_under(ast.parse(source)):
                if ">>> " in text:
                    marks = [pytest.mark.slow] if IMPORTS_A_FRAMEWORK.search(text) else []
                    yield pytest.param(text, file, line, id=f"{file.parent.name}.{file.stem}.{name}", marks=marks)


@pytest.mark.parametrize(("text", "file", "line"), list(examples()))
def test_example_prints_what_it_shows(text, file, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"cs": cs, "np": np}, file.stem, str(file), line - 1)
    report = []
    kinds = set(KINDS)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    for name in set(KINDS) - kinds:  # or later tests would infer the example's kind
        del KINDS[name]
    assert attempted and not failed, "".join(report)
