from typing import Any, Literal

import attrs
import numpy as np
from torch import Tensor

from mmstyle.contracts import DataSpec
from mmstyle.recipe import option
from mmstyle_plugins.tasks._counting import cells, decision_metrics


class Sentiment:
    """A score from −3 to 3, with the metrics of the MOSI and MOSEI literature."""

    label_kind = "number"
    default = True
    monitor, higher_is_better = "mae", False
    outputs = 1

    @attrs.frozen
    class Config:
        loss: Literal["l1", "mse"] = "l1"  # absolute or squared error
        limit: float = option(3.0, 0, 1e30)  # labels beyond ±limit are refused

    def __init__(self, config: Config, data: DataSpec) -> None:
        self.squared = config.loss == "mse"
        self.label_range = (-config.limit, config.limit)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        error = outputs[:, 0] - labels
        return error.square() if self.squared else error.abs()

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        p, y = outputs[:, 0].astype(np.float64), labels.astype(np.float64)
        polar = decision_metrics(y[y != 0] > 0, p[y != 0] > 0)
        has0 = decision_metrics(y >= 0, p >= 0)
        return {
            "mae": float(np.abs(p - y).mean()),
            "corr": float(np.corrcoef(p, y)[0, 1]) if np.ptp(p) and np.ptp(y) else 0.0,
            "acc2": polar["accuracy"],
            "f1": polar["f1"],
            "acc2_has0": has0["accuracy"],
            "f1_has0": has0["f1"],
            # np.round rounds half to even, as the published scripts do.
            "acc5": float(np.mean(p.clip(-2, 2).round() == y.clip(-2, 2).round())),
            "acc7": float(np.mean(p.clip(-3, 3).round() == y.clip(-3, 3).round())),
        }

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(outputs[:, 0].astype(np.float64) - labels)

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        return {"prediction": cells(outputs[:, 0])}

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        return labels.mean(keepdims=True)
