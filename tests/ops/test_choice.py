"""`kernel = "auto"`. On a CPU it is made to time as it would on a GPU, by a clock that the test sets."""

import importlib.util
import shutil
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import mmstyle
from helpers import interrupted
from mmstyle.ops import choice, dispatch, sadlan
from mmstyle.ops.reference import sadlan_torch
from mmstyle.records.folder import RunFolder

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="triton is not installed")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Machine:
    """Takes `seconds[path]` for each path, and notes the calls that reach the kernel."""

    def __init__(self, monkeypatch):
        self.seconds, self.timings, self.fused = {"torch": 2.0, "triton": 1.0}, 0, 0
        monkeypatch.setattr(dispatch, "_worth_timing", lambda x: True)
        monkeypatch.setattr(dispatch, "sadlan_fused", self._fused)
        monkeypatch.setattr(choice, "_seconds", self._time)
        monkeypatch.setattr(choice, "_known", {})

    def _fused(self, *arguments):
        self.fused += 1
        return sadlan_torch(*arguments)

    def _time(self, function, device):
        self.timings += 1
        return self.seconds[function.args[0]]

    def fuses(self, shape=(2, 4, 8), dtype=torch.float32):
        before = self.fused
        sadlan(*choice.trial_inputs(shape, dtype, DEVICE)[1:], 0.3)
        return self.fused > before

    def restart(self):
        choice._known.clear()


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.mark.parametrize(("triton", "fuses"), [(1.0, True), (1.98, False), (3.0, False)])
def test_the_kernel_is_taken_only_where_it_is_clearly_faster(triton, fuses, machine):
    machine.seconds["triton"] = triton
    assert machine.fuses() is fuses


def test_a_size_is_timed_once_on_a_machine(machine):
    assert machine.fuses((2, 4, 8))
    timings, machine.seconds["triton"] = machine.timings, 9.0
    machine.restart()
    assert machine.fuses((1, 7, 8))  # as many rows, to a power of two
    assert machine.timings == timings
    assert not machine.fuses((1, 9, 8))
    assert not machine.fuses((2, 4, 16))
    assert not machine.fuses((2, 4, 8), torch.bfloat16)
    (entry,) = Path("cache/kernels").glob("*/8x8-float32")
    entry.write_bytes(b"\xfftriton")
    machine.restart()
    assert not machine.fuses((2, 4, 8))


def no_compiler(*_):
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [(no_compiler, "C compiler"), (lambda *arguments: 1.01 * sadlan_torch(*arguments), "results differ")],
)
def test_a_kernel_that_fails_or_errs_steps_aside(kernel, cause, machine, monkeypatch, log):
    monkeypatch.setitem(choice._PATHS, "triton", kernel)
    assert not machine.fuses()
    assert any(cause in line for line in log)
    assert not Path("cache/kernels").exists()


def test_timing_disturbs_neither_random_numbers_nor_checkpointing_nor_inference(machine):
    _, *leaves = choice.trial_inputs((2, 4, 8), torch.float32, DEVICE)
    torch.manual_seed(1)
    y = checkpoint(lambda *t: sadlan(*t, 0.3).square(), *leaves, use_reentrant=False)
    drawn = torch.rand(3, device=DEVICE)
    expected = torch.autograd.grad(sadlan_torch(*leaves, 0.3, 1e-5).square().sum(), leaves)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), leaves), expected)
    assert machine.fused == 2
    torch.manual_seed(1)
    assert torch.equal(drawn, torch.rand(3, device=DEVICE))
    with torch.inference_mode(), torch.autocast(DEVICE.type, torch.bfloat16):
        assert machine.fuses((2, 4, 16))


def test_a_resume_keeps_the_runs_choices_on_a_machine_that_would_choose_otherwise(machine, monkeypatch):
    monkeypatch.setattr(dispatch, "obstacle_to_kernel", lambda tensors: None)
    monkeypatch.setitem(choice._PATHS, "triton", sadlan_torch)  # the interpreter is slow
    interrupted(monkeypatch, 5, settings={"train.epochs": 2})
    (chosen,) = RunFolder(Path("run")).load_checkpoint()["kernels"]
    assert set(chosen.values()) == {"triton"}
    shutil.rmtree("cache")
    machine.restart()
    machine.seconds["triton"], machine.fused = 9.0, 0
    mmstyle.resume("run", device="cpu")
    assert machine.fused
    machine.fused = 0
    mmstyle.evaluate("run", device="cpu")
    assert not machine.fused


def test_the_real_clock_times_both_paths(monkeypatch):
    monkeypatch.setattr(choice, "ROUNDS", 1)
    seconds = choice.race((1, 2, 8), torch.float32, DEVICE)
    assert seconds.keys() == {"torch", "triton"}
    assert min(seconds.values()) > 0


def test_a_cpu_times_nothing():
    sadlan(*choice.trial_inputs((2, 4, 8), torch.float32, torch.device("cpu"))[1:], 0.3)
    assert not Path("cache").exists()
