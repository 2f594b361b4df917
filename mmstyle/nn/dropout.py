"""Dropout that spends fewer random numbers on a CPU, where drawing them is a third of a step."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """Cuts each 64-bit draw into four 16-bit ones, so `p` is honoured to within 2⁻¹⁶."""

    def forward(self, x: Tensor) -> Tensor:
        dropped = round(self.p * _LEVELS)
        if not (self.training and x.is_cpu and 0 < dropped < _LEVELS) or torch.compiler.is_compiling():
            return F.dropout(x, self.p, self.training)
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        levels = draws.view(torch.int16)[: x.numel()].view(x.shape)
        # 0 below the threshold and 1 from it on. Float arithmetic is vectorised; casting a bool is not.
        keep = levels.float().sub_(dropped - _LEVELS // 2 - 1).clamp_(0, 1)
        return x * keep.mul_(_LEVELS / (_LEVELS - dropped)).to(x.dtype)
