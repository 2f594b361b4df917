"""The transformer encoder of MulT and STT, with padding masked and its norms left open."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mmstyle.contracts import NormFactory, NormSite
from mmstyle.nn.dropout import Dropout


class Projection(nn.Module):
    """Maps features to the model's width: a bias-free map scaled by √d, plus sinusoidal positions.

    Args:
        in_dim, dim: the widths of the features and of the model.
        dropout: the dropout rate on the features.
    """

    rates: Tensor

    def __init__(self, in_dim: int, dim: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dim = dim
        self.dropout = Dropout(dropout)
        self.linear = nn.Linear(in_dim, dim, bias=False)
        self.linear.weight.data *= 0.1  # see `_linear`
        self.register_buffer("rates", torch.logspace(0, -4, (dim + 1) // 2), persistent=False)  # mps has no logspace

    def forward(self, x: Tensor) -> Tensor:  # [B, T, in_dim] -> [B, T, dim]
        angles = torch.arange(1, x.shape[1] + 1, device=x.device)[:, None] * self.rates
        positions = torch.cat([angles.sin(), angles.cos()], dim=-1)[:, : self.dim]
        return math.sqrt(self.dim) * self.linear(self.dropout(x)) + positions


def attention_bias(mask: Tensor, causal: bool = False) -> Tensor:
    """Build the [B, 1, T or 1, T] term that hides padding when it is added to attention scores.

    Args:
        mask: [B, T], true at the real steps of the keys.
        causal: whether to hide each step's future too.
    """
    visible = rearrange(mask, "b t -> b 1 1 t")
    if causal:
        steps = torch.arange(mask.shape[1], device=mask.device)
        visible = visible & (steps[:, None] >= steps)
    # Finite, in fp16 too, so that a clip with no real step gives no NaN.
    return torch.where(visible, 0.0, -3e4)


class Attention(nn.Module):
    """Multi-head attention of `x` over itself, or over `source`, with a `bias` from `attention_bias`.

    Args:
        dim: the width of its input and output.
        heads: the number of heads, which must divide `dim`.
    """

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = _linear(dim, 3 * dim)
        self.out = _linear(dim, dim)

    def forward(self, x: Tensor, bias: Tensor, source: Tensor | None = None) -> Tensor:
        if source is not None:
            return self.attend(x, *self.keys_values(source), bias)
        q, k, v = map(self._by_head, self.qkv(x).chunk(3, dim=-1))
        return self._mix(q, k, v, bias)

    def keys_values(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """Project a source to keys and values, [B, heads, S, dim / heads] each. A decoder keeps them between steps."""
        dim = source.shape[-1]
        keys, values = F.linear(source, self.qkv.weight[dim:], self.qkv.bias[dim:]).chunk(2, dim=-1)
        return self._by_head(keys), self._by_head(values)

    def attend(self, x: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        dim = x.shape[-1]
        return self._mix(self._by_head(F.linear(x, self.qkv.weight[:dim], self.qkv.bias[:dim])), keys, values, bias)

    def _by_head(self, x: Tensor) -> Tensor:
        return rearrange(x, "b t (h d) -> b h t d", h=self.heads)

    def _mix(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=bias.to(q.dtype))
        return self.out(rearrange(mixed, "b h t d -> b t (h d)"))


def feed_forward(dim: int, dropout: float) -> nn.Module:
    """Build a block's position-wise network, with a ReLU layer four times as wide.

    Args:
        dim: the width of its input and output.
        dropout: the dropout rate after the ReLU.
    """
    return nn.Sequential(_linear(dim, 4 * dim), nn.ReLU(), Dropout(dropout), _linear(4 * dim, dim))


def _linear(in_dim: int, out_dim: int) -> nn.Linear:
    linear = nn.Linear(in_dim, out_dim)
    # Small, because a thousand clips do not train large random weights away, and they stay as noise.
    nn.init.xavier_uniform_(linear.weight, gain=0.3)
    nn.init.zeros_(linear.bias)
    return linear


class PlainNorm(nn.Module):
    def __init__(self, site: NormSite) -> None:
        super().__init__()
        # A base norm is frozen with the backbone, which a fusion's own encoder must not be.
        self.norm = site.base_norm() if site.loaded or site.rms else nn.LayerNorm(site.dim, site.eps)

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        return self.norm(x)


class _Block(nn.Module):
    def __init__(self, site: NormSite, norm: NormFactory, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm, self.attention = norm(site), Attention(site.dim, heads)
        self.feed_forward_norm, self.feed_forward = norm(site), feed_forward(site.dim, dropout)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor, bias: Tensor) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x, style, mask), bias))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x, style, mask)))


class Encoder(nn.Module):
    """Pre-norm transformer blocks, then a plain final norm.

    Args:
        dim, layers, heads: the width, the number of blocks, and the attention heads in each.
        dropout: the dropout rate on the input and on each sublayer's output.
        causal: whether to hide later steps from attention.
        norm: builds the norm for each site. Style enters through these.
        style_dim: the width of the style that they get; 0 if there is none.
    """

    def __init__(
        self,
        dim: int,
        layers: int,
        heads: int,
        dropout: float,
        *,
        causal: bool = False,
        norm: NormFactory = PlainNorm,
        style_dim: int = 0,
    ) -> None:
        super().__init__()
        self.causal = causal
        self.dropout = Dropout(dropout)
        sites = [NormSite(dim, style_dim, layer, layers, causal=causal) for layer in range(layers)]
        self.blocks = nn.ModuleList(_Block(site, norm, heads, dropout) for site in sites)
        self.norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:  # [B, T, dim]
        bias = attention_bias(mask, self.causal)
        x = self.dropout(x)
        for block in self.blocks:
            x = block(x, style, mask, bias)
        return self.norm(x)
