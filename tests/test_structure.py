"""Rules for the source as a whole, beside the layers that import-linter checks."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ["chunkstore", *sorted(path.name for path in ROOT.glob("integrations/chunkstore_*"))]
#: A Field has a Kind, whose methods take the Field. The import is for type annotations only.
MUTUAL_TYPES = ("chunkstore.kinds.base", "chunkstore.kinds.field")


@pytest.mark.parametrize("package", PACKAGES)
def test_no_modules_import_each_other_in_a_circle(package):
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    imports.get(MUTUAL_TYPES[0], set()).discard(MUTUAL_TYPES[1])
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


def test_each_class_name_has_one_meaning():
    files = defaultdict(list)
    for path in [*ROOT.glob("chunkstore/**/*.py"), *ROOT.glob("integrations/**/*.py")]:
        for node in ast.parse(path.read_text()).body:
            is_alias = isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias"
            if is_alias or isinstance(node, ast.ClassDef):
                files[(node.target.id if is_alias else node.name).lstrip("_")].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
