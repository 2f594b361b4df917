"""The kernel as a torch operator, so that autograd, checkpointing and torch.compile can all see it."""

from typing import Any

import torch
from torch import Tensor

from mmstyle.ops.reference import sadlan_torch


@torch.library.custom_op("mmstyle::sadlan", mutates_args=())
def sadlan_fused(
    x: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor, shift: Tensor, strength: float, eps: float
) -> Tensor:
    from mmstyle.ops import kernel  # only now: triton may not be installed

    return kernel.forward(x, weight, bias, scale, shift, strength, eps)


@torch.library.custom_op("mmstyle::sadlan_backward", mutates_args=())
def _backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    strength: float,
    eps: float,
) -> list[Tensor]:
    from mmstyle.ops import kernel

    return kernel.backward(dy, x, weight, bias, scale, shift, strength, eps)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.numbers = inputs[5:]


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, bias, scale, shift = ctx.saved_tensors
    if torch.is_grad_enabled():  # `create_graph`: the kernel's backward pass has no derivative, and torch's has

        def in_torch(x: Tensor, weight: Tensor, beta: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
            return sadlan_torch(x, weight, None if bias is None else beta, scale, shift, *ctx.numbers)

        _, pull_back, *_ = torch.func.vjp(in_torch, x, weight, weight if bias is None else bias, scale, shift)
        dx, d_weight, d_bias, d_scale, d_shift = pull_back(dy)
    else:
        dx, d_weight, d_bias, d_scale, d_shift = _backward(dy, x, weight, bias, scale, shift, *ctx.numbers)
    return dx, d_weight, None if bias is None else d_bias, d_scale, d_shift, None, None


sadlan_fused.register_autograd(_gradients, setup_context=_save)
sadlan_fused.register_fake(lambda x, *_: x.new_empty(x.shape))
_backward.register_fake(
    lambda dy, x, weight, bias, scale, shift, *_: [
        tensor.new_empty(tensor.shape) for tensor in (x, weight, weight if bias is None else bias, scale, shift)
    ]
)
