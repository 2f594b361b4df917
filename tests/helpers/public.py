"""The public names and the commands."""

import importlib

import typer

from mmstyle.cli.commands import app

MODULES = ["", ".contracts", ".data", ".hub", ".nn", ".ops", ".recipe", ".registry", ".testing"]


def names():
    for module in (importlib.import_module(f"mmstyle{name}") for name in MODULES):
        yield from ((module.__name__, name, getattr(module, name)) for name in module.__all__)


def commands(group=None, prefix=""):
    found = {}
    for name, command in (group or typer.main.get_command(app)).commands.items():
        found |= commands(command, f"{name} ") if hasattr(command, "commands") else {prefix + name: command}
    return found
