import attrs
from torch import Tensor, nn

from mmstyle.contracts import Backbone, BackboneContext, Stream
from mmstyle.nn import Dropout
from mmstyle.recipe import option
from mmstyle_plugins.backbones._words import WordVectors


class Identity(Backbone, nn.Module):
    """The word vectors themselves, for fusions that bring their own text encoder."""

    @attrs.frozen
    class Config:
        word_dropout: float = option(0.0, 0, 0.99)  # the dropout rate on the word vectors' entries
        embedding_dim: int = option(64, 1, 8192)  # the width of the learned embedding, if the data has only raw words

    def __init__(self, config: Config, context: BackboneContext) -> None:
        super().__init__()
        self.words = WordVectors(context.data, config.embedding_dim)
        self.dropout = Dropout(config.word_dropout)
        self.embed_dim = self.dim = self.words.dim

    def embed(self, text: Stream) -> Tensor:
        return self.dropout(self.words(text.values))

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        return x
