"""Seven registries, filled afresh for each command by the plugins that are installed or named."""

import hashlib
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import attrs
import pluggy
from loguru import logger

from mmstyle import hookspecs
from mmstyle.errors import UserError, suggest

__all__ = ["Registries", "Registry"]

# Each registry, and the word for it in a recipe: `use.normalizer`, `[normalizer.NAME]`.
KINDS = {
    "normalizers": "normalizer",
    "fusion": "fusion",
    "backbones": "backbone",
    "loops": "loop",
    "models": "model",
    "tasks": "task",
    "data": "data",
}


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
        if not attrs.has(getattr(component, "Config", object)):
            raise UserError(f"{self} needs a nested `Config` class, decorated with @attrs.frozen")
        return component


class Registry:
    """The components of one kind, by name."""

    def __init__(self, kind: str, provider: Provider) -> None:
        self._kind, self._provider = kind, provider
        self._entries: dict[str, Entry] = {}

    def add(self, name: str, component: type | str, *, default: bool = False) -> None:
        """Register a class or a lazy "module:Class". The default serves recipes that choose none."""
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


class Registries:
    """What `mmstyle_register` receives."""

    def __init__(self, provider: Provider) -> None:
        self.normalizers = Registry("normalizer", provider)
        self.fusion = Registry("fusion", provider)
        self.backbones = Registry("backbone", provider)
        self.loops = Registry("loop", provider)
        self.models = Registry("model", provider)
        self.tasks = Registry("task", provider)
        self.data = Registry("data", provider)


Catalog = dict[str, Registry]  # by the recipe's word for the kind


def listed(items: Any) -> list[Any]:
    """One name or path counts as a list of one, not as its letters."""
    return [items] if isinstance(items, str | os.PathLike) else list(items)


def discover(plugins: Iterable[object] = ()) -> Catalog:
    """Collect the installed plugins, then `plugins`: Python files, or objects that hold the hook."""
    found: list[Entry] = []
    for point in metadata.entry_points(group="mmstyle"):
        provider = Provider(point.dist.name, point.dist.version) if point.dist else Provider(point.name, "")
        try:
            found += _entries(point.load(), provider)
        except Exception as error:  # one broken package must not take the others down
            logger.warning(f"skipped the installed plugin {provider}: {type(error).__name__}: {error}")
    for plugin in listed(plugins):
        try:
            if isinstance(plugin, str | os.PathLike):
                found += _entries(*_import_file(Path(plugin)))
            else:
                found += _entries(plugin, Provider(getattr(plugin, "__name__", repr(plugin)), "in memory"))
        except Exception as error:
            cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            raise UserError(f"plugin {plugin}: {cause}") from error

    catalog = {kind: Registry(kind, Provider("mmstyle", "")) for kind in KINDS.values()}
    for entry in found:
        catalog[entry.kind]._put(entry)
    return catalog


def _entries(plugin: object, provider: Provider) -> list[Entry]:
    """Call one plugin's hook on registries of its own, so that a failure leaves nothing behind."""
    manager = pluggy.PluginManager("mmstyle")
    manager.add_hookspecs(hookspecs)
    try:
        manager.register(plugin)
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        raise UserError(f"the only hook is `mmstyle_register(registry)`: {error}") from error
    if not manager.hook.mmstyle_register.get_hookimpls():
        raise UserError("it has no `mmstyle_register(registry)` function marked with @mmstyle.hookimpl")
    registries = Registries(provider)
    manager.hook.mmstyle_register(registry=registries)
    return [entry for name in KINDS for entry in getattr(registries, name)]


def _import_file(path: Path) -> tuple[object, Provider]:
    if not path.is_file():
        raise UserError("no such file")
    version = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(f"mmstyle_plugin_{version}", path)
    if spec is None or spec.loader is None:
        raise UserError("it is not a .py file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Compiled from the source each time: cached bytecode would miss an edit made within a second.
    exec(compile(path.read_bytes(), spec.origin or path, "exec"), module.__dict__)
    return module, Provider(path.name, version)
