from itertools import compress
from typing import Any

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle.contracts import DataSpec
from mmstyle_plugins.tasks._counting import cells, decision_metrics


class Multilabel:
    """A two-way decision for each label, as in IEMOCAP. Metrics are given for each, and as their means."""

    label_kind = "multilabel"
    default = True
    monitor, higher_is_better = "accuracy", True

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config: Config, data: DataSpec) -> None:
        self.names, self.outputs = data.label_names, len(data.label_names)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, labels, reduction="none").mean(1)

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        each = [decision_metrics(labels[:, k] > 0, outputs[:, k] > 0) for k in range(self.outputs)]
        means = {metric: float(np.mean([one[metric] for one in each])) for metric in each[0]}
        return means | {f"{m}_{name}": one[m] for name, one in zip(self.names, each, strict=True) for m in one}

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return ((outputs > 0) == (labels > 0)).mean(1)

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        probabilities = torch.from_numpy(outputs).sigmoid().numpy()
        per_label = {f"p_{name}": cells(probabilities[:, k]) for k, name in enumerate(self.names)}
        return {"prediction": ["+".join(compress(self.names, row > 0)) for row in outputs], **per_label}

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        return labels.mean(0) - 0.5
