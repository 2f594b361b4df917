"""Scoring a model on labelled splits. A task either predicts a label or rewrites a sentence."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np
import torch

from mmstyle.contracts import Rewrites
from mmstyle.data import Example
from mmstyle.data.clips import Clips
from mmstyle.data.features import Features
from mmstyle.data.labels import show_label
from mmstyle.engine.evaluation import each_clip, infer
from mmstyle.engine.world import World
from mmstyle.errors import TrainingError
from mmstyle.experiments.assembly import Assembly
from mmstyle.experiments.guards import Breach, blaming, shaped
from mmstyle.experiments.rewriting import rewrite


@attrs.frozen(eq=False)
class Split:
    examples: Sequence[Example]
    clips: Clips

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.clips.labels)

    @property
    def sentences(self) -> list[str]:
        return [example.sentence for example in self.examples]

    def thinned(self, limit: int) -> "Split":
        """At most `limit` clips, evenly spaced; all of them if that is 0."""
        rows = np.linspace(0, len(self) - 1, min(limit or len(self), len(self))).round().astype(int).tolist()
        return Split([self.examples[row] for row in rows], self.clips.select(rows, self.labels[rows]))


@attrs.frozen(eq=False)
class Scored:
    """All that a finished run keeps of one split."""

    metrics: dict[str, float]
    baseline: dict[str, float]
    rows: list[dict[str, Any]]  # of the predictions file
    words: list[str]
    scores: np.ndarray  # one a row, with the monitored metric as their mean


class Scorer:
    """`splits` are labelled. Training's are for what a task fits: a baseline, or a judge."""

    def __init__(self, assembly: Assembly, features: Features, splits: dict[str, Split], world: World) -> None:
        self.model, self.train = assembly.model, assembly.recipe.train
        self.task: Any = assembly.task
        self._entry = assembly.recipe.entry("task")
        self.features, self.splits, self.world = features, splits, world

    @property
    def baseline_name(self) -> str:
        return "mean" if self.task.label_kind == "number" else "majority"

    def trial(self) -> None:
        """Try the model on three clips and the task on its baseline, so that neither fails only after training."""
        few, labels = self.splits["train"].thinned(3), self.splits["valid"].labels
        self.rows(few)
        constant = self._constant(len(labels))
        self._metrics(constant, labels)
        with blaming(self._entry, "scores"):
            shaped("scores", torch.tensor(self.task.scores(constant, labels)), (len(labels),))
        with blaming(self._entry, "loss"):
            loss = self.task.loss(torch.tensor(self._constant(len(few))).float(), torch.tensor(few.labels))
            shaped("loss", loss, (len(few),))

    def ready(self) -> None:
        """Do now whatever is costly, and could fail when the first epoch is scored."""

    def metrics(self, name: str, final: bool = True) -> dict[str, float]:
        """Unless they are `final`, the costly ones are left out."""
        return self._metrics(self._outputs(self.splits[name]), self.splits[name].labels)

    def rows(self, split: Split) -> list[dict[str, Any]]:
        return _rows(split, self._columns(self._outputs(split)))

    def scored(self, name: str) -> Scored:
        split = self.splits[name]
        outputs, labels = self._outputs(split), split.labels
        metrics, baseline = self._metrics(outputs, labels), self._metrics(self._constant(len(split)), labels)
        rows = _rows(split, self._columns(outputs))
        return Scored(metrics, baseline, rows, split.sentences, self.task.scores(outputs, labels))

    def _metrics(self, *arguments: Any) -> dict[str, float]:
        with blaming(self._entry, "metrics"):
            metrics = {name: float(value) for name, value in self.task.metrics(*arguments).items()}
            if self.task.monitor not in metrics:
                raise Breach(f'its monitor "{self.task.monitor}" is not among its metrics: {", ".join(metrics)}')
        return metrics

    def _columns(self, outputs: np.ndarray) -> dict[str, Sequence[Any]]:
        with blaming(self._entry, "columns"):
            columns = self.task.columns(outputs)
            if "prediction" not in columns or any(len(cells) != len(outputs) for cells in columns.values()):
                raise Breach('columns must give a "prediction" column, and in each column one cell a clip')
        return columns

    def _constant(self, clips: int) -> np.ndarray:
        with blaming(self._entry, "baseline"):
            return np.tile(self.task.baseline(self.splits["train"].labels), (clips, 1))

    def _outputs(self, split: Split) -> np.ndarray:
        return _finite(infer(self.model, split.clips, self.train, self.world))


