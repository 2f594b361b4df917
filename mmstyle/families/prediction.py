"""The family of models that predict a label for each clip."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import attrs
import numpy as np
import torch
from loguru import logger

from mmstyle.components import ContractError, blame_plugin
from mmstyle.contracts import DataSpec, Model, Task
from mmstyle.data import Corpus
from mmstyle.devices import World
from mmstyle.errors import UserError
from mmstyle.families.base import (
    ConstantBaselines,
    Row,
    Scored,
    Scorer,
    mismatch,
    own_tokenizer,
    prediction_rows,
    require_finite,
)
from mmstyle.families.constant_baselines import constant_baselines, finite_metrics
from mmstyle.features.batches import Split
from mmstyle.features.fitted import Features
from mmstyle.features.labels import labelled_for, show_label
from mmstyle.features.text import EmptyPieces, FileVectors, LearnedWords, NoText, Pieces, TextEncoder, WordVectors
from mmstyle.notes import Note, warn
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import (
    FinishedRun,
    Metrics,
    ScoredSplit,
)
from mmstyle.registry import loadable
from mmstyle.training.calibration import calibrated, fit_calibration
from mmstyle.training.evaluation import infer
from mmstyle.training.guards import require_shape
from mmstyle.training.monitor import clip_scores, require_monitored
from mmstyle.upgrade import EMPTY_TEXT


class PredictionScorer(Scorer):
    task: Task

    @property
    def baseline_name(self) -> str:
        return "mean" if self.task.label_kind in ("number", "numbers") else "majority"

    def trial(self) -> None:
        few, labels, entry = self.splits["train"].thinned(3), self.splits["valid"].labels, self.recipe.entry("task")
        self._columns(self._outputs(few, self.world.alone()))
        constant = self._constant(len(labels))
        with blame_plugin(entry, "metrics"):
            require_monitored(self.recipe, self.task, self.task.metrics(constant, labels))
        self._task_metrics(constant, labels)
        self._calibrate(constant, labels)
        self._warnings(constant, labels)
        with blame_plugin(entry, "scores"):
            require_shape("scores", torch.tensor(self.task.scores(constant, labels)), (len(labels),))
        with blame_plugin(entry, "loss"):
            loss = self.task.loss(torch.tensor(self._constant(len(few))).float(), torch.tensor(few.labels))
            require_shape("loss", loss, (len(few),))

    def metrics(self, name: str, final: bool = True, split: Split | None = None) -> dict[str, float]:
        split = split or self.splits[name]
        outputs = self._own_outputs(split, self.world)
        if not final:  # an epoch's validation
            self._calibrate(outputs, split.labels)
        outputs = calibrated(self.model, self.task, outputs)
        if final and name in self.splits and split.clips is self.splits[name].clips:
            self._warn(name, outputs, split.labels)
        return self._task_metrics(outputs, split.labels)

    def rows(self, split: Split) -> list[Row]:
        return self.rows_for(split, self._outputs(split, self.world))

    def scored(self, name: str) -> Scored:
        split = self.splits[name]
        outputs, labels = self._outputs(split, self.world), split.labels
        metrics, baseline = (self._task_metrics(x, labels) for x in (outputs, self._constant(len(split))))
        rows = self.rows_for(split, outputs)
        scores = clip_scores(self.task, outputs, labels, [example.speaker for example in split.examples])
        warnings = self._warn(name, outputs, labels)
        return Scored(metrics, baseline, rows, split.sentences, scores, outputs, labels, warnings)

    def outputs(self, split: Split) -> np.ndarray:
        """Run the model, and return its calibrated [clips, outputs]."""
        return self._outputs(split, self.world)

    def rows_for(self, split: Split, outputs: np.ndarray) -> list[Row]:
        """Return the rows of a predictions file that give these outputs to the split's examples."""
        columns, spec = dict(self._columns(outputs)), self.features.spec
        if spec.label_kind == "numbers":  # a column for each target too, for a spreadsheet
            labels = [clip.label if isinstance(clip.label, dict) else {} for clip in split.examples]
            columns |= {f"label_{name}": [show_label(row.get(name)) for row in labels] for name in spec.label_names}
        return prediction_rows(split, columns)

    def _calibrate(self, outputs: np.ndarray, labels: np.ndarray) -> None:
        with blame_plugin(self.recipe.entry("task"), "calibrate"):
            fit_calibration(self.model, self.task, outputs, labels)

    def _warnings(self, outputs: np.ndarray, labels: np.ndarray) -> list[str]:
        with blame_plugin(self.recipe.entry("task"), "warnings"):
            return list(check(outputs, labels)) if (check := self.task.warnings) else []

    def _warn(self, name: str, outputs: np.ndarray, labels: np.ndarray) -> list[Note]:
        warnings = [Note(f"answers on {name}", f"on {name}, {warning}") for warning in self._warnings(outputs, labels)]
        for warning in warnings if self.world.leads else ():
            warn(warning)
        return warnings

    def _columns(self, outputs: np.ndarray) -> dict[str, Sequence[Any]]:
        with blame_plugin(self.recipe.entry("task"), "columns"):
            columns = self.task.columns(outputs)
            if "prediction" not in columns or any(len(cells) != len(outputs) for cells in columns.values()):
                raise ContractError('columns must give a "prediction" column, and in each column one cell a clip')
        return dict(columns)

    def _constant(self, clips: int) -> np.ndarray:
        """Return the [clips, outputs] answers of the baseline, which ignores its input."""
        with blame_plugin(self.recipe.entry("task"), "baseline"):
            return np.tile(self.task.baseline(self.splits["train"].labels), (clips, 1))

    def _outputs(self, split: Split, world: World) -> np.ndarray:
        return calibrated(self.model, self.task, self._own_outputs(split, world))

    def _own_outputs(self, split: Split, world: World) -> np.ndarray:
        return require_finite(infer(self.model, split.clips, self.recipe.train, world))


