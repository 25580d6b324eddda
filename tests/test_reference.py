"""The reference has every public call, with its arguments, its errors and an example."""

import ast
import re
import textwrap
from pathlib import Path

import griffe
import pytest
import yaml

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ["chunkstore", "chunkstore_torch", "chunkstore_tensorflow", "chunkstore_jax", "chunkstore_dask"]
MODULES = [*PACKAGES, "chunkstore.packing", "chunkstore.records"]


@pytest.fixture(scope="module")
def modules():
    """Read from the source as the site's builder does, so no framework is imported."""
    loader = griffe.GriffeLoader(
        search_paths=[ROOT, ROOT / "integrations"], docstring_parser="google", allow_inspection=False
    )
    for package in PACKAGES:
        loader.load(package)
    return loader.modules_collection


@pytest.fixture(scope="module")
def entries():
    """The options of each `::: name` in the reference pages."""
    text = "\n".join(page.read_text() for page in ROOT.glob("docs/reference-*.md"))
    found = re.findall(r"^::: (\S+)\n((?: .*\n)*)", text, re.MULTILINE)
    return {name: yaml.safe_load(options)["options"] if options else {} for name, options in found}


@pytest.fixture(scope="module")
def public(modules, entries):
    """Every exported name, and the members of each class but for those that its entry leaves out as internal."""
    exported = {f"{module}.{name}" for module in MODULES for name in modules[module].exports}
    found = {path: modules[path] for path in sorted(exported) if not modules[path].is_module}
    for path, one in list(found.items()):
        options = entries.get(path, {})
        if one.is_class and options.get("members") != []:
            hidden = [pattern.removeprefix("!") for pattern in options.get("filters", ["!^_"])]
            for name, member in one.all_members.items():
                if not any(re.search(pattern, name) for pattern in hidden):
                    found[f"{path}.{name}"] = as_first_defined(one, member)
    return found


def as_first_defined(owner, member):
    """An override needs no docstring of its own, as long as the method that it overrides has one."""
    return next((base.members[member.name] for base in owner.mro()[::-1] if is_method(base, member.name)), member)


def is_method(owner, name):
    return name in owner.members and owner.members[name].is_function


def described(one, kind):
    sections = [section for section in one.docstring.parsed if section.kind.value == kind]
    return [item for section in sections for item in section.value]


def raised_directly(one):
    function = one.all_members.get("__init__") if one.is_class else one
    if not function or not function.lineno:
        return set()
    nodes = ast.walk(ast.parse(textwrap.dedent(function.source)))
    calls = [node.exc for node in nodes if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call)]
    return {name for call in calls if (name := ast.unparse(call.func)).endswith("Error")}


def gaps_in(one):
    if not one.docstring:
        return ["a docstring"] if one.is_class or one.is_function or "property" in one.labels else []
    if one.is_attribute or one.name.endswith(("Error", "Warning")):
        return []
    items = described(one, "parameters") + (described(one, "attributes") if one.is_class else [])
    named = {item.name.lstrip("*") for item in items if item.description}
    gaps = [f"the argument {given.name}" for given in one.parameters if given.name not in {*named, "self", "cls"}]
    errors = {str(item.annotation) for item in described(one, "raises")}
    gaps += [f"the error {name}" for name in sorted(raised_directly(one) - errors)]
    if not any(kind.value == "examples" for kind, _ in described(one, "examples")):
        gaps.append("an example")
    return gaps


def test_every_exported_name_is_in_the_reference(modules, entries):
    exported = [f"{module}.{name}" for module in MODULES for name in modules[module].exports]
    assert [path for path in exported if path not in entries and not modules[path].is_module] == []


def test_every_public_call_has_its_arguments_its_errors_and_an_example(public):
    assert {"chunkstore.open", "chunkstore.Dataset.split", "chunkstore_torch.DataLoader.set_epoch"} <= set(public)
    gaps = [f"{path} lacks {', '.join(found)}" for path, one in public.items() if (found := gaps_in(one))]
    assert not gaps, "\n".join(gaps)
