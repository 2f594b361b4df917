import attrs
from torch import Tensor

from mmstyle.contracts import Loop, LoopContext, Losses, Step, TrainingBatch, trait
from mmstyle.recipe import option


class Denoising(Loop):
    """One AdamW step on the model's own `losses(batch)`, by which it restores sentences that it has damaged."""

    @attrs.frozen
    class Config:
        # After this share of the steps, the model also learns from its own rewrites, unless the data has some. 1: never
        own_pairs_after: float = option(1.0, 0, 1)

    def __init__(self, config: Config, context: LoopContext) -> None:
        if not trait(context.model, "losses"):
            raise ValueError('it trains a model that has losses of its own, such as "bart"')
        if config.own_pairs_after < 1 and not trait(context.model, "own_pair_losses"):
            raise ValueError("this model makes no pairs of its own: set own_pairs_after = 1")
        if config.own_pairs_after < 1 and context.train.cuda_graph:
            raise ValueError("a CUDA graph cannot search for pairs: set own_pairs_after = 1")
        self.model, self.progress, self.start = context.model, context.progress, config.own_pairs_after
        self.update = context.update(context.optimizer(context.model.parameters()), self.losses)

    def losses(self, batch: TrainingBatch) -> Losses:
        losses = dict(self.model.losses(batch))
        if self.start < 1 and batch.target is None and self.progress >= self.start:
            losses |= self.model.own_pair_losses(batch)
        return losses

    def step(self, step: Step) -> dict[str, Tensor]:
        return self.update(step)
