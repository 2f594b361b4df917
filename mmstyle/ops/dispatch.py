"""The public op: it checks its arguments and picks the path."""

import functools
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from loguru import logger
from torch import Tensor

from mmstyle.errors import UserError
from mmstyle.ops.choice import faster_path
from mmstyle.ops.fused import sadlan_fused
from mmstyle.ops.reference import sadlan_torch

MAX_WIDTH = 16_384  # a row must fit in one program's registers

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_HAS_TRITON = importlib.util.find_spec("triton") is not None
_unfused = ContextVar("unfused", default=False)


def sadlan(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    strength: float,
    eps: float = 1e-5,
    kernel: str = "auto",
) -> Tensor:
    """Compute (LayerNorm(x)·weight + bias)·(1 + strength·scale) + strength·shift, in the dtype of `x`.

    Args:
        x: [B, T, D].
        weight, bias: the norm's γ and β, [D] each. With a `bias` of None, the norm is an RMSNorm.
        scale, shift: from the style, [B, D] each.
        strength: r, by which the style is weighted at this layer.
        eps: added to the variance.
        kernel: "torch", "triton", or "auto", which on a GPU takes the one that it measures as faster at this size.
    """
    tensors = (x, weight, weight if bias is None else bias, scale, shift)
    _check(tensors, kernel)
    if not torch.compiler.is_compiling() and _unfused.get():
        return sadlan_torch(x, weight, bias, scale, shift, float(strength), float(eps))
    fuse = kernel == "triton"
    if fuse and (obstacle := obstacle_to_kernel(tensors)):
        raise UserError(f'sadlan: kernel "triton" cannot run: {obstacle}. Use "auto" or "torch"')
    if not torch.compiler.is_compiling():  # there "auto" is torch, which the compiler fuses by itself
        if kernel == "auto" and _worth_timing(x) and not obstacle_to_kernel(tensors):
            fuse = faster_path(x, rms=bias is None) == "triton"
        _log_once(kernel, fuse, x.device.type)
    return (sadlan_fused if fuse else sadlan_torch)(x, weight, bias, scale, shift, float(strength), float(eps))


@contextmanager
def unfused() -> Iterator[None]:
    """Take torch's path in the block. A model is built on the CPU, where it may try its norms before it moves."""
    token = _unfused.set(True)
    try:
        yield
    finally:
        _unfused.reset(token)


def _check(tensors: tuple[Tensor, ...], kernel: str) -> None:
    """Torch would broadcast a wrong shape, and the kernel would read past its end."""
    if kernel not in ("auto", "torch", "triton"):
        raise UserError(f'sadlan: kernel must be "auto", "torch" or "triton", not {kernel!r}')
    x, weight, bias, scale, shift = tensors
    if x.ndim != 3 or not (
        weight.shape == bias.shape == x.shape[2:] and scale.shape == shift.shape == (x.shape[0], x.shape[2])
    ):
        shapes = ", ".join(str(list(tensor.shape)) for tensor in tensors)
        raise UserError(f"sadlan: expected shapes [B, T, D], [D], [D], [B, D], [B, D], not {shapes}")
    if any(tensor.device != x.device for tensor in tensors):
        raise UserError(f"sadlan: its tensors are on several devices: {[str(t.device) for t in tensors]}")


def _worth_timing(x: Tensor) -> bool:
    return x.is_cuda and x.numel() > 0


def obstacle_to_kernel(tensors: tuple[Tensor, ...]) -> str | None:
    """Say why the kernel cannot take these tensors, of which `x` is the first; None if it can."""
    x = tensors[0]
    if not _HAS_TRITON:
        return "triton is not installed"
    if not x.is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
        return f"it needs a CUDA device, and x is on {x.device}"
    if x.is_cuda and (torch.version.hip or torch.cuda.get_device_capability(x.device)[0] < 8):
        return "the kernel needs an NVIDIA GPU of compute capability 8.0 or more"
    if any(tensor.dtype not in _DTYPES for tensor in tensors):
        return "it takes float32, float16 and bfloat16 only"
    if x.shape[2] > MAX_WIDTH:
        return f"the width is {x.shape[2]}, and its limit is {MAX_WIDTH}"
    return None


@functools.cache
def _log_once(asked: str, fuse: bool, device: str) -> None:
    if fuse or device != "cpu":  # a CPU has no choice to tell of
        logger.info(f'sadlan runs its {"triton" if fuse else "torch"} path on {device} (kernel = "{asked}")')
