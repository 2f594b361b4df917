"""The text encoder of STT, which is MulT's transformer with style in its norms.

Sun, Sarma, Liang and Sethares (2021), A New View of Multi-modal Language Analysis: Audio and Video Features as Text
“Styles”.
https://aclanthology.org/2021.eacl-main.167

Tsai et al. (2019), Multimodal Transformer for Unaligned Multimodal Language Sequences.
https://arxiv.org/abs/1906.00295
"""

import attrs
from torch import Tensor, nn

from mmstyle.contracts import Backbone, BackboneContext, Stream
from mmstyle.nn import Encoder, Projection
from mmstyle.recipe import divides, option
from mmstyle_plugins.backbones._words import WordVectors


class Transformer(Backbone, nn.Module):
    """STT's text encoder: MulT's pre-norm transformer, with the recipe's normalizer in each block."""

    @attrs.frozen
    class Config:
        dim: int = option(40, 1, 8192)  # the width of the hidden states
        layers: int = option(4, 1, 256)  # the number of layers
        heads: int = option(8, 1, 256, divides("dim"))  # the number of attention heads
        dropout: float = option(0.1, 0, 0.99)  # the dropout rate
        word_dropout: float = option(0.0, 0, 0.99)  # the dropout rate on the word vectors' entries
        causal: bool = False  # whether to hide later steps from attention
        embedding_dim: int = option(64, 1, 8192)  # the width of the learned embedding, if the data has only raw words

    def __init__(self, config: Config, context: BackboneContext) -> None:
        super().__init__()
        self.embed_dim = self.dim = config.dim
        self.words = WordVectors(context.data, config.embedding_dim)
        self.projection = Projection(self.words.dim, config.dim, config.word_dropout)
        self.encoder = Encoder(
            config.dim,
            config.layers,
            config.heads,
            config.dropout,
            causal=config.causal,
            norm=context.norm,
            style_dim=context.style_dim,
        )

    def embed(self, text: Stream) -> Tensor:
        return self.projection(self.words(text.values))

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        return self.encoder(x, style, mask)
