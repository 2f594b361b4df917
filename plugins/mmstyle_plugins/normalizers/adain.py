"""Adaptive instance normalization (AdaIN).

Huang and Belongie (2017), Arbitrary Style Transfer in Real-time with Adaptive Instance Normalization.
https://arxiv.org/abs/1703.06868
"""

import attrs
from torch import Tensor, nn

from mmstyle.contracts import Normalizer, NormSite
from mmstyle.nn import masked_mean
from mmstyle.recipe import option
from mmstyle_plugins.normalizers._style_mlp import style_mlp


class AdaIN(Normalizer, nn.Module):
    """Adaptive instance normalization (Huang and Belongie, 2017): statistics over time, then style.

    Each channel loses its own mean and variance within the clip, and takes those that the style gives.
    """

    needs_style = True
    fallback = "layernorm"

    @attrs.frozen
    class Config:
        # hidden width of the MLP from the style to a scale and a shift; 0: the style's width
        hidden: int = option(0, 0, 8192)

    def __init__(self, config: Config, site: NormSite) -> None:
        super().__init__()
        if site.causal:
            raise ValueError("its statistics span the whole clip, which would leak the future at a causal site")
        self.norm = site.base_norm()  # for its γ, β and ε
        self.mlp = style_mlp(site, config.hidden)

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        x = x.to(self.norm.weight.dtype)  # under autocast, statistics stay in full precision
        centred = x - masked_mean(x, mask)[:, None]  # all zero in a clip of one step
        variance = masked_mean(centred.square(), mask)[:, None]  # [B, 1, D]
        normed = centred * (variance + self.norm.eps).rsqrt() * self.norm.weight
        if self.norm.bias is not None:  # an RMSNorm has none
            normed = normed + self.norm.bias
        scale, shift = self.mlp(style)[:, None].chunk(2, dim=-1)
        return normed * (1 + scale) + shift
