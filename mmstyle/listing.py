"""`list`: the components, recipes and ready models that there are. It imports no component, and so not torch."""

import ast
import importlib.util
import inspect
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs

from mmstyle._files import as_list
from mmstyle.discovery import discover, ready_models
from mmstyle.errors import UserError, suggest
from mmstyle.kinds import KINDS
from mmstyle.recipe import files
from mmstyle.registry import Entry


@attrs.frozen
class SourceOption:
    """A field of a `Config`, as its source file has it."""

    name: str
    declaration: ast.expr | None  # what stands after the equals sign
    meaning: str  # the comment on its line, or else the comment above it


def list_components(kind: str | None = None, *, plugins: Iterable[object] = ()) -> dict[str, list[dict[str, Any]]]:
    """List the components, the bundled recipes and the ready models, with providers, summaries and options.

    Args:
        kind: one registry, such as "normalizers"; or "recipes", or "ready_models". By default all.
        plugins: Python files, or modules, that register more components.
    """
    singular = {known.plural: known.name for known in KINDS.values()}
    kinds = every = [*singular, "recipes", "ready_models"]
    if kind is not None:
        asked = re.sub("[- ]", "_", kind.lower()).rstrip("s")
        if not (kinds := [name for name in every if asked in (name.rstrip("s"), name.partition("_")[0])]):
            raise UserError(f'unknown kind "{kind}"; {suggest(kind, every)}')
    plugins = as_list(plugins)
    catalog, others = discover(plugins), {"recipes": _recipes, "ready_models": lambda: _ready_models(plugins)}
    return {
        name: [_describe(entry) for entry in catalog[singular[name]]] if name in singular else others[name]()
        for name in kinds
    }


def _ready_models(plugins: Iterable[object]) -> list[dict[str, Any]]:
    return [
        {"name": name, "provider": model.provider.name, "summary": model.summary, "options": {}}
        for name, model in ready_models(plugins).items()
    ]


def _recipes() -> list[dict[str, Any]]:
    headers = {name: files.header(files.BUNDLED / f"{name}.toml") for name in files.bundled_names()}
    return [
        {"name": name, "provider": "mmstyle", "summary": header.partition("\n")[0].lstrip("# "), "options": {}}
        for name, header in headers.items()
    ]


def _describe(entry: Entry) -> dict[str, Any]:
    if isinstance(entry.target, str):
        doc, declared = read_source(entry.target)
        options = {option.name: _default(option.declaration) for option in declared}
    else:
        fields = attrs.fields(entry.load().Config)
        doc = inspect.cleandoc(entry.target.__doc__ or "")
        options = {f.name: f.default if isinstance(f.default, int | float | str | tuple) else None for f in fields}
    return {"name": entry.name, "provider": entry.provider.name, "summary": doc.partition("\n")[0], "options": options}


def read_source(target: str, nested: str | None = "Config") -> tuple[str, list[SourceOption]]:
    """Read the docstring and the options of a lazy "module:Class" from its file, without running it.

    The options are the fields of its `nested` class; with None, its own.
    """
    module, _, name = target.partition(":")
    try:
        spec = importlib.util.find_spec(module)
        source = importlib.util.decode_source(Path(str(spec and spec.origin)).read_bytes())
        tree = ast.parse(source)
    except (ImportError, OSError, SyntaxError, ValueError) as error:
        return f"(cannot be read: {error})", []
    component = _class(tree.body, name)
    config = component and _class(component.body, nested) if nested else component
    fields = [node for node in config.body if isinstance(node, ast.AnnAssign)] if config else []
    doc = ast.get_docstring(component) if component else None
    lines = source.split("\n")
    return doc or "", [SourceOption(ast.unparse(f.target), f.value, _comment(lines, f.lineno - 1)) for f in fields]


def _comment(lines: list[str], row: int) -> str:
    above = itertools.takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[:row]))
    return lines[row].partition("  # ")[2] or " ".join(line.strip("# ") for line in reversed(list(above)))


def _class(body: list[ast.stmt], name: str) -> ast.ClassDef | None:
    return next((node for node in body if isinstance(node, ast.ClassDef) and node.name == name), None)


def _default(node: ast.expr | None) -> Any:
    if isinstance(node, ast.Call):  # option(default, ...) or attrs.field(default=...)
        if any(k.arg == "factory" and ast.unparse(k.value) == "dict" for k in node.keywords):
            return {}
        if ast.unparse(node.func) == "alternative_option":  # its argument is the other option's name
            return None
        node = next(iter([*node.args, *(k.value for k in node.keywords if k.arg == "default")]), None)
    try:
        return ast.literal_eval(node) if node else None
    except ValueError:
        return None
