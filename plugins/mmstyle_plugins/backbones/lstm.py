import attrs
from torch import Tensor, nn

from mmstyle.contracts import Backbone, BackboneContext, Stream
from mmstyle.nn import Dropout, Recurrent
from mmstyle.recipe import option
from mmstyle_plugins.backbones._words import WordVectors


class LSTM(Backbone, nn.Module):
    """Stacked forward LSTMs over the word vectors. It has no norms, so it takes no style."""

    @attrs.frozen
    class Config:
        dim: int = option(64, 1, 8192)  # the width of the hidden states
        layers: int = option(1, 1, 64)  # the number of layers
        dropout: float = option(0.1, 0, 0.99)  # the dropout rate between layers
        word_dropout: float = option(0.0, 0, 0.99)  # the dropout rate on the word vectors' entries
        embedding_dim: int = option(64, 1, 8192)  # the width of the learned embedding, if the data has only raw words

    def __init__(self, config: Config, context: BackboneContext) -> None:
        super().__init__()
        self.words = WordVectors(context.data, config.embedding_dim)
        self.dropout = Dropout(config.word_dropout)
        self.embed_dim, self.dim = self.words.dim, config.dim
        upper = [Recurrent(config.dim, config.dim, config.dropout) for _ in range(config.layers - 1)]
        self.layers = nn.Sequential(Recurrent(self.embed_dim, config.dim), *upper)

    def embed(self, text: Stream) -> Tensor:
        return self.dropout(self.words(text.values))

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        return self.layers(x)