class RewriteScorer(Scorer):
    """Each sentence is rewritten to the style after its own, which of two styles is the other."""

    baseline_name = "copy"

    @cached_property
    def _judge(self) -> Any:
        with blaming(self._entry, "fit"):
            self.task.fit(self.splits["train"].sentences, self.splits["train"].labels)
        return self.task

    def trial(self) -> None:
        self.rows(self.splits["train"].thinned(3))

    def ready(self) -> None:
        _ = self._judge

    def metrics(self, name: str, final: bool = True) -> dict[str, float]:
        self.ready()
        probes = self._probes(name) if final else {}
        return self._metrics(self._rewrites(self._judged(name)), final) | probes

    def rows(self, split: Split) -> list[dict[str, Any]]:
        return self._rows(split, self._rewrites(split))

    def scored(self, name: str) -> Scored:
        judge, split = self._judge, self._judged(name)
        rewrites = self._rewrites(split)
        metrics = self._metrics(rewrites, True) | self._probes(name)
        baseline = self._metrics(attrs.evolve(rewrites, outputs=rewrites.sources), True)
        return Scored(metrics, baseline, self._rows(split, rewrites), split.sentences, judge.scores(rewrites))

    def latents(self, split: Split) -> dict[str, np.ndarray]:
        def by_clip(batch: Any) -> list[dict[str, np.ndarray]]:
            latents = {name: z.float().cpu().numpy() for name, z in self.model.latents(batch.text).items()}
            return [{name: z[row] for name, z in latents.items()} for row in range(len(batch.label))]

        clips = each_clip(self.model, by_clip, split.clips, self.train, self.world)
        return {name: _finite(np.stack([clip[name] for clip in clips])) for name in clips[0]}

    def _judged(self, name: str) -> Split:
        return self.splits[name].thinned(self.task.sample if name == "valid" else 0)

    def _rewrites(self, split: Split) -> Rewrites:
        targets = (split.labels + 1) % self.task.outputs
        outputs = rewrite(self.model, self.features.text, split.sentences, targets, self.train, self.world)
        return Rewrites(split.sentences, outputs, targets, [example.references for example in split.examples])

    def _rows(self, split: Split, rewrites: Rewrites) -> list[dict[str, Any]]:
        targets = [self.features.spec.label_names[target] for target in rewrites.targets]
        return _rows(split, {"prediction": rewrites.outputs, "target": targets, "source": rewrites.sources})

    def _probes(self, name: str) -> dict[str, float]:
        """Fitted on validation. To score validation itself, each half of it is fitted on the other."""
        valid, split = self.splits["valid"], self.splits[name]
        fitted, rows = self.latents(valid), np.arange(len(split))
        latents = fitted if split is valid else self.latents(split)
        halves = np.array_split(np.random.default_rng(0).permutation(rows), 2)
        folds: Any = [halves, halves[::-1]] if split is valid and len(rows) > 1 else [(slice(None), rows)]
        probes = {}
        for key, z in latents.items():
            hits = [self.task.probe(fitted[key][a], valid.labels[a], z[b]) == split.labels[b] for a, b in folds]
            probes[f"probe_{key}"] = float(np.concatenate(hits).mean())
        return probes


def scorer(assembly: Assembly, features: Features, splits: dict[str, Split], world: World) -> Scorer:
    return (RewriteScorer if assembly.rewrites else Scorer)(assembly, features, splits, world)


def _rows(split: Split, columns: dict[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [
        {"id": example.id, "label": show_label(example.label)} | {name: cells[i] for name, cells in columns.items()}
        for i, example in enumerate(split.examples)
    ]


def _finite(outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise TrainingError("the model's predictions are non-finite")
    return outputs
