"""The bottleneck adapter.

Houlsby et al. (2019), Parameter-Efficient Transfer Learning for NLP. https://arxiv.org/abs/1902.00751
"""

import torch.nn.functional as F
from torch import Tensor, nn


class Adapter(nn.Module):
    """A bottleneck with a skip connection. It starts as the identity."""

    parameter_group = "adapter"

    def __init__(self, dim: int, bottleneck: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(dim, bottleneck), nn.Linear(bottleneck, dim)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.up(F.gelu(self.down(x)))
