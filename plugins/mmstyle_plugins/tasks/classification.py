from typing import Any

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle.contracts import DataSpec
from mmstyle.recipe import option
from mmstyle_plugins.tasks._counting import cells, decision_metrics


class Classification:
    """One class a clip, trained with cross-entropy."""

    label_kind = "class"
    default = True
    monitor, higher_is_better = "accuracy", True

    @attrs.frozen
    class Config:
        label_smoothing: float = option(0.0, 0, 1)  # the share of the target that is spread over all classes

    def __init__(self, config: Config, data: DataSpec) -> None:
        if not 2 <= len(data.label_names) <= 10_000:
            raise ValueError(f"it takes from 2 to 10,000 classes, and the data has {len(data.label_names):,}")
        self.names, self.outputs = data.label_names, len(data.label_names)
        self.smoothing = config.label_smoothing

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(outputs, labels, reduction="none", label_smoothing=self.smoothing)

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        return decision_metrics(labels, outputs.argmax(1))

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (outputs.argmax(1) == labels).astype(np.float64)

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        probabilities = torch.from_numpy(outputs).softmax(1).numpy()
        per_class = {f"p_{name}": cells(probabilities[:, k]) for k, name in enumerate(self.names)}
        return {"prediction": [self.names[k] for k in outputs.argmax(1)], **per_class}

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=self.outputs).astype(np.float32)
