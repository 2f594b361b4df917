"""Finding the reader for a path, and the task for its labels."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loguru import logger

from mmstyle._files import absolute, reading
from mmstyle.contracts import LabelKind
from mmstyle.data import Corpus, Source
from mmstyle.data.labels import KIND_WORDS
from mmstyle.errors import UserError
from mmstyle.experiments.guards import blaming, construct
from mmstyle.recipe.options import data_root
from mmstyle.recipe.resolve import Recipe
from mmstyle.registry import Entry


def generates(recipe: Recipe) -> bool:
    """Whether the recipe's reader makes its data up, and so needs no file."""
    return "data" in recipe.use and not getattr(recipe.component("data"), "needs_path", True)


def missing_data(recipe: Recipe) -> str | None:
    """What to tell a user whose recipe's data is not there."""
    path, origin = recipe.data.path, recipe.data.origin
    if path is None:
        return None if generates(recipe) else "it names no data: pass --data PATH, or set data.path"
    if path.exists():
        return None
    if not path.is_relative_to(data_root()):
        return f"data.path: there is no file or folder {path}"
    return (
        f"data.path: it wants {path.relative_to(data_root())}, which is missing.\n"
        + (f"Get it: {origin}\n" if origin else "")
        + f"Put it at {path}, or point $MMSTYLE_DATA at the folder above it, or pass --data PATH."
    )


def open_data(recipe: Recipe, path: Path | None = None, insist: bool = False) -> tuple[Recipe, Corpus]:
    """The recipe's own data, or new input at `path` in any layout; and the recipe with its reader selected.

    With `insist`, a reader that the recipe names must read `path` too, as it must read the recipe's own data.
    """
    if path is None and (message := missing_data(recipe)):
        raise recipe.error(message)
    insist, path = insist or path is None, path or recipe.data.path
    if path is None:
        with blaming(recipe.entry("data"), "read"):
            return recipe, _read(recipe, None)
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")

    source = Source(path)
    named = recipe.use.get("data")
    with reading(path, "data"):
        name = _pick_reader(recipe, source, named, insist)
    recipe = recipe.selecting("data", name)
    with reading(path, f'the "{name}" layout'):
        corpus = _read(recipe, source)
    for warning in corpus.warnings():
        logger.warning(f"{path.name}: {warning}")
    return recipe, corpus


def _read(recipe: Recipe, source: Source | None) -> Corpus:
    corpus = construct(recipe, "data", source).read()
    if not isinstance(corpus, Corpus):
        raise UserError(f"{recipe.entry('data')}: read gave a {type(corpus).__name__}, but must give a Corpus")
    return corpus


def _pick_reader(recipe: Recipe, source: Source, named: str | None, insist: bool) -> str:
    def recognises(entry: Entry) -> bool:
        with blaming(entry, "recognises"):
            return entry.load().recognises(source)

    if named and recognises(recipe.entry("data")):
        return named
    readers = _loadable(recipe, "data")
    fitting = [name for name in readers if recognises(recipe.catalog["data"][name])]
    if named and fitting and insist:
        raise UserError(
            f'{source.path}: use.data is "{named}", but this has the "{fitting[0]}" layout; pass --set use.data=auto'
        )
    if len(fitting) > 1:
        raise UserError(f"{source.path}: fits the layouts {' and '.join(fitting)}; choose one with use.data")
    if fitting:
        return fitting[0]
    if named and insist:
        return named
    if source.fault:
        raise UserError(f"{source.path}: {source.fault}")
    layouts = "".join(
        f"\n  {name}: {(reader.__doc__ or '').partition(chr(10))[0]}"
        for name, reader in readers.items()
        if getattr(reader, "needs_path", True)
    )
    raise UserError(f"{source.path}: has none of the known layouts:{layouts}")


def _loadable(recipe: Recipe, kind: str) -> dict[str, Any]:
    """A broken component that the recipe does not name must not stop it."""
    components = {}
    for entry in recipe.catalog[kind]:
        try:
            components[entry.name] = entry.load()
        except UserError as error:
            logger.warning(f"skipped: {error}")
    return components


def with_task(recipe: Recipe, kind: LabelKind) -> Recipe:
    """The recipe's own task, or else the one that offers itself for this kind of label."""
    if "task" in recipe.use:
        if getattr(recipe.component("task"), "label_kind", None) not in KIND_WORDS:
            raise UserError(f"{recipe.entry('task')}: its class needs a `label_kind`: {', '.join(KIND_WORDS)}")
        return recipe
    tasks = _loadable(recipe, "task")
    offers = [name for name, task in tasks.items() if getattr(task, "default", False) and task.label_kind == kind]
    if len(offers) != 1:
        raise recipe.error(f"use.task: the labels are {KIND_WORDS[kind]}; choose from: {', '.join(offers or tasks)}")
    return recipe.selecting("task", offers[0])


def labelled_for(recipe: Recipe, corpus: Corpus) -> Corpus:
    """The corpus with the kind of label that the recipe's task takes."""
    wanted, found = recipe.component("task").label_kind, corpus.label_kind
    if found is None:
        raise UserError("it has no labels")
    if (wanted, found) == ("class", "number"):
        return corpus.as_classes()
    if wanted != found:
        raise UserError(
            f'its labels are {KIND_WORDS[found]}, but the task "{recipe.use["task"]}" takes {KIND_WORDS[wanted]}'
        )
    return corpus


@contextmanager
def about(path: Path | None) -> Iterator[None]:
    """Put the data's name before any complaint about it."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{path or 'the generated data'}: {error}") from error


def plugin_flags(plugins: list[object]) -> list[str]:
    """How a command line names these plugins, as far as they are files."""
    return [word for p in plugins if isinstance(p, str | os.PathLike) for word in ("--plugin", str(absolute(p)))]
