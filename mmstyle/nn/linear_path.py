"""A linear path from the modalities besides text straight to a model's outputs."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmstyle.contracts import Batch, DataSpec, Stream, Streams, TrainingBatch
from mmstyle.nn.ridge import FOLDS, fit_ridge

MAX_VALUES = 1 << 27  # of the features that are fitted, which is 0.5 GB. Past this, the later batches are left out
_FEW_CLASSES = 100


class LinearPath(nn.Module):
    """Ridge regression on each modality's mean and standard deviation. It is fitted once, in closed form.

    With more features than clips, it fits its training clips almost exactly, and would leave the rest of a model
    nothing to learn. So in training it returns each clip's cross-validated prediction, as in stacking (Wolpert 1992).

    Args:
        data: says which modalities there are, and what the labels are.
        outputs: the width of the model's outputs.
        loss: the task's, by which the predictions are scaled to outputs such as logits. Without one, they are left
            as predictions of `targets`.
    """

    weight: Tensor
    bias: Tensor
    centre: Tensor

    def __init__(self, data: DataSpec, outputs: int, loss: Callable[[Tensor, Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self.data, self.loss = data, loss
        width = 2 * sum(data.modalities.values())
        self.register_buffer("weight", torch.zeros(width, outputs))
        self.register_buffer("bias", torch.zeros(outputs))
        self.register_buffer("centre", torch.zeros(width))
        self.held_out: Tensor | None = None  # [training clips, outputs], once it is fitted

    def forward(self, batch: Batch) -> Tensor:  # -> [B, outputs]
        if self.training and self.held_out is not None and isinstance(batch, TrainingBatch):
            return self.held_out[batch.rows]
        kind = self.bias.device.type
        with torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext():
            return self._centred(*self._features(batch.others)) @ self.weight + self.bias

    def _features(self, others: Streams) -> tuple[Tensor, Tensor]:
        """Return the [B, D] means and standard deviations, and whether the clip has any frames for each."""
        streams = [others[name] for name in self.data.modalities]
        blocks = [(block, stream.mask[:, :1]) for stream in streams for block in masked_moments(stream)]
        return torch.cat([x for x, _ in blocks], 1), torch.cat([real.expand_as(x) for x, real in blocks], 1)

    def _centred(self, x: Tensor, present: Tensor) -> Tensor:
        return (x - self.centre) * present

    def targets(self, labels: Tensor) -> Tensor:
        """Turn labels into [N, K] numbers that are centred, and that weigh alike where their units may differ."""
        kind, mean, std = self.data.label_kind, self.data.label_mean, self.data.label_std
        if kind == "class" and labels.ndim == 1:
            labels = F.one_hot(labels, len(self.data.label_names))
        y = labels.reshape(len(labels), -1).float() - torch.tensor(mean or [0.0])
        return y if kind == "class" else y / torch.tensor([value or 1.0 for value in std] or [1.0])

    @torch.no_grad()
    def fit(self, batches: Iterable[Batch]) -> None:
        """Fit to the training clips, on the CPU. Only the first call does anything.

        Args:
            batches: all the training clips, as `Model.measure` gets them.
        """
        if self.held_out is not None:
            return
        training = (batch for batch in batches if isinstance(batch, TrainingBatch))
        columns = _gathered(self._columns(batch) for batch in training)
        if not columns:
            return
        x, present, labels, rows, groups, speakers = columns
        centre = (x * present).sum(0) / present.sum(0).clamp(min=1)
        x.sub_(centre).mul_(present)
        scale = self._unit_length(x, centre)
        if speakers.min() >= 0 and len(speakers.unique()) >= FOLDS // 2:
            groups = speakers  # then the predictions are as good as they will be for a new voice
        varies = scale > 0
        x = x[:, varies].mul_(scale[varies])
        ridge = fit_ridge(x, self.targets(labels), groups)
        mix, shift = self._to_outputs(ridge.held_out, labels)
        weight = torch.zeros(self.weight.shape)
        weight[varies] = scale[varies, None] * ridge.weight @ mix
        self.weight.copy_(weight)
        self.bias.copy_(ridge.bias @ mix + shift)
        self.centre.copy_(centre)
        places, outputs = [rows], [ridge.held_out @ mix + shift]
        for batch in training:  # those that did not fit into memory are held out as they are
            places.append(batch.rows.cpu())
            outputs.append((self._centred(*self._features(batch.others)) @ self.weight + self.bias).cpu())
        self.held_out = torch.cat(outputs)[torch.cat(places).argsort()].to(self.bias.device)

    def _columns(self, batch: TrainingBatch) -> list[Tensor]:
        originals = batch.rows if batch.originals is None else batch.originals
        return [x.cpu() for x in (*self._features(batch.others), batch.label, batch.rows, originals, batch.speaker)]

    def _unit_length(self, x: Tensor, centre: Tensor) -> Tensor:
        """Return the [D] factors that standardise centred `x`, and give its rows unit length in equal blocks."""
        std = x.norm(dim=0) / len(x) ** 0.5
        varies = std > 1e-5 * (1 + centre.abs())
        blocks = varies.split([width for width in self.data.modalities.values() for _ in ("mean", "std")])
        used = sum(bool(block.any()) for block in blocks)
        lengths = torch.cat([(used * block.sum()).sqrt().expand(len(block)) for block in blocks])
        return torch.where(varies, 1 / (std * lengths), 0)

    def _to_outputs(self, predictions: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Find the [K, outputs] map and the shift under which held-out predictions have the least loss."""
        (_, targets), outputs = predictions.shape, len(self.bias)
        if self.loss is None:
            return torch.eye(targets), torch.zeros(targets)
        # Where there is no signal, held-out predictions lean against their own labels. That must not be learned.
        if (predictions * self.targets(labels)).sum() <= 0:
            predictions = torch.zeros_like(predictions)
        # Each output is its own target, scaled, with one scale for all classes. Least squares lets a class be masked
        # by its neighbours, so a few classes may also draw on each other, as in linear discriminant analysis.
        classes, own = self.data.label_kind == "class", torch.eye(targets, outputs) * (targets == outputs)
        scale, shift = torch.zeros(1 if classes else outputs), torch.zeros(outputs)
        across = torch.zeros((targets, outputs) if targets != outputs or (classes and targets <= _FEW_CLASSES) else 1)
        fitted = [x.requires_grad_() for x in (scale, shift, across) if x is not across or x.ndim == 2]
        optimizer, loss = torch.optim.LBFGS(fitted, max_iter=60, line_search_fn="strong_wolfe"), self.loss

        def objective() -> Tensor:
            optimizer.zero_grad()
            # Weak priors keep all finite where the classes can be told apart perfectly, or one never occurs.
            prior = 0.02 * (scale.square().mean() + shift.square().mean()) + across.square().sum()
            total = loss(predictions @ (own * scale + across) + shift, labels).mean() + prior / len(labels)
            total.backward()
            return total.detach()

        optimizer.step(objective)
        return (own * scale + across).detach(), shift.detach()


def _gathered(parts: Iterable[list[Tensor]]) -> list[Tensor]:
    """Join the columns of as many batches as memory allows."""
    taken, values = [], 0
    for part in parts:
        taken.append(part)
        if (values := values + part[0].numel()) >= MAX_VALUES:
            break
    return [torch.cat(column) for column in zip(*taken, strict=True)]


def masked_moments(stream: Stream) -> tuple[Tensor, Tensor]:
    """Return the [B, D] mean and standard deviation over each clip's real steps.

    Args:
        stream: [B, T, D] values and their mask.
    """
    weights = (stream.mask / stream.mask.sum(1, keepdim=True).clamp(min=1))[..., None]
    mean = (weights * stream.values).sum(1)
    variance = (weights * (stream.values - mean[:, None]).square()).sum(1)
    return mean, variance.clamp(min=1e-20).sqrt()  # the root's gradient is infinite at 0
