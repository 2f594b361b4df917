"""Tasks: what is learned, and how it is scored."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
import torch
from torch import Tensor

from mmstyle.corpus.clips import Label, LabelKind
from mmstyle.kinds import Component


class AnyTask(Component):
    """What tasks that judge predictions and tasks that judge rewrites have in common. Built with a `DataSpec`."""

    _kind = "task"
    monitor: str  # the metric that picks the epoch; `train.monitor` replaces it, and the next, on the built task
    higher_is_better: bool
    outputs: int  # the width of the model's head; for rewriting, the number of styles
    label_kind: ClassVar[LabelKind | None] = None  # the labels that it takes. A task that is selected needs one
    default: ClassVar[bool] = False  # true if it serves its `label_kind` when a recipe names no task
    # A static `claims(labels)` says why these labels call for this task, or None. It comes before any `default`.
    claims: Callable[[Sequence[Label]], str | None] | None = None
    several_targets: ClassVar[bool] = False  # true if a task for numbers takes several a clip, [B, K]
    soft_labels: ClassVar[bool] = False  # true if `loss` also takes each class's share of the raters' votes, [B, K]
    label_range: tuple[float, float] | None = None  # the lowest and the highest number that a label may be
    minimized: Collection[str] | None = None  # the metrics of which less is better, so `train.monitor` can name any
    headline: Sequence[str] | None = None  # the metrics that a study's table shows beside the monitored one
    # What each metric measures, as a phrase for reports. A name may hold a *, and the first that matches counts.
    meanings: ClassVar[Mapping[str, str]] = {}
    notes: Sequence[str] = ()  # what the user should know of how this data was handled
    loss: Callable[[Tensor, Tensor], Tensor] | None = None  # required of a `Task`, and optional for a `RewritingTask`
    # `calibrate(outputs, labels)` gets the validation split, and returns a scale and a shift. From then on, all the
    # task's methods but `loss` get `outputs * scale + shift`.
    calibrate: Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]] | None = None
    # A static `vocabulary(config)`. Having it makes the task a `RewritingTask`.
    vocabulary: Callable[[Any], int] | None = None
    # The options that training does not read, and so may be edited in a finished run's recipe.
    editable: ClassVar[Sequence[str]] = ()
    # True if a clip's loss depends on the other clips of its batch. Cutting the batch then draws a warning.
    batch_losses: bool = False


class Task(AnyTask):
    """The loss and the metrics for one kind of label. Built with a `DataSpec`.

    In the numpy methods, `outputs` is [N, outputs] over a whole split, after any `calibrate`.
    """

    # `warnings(outputs, labels)` lists what is suspect in a split's final answers.
    warnings: Callable[[np.ndarray, np.ndarray], Sequence[str]] | None = None

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Compute one loss a clip: [B]."""

    @abstractmethod
    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Compute the metrics by name."""

    @abstractmethod
    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return one score a clip, whose mean is the task's own monitored metric. Studies resample these."""

    @abstractmethod
    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        """Return the columns of a predictions file, `prediction` first."""

    @abstractmethod
    def baseline(self, labels: np.ndarray) -> np.ndarray:
        """Return the [outputs] vector of a model that ignores its input, from the training labels."""


@attrs.frozen(eq=False)
class Rewrites:
    """A split's sentences and their rewrites, as a task judges them."""

    sources: Sequence[str]
    outputs: Sequence[str]
    targets: np.ndarray  # [N]: the style that each output should have
    references: Sequence[tuple[str, ...]]  # people's rewrites of each source, where the data has any


class RewritingTask(AnyTask):
    """A task that judges sentences. Built with a `DataSpec`."""

    sample: int  # how many validation sentences to rewrite; 0: all
    to: Callable[[torch.device], None] | None = None  # gets the run's device before `fit`

    @staticmethod
    @abstractmethod
    def vocabulary(config: Any) -> int:
        """Say how many words the model may write. Having this method is what marks such a task."""

    @abstractmethod
    def fit(self, sentences: Sequence[str], styles: np.ndarray) -> None:
        """Train the judges, on the training split."""

    @abstractmethod
    def metrics(self, rewrites: Rewrites, final: bool) -> dict[str, float]:
        """Judge the rewrites. Between epochs `final` is false, and only the monitored metric is needed."""

    @abstractmethod
    def scores(self, rewrites: Rewrites) -> np.ndarray:
        """Return one score a sentence, whose mean is the monitored metric."""

    @abstractmethod
    def probe(self, fitted: np.ndarray, fitted_styles: np.ndarray, latents: np.ndarray) -> np.ndarray:
        """Fit a fresh classifier on other sentences' latents, and give the styles that it reads from these."""
