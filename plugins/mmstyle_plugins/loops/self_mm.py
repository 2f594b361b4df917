"""Self-MM's training: each modality learns from labels that the model makes for it.

Yu, Xu, Yuan and Wu (2021), Learning Modality-Specific Representations with Self-Supervised Multi-Task Learning for
Multimodal Sentiment Analysis.
https://arxiv.org/abs/2102.04830
https://github.com/thuiar/Self-MM
"""

from typing import Any, Literal

import attrs
import torch
from torch import Tensor

from mmstyle.contracts import Loop, LoopContext, Losses, Step, trait

_EPSILON = 1e-8


class SelfMM(Loop):
    """Trains the model `self_mm` on the task, and each of its unimodal heads on pseudo-labels (Yu et al., 2021).

    A modality's pseudo-label y_s starts as the clip's label y_m. From the second epoch on, it moves by how much nearer
    to the positive clips that modality lies than the fused vector does. Its loss weighs tanh|y_s − y_m|, so the
    unimodal heads first learn in the third epoch.
    """

    @attrs.frozen
    class Config:
        distance: Literal["euclidean", "squared"] = "euclidean"  # from a clip to a class centre

    def __init__(self, config: Config, context: LoopContext) -> None:
        self.model, self.task, self.gather = context.model, context.task, context.gather
        if not trait(self.model, "subtasks"):
            raise ValueError('it trains the model "self_mm"')
        if context.train.cuda_graph:
            raise ValueError("it cannot be captured in a CUDA graph; unset train.cuda_graph")
        self.squared, self.epoch = config.distance == "squared", 1
        clips, subtasks, sizes = context.clips, len(self.model.subtasks), self.model.config
        # A row for each training clip, on the host and the same on every rank. The class centres follow from these.
        self.labels = torch.zeros(clips)  # y_m
        self.offsets = torch.zeros(clips, subtasks)  # y_s − y_m
        self.fused = torch.zeros(clips, sizes.fused_dim)  # F*_m, as it was when the clip was last seen
        self.unimodal = torch.zeros(clips, subtasks, sizes.unimodal_dim)  # F*_s, likewise
        self.seen: list[tuple[Tensor, ...]] = []  # what each micro-batch of the step under way gave
        self.update = context.update(context.optimizer(self.model.parameters()), self.losses)

    def losses(self, batch: Any) -> Losses:
        output, rows = self.model(batch), batch.rows.cpu()
        offsets, extras = self.offsets[rows].to(batch.label.device), output.extras
        features = (batch.label, extras["fused"], extras["unimodal"])
        self.seen.append((rows, *(x.detach().float().cpu() for x in features)))
        losses = {"task": self.task.loss(output.values.float(), batch.label)}
        for s, name in enumerate(self.model.subtasks):
            error = self.task.loss(extras["predictions"][:, s].float(), batch.label + offsets[:, s])
            losses[f"unimodal_{name}"] = offsets[:, s].abs().tanh() * error
        return losses

    def step(self, step: Step) -> dict[str, Tensor]:
        self.seen = []
        logged = self.update(step)
        # The tables change once for the whole batch, so micro-batches and ranks give the same labels.
        real = torch.cat([shares for _, shares in step]).cpu() > 0  # a filler weighs nothing
        mine = [torch.cat(pieces)[real] for pieces in zip(*self.seen, strict=True)]
        rows, labels, fused, unimodal = map(torch.cat, zip(*self.gather(mine), strict=True))
        if self.epoch > 1:
            self._move_labels(rows, fused, unimodal)
        self.labels[rows], self.fused[rows], self.unimodal[rows] = labels, fused, unimodal
        return logged

    def _move_labels(self, rows: Tensor, fused: Tensor, unimodal: Tensor) -> None:
        """Generate these clips' unimodal labels, and average them with those of earlier epochs."""
        y_m, limit, n = self.labels[rows], self.labels.abs().max(), self.epoch
        alpha_m = relative_distance(fused, self.fused, self.labels, self.squared)
        for s in range(unimodal.shape[1]):
            pseudo_labels = self.labels + self.offsets[:, s]
            alpha_s = relative_distance(unimodal[:, s], self.unimodal[:, s], pseudo_labels, self.squared)
            # Half from y_s / y_m = α_s / α_m, and half from y_s − y_m = α_s − α_m. The ratio has no bound of its own.
            y_s = (y_m * alpha_s / (alpha_m + _EPSILON) + y_m + alpha_s - alpha_m) / 2
            offsets = y_s.clamp(-limit, limit) - y_m
            self.offsets[rows, s] = (n - 1) / (n + 1) * self.offsets[rows, s] + 2 / (n + 1) * offsets

    def end_epoch(self, losses: dict[str, float]) -> None:
        self.epoch += 1

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "tables": [self.labels, self.offsets, self.fused, self.unimodal]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch = state["epoch"]
        self.labels, self.offsets, self.fused, self.unimodal = state["tables"]


def relative_distance(x: Tensor, features: Tensor, labels: Tensor, squared: bool) -> Tensor:
    """Compute α = (D⁻ − D⁺) / D⁺ for each row of x [B, D]: it is above 0 on the positive centre's side.

    Args:
        x: the vectors to place.
        features, labels: [N, D] and [N], of all training clips. A centre is the mean of those of one sign.
        squared: whether D is the squared distance. The authors' code does not square it.
    """
    signs = torch.stack([labels > 0, labels < 0]).to(x.dtype)  # [2, N]
    centres = signs @ features / signs.sum(1, keepdim=True).clamp(min=1)  # [2, D]
    positive, negative = (x - centres[:, None]).norm(dim=-1) ** (2 if squared else 1)
    return (negative - positive) / (positive + _EPSILON)
