import attrs
from torch import Tensor

from mmstyle.contracts import Batch, Loop, LoopContext, Losses, Step, trait


class Supervised(Loop):
    """One AdamW step on the task's loss, plus any losses that the fusion adds."""

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config: Config, context: LoopContext) -> None:
        self.model, self.task = context.model, context.task
        if not trait(self.task, "loss"):
            raise ValueError("the task has no loss; a model that rewrites needs a loop of its own")
        self.update = context.update(context.optimizer(self.model.parameters()), self.losses)

    def losses(self, batch: Batch) -> Losses:
        output = self.model(batch)
        return {"task": self.task.loss(output.values.float(), batch.label), **output.losses}

    def step(self, step: Step) -> dict[str, Tensor]:
        return self.update(step)
