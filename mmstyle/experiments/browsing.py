"""`list` and `copy`. Neither imports a component, and so neither imports torch."""

import ast
import importlib.util
import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
import tomli_w

from mmstyle._files import StrPath, new_file, write
from mmstyle.errors import UserError, suggest
from mmstyle.recipe import files
from mmstyle.registry import KINDS, Entry, discover


def list_components(kind: str | None = None, *, plugins: Iterable[object] = ()) -> dict[str, list[dict[str, Any]]]:
    """Each registry's components, and the bundled recipes: names, providers, summaries and options."""
    kinds = [*KINDS, "recipes"]
    if kind is not None:
        kinds = [name for name in kinds if name.rstrip("s") == kind.lower().rstrip("s")]
        if not kinds:
            raise UserError(f'unknown kind "{kind}"; {suggest(kind, [*KINDS, "recipes"])}')
    catalog = discover(plugins)
    return {
        name: [_describe(entry) for entry in catalog[KINDS[name]]] if name in KINDS else _recipes() for name in kinds
    }


def _recipes() -> list[dict[str, Any]]:
    headers = {name: files.header(files.BUNDLED / f"{name}.toml") for name in files.bundled_names()}
    return [
        {"name": name, "provider": "mmstyle", "summary": header.partition("\n")[0].lstrip("# "), "options": {}}
        for name, header in headers.items()
    ]


def _describe(entry: Entry) -> dict[str, Any]:
    if isinstance(entry.target, str):
        doc, options = _from_source(entry.target)
    else:
        fields = attrs.fields(entry.load().Config)
        doc = inspect.cleandoc(entry.target.__doc__ or "")
        options = {f.name: f.default if isinstance(f.default, int | float | str | tuple) else None for f in fields}
    return {"name": entry.name, "provider": entry.provider.name, "summary": doc.partition("\n")[0], "options": options}


def _from_source(target: str) -> tuple[str, dict[str, Any]]:
    """A lazy entry's docstring and its options' defaults, read from its file without running it."""
    module, _, name = target.partition(":")
    try:
        spec = importlib.util.find_spec(module)
        tree = ast.parse(Path(str(spec and spec.origin)).read_bytes())
    except (ImportError, OSError, SyntaxError, ValueError) as error:
        return f"(cannot be read: {error})", {}
    component = _class(tree.body, name)
    config = component and _class(component.body, "Config")
    fields = [node for node in config.body if isinstance(node, ast.AnnAssign)] if config else []
    doc = ast.get_docstring(component) if component else None
    return doc or "", {ast.unparse(field.target): _default(field.value) for field in fields}


def _class(body: list[ast.stmt], name: str) -> ast.ClassDef | None:
    return next((node for node in body if isinstance(node, ast.ClassDef) and node.name == name), None)


def _default(node: ast.expr | None) -> Any:
    if isinstance(node, ast.Call):  # option(default, ...) or attrs.field(default=...)
        node = next(iter([*node.args, *(k.value for k in node.keywords if k.arg == "default")]), None)
    try:
        return ast.literal_eval(node) if node else None
    except ValueError:
        return None


def copy(recipe: StrPath, dest: StrPath | None = None) -> Path:
    """Write a recipe out for editing, with all that it extends folded in. `dest` is a file or a folder."""
    source = files.locate(recipe)
    into_folder = dest is None or Path(dest).is_dir() or str(dest).endswith(("/", "\\"))
    target = new_file(Path(dest or ".") / source.name if into_folder else Path(str(dest)))
    if "extends" in files.read_toml(source):
        write(target, files.header(source) + "\n" + tomli_w.dumps(files.read(source).nested()))
    else:
        write(target, source.read_bytes())
    return target
