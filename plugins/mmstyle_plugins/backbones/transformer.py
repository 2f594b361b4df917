import attrs
from torch import Tensor, nn

from mmstyle.contracts import BackboneContext, Stream
from mmstyle.nn import Encoder, Projection
from mmstyle.recipe import divides, option
from mmstyle_plugins.backbones._words import WordVectors


class Transformer(nn.Module):
    """STT's text encoder: MulT's pre-norm transformer, with the recipe's normalizer in each block."""

    @attrs.frozen
    class Config:
        dim: int = option(40, 1, 8192)
        layers: int = option(4, 1, 256)
        heads: int = option(8, 1, 256, divides("dim"))
        dropout: float = option(0.1, 0, 0.99)
        word_dropout: float = option(0.0, 0, 0.99)  # on the word vectors' entries
        causal: bool = False
        embedding_dim: int = option(64, 1, 8192)  # of the learned embedding, if there is one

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
