"""Filling the registries afresh for each command, from the plugins that are installed or named."""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import pluggy
from loguru import logger

from mmstyle import hookspecs
from mmstyle._files import absolute, as_list
from mmstyle.errors import UserError
from mmstyle.kinds import KINDS
from mmstyle.registry import Catalog, Provider, ReadyModel, Registries, Registry


def discover(plugins: Iterable[object] = ()) -> Catalog:
    """Collect the installed plugins, then `plugins`: Python files, or objects that hold the hook."""
    catalog = {kind: Registry(kind, Provider("mmstyle", "")) for kind in KINDS}
    for registries in _registered(plugins):
        for kind in KINDS.values():
            for entry in getattr(registries, kind.plural):
                catalog[kind.name]._put(entry)
    return catalog


def ready_models(plugins: Iterable[object] = ()) -> dict[str, ReadyModel]:
    """Collect the ready models of the installed plugins and of `plugins`, by name."""
    found: dict[str, ReadyModel] = {}
    for model in (model for registries in _registered(plugins) for model in registries.ready_models):
        if (other := found.setdefault(model.name, model)) is not model:
            raise UserError(
                f'the ready model "{model.name}" is registered twice: by {other.provider} and by {model.provider}. '
                "Rename one of them"
            )
    return found


def _registered(plugins: Iterable[object]) -> list[Registries]:
    found = []
    for point in metadata.entry_points(group="mmstyle"):
        provider = Provider(point.dist.name, point.dist.version) if point.dist else Provider(point.name, "")
        try:
            found.append(_register(point.load(), provider))
        except Exception as error:  # one broken package must not take the others down
            logger.warning(f"skipped the installed plugin {provider}: {type(error).__name__}: {error}")
    for plugin in as_list(plugins):
        try:
            if isinstance(plugin, str | os.PathLike):
                found.append(_register(*_import_file(Path(plugin))))
            else:
                found.append(_register(plugin, Provider(getattr(plugin, "__name__", repr(plugin)), "in memory")))
        except Exception as error:
            cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            raise UserError(f"plugin {plugin}: {cause}") from error
    return found


def _register(plugin: object, provider: Provider) -> Registries:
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
    return registries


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


def plugin_flags(plugins: list[object]) -> list[str]:
    """Spell these plugins as a command line would, as far as they are files."""
    return [word for p in plugins if isinstance(p, str | os.PathLike) for word in ("--plugin", str(absolute(p)))]
