"""Loops: what one training step does."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import attrs
import torch
from torch import Tensor, nn

from mmstyle.contracts.batches import Losses, TrainingBatch
from mmstyle.kinds import Component
from mmstyle.recipe import TrainConfig

Step = list[tuple[TrainingBatch, Tensor]]  # one update's micro-batches, each with its clips' [B] weights


class Update(Protocol):
    """One optimizer joined to its losses, as `LoopContext.update` returns it."""

    def __call__(self, step: Step, weights: Mapping[str, float | Tensor] | None = None) -> dict[str, Tensor]:
        """Take an optimizer step on the terms' weighted sum, and return each term's unweighted mean."""


@attrs.frozen
class LoopContext:
    """What a loop is built with."""

    model: Any
    task: Any
    train: TrainConfig
    progress: Tensor  # the share of all steps that are done; a scalar that changes in place, as a CUDA graph needs
    # AdamW over these parameters, with the recipe's rates and weight decay.
    optimizer: Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]
    # Joins an optimizer to the losses that it minimises. Only that optimizer's parameters get gradients,
    # and the engine sees to accumulation, precision, clipping, the schedule, ranks and checkpoints.
    update: Callable[[torch.optim.Optimizer, Callable[[TrainingBatch], Losses]], Update]
    clips: int = 0  # in the training split; `TrainingBatch.rows` are below this
    # Gives every rank's picklable item, on every rank. All ranks must call it together, and a CUDA graph cannot.
    gather: Callable[[Any], list[Any]] = lambda item: [item]
    speakers: tuple[str, ...] = ()  # of the training split, as `TrainingBatch.speaker` numbers them
    corpora: tuple[str, ...] = ("",)  # as `TrainingBatch.corpus` numbers them. A run's only corpus has no name


class Loop(Component):
    """Owns the optimizers, and the order of their updates. Built with a `LoopContext`.

    Each batch of a step is a `TrainingBatch`. A loop that keeps anything from step to step, besides its updates,
    needs `state_dict()` and `load_state_dict(state)` to resume exactly.
    """

    _kind = "loop"
    end_epoch: Callable[[dict[str, float]], None] | None = None  # gets the epoch's mean of each logged scalar
    state_dict: Callable[[], dict[str, Any]] | None = None  # returns the loop's own state: tensors and plain values
    load_state_dict: Callable[[dict[str, Any]], None] | None = None  # takes that state back, its tensors on the CPU
    # True if a clip's loss depends on the other clips of its batch. Cutting the batch then draws a warning.
    batch_losses: bool = False

    @abstractmethod
    def step(self, step: Step) -> dict[str, Tensor]:
        """Run the updates in their order, and return the scalars to log. Their total is `loss`, or else their sum."""
