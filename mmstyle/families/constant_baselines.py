"""What can be scored without a model: one answer for every clip, and one for each speaker."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmstyle.components import blame_plugin
from mmstyle.contracts import Task
from mmstyle.data import Corpus
from mmstyle.families.base import ConstantBaselines, Scorer
from mmstyle.features.labels import encode_labels
from mmstyle.records.run import Metrics


def constant_baselines(scorer: Scorer, folds: Sequence[Corpus]) -> ConstantBaselines:
    """Score the task's own baseline, fitted to all the training clips and to each speaker's."""
    task, entry = scorer.task, scorer.recipe.entry("task")
    overall, by_speaker, shared = {}, {}, False
    for split in (name for name in scorer.splits if name != "train"):
        parts = []
        for fold in folds:
            trained, labels = (encode_labels(fold, fold.rows(x), scorer.features.spec) for x in ("train", split))
            speakers, rows = _speakers(fold, split), defaultdict(list)
            for row, speaker in enumerate(_speakers(fold, "train")):
                rows[speaker].append(row)
            met = (rows.keys() & speakers) - {None} if len(rows) > 1 else set()
            with blame_plugin(entry, "baseline"):
                common, own = task.baseline(trained), {name: task.baseline(trained[rows[name]]) for name in met}
            parts.append((labels, [common] * len(labels), [own.get(name, common) for name in speakers]))
            shared |= bool(met)
        labels, *answers = (np.concatenate(column) for column in zip(*parts, strict=True))
        with blame_plugin(entry, "metrics"):
            overall[split], by_speaker[split] = (finite_metrics(task, outputs, labels) for outputs in answers)
    return ConstantBaselines(overall, by_speaker if shared else {})


def finite_metrics(task: Task, outputs: np.ndarray, labels: np.ndarray) -> Metrics:
    return {name: float(value) for name, value in task.metrics(outputs, labels).items() if math.isfinite(value)}


def metrics_by_corpus(task: Any, outputs: np.ndarray, labels: np.ndarray, corpora: Sequence[str]) -> dict[str, Metrics]:
    """Score each corpus's clips by themselves."""
    masks = {name: np.array(corpora) == name for name in dict.fromkeys(corpora)}
    return {name: finite_metrics(task, outputs[mask], labels[mask]) for name, mask in masks.items()}


def _speakers(corpus: Corpus, split: str) -> Sequence[str | None]:
    return [corpus.examples[row].speaker for row in corpus.rows(split)]
