"""What a loop may keep and use: its own state, each clip's row, and a fusion's extras."""

import runpy
import subprocess
from pathlib import Path

import pytest

import mmstyle
from helpers import SMALL, TINY, command, flags, outcome, plugin, train
from mmstyle import TrainingError, testing

# Each clip's label drifts towards the model's own answers, and the drift speeds up with every epoch.
DRIFT = """
import os, signal, attrs, mmstyle, torch

class Forgetful:
    @attrs.frozen
    class Config:
        pass

    def __init__(self, config, context):
        self.model, self.rate, self.steps = context.model, 0.1, 0
        self.offsets = torch.zeros(context.clips)
        self.update = context.update(context.optimizer(self.model.parameters()), self.losses)

    def losses(self, batch):
        error = self.model(batch).values[:, 0] - batch.label - self.offsets[batch.rows]
        self.offsets[batch.rows] += self.rate * error.detach()
        return {"task": error.square()}

    def step(self, step):
        self.steps += 1
        if self.steps == int(os.environ.get("DIE_AT", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
        return self.update(step)

    def end_epoch(self, losses):
        self.rate *= 2

class Drift(Forgetful):
    def state_dict(self):
        return {"offsets": self.offsets, "rate": self.rate}

    def load_state_dict(self, state):
        self.offsets, self.rate = state["offsets"], state["rate"]

class HalfSaved(Drift):
    def load_state_dict(self, state):
        self.offsets = state["offsets"]

class Unsafe(Drift):
    def state_dict(self):
        return {"function": os.getcwd}

@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.loops.add("drift", Drift)
    registry.loops.add("unsafe", Unsafe)
"""


def test_a_loop_with_state_resumes_to_the_same_result_after_a_kill(monkeypatch):
    settings, plugins = {"use.loop": "drift", "train.epochs": 3, "train.checkpoint_minutes": 0}, plugin(DRIFT)
    words = ["run", "quickstart", "--out", "run", "--device", "cpu", "--plugin", *plugins]
    with monkeypatch.context() as patch:
        patch.setenv("DIE_AT", "7")
        subprocess.run(command(*words, *flags(TINY | SMALL["quickstart"] | settings)), capture_output=True)
    assert Path("run/checkpoint.pt").exists()
    resumed = mmstyle.resume("run", device="cpu", plugins=plugins)
    assert outcome(resumed.path) == outcome(train(settings=settings, plugins=plugins).path)


def test_check_loop_tells_a_loop_that_resumes_from_one_that_does_not():
    loops = runpy.run_path(*plugin(DRIFT))
    testing.check_loop(loops["Drift"])
    for name in ("Forgetful", "HalfSaved"):
        with pytest.raises(AssertionError, match="resumed after a kill"):
            testing.check_loop(loops[name])


def test_a_state_that_could_not_be_loaded_is_refused_when_it_is_saved():
    with pytest.raises(TrainingError, match="state_dict must hold only tensors"):
        train(settings={"use.loop": "unsafe"}, plugins=plugin(DRIFT))
