"""SAdLaN in Triton. This is the only module that imports it.

With k = 1 + r·s and x̂ the normalised input, y = x̂·(γ·k) + (β·k + r·b): a LayerNorm whose weight and bias
differ by sample. So one program takes one sample and one chunk of its time steps, a tile of rows at a time.

The backward pass needs two sums over time for each sample, P = Σ dy·x̂ and Q = Σ dy:

    ds = r·(γ·P + β·Q)    db = r·Q    dγ = Σ_samples k·P    dβ = Σ_samples k·Q

Each program writes its own share of P and Q, and a second kernel adds the shares in a fixed order. There
are no atomics, so the result is deterministic.

With RMS set the base is an RMSNorm: no mean is subtracted, and β is 0 and never read.

For Triton's interpreter, loops are `while` and values are widened to fp32 as they are loaded.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_PROGRAMS = 1024  # enough to fill a large GPU several times over
_MIN_CHUNK = 16  # rows, so that loading the parameters and writing P and Q stay a small part of the traffic
FINISH = {"SAMPLES": 32, "BLOCK": 32, "num_warps": 4}


@triton.jit
def _load(pointer, mask):
    return tl.load(pointer, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def _normalize(x, mask, eps, WIDTH: tl.constexpr, RMS: tl.constexpr):
    if not RMS:
        mean = tl.sum(x, axis=1)[:, None] / WIDTH
        x = tl.where(mask, x - mean, 0.0)  # lanes past the width must stay out of the variance
    rstd = 1.0 / tl.sqrt(tl.sum(x * x, axis=1)[:, None] / WIDTH + eps)
    return x * rstd, rstd


@triton.jit
def _place(steps, chunk, chunks):
    # 64-bit from here on: a row's offset can pass 2³¹.
    program = tl.program_id(0).to(tl.int64)
    start = (program % chunks) * chunk
    return program, program // chunks, start, tl.minimum(start + chunk, steps)


@triton.jit
def forward_kernel(
    X, WEIGHT, BIAS, SCALE, SHIFT, Y,
    steps, chunk, chunks, scale_stride, shift_stride, r, eps,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr, RMS: tl.constexpr,
):  # fmt: skip
    _, sample, t, end = _place(steps, chunk, chunks)
    columns = tl.arange(0, BLOCK)[None, :]
    real = columns < WIDTH
    k = 1.0 + r * _load(SCALE + sample * scale_stride + columns, real)
    gain = _load(WEIGHT + columns, real) * k
    offset = r * _load(SHIFT + sample * shift_stride + columns, real)
    if not RMS:
        offset += _load(BIAS + columns, real) * k
    while t < end:
        rows = t + tl.arange(0, ROWS)[:, None]
        at, mask = (sample * steps + rows) * WIDTH + columns, (rows < end) & real
        x_hat, _rstd = _normalize(_load(X + at, mask), mask, eps, WIDTH, RMS)
        tl.store(Y + at, (x_hat * gain + offset).to(Y.dtype.element_ty), mask=mask)
        t += ROWS


@triton.jit
def backward_kernel(
    DY, X, WEIGHT, SCALE, DX, SUMS,
    steps, chunk, chunks, scale_stride, r, eps,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr, RMS: tl.constexpr,
):  # fmt: skip
    program, sample, t, end = _place(steps, chunk, chunks)
    columns = tl.arange(0, BLOCK)[None, :]
    real = columns < WIDTH
    gain = _load(WEIGHT + columns, real) * (1.0 + r * _load(SCALE + sample * scale_stride + columns, real))
    p = tl.zeros((ROWS, BLOCK), tl.float32)
    q = tl.zeros((ROWS, BLOCK), tl.float32)
    while t < end:
        rows = t + tl.arange(0, ROWS)[:, None]
        at, mask = (sample * steps + rows) * WIDTH + columns, (rows < end) & real
        # The statistics are computed again: x has to be read anyway.
        x_hat, rstd = _normalize(_load(X + at, mask), mask, eps, WIDTH, RMS)
        x_hat = tl.where(mask, x_hat, 0.0)  # with eps = 0, a row past the end is 0/0
        dy = _load(DY + at, mask)
        g = dy * gain  # from here, the base norm's own backward pass
        through_statistics = x_hat * tl.sum(g * x_hat, axis=1)[:, None]
        if not RMS:
            through_statistics += tl.sum(g, axis=1)[:, None]
        dx = rstd * (g - through_statistics / WIDTH)
        tl.store(DX + at, dx.to(DX.dtype.element_ty), mask=mask)
        p += dy * x_hat
        q += dy
        t += ROWS
    sums = SUMS + program * (2 * WIDTH) + columns  # [B, chunks, 2, D]
    tl.store(sums, tl.sum(p, axis=0)[None, :], mask=real)
    tl.store(sums + WIDTH, tl.sum(q, axis=0)[None, :], mask=real)


@triton.jit
def finish_kernel(
    SUMS, WEIGHT, BIAS, SCALE, DWEIGHT, DBIAS, DSCALE, DSHIFT,
    batch, chunks, scale_stride, r,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, SAMPLES: tl.constexpr, RMS: tl.constexpr,
):  # fmt: skip
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    real = columns < WIDTH
    gamma = _load(WEIGHT + columns, real)
    beta = 0.0 if RMS else _load(BIAS + columns, real)
    d_gamma = tl.zeros((SAMPLES, BLOCK), tl.float32)
    d_beta = tl.zeros((SAMPLES, BLOCK), tl.float32)
    first = tl.zeros((), tl.int64)
    while first < batch:
        samples = first + tl.arange(0, SAMPLES)[:, None]
        mask = (samples < batch) & real
        p = tl.zeros((SAMPLES, BLOCK), tl.float32)
        q = tl.zeros((SAMPLES, BLOCK), tl.float32)
        c = tl.zeros((), tl.int64)
        while c < chunks:
            sums = SUMS + (samples * chunks + c) * (2 * WIDTH) + columns
            p += _load(sums, mask)
            q += _load(sums + WIDTH, mask)
            c += 1
        at = samples * WIDTH + columns
        tl.store(DSCALE + at, (r * (gamma * p + beta * q)).to(DSCALE.dtype.element_ty), mask=mask)
        tl.store(DSHIFT + at, (r * q).to(DSHIFT.dtype.element_ty), mask=mask)
        k = 1.0 + r * _load(SCALE + samples * scale_stride + columns, mask)
        d_gamma += k * p
        d_beta += k * q
        first += SAMPLES
    tl.store(DWEIGHT + columns, tl.sum(d_gamma, axis=0)[None, :].to(DWEIGHT.dtype.element_ty), mask=real)
    tl.store(DBIAS + columns, tl.sum(d_beta, axis=0)[None, :].to(DBIAS.dtype.element_ty), mask=real)


def tiling(width: int) -> dict[str, Any]:
    """Choose a tile of about eight values a thread, from the width alone, so that no first call tunes it."""
    block = triton.next_power_of_2(width)
    rows = min(32, max(1, 2048 // block))
    warps = min(16, max(1, rows * block // 256))
    # With no limit stated, ptxas may spill to reach a round number of registers. 128 is all that 16 warps can have.
    return {"WIDTH": width, "BLOCK": block, "ROWS": rows, "num_warps": warps, "maxnreg": 128}


def _chunking(batch: int, steps: int, rows: int) -> tuple[int, int]:
    """Return the rows in a chunk, and the chunks in a sample."""
    chunk = max(_MIN_CHUNK, triton.cdiv(steps, triton.cdiv(_PROGRAMS, batch)))
    chunk = triton.cdiv(chunk, rows) * rows
    return chunk, triton.cdiv(steps, chunk)


def _by_rows(style: Tensor) -> Tensor:
    """Make rows contiguous if they are not. `scale` and `shift` are usually halves of one tensor, and stay so."""
    return style if style.stride(1) == 1 else style.contiguous()


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor, shift: Tensor, r: float, eps: float
) -> Tensor:
    y, rms, bias = x.new_empty(x.shape), bias is None, weight if bias is None else bias
    if not x.numel():
        return y
    (batch, steps, width), scale, shift = x.shape, _by_rows(scale), _by_rows(shift)
    tile = tiling(width)
    chunk, chunks = _chunking(batch, steps, tile["ROWS"])
    with torch.cuda.device_of(x):  # Triton launches on the current device, wherever the tensors are
        forward_kernel[(batch * chunks,)](
            x.contiguous(), weight.contiguous(), bias.contiguous(), scale, shift, y,
            steps, chunk, chunks, scale.stride(0), shift.stride(0), r, eps, RMS=rms, **tile,
        )  # fmt: skip
    return y


def backward(
    dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor, shift: Tensor, r: float, eps: float
) -> list[Tensor]:
    """Return the gradients of the five inputs. Without a `bias`, the third has no use."""
    rms, bias = bias is None, weight if bias is None else bias
    inputs = (x, weight, bias, scale, shift)
    if not x.numel():
        return [tensor.new_zeros(tensor.shape) for tensor in inputs]
    dx, *small = (tensor.new_empty(tensor.shape) for tensor in inputs)
    (batch, steps, width), weight, scale = x.shape, weight.contiguous(), _by_rows(scale)
    tile = tiling(width)
    chunk, chunks = _chunking(batch, steps, tile["ROWS"])
    sums = x.new_empty((batch, chunks, 2, width), dtype=torch.float32)
    with torch.cuda.device_of(x):
        backward_kernel[(batch * chunks,)](
            dy.contiguous(), x.contiguous(), weight, scale, dx, sums,
            steps, chunk, chunks, scale.stride(0), r, eps, RMS=rms, **tile,
        )  # fmt: skip
        finish_kernel[(triton.cdiv(width, FINISH["BLOCK"]),)](
            sums, weight, bias.contiguous(), scale, *small,
            batch, chunks, scale.stride(0), r, WIDTH=width, RMS=rms, **FINISH,
        )  # fmt: skip
    return [dx, *small]
