"""Pretrained encoders of BERT's family, with adapters and with style in their norms.

Devlin et al. (2019), BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding.
https://arxiv.org/abs/1810.04805

Houlsby et al. (2019), Parameter-Efficient Transfer Learning for NLP.
https://arxiv.org/abs/1902.00751
"""

from collections.abc import Callable
from typing import Literal

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmstyle.contracts import Backbone, BackboneContext, BaseNorm, NormSite, PretrainedBase, Stream, Tokenizer
from mmstyle.hub import folder_or_name
from mmstyle.nn import Dropout, attention_bias
from mmstyle.recipe import execution_option, option
from mmstyle_plugins.backbones._checkpoint import Checkpoint
from mmstyle_plugins.backbones._families import load_checkpoint
from mmstyle_plugins.backbones._pieces import Pieces


class Pretrained(Backbone, nn.Module):
    """A pretrained encoder, with the recipe's normalizer at its norms, and optional adapters.

    It may be a BERT, RoBERTa, XLM-R, CamemBERT, DistilBERT, ELECTRA, DeBERTa-v2 or v3, or ModernBERT.
    transformers loads the weights, and they run in the block below, which takes style as an argument.
    """

    group_names = ("adapter",)

    @attrs.frozen
    class Config:
        # a hub name, or a folder
        name: str = attrs.field(default="google-bert/bert-base-uncased", converter=folder_or_name)
        adapter_dim: int = option(0, 0, 8192)  # the width of each adapter's bottleneck; 0: no adapters
        output: Literal["last", "mean"] = "last"  # the last layer's states, or the mean over all layers'
        dropout: float = option(0.1, 0, 0.99)  # the dropout rate
        max_pieces: int = option(512, 3, 10_000)  # the most word pieces in a clip; the model's own limit holds too
        lowercase: bool = False  # put words in lower case first, for a cased model on upper-case transcripts
        checkpointing: bool = execution_option(False)  # recompute blocks in the backward pass, to save memory

    @staticmethod
    def tokenizer(config: Config) -> Tokenizer:
        return Pieces(config.name, config.max_pieces, config.lowercase)

    def __init__(self, config: Config, context: BackboneContext) -> None:
        super().__init__()
        loaded = load_checkpoint(config.name)
        self.config = config
        self.embed_dim = self.dim = len(loaded.layers[0].feed_forward_norm[0])
        self.words = nn.Parameter(loaded.words)
        self.positions = None if loaded.positions is None else nn.Parameter(loaded.positions)
        self.segment = None if loaded.segment is None else nn.Parameter(loaded.segment)
        self.before_norm, self.after_norm = loaded.before_norm or nn.Identity(), loaded.after_norm or nn.Identity()
        self.embedding_norm, self.final_norm = loaded.embedding_norm, loaded.final_norm or nn.Identity()
        self.distances, self.convolution = loaded.distances, loaded.convolution
        parameters = list(self.parameters())
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(_Block(loaded, layer, config, context) for layer in range(len(loaded.layers)))

        inherited: list[nn.Module] = [module for module in self.modules() if isinstance(module, BaseNorm)]
        inherited += [module for layer in loaded.layers for module in (layer.attention, layer.feed_forward)]
        parameters += [parameter for module in inherited for parameter in module.parameters()]
        self.base = PretrainedBase(config.name, loaded.fingerprint, parameters)

    def embed(self, text: Stream) -> Tensor:
        x = F.embedding(text.values, self.words)
        if self.segment is not None:
            x = x + self.segment
        if self.positions is not None:
            # Padding may reach past the last position; real pieces never do.
            steps = torch.arange(x.shape[1], device=x.device).clamp(max=len(self.positions) - 1)
            x = x + F.embedding(steps, self.positions)
        return self.after_norm(self.dropout(self.embedding_norm(self.before_norm(x))))

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        # Autograd records nothing until a trainable weight is met, so frozen lower layers cost no backward pass.
        embedded, total = x, torch.zeros_like(x)
        shared = [attention_bias(mask), *([self.distances(x.shape[1])] if self.distances else [])]
        for layer, block in enumerate(self.blocks):
            if self.config.checkpointing and torch.is_grad_enabled():
                x = checkpoint(block, x, style, mask, *shared, use_reentrant=False)
            else:
                x = block(x, style, mask, *shared)
            if self.convolution and layer == 0:
                x = self.convolution(embedded, x, mask)
            if self.config.output == "mean":
                total = total + self.final_norm(x)  # pre-norm states grow with depth, and the last would swamp the rest
        return total / len(self.blocks) if self.config.output == "mean" else self.final_norm(x)


class _Block(nn.Module):
    """Two sublayers, each with an adapter, a skip connection and a norm (Figure 5 of the STT paper).

    The norm comes last, as in BERT; or first, as in ModernBERT.
    """

    def __init__(self, loaded: Checkpoint, layer: int, config: Pretrained.Config, context: BackboneContext) -> None:
        super().__init__()
        parts, self.pre_norm = loaded.layers[layer], loaded.final_norm is not None
        self.attention, self.feed_forward = parts.attention, parts.feed_forward
        dim = len(parts.feed_forward_norm[0])
        site = NormSite(dim, context.style_dim, layer, len(loaded.layers), loaded.eps)
        self.attention_norm: Callable[..., Tensor] = (
            context.norm(attrs.evolve(site, loaded=parts.attention_norm)) if parts.attention_norm else _no_norm
        )
        self.feed_forward_norm = context.norm(attrs.evolve(site, loaded=parts.feed_forward_norm))
        self.attention_adapter, self.feed_forward_adapter = (
            _Adapter(dim, config.adapter_dim) if config.adapter_dim else nn.Identity() for _ in range(2)
        )
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor, *shared: Tensor) -> Tensor:
        """`shared` is what every layer's attention gets: the bias that hides padding, and DeBERTa's distances."""

        def attend(h: Tensor) -> Tensor:
            return self.attention_adapter(self.dropout(self.attention(h, *shared)))

        def feed(h: Tensor) -> Tensor:
            return self.feed_forward_adapter(self.dropout(self.feed_forward(h)))

        for sublayer, norm in ((attend, self.attention_norm), (feed, self.feed_forward_norm)):
            x = x + sublayer(norm(x, style, mask)) if self.pre_norm else norm(x + sublayer(x), style, mask)
        return x


def _no_norm(x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
    return x


class _Adapter(nn.Module):
    """Houlsby et al. (2019): a bottleneck with a skip connection. It starts as the identity."""

    parameter_group = "adapter"

    def __init__(self, dim: int, bottleneck: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(dim, bottleneck), nn.Linear(bottleneck, dim)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.up(F.gelu(self.down(x)))
