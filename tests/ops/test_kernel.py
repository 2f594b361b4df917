"""The op against its formula in float64. Without a GPU, the real kernel runs in Triton's interpreter."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

from mmstyle import UserError
from mmstyle.ops import dispatch, sadlan

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCE = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="triton is not installed")
both = pytest.mark.parametrize("kernel", ["torch", pytest.param("triton", marks=needs_triton)])


def formula(x, gamma, beta, s, b, r, eps=1e-5):
    centred, beta = (x, 0) if beta is None else (x - x.mean(-1, keepdim=True), beta)  # without β, an RMSNorm
    normed = centred / (centred.square().mean(-1, keepdim=True) + eps).sqrt()
    return (normed * gamma + beta) * (1 + s[:, None] * r) + b[:, None] * r


def inputs(batch, steps, width, dtype=torch.float32, mean=0.0, device=DEVICE):
    shapes = [(batch, steps, width), (width,), (width,), (batch, width), (batch, width)]
    x, *rest = (torch.randn(shape, device=device) for shape in shapes)
    return [tensor.to(dtype) for tensor in (x + mean, *rest)]


def results(function, tensors, dy):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    y = function(*leaves)
    return [y, *torch.autograd.grad(y, leaves, dy)]


def without_beta(function):
    return lambda x, gamma, s, b: function(x, gamma, None, s, b)


def check(tensors, kernel, r=0.3, dy=None, function=None, rms=False):
    x, base = tensors[0], without_beta if rms else lambda function: function
    tensors = tensors[:2] + tensors[3:] if rms else tensors
    dy = torch.randn(x.shape, device=x.device).to(x.dtype) if dy is None else dy
    ours = results(base(function or (lambda *t: sadlan(*t, r, kernel=kernel))), tensors, dy)
    exact = results(base(lambda *t: formula(*t, r)), [tensor.double() for tensor in tensors], dy.double())
    tolerance = max(TOLERANCE[tensor.dtype] for tensor in tensors)
    for got, want, like in zip(ours, exact, [x, *tensors], strict=True):
        assert (got.dtype, got.shape) == (like.dtype, like.shape)
        size = max(1.0, want.abs().max().item()) if want.numel() else 1.0
        torch.testing.assert_close(got.double(), want, rtol=0, atol=tolerance * size)


@both
@given(
    batch=st.integers(1, 4),
    steps=st.integers(1, 70),
    width=st.integers(4, 300),
    dtype=st.sampled_from(list(TOLERANCE)),
    r=st.floats(-2, 2),
    rms=st.booleans(),
)
def test_output_and_gradients(kernel, batch, steps, width, dtype, r, rms):
    torch.manual_seed(0)
    check(inputs(batch, steps, width, dtype), kernel, r, rms=rms)


@pytest.fixture
def _large_tiles(monkeypatch):
    """The interpreter's time goes by the number of tiles, so large tensors get larger ones there."""
    if DEVICE == "cpu" and importlib.util.find_spec("triton"):
        from mmstyle.ops import kernel

        tiling = kernel.tiling
        monkeypatch.setattr(kernel, "tiling", lambda width: tiling(width) | ({"ROWS": 4096} if width == 8 else {}))
        monkeypatch.setitem(kernel.FINISH, "BLOCK", 1024)


@both
@pytest.mark.usefixtures("_large_tiles")
@pytest.mark.parametrize("width", [3, 40, 60, 768, 1152, 8192, dispatch.MAX_WIDTH])
def test_masked_lanes_stay_out_of_the_variance(kernel, width):
    check(inputs(2, 3, width, mean=5.0), kernel)


@both
@pytest.mark.parametrize("shape", [(2, 37, 40), (2, 3, 576)])
def test_rmsnorm_keeps_the_mean(kernel, shape):
    check(inputs(*shape, mean=5.0), kernel, rms=True)


