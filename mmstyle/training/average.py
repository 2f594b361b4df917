"""A moving average of the weights, which is validated and saved in their place."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Average:
    """An exponential moving average of a model's trainable weights. At a `decay` of 0 it holds and does nothing."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.decay = decay
        self.live = {name: p for name, p in model.named_parameters() if p.requires_grad and decay}
        self.weights = {name: p.detach().clone() for name, p in self.live.items()}

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Take in the weights after `step`, counted from 1. As in Adam's moments, the start has no share."""
        if self.live:
            share = (1 - self.decay) / (1 - self.decay**step)
            torch._foreach_lerp_(list(self.weights.values()), list(self.live.values()), share)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the model the average for the block, and its own weights back after it."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for name, parameter in self.live.items():  # in place, since optimizers and CUDA graphs hold these tensors
            own = parameter.clone()
            parameter.copy_(self.weights[name])
            self.weights[name].copy_(own)

    def load(self, saved: dict[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(saved[name])
