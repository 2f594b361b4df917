"""One or several real targets, on any scale."""

from typing import Any, ClassVar, Literal

import attrs
import numpy as np
from torch import Tensor

from mmstyle.contracts import DataSpec, Task
from mmstyle_plugins.tasks._numbers import agreement, same_answer
from mmstyle_plugins.tasks._parts import Constant, cells


class Regression(Task):
    """One or several real targets on any scale, scored by MAE, RMSE, correlation and concordance.

    The model learns standardised targets, so that no learning rate depends on their units and each has the same
    part in the loss. `calibrate` brings its outputs back to the labels' own scale.
    """

    label_kind = "number"
    several_targets = True
    default = True
    monitor, higher_is_better = "mae", False
    label_range = (-1e30, 1e30)  # well inside what float32 holds
    meanings: ClassVar = {
        "mae*": "the mean absolute error, in the labels' units",
        "rmse*": "the root of the mean squared error",
        "corr*": "Pearson's correlation of predictions and labels",
        "ccc*": "Lin's concordance, a correlation that also asks for the right scale",
    }

    @attrs.frozen
    class Config:
        loss: Literal["l1", "mse"] = "mse"  # whether to minimise the absolute or the squared error

    def __init__(self, config: Config, data: DataSpec) -> None:
        self.squared = config.loss == "mse"
        self.names = data.label_names if data.label_kind == "numbers" else ()
        self.outputs = len(self.names) or 1
        self.minimized = ("mae", "rmse", *(f"{error}_{name}" for error in ("mae", "rmse") for name in self.names))
        self.mean = np.array(data.label_mean or [0.0] * self.outputs)
        self.std = np.array([std or 1.0 for std in data.label_std] or [1.0] * self.outputs)
        self.moments = Constant([self.mean, self.std])

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        mean, std = self.moments.beside(outputs)
        error = outputs - (labels.reshape(outputs.shape) - mean) / std  # [B, K]
        return (error.square() if self.squared else error.abs()).mean(1)

    def calibrate(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.std, self.mean

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        each = [agreement(y, p) for y, p in zip(labels.reshape(outputs.shape).T, outputs.T, strict=True)]
        means = {metric: float(np.mean([one[metric] for one in each])) for metric in each[0]}
        return means | {f"{metric}_{name}": each[k][metric] for k, name in enumerate(self.names) for metric in means}

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(outputs.astype(np.float64) - labels.reshape(outputs.shape)).mean(1)

    def warnings(self, outputs: np.ndarray, labels: np.ndarray) -> list[str]:
        y, targets = labels.reshape(outputs.shape), [f' for "{name:.40}"' for name in self.names] or [""]
        return [warning for k, of in enumerate(targets) for warning in same_answer(y[:, k], outputs[:, k], of)]

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        if not self.names:
            return {"prediction": cells(outputs[:, 0])}
        together = ["; ".join(f"{name}={x:g}" for name, x in zip(self.names, row, strict=True)) for row in outputs]
        each = {f"prediction_{name}": cells(outputs[:, k]) for k, name in enumerate(self.names)}
        return {"prediction": together, **each}

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        return labels.reshape(len(labels), -1).mean(0, dtype=np.float64)