@needs_triton
@pytest.mark.parametrize("shape", [(1, 65_600, 8), (70, 2, 6)], ids=["over 65,536 rows", "several tiles of samples"])
@pytest.mark.usefixtures("_large_tiles")
def test_many_rows(shape):
    check(inputs(*shape), "triton")


@both
def test_strided_inputs(kernel):
    _, weight, bias, _, _ = inputs(3, 5, 80)
    x = torch.randn(40, 5, 3, device=DEVICE).transpose(0, 2)
    scale, shift = torch.randn(3, 80, device=DEVICE).chunk(2, dim=-1)
    expanded = torch.randn(1, 1, 1, device=DEVICE).expand(3, 5, 40)
    check([x, weight[::2], bias[::2], scale, shift], kernel, dy=expanded)
    check([x, weight[:40], bias[40:], torch.randn(40, 3, device=DEVICE).T, shift[:1].expand(3, 40)], kernel)


@both
@pytest.mark.parametrize("shape", [(0, 5, 8), (2, 0, 8)])
def test_empty_batch(kernel, shape):
    for rms in (False, True):
        check(inputs(*shape), kernel, rms=rms)


@both
def test_fp16_statistics_do_not_overflow(kernel):
    x, *rest = inputs(2, 3, 768, torch.float16)
    check([x * 3000, *rest], kernel)


@both
@pytest.mark.parametrize("x_dtype", [torch.float32, torch.bfloat16])
def test_autocast_keeps_the_dtype_of_x(kernel, x_dtype):
    x, weight, bias, scale, shift = inputs(2, 5, 40)

    def under_autocast(*tensors):
        with torch.autocast(DEVICE, torch.bfloat16):
            return sadlan(*tensors, 0.3, kernel=kernel)

    check([x.to(x_dtype), weight, bias, scale.bfloat16(), shift.bfloat16()], kernel, function=under_autocast)


@both
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(kernel, reentrant):
    tensors = [tensor.requires_grad_() for tensor in inputs(2, 5, 40)]
    plain = torch.autograd.grad(sadlan(*tensors, 0.3, kernel=kernel).square().sum(), tensors)
    checkpoint(sadlan, *tensors, 0.3, 1e-5, kernel, use_reentrant=reentrant).square().sum().backward()
    assert all(torch.equal(tensor.grad, want) for tensor, want in zip(tensors, plain, strict=True))


@needs_triton
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_compiles_as_one_graph_with_changing_floats(backend):
    compiled = torch.compile(lambda r, *t: sadlan(*t, r, kernel="triton"), fullgraph=True, backend=backend)
    for r, steps in [(0.3, 5), (0.7, 9)]:
        check(inputs(2, steps, 40), "triton", r, function=lambda *t, r=r: compiled(r, *t))


@needs_triton
@pytest.mark.parametrize("rms", [False, True])
def test_opcheck(rms):
    tensors = [tensor.requires_grad_() for tensor in inputs(2, 5, 40)]
    tensors[2] = None if rms else tensors[2]
    verdicts = torch.library.opcheck(torch.ops.mmstyle.sadlan.default, (*tensors, 0.3, 1e-5))
    assert set(verdicts.values()) == {"SUCCESS"}


@needs_triton
def test_deterministic():
    tensors = inputs(3, 100, 64)
    first, second = (results(lambda *t: sadlan(*t, 0.3, kernel="triton"), tensors, tensors[0]) for _ in range(2))
    assert all(map(torch.equal, first, second))


