"""Smoke runs, for the components that show themselves only in training."""

import tempfile
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import attrs
import numpy as np
import torch

from mmstyle._files import StrPath
from mmstyle.corpus.read import read
from mmstyle.data import Corpus, Source
from mmstyle.discovery import discover
from mmstyle.errors import UserError
from mmstyle.hookspecs import hookimpl
from mmstyle.kinds import KINDS
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve
from mmstyle.recipe.tables import AUTO
from mmstyle.records.folder import RunFolder
from mmstyle.runs.api import Run, load
from mmstyle.runs.train import resume, run
from mmstyle.testing._subject import Inputs, naming

# On the 32 clips of `_few_clips` this is three epochs of two steps, and the kill falls inside the second.
_SHORT = {"train.batch_size": 16, "train.epochs": 3, "train.max_steps": 0, "train.patience": 0}
_KILLED_AFTER = 3


def check_loop(component: type, recipe: StrPath = "quickstart", **options: Any) -> None:
    """Check that a loop moves the weights, repeats under a seed, and resumes after a kill to the same result.

    Args:
        component: the loop's class.
        recipe: one whose model the loop can train. A few of its clips are used.
        options: for the loop's `Config`.
    """
    with naming(component), tempfile.TemporaryDirectory() as folder:
        few = _few_clips(recipe)

        def train(name: str, loop: type, options: Inputs) -> Run:
            settings = _SHORT | {"train.checkpoint_minutes": 0}
            return _smoke_run({"loop": (loop, options), "data": (few, {})}, recipe, Path(folder, name), settings)

        weights, history = _outcome(train("first", component, options))
        if weights == _outcome(train("still", _Idle, {}))[0]:
            raise AssertionError("its steps change no weight: call the updates from `context.update` in `step`")
        if (weights, history) != _outcome(train("again", component, options)):
            raise AssertionError("one seed gave two results: draw random numbers from torch's default generator")
        with suppress(_Killed):
            train("killed", _killed_midway(component), options)
        resumed = resume(Path(folder, "killed"), device="cpu", plugins=[_plugin({"loop": component, "data": few})])
        if (weights, history) != _outcome(resumed):
            raise AssertionError(
                "resumed after a kill, it gives another result: return all that it keeps from step to step from "
                "`state_dict()`, and take it back in `load_state_dict(state)`"
            )


def check_model(component: type, recipe: StrPath = "quickstart", **options: Any) -> None:
    """Check that a model trains, loads again, names each parameter's group, and predicts each clip by itself.

    Args:
        component: the model's class.
        recipe: one whose task and loop suit the model. A few of its clips are used.
        options: for the model's `Config`.
    """
    with naming(component), tempfile.TemporaryDirectory() as folder:
        few = _few_clips(recipe)
        parts, out = {"model": (component, options), "data": (few, {})}, Path(folder, "run")
        try:
            trained = _smoke_run(parts, recipe, out)
        except UserError as error:
            if "takes no fusion" not in str(error):
                raise
            trained = _smoke_run(parts, recipe, out, {"use.fusion": AUTO})
        model: Any = trained.model
        claims = Counter(parameter for group in model.parameter_groups().values() for parameter in group)
        if odd := [name for name, parameter in model.named_parameters() if claims[parameter] != 1]:
            raise AssertionError(f"`{odd[0]}` must be in one parameter group: use mmstyle.nn.grouped_parameters")
        clips = few.corpus.examples[:8]
        for clip, together in zip(clips, trained.predict(clips), strict=True):
            for name, alone in trained.predict([clip])[0].items():
                if alone != together[name] and not (isinstance(alone, float) and abs(alone - together[name]) < 1e-3):
                    raise AssertionError(f"its {name} changes with the other clips or the padding: use the mask")


