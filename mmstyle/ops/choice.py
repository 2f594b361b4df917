"""What `kernel = "auto"` does: it times both paths on the device at hand, once for each size, and keeps the answer.

The paths round differently. So a run keeps its own choices in its checkpoint, whatever the cache later says.
"""

import functools
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import torch
from loguru import logger
from torch import Tensor

from mmstyle._files import cache_root, write
from mmstyle.ops.fused import sadlan_fused
from mmstyle.ops.reference import sadlan_torch

MARGIN = 0.95  # the kernel must take less than this share of torch's time
ROUNDS, CALLS = 5, 4

_PATHS: dict[str, Callable[..., Tensor]] = {"torch": sadlan_torch, "triton": sadlan_fused}
_TOLERANCE = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}  # of a result's norm

_known: dict[tuple[torch.device, str], str] = {}  # in this process
# Those of the run that is training. Not a ContextVar: activation checkpointing recomputes on autograd's threads.
_pinned: dict[str, str] | None = None


@contextmanager
def pinning(choices: dict[str, str]) -> Iterator[None]:
    """Follow `choices` in the block, and add to them each that is new."""
    global _pinned
    before, _pinned = _pinned, choices
    try:
        yield
    finally:
        _pinned = before


def faster_path(x: Tensor, rms: bool = False) -> str:
    """Return "triton" or "torch" for a tensor that the kernel can take, in a LayerNorm or an RMSNorm."""
    # Batches differ in length, so their rows count as the next power of two.
    size = f"{1 << (x.shape[0] * x.shape[1] - 1).bit_length()}x{x.shape[2]}-{str(x.dtype).removeprefix('torch.')}"
    size += "-rms" if rms else ""
    if _pinned is not None and size in _pinned:
        return _pinned[size]
    if (x.device, size) not in _known:
        if x.is_cuda and torch.cuda.is_current_stream_capturing():  # nothing can be timed in a graph
            return "torch"
        _known[x.device, size] = _look_up(x, size, rms)
    if _pinned is not None:
        _pinned[size] = _known[x.device, size]
    return _known[x.device, size]


def _look_up(x: Tensor, size: str, rms: bool) -> str:
    entry = _folder(x.device) / size
    with suppress(OSError, ValueError):  # absent or damaged: measure again
        if (path := entry.read_text(encoding="ascii")) in _PATHS:
            return path
    try:
        seconds = race(x.shape, x.dtype, x.device, rms)
    except Exception as error:  # Triton needs a C compiler, for one. The next process tries again
        _warn_once(f"sadlan takes its torch path, since the kernel failed: {type(error).__name__}: {error}")
        return "torch"
    path = "triton" if seconds["triton"] < MARGIN * seconds["torch"] else "torch"
    times = ", ".join(f"{name} {1e6 * taken:.0f} µs" for name, taken in seconds.items())
    logger.info(f"sadlan takes its {path} path at {size}: {times}")
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        write(mine := entry.with_suffix(f".{os.getpid()}"), path)  # other ranks may be writing the same entry
        mine.replace(entry)
    return path


def _folder(device: torch.device) -> Path:
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    versions = (f"{name}-{metadata.version(name)}" for name in ("mmstyle", "torch"))
    return cache_root() / "kernels" / re.sub(r"[^\w.+-]+", "-", "-".join([card, *versions]))


_warn_once = functools.cache(lambda message: logger.warning(message))


def race(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, rms: bool = False) -> dict[str, float]:
    """Return each path's seconds for a forward and a backward pass. Raise a ValueError if their results differ.

    It may be called in the middle of a model's forward pass, and leaves that as it finds it.
    """
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        # Activation checkpointing would count the tensors saved here, and miss them when it recomputes.
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved),
    ):
        dy, x, weight, bias, scale, shift = trial_inputs(shape, dtype, device)
        leaves = [x, weight, scale, shift, *([] if rms else [bias])]

        def passes(path: str) -> list[Tensor]:
            y = _PATHS[path](x, weight, None if rms else bias, scale, shift, 0.3, 1e-5)
            return [y.detach(), *torch.autograd.grad(y, leaves, dy)]

        for ours, theirs in zip(passes("triton"), passes("torch"), strict=True):  # this warms both up, too
            error = (ours.float() - theirs.float()).norm() / theirs.float().norm().clamp(min=1)
            if not error <= _TOLERANCE[dtype]:  # true of NaN too
                raise ValueError(f"its results differ from torch's by {error:.1e}")
        rounds = [{path: _seconds(functools.partial(passes, path), device) for path in _PATHS} for _ in range(ROUNDS)]
    return {path: min(times[path] for times in rounds) for path in _PATHS}


def trial_inputs(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    """Draw dy, x, weight, bias, scale and shift, from a generator of their own so that dropout's is left alone."""
    (batch, _, width), generator = shape, torch.Generator(device).manual_seed(0)
    sizes = [shape, shape, (width,), (width,), (batch, width), (batch, width)]
    dy, *leaves = (torch.randn(size, generator=generator, device=device).to(dtype) for size in sizes)
    return [dy, *(leaf.requires_grad_() for leaf in leaves)]


def _seconds(function: Callable[[], object], device: torch.device) -> float:
    """Time it by the host's clock: at small sizes, launching a kernel costs more than running it."""
    wait = functools.partial(torch.cuda.synchronize, device) if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(CALLS):
        function()
    wait()
    return (time.perf_counter() - start) / CALLS
