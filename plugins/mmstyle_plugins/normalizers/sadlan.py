"""Stepped adaptive layer normalization (SAdLaN).

Sun, Sarma, Liang and Sethares (2021), A New View of Multi-modal Language Analysis: Audio and Video Features as Text
“Styles”.
https://aclanthology.org/2021.eacl-main.167
"""

from typing import Literal

import attrs
from torch import Tensor, nn

from mmstyle.contracts import Normalizer, NormSite
from mmstyle.ops import sadlan
from mmstyle.recipe import execution_option, option
from mmstyle_plugins.normalizers._style_mlp import style_mlp


class SAdLaN(Normalizer, nn.Module):
    """Stepped adaptive layer normalization: style scales and shifts a LayerNorm, more so with depth.

    y = (LN(x)·γ + β)·(1 + s·r) + b·r      (equation 2)
    r = (i − 1)·ratio / N, at layer i of N  (equation 3)

    In a backbone with RMSNorm, RMS(x)·γ stands in place of LN(x)·γ + β.
    """

    needs_style = True
    fallback = "layernorm"

    @attrs.frozen
    class Config:
        ratio: float = option(0.3, -100, 100)  # r rises with depth from 0 towards this
        stepped: bool = True  # whether r rises with depth; false: r = 1 at every layer
        # hidden width of the MLP from the style to a scale and a shift; 0: the style's width
        hidden: int = option(0, 0, 8192)
        # the implementation; "auto" picks by device and size
        kernel: Literal["auto", "torch", "triton"] = execution_option("auto")

    def __init__(self, config: Config, site: NormSite) -> None:
        super().__init__()
        self.r = site.layer * config.ratio / site.layers if config.stepped else 1.0
        self.kernel = config.kernel
        self.needs_style = self.r != 0
        self.norm = site.base_norm()
        self.mlp = style_mlp(site, config.hidden) if self.needs_style else None

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        if self.mlp is None:
            return self.norm(x)
        s, b = self.mlp(style).chunk(2, dim=-1)  # [B, D] each
        return sadlan(x, self.norm.weight, self.norm.bias, s, b, self.r, self.norm.eps, self.kernel)
