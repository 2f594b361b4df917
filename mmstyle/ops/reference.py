"""SAdLaN in plain torch: equation 2 of the STT paper. Without a bias, its base is an RMSNorm."""

import torch
import torch.nn.functional as F
from torch import Tensor


def sadlan_torch(
    x: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor, shift: Tensor, strength: float, eps: float
) -> Tensor:
    # Half precision is widened first and rounded once at the end, as in the kernel.
    wide = torch.promote_types(x.dtype, torch.float32)
    if bias is None:
        normed = F.rms_norm(x.to(wide), x.shape[-1:], weight.to(wide), eps)  # [B, T, D]
    else:
        normed = F.layer_norm(x.to(wide), x.shape[-1:], weight.to(wide), bias.to(wide), eps)
    gain, offset = 1 + strength * scale.to(wide), strength * shift.to(wide)  # [B, D]
    return torch.addcmul(offset[:, None], normed, gain[:, None]).to(x.dtype)
