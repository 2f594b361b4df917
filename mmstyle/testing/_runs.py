"""Smoke runs, for the components that show themselves only in training."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import attrs
import torch

from mmstyle._files import StrPath
from mmstyle.data import Source
from mmstyle.experiments.trained import Run, load
from mmstyle.experiments.training import run
from mmstyle.hookspecs import hookimpl
from mmstyle.testing._subject import Inputs, naming


def check_loop(component: type, recipe: StrPath = "quickstart", **options: Any) -> None:
    """A few steps of `recipe` under this loop must log finite losses, move the weights, and repeat under a seed."""
    with naming(component), tempfile.TemporaryDirectory() as folder:
        loops = {"first": (component, options), "again": (component, options), "still": (_Idle, {})}
        runs = (_smoke_run("loop", *loop, recipe, None, Path(folder, name)) for name, loop in loops.items())
        first, again, still = ((run.path / "model.safetensors").read_bytes() for run in runs)
        if first == still:
            raise AssertionError("its steps change no weight: call the updates from `context.update` in `step`")
        if first != again:
            raise AssertionError("one seed gave two results: draw random numbers from torch's default generator")


def check_reader(component: Any, path: StrPath | None = None, recipe: StrPath = "quickstart", **options: Any) -> None:
    """It must recognise `path` and leave other files alone, and `recipe` must train and evaluate on what it reads."""
    with naming(component), tempfile.TemporaryDirectory() as folder:
        if path is not None and not component.recognises(Source(Path(path))):
            raise AssertionError(f"`recognises` must be true for {path}")
        (other := Path(folder, "other")).write_bytes(bytes(range(256)))
        (notes := Path(folder, "notes.txt")).write_text("These are\nsomeone's notes.\n")
        if any(component.recognises(Source(foreign)) for foreign in (other, notes, Path(folder))):
            raise AssertionError("`recognises` is true for a foreign file or folder, and would take it from its reader")
        _smoke_run("data", component, options, recipe, path, Path(folder, "run"))


def _smoke_run(kind: str, component: type, options: Inputs, recipe: StrPath, data: StrPath | None, out: Path) -> Run:
    @hookimpl
    def mmstyle_register(registry: Any) -> None:
        getattr(registry, {"loop": "loops"}.get(kind, kind)).add("checked", component)

    plugins = [_Plugin(__name__=component.__name__, mmstyle_register=mmstyle_register)]
    settings = {f"use.{kind}": "checked", "train.max_steps": 3, "train.warmup": 0}
    settings |= {f"{kind}.checked.{key}": value for key, value in options.items()}
    trained = run(recipe, data=data, overrides=settings, out=out, device="cpu", plugins=plugins)
    if load(out, device="cpu", plugins=plugins).evaluate(split="valid")["valid"] != trained.metrics["valid"]:
        raise AssertionError("the loaded run scores otherwise than it did in training: data must read the same twice")
    return trained


class _Idle:
    """A loop that leaves the weights as they began."""

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config: Config, context: Any) -> None:
        pass

    def step(self, step: Any) -> dict[str, torch.Tensor]:
        return {"loss": torch.zeros(())}


class _Plugin(SimpleNamespace):
    __hash__ = object.__hash__  # type: ignore[assignment]
