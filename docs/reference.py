"""Writes reference.md from the registries and the base classes. An option's meaning is its comment in `Config`."""

import ast
import json
import typing
from collections.abc import Iterator
from pathlib import Path

import attrs

from mmstyle.contracts import Tokenizer, trait
from mmstyle.discovery import discover
from mmstyle.kinds import KINDS, Component, optional_members
from mmstyle.listing import read_source
from mmstyle.registry import Entry

HEAD = """# Components and options

<!-- Written by `make docs`, from the components' own source. -->

`use.KIND` selects a component, and its options stand in the table `[KIND.NAME]`. `mmstyle list KIND` shows the same,
with your installed plugins. The common keys are under [Recipes](recipes.md).
"""
MEMBERS = """## Optional members

What a [plugin](plugins.md) of each kind may have, beyond its contract. One that lacks a member gets the default.
Any module inside a model may also have `parameter_group`, the group that its weights join, and
`base`, a `PretrainedBase`.

| Base class | Member | Default | Meaning |
|---|---|---|---|"""


def page() -> str:
    catalog, lines = discover(), [HEAD]
    for kind in KINDS.values():
        lines.append(f"## {kind.plural.capitalize()}\n")
        for entry in (entry for entry in catalog[kind.name] if entry.provider.name == "mmstyle"):
            component = entry.load()
            if not component.__doc__:
                raise ValueError(f"{entry} has no docstring")
            summary = component.__doc__.partition("\n")[0] + " The default." * entry.default
            if fallback := trait(component, "fallback"):
                summary += f" Its fallback is `{fallback}`."
            lines.append(f"### `{kind.name}.{entry.name}`\n\n{summary}\n")
            if rows := list(_options(entry)):
                lines += ["| Option | Default | Allowed | Meaning |", "|---|---|---|---|", *rows, ""]
    bases = [*(base for kind in KINDS.values() for base in kind.bases()), Tokenizer]
    return "\n".join([*lines, MEMBERS, *(row for base in bases for row in _members(base)), ""])


def _options(entry: Entry) -> Iterator[str]:
    fields = attrs.fields_dict(entry.load().Config)
    for option in read_source(str(entry.target))[1]:
        field, call = fields[option.name], option.declaration
        if not option.meaning or option.meaning.startswith(("of ", "on ", "between ")):
            raise ValueError(f"{entry}: {option.name} needs a comment that says in a whole phrase what it means")
        allowed = ""
        if typing.get_origin(field.type) is typing.Literal:
            allowed = ", ".join(f"`{choice}`" for choice in typing.get_args(field.type))
        elif isinstance(call, ast.Call) and ast.unparse(call.func) == "option":
            low, high = (eval(ast.unparse(bound)) for bound in call.args[1:3])
            allowed = f"{low:,.10g} to {high:,.10g}"
        default = field.default.factory() if isinstance(field.default, attrs.Factory) else field.default
        shown = "" if default is None else f"`{json.dumps(default)}`"
        yield f"| `{field.name}` | {shown} | {allowed} | {option.meaning.replace('|', '&#124;')} |"


def _members(base: type[Component]) -> Iterator[str]:
    defaults = optional_members(base)
    shared = [cls for cls in base.__bases__ if cls.__name__ == "AnyTask" and base.__name__ == "Task"]
    for cls in [*shared, base]:
        for member in read_source(f"{cls.__module__}:{cls.__name__}", nested=None)[1]:
            if member.name in defaults:
                owner = "Task, RewritingTask" if cls in shared else base.__name__
                yield f"| {owner} | `{member.name}` | `{defaults[member.name]!r}` | {member.meaning} |"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
