"""Signed sentiment, with the metrics that papers give for MOSI, MOSEI and CH-SIMS.

Yu et al. (2020), CH-SIMS: A Chinese Multimodal Sentiment Analysis Dataset with Fine-grained Annotation of Modality.
https://aclanthology.org/2020.acl-main.343
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import attrs
import numpy as np
from torch import Tensor

from mmstyle.contracts import DataSpec, Task
from mmstyle.recipe import option
from mmstyle_plugins.tasks._counting import decision_metrics
from mmstyle_plugins.tasks._numbers import agreement, same_answer
from mmstyle_plugins.tasks._parts import cells

_SCALES = {"mosi": "MOSI's scale, −3 to 3", "sims": "CH-SIMS's scale, −1 to 1"}


def scale_of(low: float, high: float) -> str:
    """Name the scale that labels from `low` to `high` fill: "mosi", "sims", another "signed" one, or "unsigned".

    Labels that fill only a corner of a scale fall into one or two of its bins, where any answer scores well.
    """
    reach = max(-low, high)
    if min(-low, high) <= reach / 4:
        return "unsigned"
    return "mosi" if 1.5 <= reach <= 3 else "sims" if 0.7 < reach <= 1 else "signed"


class Sentiment(Task):
    """A signed score, with the metrics of MOSI and MOSEI (−3 to 3) or of CH-SIMS (−1 to 1)."""

    label_kind = "number"
    monitor, higher_is_better = "mae", False
    minimized = ("mae", "rmse")
    outputs = 1
    meanings: ClassVar = {
        "mae": "the mean absolute error, in the labels' units",
        "rmse": "the root of the mean squared error",
        "corr": "Pearson's correlation of predictions and labels",
        "ccc": "Lin's concordance, a correlation that also asks for the right scale",
        "acc2": "the share of clips with the right sign; on MOSI's scale, neutral clips are left out",
        "f1": "the F1 of the sign, weighted by how common each is",
        "*_has0": "the same, with neutral clips counted as positive",
        "acc*": "the share of clips in the right one of that many bins of the scale",
    }

    @attrs.frozen
    class Config:
        loss: Literal["l1", "mse"] = "l1"  # absolute or squared error
        limit: float = option(3.0, 0, 1e30)  # labels beyond ±limit are refused
        scale: Literal["auto", "mosi", "sims"] = "auto"  # whose metrics to give; "auto": by the labels' range

    @staticmethod
    def claims(labels: Sequence[Any]) -> str | None:
        if not isinstance(labels[0], float):
            return None
        y = np.array(labels)
        # A few labels far off the scale are slips, or codes for "missing". `label_range` then names their rows.
        stray = ~(np.abs(y) < 4)
        if stray.sum() <= max(1, len(y) // 200) < len(y):
            y = y[~stray]
        scale = _SCALES.get(scale_of(y.min(), y.max()))
        return scale and f"the labels are signed numbers from {y.min():g} to {y.max():g}, which fits {scale}"

    def __init__(self, config: Config, data: DataSpec) -> None:
        self.squared = config.loss == "mse"
        self.label_range = (-config.limit, config.limit)
        low, high = data.label_span or (-3, 3)
        self.scale = scale_of(low, high) if config.scale == "auto" else config.scale
        left_out = {"signed": "acc5 and acc7", "unsigned": "the accuracies and F1"}.get(self.scale)
        note = f"labels from {low:g} to {high:g} fit neither MOSI's scale nor CH-SIMS's, so {left_out} are left out"
        self.notes = [note] if left_out else []

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        error = outputs[:, 0] - labels
        return error.square() if self.squared else error.abs()

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        y, p = self._compared(outputs, labels)
        plain = agreement(y, p)
        if self.scale == "unsigned":
            return plain
        metrics = {"mae": plain["mae"], "corr": plain["corr"]}
        if self.scale == "sims":
            return metrics | _sims_bins(y, p)
        polar, has0 = decision_metrics(y[y != 0] > 0, p[y != 0] > 0), decision_metrics(y >= 0, p >= 0)
        metrics |= {"acc2": polar["accuracy"], "f1": polar["f1"], "acc2_has0": has0["accuracy"], "f1_has0": has0["f1"]}
        if self.scale == "mosi":
            for k in (2, 3):  # np.round rounds half to even, as the published scripts do
                metrics[f"acc{2 * k + 1}"] = float(np.mean(p.clip(-k, k).round() == y.clip(-k, k).round()))
        return metrics

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        y, p = self._compared(outputs, labels)
        return np.abs(p - y)

    def warnings(self, outputs: np.ndarray, labels: np.ndarray) -> list[str]:
        return same_answer(labels, outputs[:, 0])

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        return {"prediction": cells(outputs[:, 0])}

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        return labels.mean(keepdims=True)

    def _compared(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels and the predictions as the metrics see them. CH-SIMS's clip both first."""
        y, p = labels.astype(np.float64), outputs[:, 0].astype(np.float64)
        return (y.clip(-1, 1), p.clip(-1, 1)) if self.scale == "sims" else (y, p)


def _sims_bins(y: np.ndarray, p: np.ndarray) -> dict[str, float]:
    """Score CH-SIMS's two, three and five bins, each of which includes its upper edge."""

    def binned(*edges: float) -> dict[str, float]:
        # In float32, as the labels are held: there 0.1 is a little over float64's, and would miss its bin.
        truth, decided = (np.digitize(x.astype(np.float32), np.array(edges, np.float32), right=True) for x in (y, p))
        return decision_metrics(truth, decided, len(edges) + 1)

    two, three, five = binned(0), binned(-0.1, 0.1), binned(-0.7, -0.1, 0.1, 0.7)
    return {"acc2": two["accuracy"], "f1": two["f1"], "acc3": three["accuracy"], "acc5": five["accuracy"]}
