"""Any number of labels a clip."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any, ClassVar, Literal

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle.contracts import DataSpec, Task
from mmstyle.recipe import new_option
from mmstyle_plugins.tasks._calibration import inverse_temperature
from mmstyle_plugins.tasks._counting import balanced_scores, f1
from mmstyle_plugins.tasks._parts import Constant, cells, ones_in_each_row, quoted

RARE = 0.2  # of the training clips. Below this share, always answering "no" already scores well on accuracy
_MIN_GAP = 1e-4  # between the logits on either side of a threshold, so that rounding cannot move a clip across it


class Multilabel(Task):
    """A two-way decision for each label, as in IEMOCAP. Metrics are given for each, and as their means."""

    label_kind = "multilabel"
    default = True
    monitor, higher_is_better = "accuracy", True
    minimized = ()
    meanings: ClassVar = {
        "accuracy*": "the share of right answers of yes or no",
        "balanced_accuracy*": "UAR, the mean of the shares of each label's yes and no that are right",
        "macro_f1": "the mean of the labels' F1 for yes",
        "micro_f1": "the F1 for yes, over all labels together",
        "positive_f1_*": "one label's F1 for yes",
        "f1*": "the F1 of yes and of no, weighted by how common each is",
    }

    @attrs.frozen
    class Config:
        # whether to weigh yes and no by their rarity, and pick the epoch on balanced accuracy; "auto": if one is rare
        balance: Literal["auto", True, False] = new_option("auto", formerly=False)
        thresholds: bool = new_option(True, formerly=False)  # whether to choose each label's threshold on validation
        # whether to scale each label's logit on validation, so that the model is as sure as it is right
        calibrate: bool = new_option(True, formerly=False)
        per_class: bool = new_option(True, formerly=False)  # whether to give the F1 of each label's yes, and its means

    @staticmethod
    def claims(labels: Sequence[Any]) -> str | None:
        if isinstance(labels[0], dict) and ones_in_each_row(labels) not in (None, {1}):
            return "the labels are rows of 0 and 1, and not exactly one 1 a row"
        # A class such as "C++" or "R+B" has no part that stands in another class too.
        names = {label: {part.strip().casefold() for part in label.split("+")} for label in _names(labels)}
        uses = Counter(part for parts in names.values() for part in parts)
        for name, parts in names.items():
            if len(parts) > 1 and all(parts) and any(uses[part] > 1 for part in parts):
                return f'labels such as "{name:.40}" join several names'
        return None

    def __init__(self, config: Config, data: DataSpec) -> None:
        self.config, self.names, self.outputs = config, data.label_names, len(data.label_names)
        if not self.names:
            raise ValueError("no clip has any label")
        share = np.array(data.label_mean or [0.5] * self.outputs)
        constant = (share == 0) | (share == 1)
        rare = ~constant & (np.minimum(share, 1 - share) < RARE)
        self.balance = bool(rare.any()) if config.balance == "auto" else config.balance
        share[constant] = 0.5
        self.weights = Constant([0.5 / (1 - share), 0.5 / share])  # of no and of yes: [2, K]
        if self.balance:
            self.monitor = "balanced_accuracy"
        self.calibrate = self._calibration if config.thresholds or config.calibrate else None
        self.notes = []
        if self.balance and config.balance == "auto":
            uneven = quoted(list(compress(self.names, rare)))
            self.notes.append(f"task.multilabel.balance is on, since few training clips have, or few lack, {uneven}")
        if constant.any():
            self.notes.append(f"all training clips have, or all lack, {quoted(list(compress(self.names, constant)))}")

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        loss = F.binary_cross_entropy_with_logits(outputs, labels, reduction="none")  # [B, K]
        if self.balance:
            no, yes = self.weights.beside(loss)
            loss = loss * torch.where(labels > 0, yes, no)
        return loss.mean(1)

    def _calibration(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Shift each label's logit so that its threshold falls on 0, and then scale it, which changes no decision."""
        cuts = self._thresholds(outputs, labels) if self.config.thresholds else np.zeros(self.outputs)
        scales, truth = np.ones(self.outputs), labels > 0
        for k in np.flatnonzero(_varies(truth) & self.config.calibrate):
            no_and_yes = np.stack([np.full(len(outputs), cuts[k]), outputs[:, k]], axis=1)
            scales[k] = inverse_temperature(no_and_yes, truth[:, k].astype(np.int64))
        return scales, -cuts * scales

    def _thresholds(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Find each label's best threshold for the monitored kind of metric."""
        own = (metric for metric in ("accuracy", "balanced_accuracy", "f1") if self.monitor.startswith(metric))
        metric = next(own, "positive_f1")
        return np.array([_threshold(outputs[:, k], labels[:, k] > 0, metric) for k in range(self.outputs)])

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        truth, decided = labels > 0, outputs > 0
        counts = (truth & decided).sum(0), truth.sum(0), decided.sum(0)
        each = _two_way(*counts, len(labels))
        means = {metric: each[metric].mean() for metric in ("accuracy", "balanced_accuracy")}
        if self.config.per_class:
            met = counts[1] + counts[2] > 0  # F1 is undefined for a label that neither occurs nor is predicted
            means |= {
                "macro_f1": each["positive_f1"][met].mean() if met.any() else 0.0,
                "micro_f1": f1(*np.sum(counts, axis=1)),
            }
        else:
            del each["positive_f1"]
        means["f1"] = each["f1"].mean()
        by_label = {f"{metric}_{name}": each[metric][k] for k, name in enumerate(self.names) for metric in each}
        return {name: float(value) for name, value in (means | by_label).items()}

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        truth, decided = labels > 0, outputs > 0
        if self.monitor != "balanced_accuracy":
            return (truth == decided).mean(1)
        pairs = zip(truth.T, decided.T, strict=True)
        return np.mean([balanced_scores(y, p) if _varies(y) else np.full(len(y), 0.5) for y, p in pairs], axis=0)

    def warnings(self, outputs: np.ndarray, labels: np.ndarray) -> list[str]:
        varies, decided = _varies(labels > 0), outputs > 0
        advice = "" if self.balance else ". To weigh rare answers more, set task.multilabel.balance=true"
        found = {
            "the model never predicts {}" + advice: varies & ~decided.any(0),
            "the model predicts {} for every clip" + advice: varies & decided.all(0),
            "all clips have, or all lack, {}, whose balanced accuracy therefore counts as 0.5": ~varies,
        }
        return [text.format(quoted(list(compress(self.names, which)))) for text, which in found.items() if which.any()]

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        probabilities = torch.from_numpy(outputs).sigmoid().numpy()
        per_label = {f"p_{name}": cells(probabilities[:, k]) for k, name in enumerate(self.names)}
        return {"prediction": ["+".join(compress(self.names, row > 0)) for row in outputs], **per_label}

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        return labels.mean(0) - 0.5


def _names(labels: Sequence[Any]) -> list[str]:
    return sorted({label for label in labels if isinstance(label, str)})


def _varies(truth: np.ndarray) -> np.ndarray:
    return np.asarray(truth.any(0) & ~truth.all(0))


def _two_way(hits: np.ndarray, yes: np.ndarray, predicted: np.ndarray, clips: int) -> dict[str, np.ndarray]:
    """Score yes-or-no decisions from the counts of right, of true and of predicted yeses."""
    no = clips - yes
    rejections = no - (predicted - hits)
    recalls = hits / np.maximum(yes, 1) + rejections / np.maximum(no, 1)
    positive, negative = f1(hits, yes, predicted), f1(rejections, no, clips - predicted)
    return {
        "accuracy": (hits + rejections) / clips,
        "balanced_accuracy": np.where(yes * no > 0, recalls / 2, 0.5),
        "f1": (yes * positive + no * negative) / clips,  # weighted by support, as MulT reports it
        "positive_f1": positive,
    }


def _threshold(logits: np.ndarray, truth: np.ndarray, metric: str) -> float:
    """Find the cut between two logits that scores best. In a tie, the one nearest 0."""
    if not _varies(truth):
        return 0.0
    order = np.argsort(logits)
    x = logits[order].astype(np.float64)
    cuts = np.append((x[:-1] + x[1:])[np.diff(x) > _MIN_GAP] / 2, 0.0)
    cuts = cuts[np.argsort(np.abs(cuts))]
    below = np.searchsorted(x, cuts, side="right")
    missed = np.append(0, np.cumsum(truth[order]))[below]
    return float(cuts[_two_way(truth.sum() - missed, truth.sum(), len(x) - below, len(x))[metric].argmax()])
