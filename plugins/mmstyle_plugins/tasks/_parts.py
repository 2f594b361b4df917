"""Small things that several tasks need."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Constant:
    """Numbers that a loss needs, copied once to each device: a CUDA graph cannot hold a copy from the host."""

    def __init__(self, values: Any) -> None:
        self.values = torch.tensor(np.asarray(values), dtype=torch.float32)

    def beside(self, tensor: Tensor) -> Tensor:
        self.values = self.values.to(tensor.device)
        return self.values


def cells(values: np.ndarray) -> list[float]:
    """Round float32 values to their shortest decimals."""
    return [float(str(value)) for value in values.astype(np.float32)]


def quoted(names: Sequence[str], most: int = 5) -> str:
    """List names for a message."""
    listed = ", ".join(f'"{name:.40}"' for name in names[:most])
    return listed + (f" and {len(names) - most:,} more" if len(names) > most else "")


def ones_in_each_row(labels: Sequence[Any]) -> set[int] | None:
    """Return the numbers of 1s that occur in a row, if the labels are rows of 0/1 or sets of names."""
    if all(isinstance(label, tuple) for label in labels):
        return set(map(len, labels))
    if all(isinstance(label, dict) and set(label.values()) <= {0, 1} for label in labels):
        return {int(sum(label.values())) for label in labels}
    return None
