"""Layer normalization.

Ba, Kiros and Hinton (2016), Layer Normalization.
https://arxiv.org/abs/1607.06450
"""

import attrs
from torch import Tensor, nn

from mmstyle.contracts import Normalizer, NormSite


class LayerNorm(Normalizer, nn.Module):
    """The backbone's own norm: LayerNorm (Ba et al., 2016), or RMSNorm where it has that. It ignores style."""

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config: Config, site: NormSite) -> None:
        super().__init__()
        self.norm = site.base_norm()

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        return self.norm(x)
