"""Choosing the task for a corpus's labels. The tasks themselves say which labels call for them."""

from typing import Any

import numpy as np

from mmstyle.components import blame_plugin
from mmstyle.contracts.tasks import AnyTask
from mmstyle.corpus.clips import Corpus, LabelKind
from mmstyle.errors import UserError
from mmstyle.features.labels import KIND_WORDS, takes
from mmstyle.recipe.files import SET
from mmstyle.recipe.resolve import Recipe
from mmstyle.registry import loadable


def choose_task(recipe: Recipe, corpus: Corpus | None) -> tuple[Recipe, str]:
    """Settle the task: the recipe's own, one that `claims` these labels, or the `default` for their kind.

    Returns:
        The recipe with its task selected, and one line that says which and why.
    """
    if "task" in recipe.use:
        if recipe.component(AnyTask).label_kind not in KIND_WORDS:
            raise UserError(f"{recipe.entry('task')}: its class needs a `label_kind`: {', '.join(KIND_WORDS)}")
        return recipe, f"task {recipe.use['task']}: use.task names it"
    # Of every split, so that all the folds of a study get the same task.
    labels = [example.label for example in corpus.examples if example.label is not None] if corpus else []
    kind: LabelKind = (corpus.label_kind if corpus else None) or "number"
    tasks, offers = loadable(recipe.catalog, AnyTask), {}
    for name, task in tasks.items():
        with blame_plugin(recipe.catalog["task"][name], "claims"):
            if labels and (claims := task.claims) and (reason := claims(labels)):
                offers[name] = reason
    if not offers:
        reason = f"the labels are {_described(corpus, labels) if corpus and labels else KIND_WORDS[kind]}"
        offers = {name: reason for name, task in tasks.items() if task.default and takes(task, kind)}
    if len(offers) != 1:
        raise recipe.error(f"use.task: the labels are {KIND_WORDS[kind]}; choose from: {', '.join(offers or tasks)}")
    [(chosen, reason)] = offers.items()
    # A `--set` for a task that these labels might have got is no mistake of the user's, so it only warns.
    for key, origin in recipe.written.origins.items():
        other = key[1] if len(key) > 2 and key[0] == "task" and origin.endswith(SET) else chosen
        if labels and other != chosen and other in tasks and takes(tasks[other], kind):
            note = f'{".".join(key)} has no effect, since the labels call for "{chosen}"; see use.task'
            recipe = recipe.selecting("task", other, note)
    return recipe.selecting("task", chosen), f"task {chosen}: {reason}"


def _described(corpus: Corpus, labels: list[Any]) -> str:
    names, kind = corpus.label_names, corpus.label_kind
    listed = ", ".join(f"{name:.40}" for name in names[:8]) + (", ..." if len(names) > 8 else "")
    if kind == "number":
        return f"numbers from {np.min(labels):g} to {np.max(labels):g}"
    if kind == "multilabel":
        return f"a yes or a no for each of: {listed}"
    return f"{len(names):,} {'classes' if kind == 'class' else 'numbers a clip'}: {listed}"
