"""One class a clip."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, ClassVar

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle.contracts import DataSpec, Task
from mmstyle.recipe import new_option, option
from mmstyle_plugins.tasks._calibration import calibration_error, inverse_temperature, softmax
from mmstyle_plugins.tasks._counting import balanced_scores, class_counts, decision_metrics, f1
from mmstyle_plugins.tasks._parts import Constant, cells, ones_in_each_row, quoted

MAX_LISTED = 100  # past this many classes, none gets a figure of its own


class Classification(Task):
    """One class a clip, trained with cross-entropy."""

    label_kind = "class"
    default = True
    monitor, higher_is_better = "accuracy", True
    minimized = ("ece",)
    headline = ("accuracy", "balanced_accuracy", "f1", "macro_f1", "ece")
    soft_labels = True
    meanings: ClassVar = {
        "accuracy": "the share of clips that are given the right class",
        "balanced_accuracy": "UAR, the mean over the classes of the share of their clips that are right",
        "f1": "the mean of the classes' F1, weighted by their sizes",
        "macro_f1": "the plain mean of the classes' F1",
        "f1_*": "one class's F1, the harmonic mean of its precision and recall",
        "uar": "unweighted average recall, which is the balanced accuracy",
        "confidence": "the mean probability of the class that is given",
        "ece": "expected calibration error, the mean gap between confidence and accuracy",
    }

    @attrs.frozen
    class Config:
        label_smoothing: float = option(0.0, 0, 1)  # the share of the target that is spread over all classes
        balance: bool = False  # whether to weigh classes by their rarity, and pick the epoch on UAR
        per_class: bool = new_option(True, formerly=False)  # whether to give each class's F1, and their mean
        # whether to scale the logits on validation, so that a probability of 0.8 is right 8 times in 10
        calibrate: bool = new_option(True, formerly=False)
        # divides the calibrated logits. Above 1 the model is less sure, as it should be of other corpora than its own
        temperature: float = option(1.0, 0.01, 100)

    @staticmethod
    def claims(labels: Sequence[Any]) -> str | None:
        if all(isinstance(label, float) for label in labels) and set(labels) == {0, 1}:
            return "the labels are all 0 or 1, so they are two classes"
        if ones_in_each_row(labels) == {1} and len(set(map(str, labels))) > 1:
            return "each clip has exactly one of the labels, so they are classes"
        return None

    def __init__(self, config: Config, data: DataSpec) -> None:
        if not 2 <= len(data.label_names) <= 10_000:
            raise ValueError(f"it takes from 2 to 10,000 classes, and the data has {len(data.label_names):,}")
        if config.temperature != 1 and not config.calibrate:
            raise ValueError("temperature divides the calibrated logits, so it needs calibrate = true")
        self.config, self.names, self.outputs = config, data.label_names, len(data.label_names)
        self.shares = np.array(data.label_mean or [1 / self.outputs] * self.outputs)
        # Each class then has the same part in the loss, and a clip's weight is still 1 on average.
        self.weights = Constant(1 / np.where(self.shares > 0, self.shares * np.count_nonzero(self.shares), 1))
        if config.balance:
            self.monitor = "balanced_accuracy"
        # One person may be far easier or harder than the next, and so moves the temperature only half as far.
        self.trust = 0.5 if data.one_new_speaker else 1.0
        self.calibrate = self._temperature if config.calibrate else None

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        loss = F.cross_entropy(outputs, labels, reduction="none", label_smoothing=self.config.label_smoothing)
        if not self.config.balance:
            return loss
        weights = self.weights.beside(loss)
        return loss * (weights[labels] if labels.ndim == 1 else labels @ weights)

    def _temperature(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scale all logits by one factor, which leaves every decision as it is."""
        scale = inverse_temperature(outputs, labels) ** self.trust / self.config.temperature
        return np.full(self.outputs, scale), np.zeros(self.outputs)

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        decided = outputs.argmax(1)
        metrics = decision_metrics(labels, decided, self.outputs)
        confidence = softmax(outputs).max(1)
        metrics["uar"] = metrics["balanced_accuracy"]
        metrics |= {"confidence": float(confidence.mean()), "ece": calibration_error(confidence, decided == labels)}
        if self.config.per_class:
            hits, support, predicted = class_counts(labels, decided, self.outputs)
            each = f1(hits, support, predicted)
            metrics["macro_f1"] = float(each[support + predicted > 0].mean())
            if self.outputs <= MAX_LISTED:
                metrics |= {f"f1_{name}": float(value) for name, value in zip(self.names, each, strict=True)}
        return metrics

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if self.monitor in ("balanced_accuracy", "uar"):
            return balanced_scores(labels, outputs.argmax(1), self.outputs)
        return (outputs.argmax(1) == labels).astype(np.float64)

    def warnings(self, outputs: np.ndarray, labels: np.ndarray) -> list[str]:
        _, support, predicted = class_counts(labels, outputs.argmax(1), self.outputs)
        if np.count_nonzero(support) == 1:
            return [f"every clip has the class {quoted([self.names[labels[0]]])}, so a constant answer would score 1"]
        if not (never := (support > 0) & (predicted == 0)).any():
            return []
        warning = f"the model never predicts {quoted(list(compress(self.names, never)))}"
        if np.count_nonzero(predicted) == 1:
            warning = f"every clip gets the same answer, {quoted([self.names[predicted.argmax()]])}: {warning}"
        rare = self.shares[never].min() < self.shares.max() / 2 and not self.config.balance
        return [warning + (". To weigh rare classes more, set task.classification.balance=true" if rare else "")]

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        probabilities = torch.from_numpy(outputs).softmax(1).numpy()
        per_class = {f"p_{name}": cells(probabilities[:, k]) for k, name in enumerate(self.names)}
        return {"prediction": [self.names[k] for k in outputs.argmax(1)], **per_class}

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        return np.log(np.bincount(labels, minlength=self.outputs) + 1e-3).astype(np.float32)
