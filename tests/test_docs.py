"""The docs' examples run, and the docs name every command, component and common key."""

import re
import shlex
from pathlib import Path

import attrs
import pytest

import mmstyle
from helpers import TINY, flags
from mmstyle.cli.commands import app
from mmstyle.recipe.tables import DataConfig, TrainConfig

PAGES = {path.name: path.read_text(encoding="utf-8") for path in (Path(__file__).parents[1] / "docs").glob("*.md")}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("page", ["data.md", "gpus.md", "runs.md"])
def test_the_python_examples_run(page):
    (example,) = blocks(page, "python")
    exec(example, {})


def test_the_plugin_example_trains(cli):
    Path("film.py").write_text(blocks("plugins.md", "python")[0])
    assert cli(*shlex.split(blocks("plugins.md", "sh")[0])[1:], *flags(TINY))[0] == 0


def test_everything_is_named():
    assert all(f"mmstyle {c.name or c.callback.__name__} " in PAGES["runs.md"] for c in app.registered_commands)
    listing = mmstyle.list_components()
    names = [entry["name"] for kind in listing if kind != "recipes" for entry in listing[kind]]
    names += [field.name for table in (TrainConfig, DataConfig) for field in attrs.fields(table)]
    assert [name for name in names if f"`{name}`" not in PAGES["recipes.md"]] == []