@needs_triton
def test_compiled_for_sm80_and_sm90_without_spills_atomics_or_fp64(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_kernels.py")
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    builds = json.loads(done.stdout)
    assert {(build["arch"], build["width"]) for build in builds} >= {(80, 4096), (90, 4096), (90, 40)}
    for build in builds:
        assert build["registers"] > 0
        assert (build["spilled_bytes"], build["atomics"], build["fp64"]) == (0, False, False), build
        assert not build["narrow_products"], build  # a 32-bit row offset would wrap
        assert build["vector_loads"] or build["kernel"] == "finish_kernel", build


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t, m: m.setattr(dispatch, "_HAS_TRITON", False), "triton is not installed"),
        pytest.param(lambda t, m: m.delenv("TRITON_INTERPRET"), "needs a CUDA device", marks=needs_triton),
        pytest.param(lambda t, m: t.append(t.pop().double()), "float32, float16", marks=needs_triton),
        pytest.param(lambda t, m: m.setattr(dispatch, "MAX_WIDTH", 7), "limit is 7", marks=needs_triton),
    ],
)
def test_triton_is_refused_where_it_cannot_run_and_auto_still_works(change, cause, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    tensors = inputs(2, 3, 8, device="cpu")
    change(tensors, monkeypatch)
    with pytest.raises(UserError, match=cause):
        sadlan(*tensors, 0.3, kernel="triton")
    torch.testing.assert_close(sadlan(*tensors, 0.3), formula(*tensors, 0.3).float())


@both
@pytest.mark.parametrize("rms", [False, True])
def test_second_derivative(kernel, rms):
    def penalty_gradients(function, tensors):
        function, tensors = (without_beta(function), tensors[:2] + tensors[3:]) if rms else (function, tensors)
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        (dx,) = torch.autograd.grad(function(*leaves).sin().sum(), leaves[0], create_graph=True)
        return [gradient.double() for gradient in torch.autograd.grad(dx.square().sum(), leaves)]

    tensors = inputs(2, 3, 8)
    ours = penalty_gradients(lambda *t: sadlan(*t, 0.3, kernel=kernel), tensors)
    exact = penalty_gradients(lambda *t: formula(*t, 0.3), [tensor.double() for tensor in tensors])
    torch.testing.assert_close(ours, exact, rtol=1e-3, atol=1e-3)


def test_bad_arguments_are_named():
    x, weight, bias, scale, shift = inputs(2, 3, 8)
    with pytest.raises(UserError, match=r"not \[2, 3, 8\], \[8\], \[8\], \[1, 8\]"):
        sadlan(x, weight, bias, scale[:1], shift, 0.3)
    with pytest.raises(UserError, match="several devices"):
        sadlan(x, weight.to("meta"), bias, scale, shift, 0.3)
    with pytest.raises(UserError, match="not 'cuda'"):
        sadlan(x, weight, bias, scale, shift, 0.3, kernel="cuda")


@pytest.mark.gpu
def test_offsets_past_2_to_the_31():
    if torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("needs 24 GiB of free GPU memory")
    _, *small = inputs(33, 1, 1024, torch.float16)
    x = torch.randn(33, 1 << 16, 1024, device="cuda", dtype=torch.float16)
    y, dx, *_ = results(lambda *t: sadlan(*t, 0.3, kernel="triton"), [x, *small], x)
    tail = [x[-1:, -8:], *small[:2], small[2][-1:], small[3][-1:]]
    want = results(lambda *t: formula(*t, 0.3), [t.double() for t in tail], tail[0].double())
    torch.testing.assert_close([y[-1:, -8:].double(), dx[-1:, -8:].double()], want[:2], rtol=5e-3, atol=5e-3)


@pytest.mark.gpu
def test_more_samples_than_a_grid_axis_holds():
    check(inputs(70_000, 1, 40), "triton")


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_tensors_on_a_device_other_than_the_current_one():
    check(inputs(2, 5, 40, device="cuda:1"), "triton")


@pytest.mark.gpu
def test_replays_in_a_cuda_graph():
    tensors, dy = inputs(2, 5, 40), torch.randn(2, 5, 40, device="cuda")

    def fused():
        return results(lambda *t: sadlan(*t, 0.3, kernel="triton"), tensors, dy)

    fused()  # compiles
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = fused()
    tensors[0].normal_()
    graph.replay()
    assert all(map(torch.equal, replayed, fused()))