def check_reader(component: Any, path: StrPath | None = None, recipe: StrPath = "quickstart", **options: Any) -> None:
    """Check that a reader recognises its own files and no others, and that a recipe trains on what it reads.

    Args:
        component: the reader's class.
        path: a file or folder in its layout. None, if it generates its data.
        recipe: one that suits the labels.
        options: for the reader's `Config`.
    """
    with naming(component), tempfile.TemporaryDirectory() as folder:
        if path is not None and not component.recognises(Source(Path(path))):
            raise AssertionError(f"`recognises` must be true for {path}")
        (other := Path(folder, "other")).write_bytes(bytes(range(256)))
        (notes := Path(folder, "notes.txt")).write_text("These are\nsomeone's notes.\n")
        if any(component.recognises(Source(foreign)) for foreign in (other, notes, Path(folder))):
            raise AssertionError("`recognises` is true for a foreign file or folder, and would take it from its reader")
        _smoke_run({"data": (component, options)}, recipe, Path(folder, "run"), data=path)


def _smoke_run(
    parts: Mapping[str, tuple[type, Inputs]],
    recipe: StrPath,
    out: Path,
    settings: Inputs | None = None,
    data: StrPath | None = None,
) -> Run:
    """Train a few steps with these classes and their options, by kind, in place of the recipe's own."""
    plugins = [_plugin({kind: component for kind, (component, _) in parts.items()})]
    overrides = {"train.max_steps": 3, "train.warmup": 0} | (settings or {})
    for kind, (_, options) in parts.items():
        overrides |= {f"use.{kind}": "checked"} | {f"{kind}.checked.{key}": x for key, x in options.items()}
    trained = run(recipe, data=data, overrides=overrides, out=out, device="cpu", plugins=plugins)
    if load(out, device="cpu", plugins=plugins).evaluate(split="valid")["valid"] != trained.metrics["valid"]:
        raise AssertionError("the loaded run scores otherwise than it did in training: data must read the same twice")
    return trained


def _outcome(trained: Run) -> tuple[bytes, list[Any]]:
    folder = RunFolder(trained.path)
    return folder.weights.read_bytes(), [(line["losses"], line["valid"]) for line in folder.read_history()]


def _plugin(components: Mapping[str, type]) -> object:
    @hookimpl
    def mmstyle_register(registry: Any) -> None:
        for kind, component in components.items():
            vars(registry)[KINDS[kind].plural].add("checked", component)

    return _Plugin(__name__=next(iter(components.values())).__name__, mmstyle_register=mmstyle_register)


def _few_clips(recipe: StrPath) -> Any:
    """Make a reader that gives 32 training clips of the recipe's data, and 8 of its validation clips."""
    whole, rng = read(resolve(files.read(recipe), discover()))[1], np.random.default_rng(0)
    rows = [*rng.permutation(whole.rows("train"))[:32], *rng.permutation(whole.rows("valid"))[:8]]

    class Few:
        Config, needs_path = _NoOptions, False
        corpus = Corpus([whole.examples[row] for row in rows] or whole.examples, whole.label_names, whole.columns)

        def __init__(self, config: Any, source: None) -> None:
            pass

        def read(self) -> Corpus:
            return self.corpus

    return Few


def _killed_midway(loop: Any) -> type:
    """Make a subclass of a loop whose run ends without warning, as if its process were killed."""
    taken = iter(range(_KILLED_AFTER))

    def step(self: Any, step: Any) -> Any:
        if next(taken, None) is None:
            raise _Killed
        return loop.step(self, step)

    return type(loop.__name__, (loop,), {"step": step})


class _Killed(BaseException):
    pass


@attrs.frozen
class _NoOptions:
    pass


class _Idle:
    """A loop that leaves the weights as they began."""

    Config = _NoOptions

    def __init__(self, config: Any, context: Any) -> None:
        pass

    def step(self, step: Any) -> dict[str, torch.Tensor]:
        return {"loss": torch.zeros(())}


class _Plugin(SimpleNamespace):
    __hash__ = object.__hash__  # type: ignore[assignment]
