"""The network of Self-MM. `loops/self_mm.py` makes the labels for its unimodal heads.

Yu, Xu, Yuan and Wu (2021), Learning Modality-Specific Representations with Self-Supervised Multi-Task Learning for
Multimodal Sentiment Analysis.
https://arxiv.org/abs/2102.04830
https://github.com/thuiar/Self-MM
"""

from collections.abc import Iterable
from typing import Literal

import attrs
import torch
from torch import Tensor, nn

from mmstyle.contracts import Batch, Model, ModelContext, Output
from mmstyle.nn import Dropout, LinearPath, Recurrent, grouped_parameters, join, last_step, masked_mean
from mmstyle.recipe import new_option, option


class SelfMM(Model, nn.Module):
    """Self-MM (Yu et al., 2021): late fusion, with a head for each modality that the loop `self_mm` trains.

    Only the multimodal head predicts. The others shape the encoders in training.
    """

    reads_modalities = True
    group_names = ("backbone", "fusion", "head")

    @attrs.frozen
    class Config:
        pool: Literal["mean", "first", "last"] = "mean"  # how the backbone's states become one vector
        lstm_dim: int = option(32, 1, 8192)  # the width of each modality's LSTM
        modality_dim: int = option(16, 1, 8192)  # the width that an LSTM's final state is mapped to
        fused_dim: int = option(128, 1, 8192)  # the width of the multimodal head
        unimodal_dim: int = option(32, 1, 8192)  # the width of each unimodal head
        dropout: float = option(0.1, 0, 0.99)  # the dropout rate on each head's input
        max_steps: int = option(512, 1, 100_000)  # longer clips are averaged down to this many steps
        # whether ridge regression on the other modalities answers for the clips that are "wordless"
        linear_path: Literal["wordless", "never"] = new_option("wordless", formerly="never")

    def __init__(self, config: Config, context: ModelContext) -> None:
        super().__init__()
        data = context.data
        low, high = data.label_span or (-1, 1)
        if data.label_kind != "number" or not low < 0 < high:
            raise ValueError("it sets positive clips against negative ones, so it needs one signed number a clip")
        self.config, self.subtasks = config, ("text", *data.modalities)
        self.backbone = context.backbone()
        self.lstms = nn.ModuleList(Recurrent(width, config.lstm_dim) for width in data.modalities.values())
        self.maps = nn.ModuleList(nn.Linear(config.lstm_dim, config.modality_dim) for _ in self.lstms)
        widths = [self.backbone.dim] + [config.modality_dim] * len(self.lstms)
        self.multimodal = _Head(sum(widths), config.fused_dim, config.dropout)
        self.unimodal = nn.ModuleList(_Head(width, config.unimodal_dim, config.dropout) for width in widths)
        wanted = config.linear_path == "wordless" and data.has_text and data.modalities
        self.linear = LinearPath(data, context.outputs, context.loss) if wanted else None

    def measure(self, batches: Iterable[Batch]) -> None:
        if self.linear:
            self.linear.fit(batches)

    def forward(self, batch: Batch) -> Output:
        vectors = [self._text(batch)]
        for lstm, linear, stream in zip(self.lstms, self.maps, batch.others.values(), strict=True):
            x, mask = join([stream], self.config.max_steps)
            vectors.append(linear(last_step(lstm(x), mask)))
        fused, prediction = self.multimodal(torch.cat(vectors, dim=-1))
        if not self.training:
            if self.linear:
                has_words = batch.text.mask.sum(1, keepdim=True) > self.linear.data.empty_steps
                prediction = torch.where(has_words, prediction, self.linear(batch))
            return Output(prediction)
        features, predictions = zip(*(head(x) for head, x in zip(self.unimodal, vectors, strict=True)), strict=True)
        extras = {
            "fused": fused,  # [B, fused_dim]
            "unimodal": torch.stack(features, dim=1),  # [B, subtasks, unimodal_dim]
            "predictions": torch.stack(predictions, dim=1),  # [B, subtasks, 1]
        }
        return Output(prediction, extras=extras)

    def _text(self, batch: Batch) -> Tensor:
        mask = batch.text.mask
        states = self.backbone(self.backbone.embed(batch.text), None, mask)
        if self.config.pool == "first" and not self.backbone.decoder:  # a decoder's first step has seen no other
            return states[:, 0] * mask[:, :1]
        return (masked_mean if self.config.pool == "mean" else last_step)(states, mask)

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return grouped_parameters(self, {"fusion": [self.lstms, self.maps], "backbone": [self.backbone]})


class _Head(nn.Module):
    """Gives the paper's F*, in whose space the class centres lie, and the prediction that is made from it."""

    def __init__(self, width: int, dim: int, dropout: float) -> None:
        super().__init__()
        self.represent = nn.Sequential(Dropout(dropout), nn.Linear(width, dim), nn.ReLU())
        self.predict = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, 1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.represent(x)
        return features, self.predict(features)
