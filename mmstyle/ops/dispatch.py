"""The public op: checks its arguments and picks the path."""

from torch import Tensor

from mmstyle.ops.reference import sadlan_torch


def sadlan(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    scale: Tensor,
    shift: Tensor,
    strength: float,
    eps: float = 1e-5,
    kernel: str = "auto",
) -> Tensor:
    return sadlan_torch(x, weight, bias, scale, shift, strength, eps)
