"""STT with the roles exchanged: a pretrained encoder of the voice is adapted, and the words are its style.

Sun, Sarma, Liang and Sethares (2021), A New View of Multi-modal Language Analysis: Audio and Video Features as Text
“Styles”.
https://aclanthology.org/2021.eacl-main.167

Kumar et al. (2022), Fine-Tuning can Distort Pretrained Features and Underperform Out-of-Distribution.
https://arxiv.org/abs/2202.10054
"""

from collections.abc import Iterable

import attrs
import torch
from torch import Tensor, nn

from mmstyle.contracts import Batch, Model, ModelContext, Output, Stream, Streams
from mmstyle.nn import LinearPath, grouped_parameters, masked_mean
from mmstyle.recipe import option


class SpeechAdapter(Model, nn.Module):
    """A trainable encoder of the voice, whose norms take the words as their style.

    The head is ridge regression on the mean and standard deviation of the encoder's states, and of any other
    modality. It is fitted before the first step and then stays, so training starts from the frozen encoder's answers.
    """

    reads_modalities = True
    group_names = ("encoder", "adapter", "backbone", "norm", "head")

    @attrs.frozen
    class Config:
        style_dim: int = option(32, 1, 8192)  # the width of the style that the words are turned into
        # the share of training clips whose words are hidden, so that the model also answers without any
        text_dropout: float = option(0.2, 0, 0.99)

    @staticmethod
    def style_dim(config: Config) -> int:
        return config.style_dim

    def __init__(self, config: Config, context: ModelContext) -> None:
        super().__init__()
        if context.encoder is None:
            raise ValueError('it needs an encoder of the voice: set use.encoder, for one to "upper_blocks"')
        data = context.data
        self.text_dropout, self.empty_steps = config.text_dropout, data.empty_steps
        self.backbone = context.backbone() if data.has_text else None
        self.to_style = nn.Linear(self.backbone.dim, config.style_dim) if self.backbone else None
        self.voice, self.encoder = context.encoder(config.style_dim if data.has_text else 0)
        widths = data.modalities | {self.voice: self.encoder.dim}
        self.head = LinearPath(attrs.evolve(data, modalities=widths), context.outputs, context.loss)

    def measure(self, batches: Iterable[Batch]) -> None:
        self.head.fit(attrs.evolve(batch, others=self._encoded(batch)) for batch in batches)

    def forward(self, batch: Batch) -> Output:
        # A plain `Batch`, since the head answers a training batch from memory, and no gradient would pass.
        return Output(self.head(Batch(batch.text, self._encoded(batch), batch.label)))

    def _encoded(self, batch: Batch) -> Streams:
        frames, mask = batch.others[self.voice]
        return {**batch.others, self.voice: Stream(self.encoder(frames, self._style(batch.text), mask), mask)}

    def _style(self, text: Stream) -> Tensor | None:
        """Return the [B, style_dim] style of each clip's words, which is zero for a clip without any."""
        if self.backbone is None or self.to_style is None:
            return None
        states = self.backbone(self.backbone.embed(text), None, text.mask)
        read = text.mask.sum(1, keepdim=True) > self.empty_steps
        if self.training:
            read = read & (torch.rand(read.shape, device=read.device) >= self.text_dropout)
        return self.to_style(masked_mean(states, text.mask)) * read

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return grouped_parameters(
            self, {"encoder": [self.encoder], "backbone": [self.backbone] if self.backbone else []}
        )
