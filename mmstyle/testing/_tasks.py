"""The check of a task, on made-up outputs and labels."""

from typing import Any

import numpy as np
import torch

from mmstyle.contracts import DataSpec, Rewrites
from mmstyle.families.select import family_of
from mmstyle.testing._subject import make_config, naming, require_members
from mmstyle.training.guards import require_shape

_CLIPS, _NAMES = 24, ("a", "b", "c")


def check_task(component: Any, **options: Any) -> None:
    """Check a task's loss, metrics, scores, columns and baseline against each other.

    Args:
        component: the task's class. It may judge predictions or rewrites.
        options: for its `Config`.
    """
    config, kind = make_config(component, "task", options), component.label_kind
    with naming(component):
        if kind not in ("number", "numbers", "class", "multilabel"):
            raise AssertionError('its class needs a `label_kind`: "number", "numbers", "class" or "multilabel"')
        task = component(config, DataSpec(0, 16, {}, False, kind, () if kind == "number" else _NAMES))
        require_members(task, "task")
        check = {"prediction": _check_predicting, "rewriting": _check_rewriting}[family_of(component).name]
        check(task, _labels(kind, task.label_range))
        if component.several_targets:
            task = component(config, DataSpec(0, 16, {}, False, "numbers", _NAMES))
            check(task, _labels("numbers", task.label_range))


def _labels(kind: str, limits: tuple[float, float] | None) -> np.ndarray:
    rng = np.random.default_rng(0)
    if kind == "class":
        return np.arange(_CLIPS) % len(_NAMES)
    if kind == "multilabel":
        return rng.integers(2, size=(_CLIPS, len(_NAMES))).astype(np.float32)
    shape = (_CLIPS, len(_NAMES)) if kind == "numbers" else (_CLIPS,)
    return rng.uniform(-3, 3, shape).clip(*limits or (-3, 3)).astype(np.float32)


def _check_predicting(task: Any, labels: np.ndarray) -> None:
    outputs, targets = torch.randn(_CLIPS, task.outputs, requires_grad=True), torch.from_numpy(labels)
    loss = require_shape("loss", task.loss(outputs, targets), (_CLIPS,))
    if not (loss.requires_grad and loss.isfinite().all()):
        raise AssertionError("its loss must be finite, and have a gradient: look for `.detach()` and numpy")
    if not (task.batch_losses or torch.allclose(task.loss(outputs[:2], targets[:2]), loss[:2], atol=1e-5)):
        raise AssertionError("a clip's loss changes with the other clips. If that is meant, set `batch_losses = True`")
    values = outputs.detach().numpy()
    if calibrate := task.calibrate:
        require_shape("calibrate", torch.tensor(np.array(calibrate(values, labels))), (2, task.outputs))
    _require_mean(task, task.metrics(values, labels), task.scores(values, labels))
    columns = task.columns(values)
    if next(iter(columns), None) != "prediction" or any(len(cells) != _CLIPS for cells in columns.values()):
        raise AssertionError('`columns` must give "prediction" first, and in each column one cell a clip')
    baseline = require_shape("baseline", torch.tensor(task.baseline(labels)), (task.outputs,))
    constant = np.tile(baseline.numpy(), (_CLIPS, 1))
    _require_mean(task, task.metrics(constant, labels), task.scores(constant, labels))


def _check_rewriting(task: Any, styles: np.ndarray) -> None:
    sources = [f"the soup was {('bad', 'fair', 'good')[style]} on day {row} ." for row, style in enumerate(styles)]
    task.fit(sources, styles)
    judged = Rewrites(sources, [*sources[1:], sources[0]], (styles + 1) % len(_NAMES), [()] * _CLIPS)
    for final in (False, True):
        _require_mean(task, task.metrics(judged, final), task.scores(judged))


def _require_mean(task: Any, metrics: dict[str, float], scores: np.ndarray) -> None:
    if task.monitor not in metrics:
        raise AssertionError(f'its monitor "{task.monitor}" is not among its metrics: {", ".join(metrics)}')
    if odd := [name for name, value in metrics.items() if not np.isfinite(value)]:
        raise AssertionError(f'its metric "{odd[0]}" is not finite: mind constant predictions and absent classes')
    if np.shape(scores) != (_CLIPS,) or not np.isclose(np.mean(scores), metrics[task.monitor], rtol=1e-4, atol=1e-6):
        raise AssertionError(f'`scores` must give one score a clip, whose mean is its "{task.monitor}"')
