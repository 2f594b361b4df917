"""The select stage: from a recipe and a corpus to the task, its family, and the rows of each split."""

from loguru import logger

from mmstyle.contracts.tasks import AnyTask
from mmstyle.corpus.clips import Corpus
from mmstyle.corpus.identity import with_keys
from mmstyle.corpus.splits import split_rows, with_all_splits, with_saved_splits
from mmstyle.errors import prefix_errors, suggest
from mmstyle.families.base import Family, Selection
from mmstyle.families.choice import choose_task
from mmstyle.families.prediction import Prediction
from mmstyle.families.rewriting import Rewriting
from mmstyle.features.labels import labelled_for
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import (
    SavedSplits,
)


def select(recipe: Recipe, corpus: Corpus, saved: SavedSplits | None = None) -> Selection:
    """Settle the task and the splits. A run that goes on keeps the splits that it `saved`."""
    recipe, choice = choose_task(recipe, corpus)
    with prefix_errors(recipe.data.path):
        corpus = with_keys(labelled_for(recipe, corpus))
        if saved and saved.id == [clip.id for clip in corpus.examples]:  # the caller refuses data that has changed
            corpus, splitting = with_saved_splits(corpus, saved, unchanged=True), None
        else:
            corpus, splitting = with_all_splits(corpus, recipe.split.folds, recipe.split.fold, recipe.split.by)
        rows = split_rows(corpus, recipe.train.evaluate_test)
    if corpus.label_kind == "class":
        _warn_of_unseen_classes(corpus, rows)
    return Selection(recipe, family_of(recipe.component(AnyTask)), corpus, rows, splitting, choice)


def family_of(task: type[AnyTask]) -> Family:
    """Return the family that a task's class belongs to."""
    return Prediction() if task.vocabulary is None else Rewriting()


def _warn_of_unseen_classes(corpus: Corpus, rows: dict[str, list[int]]) -> None:
    trained = {str(corpus.examples[row].label) for row in rows["train"] if corpus.examples[row].label is not None}
    for label, row in {corpus.examples[r].label: r for name in rows for r in reversed(rows[name])}.items():
        if label is not None and label not in trained:
            advice = suggest(str(label), trained)
            logger.warning(f'{corpus.name(row)}: no training clip has the class "{label}"; {advice}')
