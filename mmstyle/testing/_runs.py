"""Smoke runs, for the components that show themselves only in training."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mmstyle._files import StrPath
from mmstyle.data import Source
from mmstyle.experiments.trained import Run, load
from mmstyle.experiments.training import run
from mmstyle.hookspecs import hookimpl
from mmstyle.testing._subject import Inputs, naming


def check_loop(component: type, recipe: StrPath = "quickstart", **options: Any) -> None:
    """A few steps of `recipe` under this loop must log finite losses, move the weights, and repeat under a seed."""
    with naming(component), tempfile.TemporaryDirectory() as folder:
        rates = {"first": {}, "again": {}, "still": {"train.lr": 0, "train.group_lr": {}}}
        first, again, still = (
            _smoke_run("loop", component, options, recipe, None, Path(folder, name), settings).path
            for name, settings in rates.items()
        )
        first_weights, again_weights, still_weights = (
            (p / "model.safetensors").read_bytes() for p in (first, again, still)
        )
        if first_weights == still_weights:
            raise AssertionError("its steps change no weight: call the updates from `context.update` in `step`")
        if first_weights != again_weights:
            raise AssertionError("one seed gave two results: draw random numbers from torch's default generator")


def check_reader(component: Any, path: StrPath | None = None, recipe: StrPath = "quickstart", **options: Any) -> None:
    """It must recognise `path` and leave other files alone, and `recipe` must train and evaluate on what it reads."""
    with naming(component), tempfile.TemporaryDirectory() as folder:
        if path is not None and not component.recognises(Source(Path(path))):
            raise AssertionError(f"`recognises` must be true for {path}")
        (other := Path(folder, "other")).write_bytes(bytes(range(256)))
        if component.recognises(Source(other)) or component.recognises(Source(Path(folder))):
            raise AssertionError("`recognises` is true for a foreign file or folder, and would take it from its reader")
        _smoke_run("data", component, options, recipe, path, Path(folder, "run"), {})


def _smoke_run(
    kind: str, component: type, options: Inputs, recipe: StrPath, data: StrPath | None, out: Path, settings: Inputs
) -> Run:
    @hookimpl
    def mmstyle_register(registry: Any) -> None:
        getattr(registry, {"loop": "loops"}.get(kind, kind)).add("checked", component)

    plugins = [_Plugin(__name__=component.__name__, mmstyle_register=mmstyle_register)]
    settings = settings | {f"use.{kind}": "checked", "train.max_steps": 3, "train.warmup": 0}
    settings |= {f"{kind}.checked.{key}": value for key, value in options.items()}
    trained = run(recipe, data=data, overrides=settings, out=out, device="cpu", plugins=plugins)
    if load(out, device="cpu", plugins=plugins).evaluate(split="valid")["valid"] != trained.metrics["valid"]:
        raise AssertionError("the loaded run scores otherwise than it did in training: data must read the same twice")
    return trained


class _Plugin(SimpleNamespace):
    __hash__ = object.__hash__  # type: ignore[assignment]
