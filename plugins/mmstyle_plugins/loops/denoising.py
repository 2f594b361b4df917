import attrs
from torch import Tensor

from mmstyle.contracts import Loop, LoopContext, Step, trait


class Denoising(Loop):
    """One AdamW step on the model's own `losses(batch)`, by which it restores sentences that it has damaged."""

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config: Config, context: LoopContext) -> None:
        if not (losses := trait(context.model, "losses")):
            raise ValueError('it trains a model that has losses of its own, such as "bart"')
        self.update = context.update(context.optimizer(context.model.parameters()), losses)

    def step(self, step: Step) -> dict[str, Tensor]:
        return self.update(step)