class Prediction:
    """See `Family` for what each member does."""

    name: ClassVar[str] = "prediction"
    fitted_on: ClassVar[tuple[str, ...]] = ()
    stand_in_text: ClassVar[tuple[int, int]] = (8, 0)
    scorer: ClassVar[type[Scorer]] = PredictionScorer
    refusals: ClassVar[Mapping[str, str]] = {}

    def check(self, recipe: Recipe) -> None:
        if recipe.component(Model).rewrite:
            raise mismatch(recipe, "rewrites sentences", "predictions")

    def text_encoder(self, recipe: Recipe, corpus: Corpus, train: Sequence[int]) -> TextEncoder:
        tokenizer, vectors = own_tokenizer(recipe), recipe.data.vectors
        if not corpus.has_text and EMPTY_TEXT not in recipe.data.legacy:
            if not corpus.modalities:
                raise UserError("no clip has any text, and there is no other modality to learn from")
            return EmptyPieces.fit(tokenizer) if tokenizer else NoText()
        if vectors and (tokenizer or not corpus.has_words):
            cause = "the backbone embeds its own word pieces" if tokenizer else "the data has no raw words"
            logger.warning(f"data.vectors is not used: {cause}")
        if tokenizer:
            return Pieces.fit(tokenizer, recipe.data.tokens)
        if vectors and corpus.has_words:
            return WordVectors.fit(corpus, vectors, recipe.data.tokens)
        if "text" in corpus.widths:
            return FileVectors(dim=corpus.widths["text"])
        return LearnedWords.fit([corpus.examples[row] for row in train], recipe.data.tokens)

    def training_split(self, features: Features, split: Split) -> Split:
        if features.spec.label_kind == "number" and set(np.unique(split.labels)) <= set(range(100)):
            logger.warning("the labels are all whole numbers from 0 up. If they are classes, say so with use.task")
        return split

    def prediction_input(self, recipe: Recipe, spec: DataSpec, corpus: Corpus) -> tuple[Corpus, bool]:
        if corpus.label_kind != "class":
            with suppress(UserError):  # the labels are only copied out, so those that do not fit may stay as they are
                corpus = labelled_for(recipe, corpus)
        return corpus, False

    def transfer(self, scorer: Any, lines: Any, to: str | int, strength: float, beam: int | None) -> list[str]:
        raise scorer.recipe.error(f'its model "{scorer.recipe.use["model"]}" predicts, and rewrites nothing')

    def baseline_recipes(self, recipe: Recipe) -> dict[str, str]:
        models = loadable(recipe.catalog, Model)
        return {name: model.baseline_recipe for name, model in models.items() if model.baseline_recipe}

    def constant_baselines(self, scorer: Scorer, folds: Sequence[Corpus]) -> ConstantBaselines:
        return constant_baselines(scorer, folds)

    def pool(self, recipe: Recipe, task: Task, split: str, folds: Sequence[FinishedRun]) -> tuple[ScoredSplit, Metrics]:
        clips = ScoredSplit.joined([fold.clips.splits[split] for fold in folds])
        outputs, labels = np.array(clips.outputs, np.float32), np.array(clips.targets)
        labels = labels.astype(np.float32) if labels.dtype.kind == "f" else labels
        with blame_plugin(recipe.entry("task"), "metrics"):
            scores = clip_scores(task, outputs, labels, clips.speaker or [None] * len(labels)).tolist()
            return attrs.evolve(clips, score=scores, outputs=None, targets=None), finite_metrics(task, outputs, labels)
