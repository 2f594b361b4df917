"""The metric that picks the epoch, and a score for each clip that has this metric as its mean."""

from collections.abc import Callable, Sequence

import numpy as np

from mmstyle.components import blame_plugin
from mmstyle.contracts import Rewrites
from mmstyle.contracts.tasks import AnyTask, RewritingTask, Task
from mmstyle.errors import suggest
from mmstyle.recipe.resolve import Recipe

_DIRECTIONS = {"max": True, "min": False}


def set_monitor(recipe: Recipe, task: AnyTask) -> None:
    """Put `train.monitor`, if the recipe has one, in place of the built task's `monitor` and `higher_is_better`."""
    if not (name := recipe.train.monitor):
        return
    prefix, _, rest = name.partition(":")
    if prefix in _DIRECTIONS and rest:
        name, higher = rest, _DIRECTIONS[prefix]
    elif name == task.monitor:
        return
    elif (minimized := task.minimized) is not None:
        higher = name not in minimized
    else:
        raise recipe.error(
            f'train.monitor: the task "{recipe.use["task"]}" does not say whether more or less is better; '
            f'write "max:{name}" or "min:{name}"'
        )
    with blame_plugin(recipe.entry("task"), "setting its monitor"):
        task.monitor, task.higher_is_better = name, higher


def require_monitored(recipe: Recipe, task: AnyTask, metrics: dict[str, float]) -> None:
    """Refuse a `train.monitor` that is not among the metrics of validation."""
    if recipe.train.monitor and task.monitor not in metrics:
        raise recipe.error(
            f'train.monitor: the task "{recipe.use["task"]}" gives no "{task.monitor:.80}" between epochs; '
            f"{suggest(task.monitor, metrics)}"
        )


def clip_scores(task: Task, outputs: np.ndarray, labels: np.ndarray, speakers: Sequence[str | None]) -> np.ndarray:
    """Return one score a clip, whose mean is the monitored metric: the task's own, or else jackknife values."""
    own = task.scores(outputs, labels)
    return _scores(own, lambda rows: task.metrics(outputs[rows], labels[rows])[task.monitor], speakers, 500)


def rewrite_scores(task: RewritingTask, rewrites: Rewrites) -> np.ndarray:
    """Do as `clip_scores` for rewritten sentences. Judging is slow, so they are left out in fewer blocks."""

    def metric(rows: np.ndarray) -> float:
        sources, outputs = ([lines[row] for row in rows] for lines in (rewrites.sources, rewrites.outputs))
        references = [rewrites.references[row] for row in rows]
        return task.metrics(Rewrites(sources, outputs, rewrites.targets[rows], references), False)[task.monitor]

    return _scores(task.scores(rewrites), metric, [None] * len(rewrites.sources), 40)


def _scores(
    own: np.ndarray, metric: Callable[[np.ndarray], float], speakers: Sequence[str | None], blocks: int
) -> np.ndarray:
    """Keep `own` if its mean is the metric. If not, score each clip by how far the metric falls without it.

    These are the jackknife's pseudo-values, which have the metric's variance. Past `blocks` clips, several are
    left out together, and by speaker, so that a speaker's mean is still that speaker's influence.
    """
    rows = np.arange(len(speakers))
    whole = metric(rows)
    if np.isclose(np.mean(own), whole, rtol=1e-5, atol=0):
        return own
    scores = np.zeros(len(rows))
    if len(rows) > 1:
        by_speaker = np.argsort([speaker or "" for speaker in speakers], kind="stable")
        for block in np.array_split(by_speaker, min(blocks, len(rows))):
            scores[block] = (len(rows) / len(block) - 1) * (whole - metric(np.delete(rows, block)))
    return whole + scores - scores.mean()
