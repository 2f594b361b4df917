"""The linear baseline: logistic or ridge regression on word counts and each modality's statistics."""

from collections.abc import Iterable
from typing import NamedTuple

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmstyle.contracts import Batch, Model, ModelContext, Output
from mmstyle.nn import masked_moments


class Summary(NamedTuple):
    """What the model reads of N clips. The word counts are a sparse [N, vocabulary] matrix."""

    dense: Tensor  # [N, D]
    clips: Tensor  # [W]: the clip of each word
    words: Tensor  # [W] ids
    counts: Tensor  # [W]: what each occurrence adds
    labels: Tensor


class Linear(Model, nn.Module):
    """Logistic or ridge regression on word counts and on each modality's mean and standard deviation.

    Text that comes as vectors is read by their mean. Each block of features is scaled to about unit length, so that
    one penalty suits them all, however wide they are.
    """

    recipe = baseline_recipe = "linear"
    reads_modalities = reads_moments = True
    group_names = ("head",)
    mean: Tensor
    scale: Tensor

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config: Config, context: ModelContext) -> None:
        super().__init__()
        data, outputs = context.data, context.outputs
        self.modalities = list(data.modalities)
        self.widths = [data.text_dim, *(2 * width for width in data.modalities.values())]
        self.words = nn.Parameter(torch.zeros(data.vocabulary, outputs)) if data.vocabulary else None
        self.weight = nn.Parameter(torch.zeros(sum(self.widths), outputs)) if sum(self.widths) else None
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("mean", torch.zeros(sum(self.widths)))
        self.register_buffer("scale", torch.ones(sum(self.widths)))
        self.training_set: Summary | None = None  # for a loop that fits all clips at once

    def forward(self, batch: Batch) -> Output:
        values, (text, mask) = self._of_dense(self._dense(batch)), batch.text
        if self.words is not None:
            counted = (F.embedding(text, self.words) * mask[..., None]).sum(1)
            values = values + counted * mask.sum(1, keepdim=True).clamp(min=1).to(counted.dtype).rsqrt()
        return Output(values)

    def standardised(self, clips: Summary) -> Tensor:
        """Return the dense features as [D, N]. In that order, a product with few outputs is many times faster."""
        return (clips.dense - self.mean).mul_(self.scale).T.contiguous()

    def outputs(self, clips: Summary, standardised: Tensor) -> Tensor:
        """Compute what `forward` does, for clips that were summed up: [N, outputs]."""
        values = self.bias.expand(len(clips.labels), -1)
        if self.weight is not None:
            values = values + (self.weight.T @ standardised).T
        if self.words is not None:
            values = values.index_add(0, clips.clips, self.words.index_select(0, clips.words) * clips.counts[:, None])
        return values

    def _of_dense(self, dense: Tensor) -> Tensor:
        values = self.bias.expand(dense.shape[0], -1)
        return values if self.weight is None else values + (dense - self.mean) @ (self.scale[:, None] * self.weight)

    def _dense(self, batch: Batch) -> Tensor:
        """Return the mean of any word vectors, and each modality's mean and standard deviation: [B, D]."""
        text = masked_moments(batch.text)[0] if self.words is None else batch.text.mask[:, :0].to(self.bias.dtype)
        return torch.cat(
            [text, *(block for name in self.modalities for block in masked_moments(batch.others[name]))], 1
        )

    def measure(self, batches: Iterable[Batch]) -> None:
        """Sum up the training clips, once, and standardise the dense features by them."""
        if self.training_set is not None:
            return
        parts, clips = [], 0
        for part in map(self._summary, batches):
            parts.append(part._replace(clips=part.clips + clips))
            clips += len(part.dense)
        self.training_set = Summary(*map(torch.cat, zip(*parts, strict=True)))
        if self.weight is not None:
            std, mean = torch.std_mean(self.training_set.dense, 0, correction=0)
            varies = std > 1e-5 * (1 + mean.abs())
            lengths = torch.cat([block.sum().sqrt().expand(len(block)) for block in varies.split(self.widths)])
            self.mean.copy_(mean)
            self.scale.copy_(torch.where(varies, 1 / (std * lengths), 0))

    def take_training_set(self, parts: Iterable[Tensor]) -> None:
        """Take back what `measure` summed up, from a checkpoint."""
        self.training_set = Summary(*(part.to(self.bias.device) for part in parts))

    def _summary(self, batch: Batch) -> Summary:
        (text, mask), dense = batch.text, self._dense(batch)
        if self.words is None:
            none = mask.new_zeros(0, dtype=torch.long)
            return Summary(dense, none, none, text[:0, 0, 0], batch.label)
        clips = mask.nonzero()[:, 0]
        return Summary(dense, clips, text[mask], mask.sum(1)[clips].to(dense.dtype).rsqrt(), batch.label)

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return {"head": list(self.parameters())}
