"""The style encoder of the Style-Transfer Transformer (STT).

Sun, Sarma, Liang and Sethares (2021), A New View of Multi-modal Language Analysis: Audio and Video Features as Text
“Styles”.
https://aclanthology.org/2021.eacl-main.167
"""

from typing import Literal

import attrs
from torch import Tensor, nn

from mmstyle.contracts import Fusion, FusionContext, Stream, Streams, Tap
from mmstyle.nn import Encoder, Projection, join, last_step
from mmstyle.recipe import divides, option


class StyleEncoder(Fusion):
    """STT's style encoder: a transformer over the joined modalities, whose pooled states are the style."""

    fallback = "none"

    @attrs.frozen
    class Config:
        dim: int = option(40, 1, 8192)  # the width of the hidden states
        layers: int = option(4, 0, 256)  # the number of layers; 0: a linear map of each frame, and a norm
        heads: int = option(8, 1, 256, divides("dim"))  # the number of attention heads
        dropout: float = option(0.1, 0, 0.99)  # the dropout rate
        input_dropout: float = option(0.0, 0, 0.99)  # the dropout rate on the features' entries
        causal: bool = False  # whether to hide later steps from attention
        max_steps: int = option(128, 1, 100_000)  # longer clips are averaged down to this many steps
        # how the states become one style: the last, as in the paper, or a mean with learned weights
        pool: Literal["last", "attention"] = "last"

    @staticmethod
    def style_dim(config: Config) -> int:
        return config.dim

    def __init__(self, config: Config, context: FusionContext) -> None:
        super().__init__(config, context)
        self.max_steps = config.max_steps
        self.projection = Projection(sum(context.data.modalities.values()), config.dim, config.input_dropout)
        self.encoder = Encoder(config.dim, config.layers, config.heads, config.dropout, causal=config.causal)
        # The norms start by ignoring the style, to spare the text. With no text, a small corpus would end at chance.
        self.to_token = None if context.data.has_text else nn.Linear(config.dim, context.embed_dim)
        self.pool = _Attention(config.dim) if config.pool == "attention" else last_step

    def before(self, text: Stream, others: Streams) -> Tap:
        f_av, mask = join(others.values(), self.max_steps)  # [B, S, d_a + d_v]
        style = self.pool(self.encoder(self.projection(f_av), None, mask), mask)
        return Tap(text.values + self.to_token(style)[:, None] if self.to_token else text.values, style)


class _Attention(nn.Module):
    """Averages the states over time, with a learned weight for each."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.score = nn.Linear(dim, 1, bias=False)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # [B, S, dim] -> [B, dim]
        real = mask[..., None]
        return (self.score(x).masked_fill(~real, -3e4).softmax(1) * x * real).sum(1)
