"""The registries: for each kind of component, the classes that plugins offer, by name."""

import ast
import hashlib
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import attrs
from loguru import logger

from mmstyle.errors import UserError, suggest
from mmstyle.kinds import KINDS, Component, add_defaults, has_config

__all__ = ["ReadyModels", "Registries", "Registry"]

C = TypeVar("C", bound=Component)


@attrs.frozen
class Provider:
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@attrs.frozen
class Entry:
    kind: str
    name: str
    target: type | str  # a class, or "module:Class" to import when it is first needed
    provider: Provider
    default: bool

    def __str__(self) -> str:
        return f'{self.kind} "{self.name}" (from {self.provider})'

    def load(self) -> Any:
        try:
            component = pkgutil.resolve_name(self.target) if isinstance(self.target, str) else self.target
        except Exception as error:
            raise UserError(f"{self} cannot be imported: {type(error).__name__}: {error}") from error
        if not has_config(component):
            raise UserError(f"{self} needs a nested `Config` class, decorated with @attrs.frozen")
        add_defaults(component, KINDS[self.kind].base_of(component))
        _source_when_loaded(component)
        return component

    def source(self, on_disk: bool = False) -> str:
        """Fingerprint the component's code: as this process first loaded it, or as the next process would."""
        return (_source if on_disk else _source_when_loaded)(self.load())


def _source(component: type) -> str:
    """Hash the files of a class and of its bases, with all that those import from their own package.

    The rest of the package is left out, so that adding a component to it does not outdate the others' runs.
    """
    package, found = component.__module__.partition(".")[0], dict[Path, bytes]()
    modules = [base.__module__ for base in component.__mro__ if base.__module__.partition(".")[0] == package]
    top = getattr(sys.modules.get(package), "__file__", None)
    roots = [Path(folder).parent for folder in getattr(sys.modules.get(package), "__path__", ())]
    if not roots:  # a module by itself. A script or a notebook is no plugin's source
        return hashlib.sha256(_bytes(Path(top))).hexdigest()[:12] if top and package != "__main__" else ""
    while modules:
        parts = modules.pop().split(".")
        for root in roots if parts[0] == package else ():
            for path in (root.joinpath(*parts).with_suffix(".py"), root.joinpath(*parts, "__init__.py")):
                if path not in found and path.is_file():
                    found[path] = _bytes(path)
                    modules += _imports(found[path], path.relative_to(root).parts[:-1])
    return hashlib.sha256(b"".join(sorted(found.values()))).hexdigest()[:12]


_source_when_loaded = cache(_source)


def _bytes(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


@cache
def _imports(source: bytes, package: tuple[str, ...]) -> list[str]:
    """Name each module that this source, a file of `package`, may import."""
    names = []
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # it was broken after it was imported, and its hash shows that
        return []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            module = ".".join([*above, *filter(None, [node.module])])
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return [name for name in names if name]


class Registry:
    """The components of one kind, by name."""

    def __init__(self, kind: str, provider: Provider) -> None:
        self._kind, self._provider = kind, provider
        self._entries: dict[str, Entry] = {}

    def add(self, name: str, component: type | str, *, default: bool = False) -> None:
        """Register a component.

        Args:
            name: what a recipe calls it.
            component: its class, or "module:Class" to import it only when it is needed.
            default: whether it serves the recipes that choose none. Only one of a kind may.
        """
        self._put(Entry(self._kind, name, component, self._provider, default))

    def _put(self, entry: Entry) -> None:
        if other := self._entries.get(entry.name):
            raise UserError(
                f'{self._kind} "{entry.name}" is registered twice: by {other.provider} and by '
                f"{entry.provider}. Rename one of them"
            )
        if entry.default and (other := next((e for e in self if e.default), None)):
            raise UserError(f"{other} and {entry} both claim to be the default")
        self._entries[entry.name] = entry

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            raise UserError(f'unknown {self._kind} "{name}"; {suggest(name, self._entries)}')
        return self._entries[name]


@attrs.frozen
class ReadyModel:
    name: str
    folder: Path
    summary: str
    provider: Provider


class ReadyModels:
    """The packed models that a plugin ships, which commands take by name in place of a run's folder."""

    def __init__(self, provider: Provider) -> None:
        self._provider, self._models = provider, list[ReadyModel]()

    def add(self, name: str, folder: str | os.PathLike[str], summary: str = "") -> None:
        """Register a ready model.

        Args:
            name: what commands call it: letters, digits, dots, hyphens and underscores.
            folder: what `mmstyle pack` wrote, such as `Path(__file__).parent / "model"`.
            summary: one line for `mmstyle list`.
        """
        if not re.fullmatch(r"[\w.-]+", name):
            raise UserError(f'a ready model may not be called "{name:.40}": use letters, digits, ".", "-" and "_"')
        self._models.append(ReadyModel(name, Path(folder).resolve(), summary, self._provider))

    def __iter__(self) -> Iterator[ReadyModel]:
        return iter(self._models)


class Registries:
    """What `mmstyle_register` receives: a `Registry` for each kind, under the kind's plural, such as `normalizers`."""

    ready_models: ReadyModels

    def __init__(self, provider: Provider) -> None:
        vars(self).update({kind.plural: Registry(kind.name, provider) for kind in KINDS.values()})
        self.ready_models = ReadyModels(provider)

    def __getattr__(self, plural: str) -> Registry:
        raise AttributeError(f'there is no registry "{plural}"; {suggest(plural, vars(self))}')


Catalog = dict[str, Registry]  # by the recipe's word for the kind


def loadable(catalog: Catalog, base: type[C]) -> dict[str, type[C]]:
    """Import every component of a kind. Broken ones are skipped: one that a recipe does not name must not stop it."""
    components = {}
    for entry in catalog[base._kind]:
        try:
            components[entry.name] = entry.load()
        except UserError as error:
            logger.warning(f"skipped: {error}")
    return components
