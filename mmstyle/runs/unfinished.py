"""Using a run that was killed, has diverged or is still training, at its best epoch so far."""

import shlex
import subprocess
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs
from torch import Tensor

from mmstyle import upgrade
from mmstyle._files import reading
from mmstyle.contracts import Tokenizer
from mmstyle.devices import World
from mmstyle.errors import UserError
from mmstyle.features.fitted import Features
from mmstyle.pipeline import prepare
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.folder import RunFolder


@attrs.frozen(eq=False)
class BestSoFar:
    """What an unfinished run's checkpoint holds of its best epoch."""

    weights: dict[str, Tensor]
    metrics: dict[str, Any]  # `valid` and `best_epoch`, as in a finished run's metrics.json


def best_so_far(folder: RunFolder) -> BestSoFar | None:
    """Read the best epoch of a run, and warn that it is unfinished. None if it has finished."""
    folder.read_info()
    if folder.finished:
        return None
    state: upgrade.Json = folder.load_checkpoint() if folder.checkpoint.exists() else {"best_epoch": 0}
    command = shell_command(["mmstyle", "resume", str(folder.path)])
    with reading(folder.checkpoint, "a checkpoint"):
        if not (epoch := state["best_epoch"]):
            raise UserError(f"{folder.path}: has not finished its first epoch; continue it with: {command}")
        best = BestSoFar(state["best_weights"], {"valid": state["history"][epoch - 1]["valid"], "best_epoch": epoch})
    warnings.warn(
        f"{folder.path} is unfinished: this uses epoch {epoch}, the best of the {len(state['history'])} so far. "
        f"To go on: {command}",
        stacklevel=2,
    )
    return best


def saved_features(folder: RunFolder, recipe: Recipe, tokenizer: Tokenizer | None, world: World) -> Features:
    """Load a run's vocabulary and statistics."""

    def fit() -> Features:
        anywhere = attrs.evolve(recipe.train, precision="fp32", cuda_graph=False, tensorboard=False)
        prepared = prepare(attrs.evolve(recipe, train=anywhere), world)
        folder.require_same(prepared.inputs())
        return prepared.features

    load = partial(Features.load, folder.path, tokenizer)
    return load() if folder.finished else upgrade.unfinished_features(folder.path, load, fit)


def shell_command(words: Sequence[str]) -> str:
    """Quote a command for this system's shell. Windows does not know single quotes."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
