"""Rules on the source that import-linter cannot state."""

import ast
import inspect
import re

import pytest

from helpers import ROOT, public
from mmstyle.contracts import trait
from mmstyle.discovery import discover
from mmstyle.kinds import KINDS, optional_members
from mmstyle.recipe import files

CORE = {path.relative_to(ROOT).as_posix(): ast.parse(path.read_bytes()) for path in ROOT.glob("mmstyle/**/*.py")}


def test_the_core_reads_optional_members_as_attributes():
    members = {name for kind in KINDS.values() for base in kind.bases() for name in optional_members(base)}
    probes = [
        (name, node.lineno)
        for name, tree in CORE.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("hasattr", "getattr", "trait")
        if ast.unparse(node.args[1]).strip("'") in members
    ]
    assert len(members) > 30
    assert probes == []


def test_a_misspelt_trait_does_not_pass_for_an_absent_one():
    assert trait(object(), "needs_style") is False
    with pytest.raises(KeyError):
        trait(object(), "need_style")


def test_the_core_names_no_recipe_modality_or_parameter_group():
    components = [entry.load() for registry in discover().values() for entry in registry]
    groups = {name for component in components for name in trait(component, "group_names")}
    assert groups >= {"adapter", "adversary"}
    names = {*files.bundled_names(), "audio", "vision", *groups - KINDS.keys()}
    # The table of kinds gives each kind's default group, and `testing` has stand-in data and a default recipe.
    # In `decoding`, "audio" is FFmpeg's word for a kind of stream.
    named = [
        (name, node.value)
        for name, tree in CORE.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in names - {"linear"}  # a schedule too
        if not name.startswith(("mmstyle/kinds.py", "mmstyle/testing/", "mmstyle/media/decoding.py"))
        if name != "mmstyle/nn/styled.py" or node.value not in ("adapter", "norm")  # it names its own modules
        if (name, node.value) != ("mmstyle/nn/adapter.py", "adapter")  # the building block brings its own group
    ]
    assert named == []


def test_every_public_function_explains_its_arguments():
    unexplained = []
    for module, name, thing in public.names():
        if inspect.isclass(thing) and thing.__module__.startswith("mmstyle") and not vars(thing).get("__doc__"):
            unexplained.append(f"{module}.{name}")
        if inspect.isfunction(thing):
            explained = re.findall(r"\w+", " ".join(re.findall(r"^ +([\w, ]+):", inspect.getdoc(thing) or "", re.M)))
            unexplained += [f"{module}.{name}({p})" for p in inspect.signature(thing).parameters if p not in explained]
    assert unexplained == []


def test_no_test_module_imports_another():
    sources = {path.name: path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/*.py")}
    assert [name for name, source in sources.items() if re.search(r"^\s*(from|import) test_", source, re.M)] == []
