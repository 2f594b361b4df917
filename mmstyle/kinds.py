"""The kinds of component, and how their members are read from their base classes.

A base class in `mmstyle.contracts` is the only statement of a kind's contract. Its abstract methods and its
attributes without a value are required. Its attributes with a value are optional, and that value is their default.
"""

import inspect
import pkgutil
from typing import ClassVar

import attrs


class Component:
    """The root of the base classes."""

    _kind: ClassVar[str]


@attrs.frozen
class Kind:
    name: str  # in a recipe: `use.NAME`, `[NAME.component]`
    plural: str  # in the hook: `registry.PLURAL.add(...)`
    base: str  # the base class, by name, so that listing components does not import torch
    variant: tuple[str, str] | None = None  # a method, and the base class of the components that have it
    in_use: bool = True  # whether `[use]` selects it
    group: str = ""  # the parameter group that its weights fall into, unless a module inside claims them

    def bases(self) -> list[type[Component]]:
        names = [self.base, *([self.variant[1]] if self.variant else [])]
        return [pkgutil.resolve_name(f"mmstyle.{name}") for name in names]

    def base_of(self, component: type) -> type[Component]:
        marked = self.variant and callable(getattr(component, self.variant[0], None))
        return self.bases()[-1 if marked else 0]


_TABLE = [
    Kind("model", "models", "contracts:Model", ("rewrite", "contracts:Rewriter"), group="head"),
    Kind("backbone", "backbones", "contracts:Backbone", group="backbone"),
    Kind("normalizer", "normalizers", "contracts:Normalizer", group="norm"),
    Kind("fusion", "fusion", "contracts:Fusion"),
    Kind("encoder", "encoders", "contracts:VoiceEncoder", group="encoder"),
    Kind("loop", "loops", "contracts:Loop"),
    Kind("task", "tasks", "contracts:Task", ("vocabulary", "contracts:RewritingTask")),
    Kind("data", "data", "corpus.reader:Reader"),
    Kind("extractor", "extractors", "contracts:Extractor", in_use=False),
    Kind("aligner", "aligners", "contracts:Aligner", in_use=False),
    Kind("embedder", "embedders", "contracts:Embedder", in_use=False),
    Kind("perturbation", "perturbations", "contracts:Perturbation", in_use=False),
    Kind("launcher", "launchers", "contracts:Launcher", in_use=False),
]
KINDS = {kind.name: kind for kind in _TABLE}


def _attributes(base: type[Component]) -> list[str]:
    classes = [cls for cls in reversed(base.__mro__) if issubclass(cls, Component)]
    return [name for cls in classes for name in inspect.get_annotations(cls) if not name.startswith("_")]


def _is_abstract(member: object) -> bool:
    return getattr(member, "__isabstractmethod__", False)


def optional_members(base: type[Component]) -> dict[str, object]:
    """Return the default of each optional member of a base class."""
    defaults = {name: getattr(base, name) for name in _attributes(base) if hasattr(base, name)}
    return {name: default for name, default in defaults.items() if not _is_abstract(default)}


def add_defaults(component: type, base: type[Component]) -> None:
    """Set the optional members that a class lacks, so that a plugin need not inherit from its base class."""
    for name, default in optional_members(base).items():
        if not hasattr(component, name):
            setattr(component, name, default)


def missing_member(built: object, base: type[Component]) -> str | None:
    """Describe the first required member that a built component lacks, or has with other arguments."""
    for name, declared in inspect.getmembers(base, _is_abstract):
        arguments = [argument for argument in inspect.signature(declared).parameters if argument != "self"]
        if fault := call_fault(getattr(built, name, None), name, arguments):
            return fault
    return next(
        (f"needs `{name}`; see mmstyle.contracts" for name in _attributes(base) if not hasattr(built, name)), None
    )


def call_fault(function: object, name: str, arguments: list[str]) -> str | None:
    """Say why the method `name` cannot be called with these arguments, if it cannot."""
    try:
        inherited = _is_abstract(function) or getattr(function, "__name__", "") == "_forward_unimplemented"
        if inherited or not callable(function):
            raise TypeError("it has none")
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        return f"needs the method {name}({', '.join(['self', *arguments])}): {error}"
    return None


def has_config(component: object) -> bool:
    """Say whether a class has the nested attrs `Config` that every kind needs."""
    return attrs.has(getattr(component, "Config", object))
