"""Writes reference.md from the registries. An option's meaning is the comment on its line of `Config`."""

import ast
import inspect
import json
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from mmstyle.registry import KINDS, discover

HEAD = """# Components and options

<!-- Written by `make docs`, from the components' own source. -->

`use.KIND` selects a component, and its options stand in the table `[KIND.NAME]`. `mmstyle list KIND` shows the same,
with your installed plugins. The common keys are under [Recipes](recipes.md).
"""
# What an option of this name is, before its own comment.
USUAL = {
    "dim": "the width",
    "layers": "the depth",
    "heads": "attention heads",
    "dropout": "the dropout rate",
    "causal": "hide later steps from attention",
    "seed": "of the generated data",
}


def page() -> str:
    catalog, lines = discover(), [HEAD]
    for plural, kind in KINDS.items():
        lines.append(f"## {plural.capitalize()}\n")
        for entry in (entry for entry in catalog[kind] if entry.provider.name == "mmstyle"):
            component = entry.load()
            if not component.__doc__:
                raise ValueError(f"{entry} has no docstring")
            summary = component.__doc__.partition("\n")[0] + " The default." * entry.default
            if fallback := getattr(component, "fallback", None):
                summary += f" Its fallback is `{fallback}`."
            lines.append(f"### `{kind}.{entry.name}`\n\n{summary}\n")
            if rows := list(_options(component.Config)):
                lines += ["| Option | Default | Allowed | Meaning |", "|---|---|---|---|", *rows, ""]
    return "\n".join(lines)


def _options(config: Any) -> Iterator[str]:
    source = textwrap.dedent(inspect.getsource(config))
    fields = attrs.fields_dict(config)
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.AnnAssign):
            continue
        field = fields[ast.unparse(node.target)]
        comment = source.splitlines()[node.lineno - 1].partition("  # ")[2]
        if not (meaning := comment or USUAL.get(field.name)):
            raise ValueError(f"{config.__qualname__}.{field.name} needs a comment that says what it means")
        allowed = ""
        if typing.get_origin(field.type) is typing.Literal:
            allowed = ", ".join(f"`{choice}`" for choice in typing.get_args(field.type))
        elif isinstance(node.value, ast.Call) and ast.unparse(node.value.func) == "option":
            low, high = (eval(ast.unparse(bound)) for bound in node.value.args[1:3])
            allowed = f"{low:,.10g} to {high:,.10g}"
        default = "" if field.default is None else f"`{json.dumps(field.default)}`"
        yield f"| `{field.name}` | {default} | {allowed} | {meaning.replace('|', '&#124;')} |"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
