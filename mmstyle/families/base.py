"""What the two families have in common. The select stage picks one, and nothing else asks which it was."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import attrs
import numpy as np

from mmstyle.components import ContractError, blame_plugin
from mmstyle.contracts import Backbone, DataSpec, Model, Tokenizer
from mmstyle.corpus.splits import Splitting
from mmstyle.data import Corpus
from mmstyle.devices import World
from mmstyle.errors import TrainingError, UserError
from mmstyle.features.batches import Split
from mmstyle.features.fitted import Features
from mmstyle.features.labels import show_label
from mmstyle.features.text import TextEncoder
from mmstyle.kinds import add_defaults
from mmstyle.notes import Note
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import (
    FinishedRun,
    Metrics,
    ScoredSplit,
)

Row = dict[str, Any]  # of a predictions file, whose columns the task names


@attrs.frozen
class ConstantBaselines:
    """What is scored without a model, by split and over all the folds."""

    overall: dict[str, Metrics] = attrs.field(factory=dict)  # one answer for every clip
    by_speaker: dict[str, Metrics] = attrs.field(factory=dict)  # one for each speaker, if training has met any


@attrs.frozen(eq=False)
class Scored:
    """All that a finished run keeps of one split."""

    metrics: dict[str, float]
    baseline: dict[str, float]
    rows: list[Row]  # of the predictions file
    words: list[str]
    scores: np.ndarray  # one a row, with the monitored metric as their mean
    outputs: np.ndarray | None = None  # with `labels`, what the task's metrics were given: folds are pooled by these
    labels: np.ndarray | None = None
    warnings: Sequence[Note] = ()  # what is suspect in the answers


@attrs.define(eq=False, slots=False)
class Scorer:
    """Scores a model on labelled splits. The training split is for what a task fits: a baseline, or a judge."""

    recipe: Recipe
    model: Model
    task: Any
    features: Features
    splits: dict[str, Split]
    world: World

    @property
    def baseline_name(self) -> str:
        raise NotImplementedError

    def trial(self) -> None:
        """Try the model on three clips, on this rank alone, so that a fault shows before training and not after."""
        raise NotImplementedError

    def ready(self) -> None:
        """Fit whatever scoring needs, so that this cannot fail when the first epoch is scored."""

    def metrics(self, name: str, final: bool = True, split: Split | None = None) -> dict[str, float]:
        """Score the split `name`, or an altered `split` in its place. Unless `final`, skip the costly metrics."""
        raise NotImplementedError

    def rows(self, split: Split) -> list[Row]:
        """Run the model, and give the rows of a predictions file."""
        raise NotImplementedError

    def scored(self, name: str) -> Scored:
        raise NotImplementedError

    def given_metrics(self, name: str, prefix: Path) -> dict[str, float]:
        """Score another system's rewrites of the split `name`, from the files that start with `prefix`."""
        raise UserError(
            f'--rewrites: the model "{self.recipe.use["model"]}" predicts, so the run has no judge of those'
        )

    def _task_metrics(self, *arguments: Any) -> dict[str, float]:
        with blame_plugin(self.recipe.entry("task"), "metrics"):
            metrics = {name: float(value) for name, value in self.task.metrics(*arguments).items()}
            if self.task.monitor not in metrics:
                raise ContractError(f'its monitor "{self.task.monitor}" is not among its metrics: {", ".join(metrics)}')
        return metrics


class Family(Protocol):
    name: ClassVar[str]  # a report picks its sections by this
    fitted_on: ClassVar[tuple[str, ...]]  # the splits that scoring any other needs
    stand_in_text: ClassVar[tuple[int, int]]  # a text width and a vocabulary, to check a recipe without its data
    scorer: ClassVar[type[Scorer]]
    refusals: ClassVar[Mapping[str, str]]  # why its runs cannot serve "export" or "perturb", where they cannot

    def check(self, recipe: Recipe) -> None:
        """Refuse a model, a backbone or a key that does not suit the recipe's task."""

    def text_encoder(self, recipe: Recipe, corpus: Corpus, train: Sequence[int]) -> TextEncoder:
        """Choose the text encoder, and fit it to the `train` rows."""

    def training_split(self, features: Features, split: Split) -> Split:
        """Check the encoded training split, and add what this family's loops may need of it."""

    def prediction_input(self, recipe: Recipe, spec: DataSpec, corpus: Corpus) -> tuple[Corpus, bool]:
        """Prepare new input for a trained model. Also say whether the model needs its labels."""

    def transfer(self, scorer: Any, lines: Any, to: str | int, strength: float, beam: int | None) -> list[str]:
        """Rewrite lines, as `Run.transfer` does."""

    def baseline_recipes(self, recipe: Recipe) -> dict[str, str]:
        """Return the recipes that a study trains beside its cells, by the name of their model."""

    def constant_baselines(self, scorer: Scorer, folds: Sequence[Corpus]) -> ConstantBaselines:
        """Score the answers that need no model. Each corpus holds the splits of one fold."""

    def pool(self, recipe: Recipe, task: Any, split: str, folds: Sequence[FinishedRun]) -> tuple[ScoredSplit, Metrics]:
        """Join one split of several folds, and compute its metrics over all their clips."""


@attrs.frozen(eq=False)
class Selection:
    """What the select stage gives."""

    recipe: Recipe  # with its task settled
    family: Family
    corpus: Corpus  # with the kind of label that the task takes
    rows: dict[str, list[int]]  # of each split; without test if the recipe says so
    splitting: Splitting | None = None  # how the splits were made, unless they are the data's own
    choice: str = ""  # one line on the task, and why it is that one


def own_tokenizer(recipe: Recipe) -> Tokenizer | None:
    """Build the model's tokenizer, or else the backbone's, if either has one."""
    for kind, make in (
        ("model", recipe.component(Model).tokenizer),
        ("backbone", recipe.component(Backbone).tokenizer),
    ):
        if make:
            tokenizer = make(recipe.config(kind))
            add_defaults(type(tokenizer), Tokenizer)
            return tokenizer
    return None


def mismatch(recipe: Recipe, does: str, wants: str) -> Exception:
    model, task = recipe.use["model"], recipe.use["task"]
    return recipe.error(f'use.model, use.task: the model "{model}" {does}, but the task "{task}" judges {wants}')


def prediction_rows(split: Split, columns: dict[str, Sequence[Any]]) -> list[Row]:
    return [
        {"id": example.id, "label": show_label(example.label)} | {name: cells[i] for name, cells in columns.items()}
        for i, example in enumerate(split.examples)
    ]


def require_finite(outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise TrainingError("the model's predictions are non-finite")
    return outputs


def mean_metrics(folds: Sequence[Metrics], sizes: Sequence[int]) -> Metrics:
    """Average the metrics that all the folds have, weighted by their numbers of clips."""
    names = [name for name in folds[0] if all(name in fold for fold in folds)]
    return {name: float(np.average([fold[name] for fold in folds], weights=sizes)) for name in names}
