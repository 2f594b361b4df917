"""Fitting a linear model exactly, along a path of penalties from which validation picks one."""

from typing import Any

import attrs
import torch
from torch import Tensor

from mmstyle.contracts import Loop, LoopContext, Step, trait
from mmstyle.recipe import option


class LBFGS(Loop):
    """Each epoch fits the `linear` model to all clips under a weaker L2 penalty, so validation picks the penalty.

    It minimises the sum of the task's loss, plus penalty / 2 times the squared weights. With cross-entropy that is
    scikit-learn's logistic regression at C = 1 / penalty; with squared error, its ridge at alpha = penalty / 2.
    """

    @attrs.frozen
    class Config:
        penalty: float = option(100.0, 0, 1e12)  # the penalty in the first epoch
        decay: float = option(0.31622776601683794, 0, 1)  # what each epoch multiplies the penalty by
        # the most L-BFGS steps in an epoch, which starts where the last ended
        iterations: int = option(100, 1, 100_000)

    def __init__(self, config: Config, context: LoopContext) -> None:
        self.config, self.model, self.task = config, context.model, context.task
        if not hasattr(self.model, "training_set") or not trait(self.task, "loss"):
            raise ValueError('it fits the model "linear", to a task that has a loss')
        if context.train.cuda_graph:
            raise ValueError("it cannot be captured in a CUDA graph; unset train.cuda_graph")
        self.epoch = 0
        self.loss: Tensor | None = None  # once this epoch's fit is done

    def step(self, step: Step) -> dict[str, Tensor]:
        """Fit at an epoch's first step. Every rank has measured all the clips, and so finds the same weights."""
        if self.loss is None:
            self.loss = self._fit(self.config.penalty * self.config.decay**self.epoch)
        # Ranks' logs are summed, and so are their clips' shares, to 1.
        return {"task": self.loss.to(step[0][1].device) * sum(shares.sum() for _, shares in step)}

    def _fit(self, penalty: float) -> Tensor:
        clips, model = self.model.training_set, self.model
        standardised = model.standardised(clips)
        weights = [parameter for parameter in model.parameters() if parameter.ndim > 1]
        optimizer = torch.optim.LBFGS(
            model.parameters(),
            max_iter=self.config.iterations,
            tolerance_grad=1e-6,
            history_size=10,
            line_search_fn="strong_wolfe",
        )

        def loss() -> Tensor:
            return self.task.loss(model.outputs(clips, standardised), clips.labels).mean()

        def objective() -> Tensor:
            optimizer.zero_grad()
            total = loss() + penalty / 2 / len(clips.labels) * sum(weight.square().sum() for weight in weights)
            total.backward()
            return total.detach()

        optimizer.step(objective)
        return loss().detach()

    def end_epoch(self, losses: dict[str, float]) -> None:
        self.epoch, self.loss = self.epoch + 1, None

    def state_dict(self) -> dict[str, Any]:
        """The summed-up clips are saved too, since a resumed run takes a step before it measures them again."""
        return {"epoch": self.epoch, "loss": self.loss, "clips": list(self.model.training_set)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self.loss = state["epoch"], state["loss"]
        self.model.take_training_set(state["clips"])
