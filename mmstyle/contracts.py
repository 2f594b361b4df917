"""What each kind of component receives and returns.

Every component has a nested frozen attrs `Config` and `__init__(config, context)`. Sequences are
`[B, T, D]` with a boolean `[B, T]` mask that is true at real steps. Real steps come first, T is at
least 1, a clip may have no real step at all, and padded steps may hold any finite value.

Declaring one of these classes as a base is optional, except for `Fusion`, whose taps have defaults.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import attrs
import numpy as np
import torch
from torch import Tensor, nn

from mmstyle.recipe import TrainConfig

if TYPE_CHECKING:
    from mmstyle.data import Corpus, Source

__all__ = [
    "FIRST_WORD",
    "Backbone",
    "BackboneContext",
    "BaseNorm",
    "Batch",
    "DataSpec",
    "Fusion",
    "FusionContext",
    "LabelKind",
    "Loop",
    "LoopContext",
    "Losses",
    "Model",
    "ModelContext",
    "NormFactory",
    "NormSite",
    "Normalizer",
    "Output",
    "PretrainedBase",
    "Reader",
    "Rewriter",
    "Rewrites",
    "RewritingTask",
    "Step",
    "Stream",
    "Streams",
    "Tap",
    "Task",
    "Tokenizer",
    "Update",
]

Losses = dict[str, Tensor]  # named terms, each [B]; the engine weighs clips and sums the terms
LabelKind = Literal["number", "class", "multilabel"]

# For a task that rewrites, ids below this are the model's own, and the vocabulary follows, commonest first.
# A sentence's unknown words are numbered from `DataSpec.vocabulary` on, so that they can be copied.
FIRST_WORD = 8


class Stream(NamedTuple):
    values: Tensor  # [B, T, D]; or [B, T] token ids, for text that a backbone has yet to embed
    mask: Tensor  # [B, T]


Streams = Mapping[str, Stream]  # the modalities besides text, by name


class Batch(NamedTuple):
    text: Stream
    others: Streams
    label: Tensor  # [B] numbers, [B] class indices or [B, K] of 0/1; zeros when predicting


@attrs.frozen
class DataSpec:
    """What a model may know of the data. It never learns which layout that came from."""

    text_dim: int  # the width of the word vectors; 0 if text arrives as token ids
    vocabulary: int  # the number of token ids; 0 if text arrives as vectors
    modalities: dict[str, int]  # the width of each of the others
    aligned: bool  # whether each of them has exactly one step a word
    label_kind: LabelKind
    label_names: tuple[str, ...]
    longest: int = 0  # the most text steps in a training clip


class BaseNorm(nn.LayerNorm):
    """The LayerNorm that would stand at a site. Its γ and β belong to the backbone."""

    parameter_group = "backbone"


@attrs.frozen
class NormSite:
    """One norm inside a backbone's block."""

    dim: int
    style_dim: int
    layer: int  # from 0
    layers: int
    eps: float = 1e-5
    causal: bool = False  # if so, a step's output must not depend on later steps
    loaded: tuple[Tensor, Tensor] | None = attrs.field(default=None, eq=False, repr=False)  # pretrained γ and β

    def base_norm(self) -> nn.LayerNorm:
        norm = BaseNorm(self.dim, eps=self.eps)
        if self.loaded:
            norm.weight, norm.bias = (nn.Parameter(tensor.clone()) for tensor in self.loaded)
        return norm


class Normalizer(Protocol):
    """Built with a `NormSite`.

    Optional attributes: `needs_style` (true on the class; an instance that turns out to ignore style may
    set it false), and `fallback`, the normalizer that stands in when no style reaches this one.
    """

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        """[B, T, D], [B, style_dim], [B, T] -> [B, T, D]"""


NormFactory = Callable[[NormSite], nn.Module]


@attrs.frozen
class BackboneContext:
    data: DataSpec
    style_dim: int  # 0 if there is no style
    norm: NormFactory  # builds the recipe's normalizer for a site


class Tokenizer(Protocol):
    size: int  # the number of ids
    fingerprint: str

    def __call__(self, clips: Sequence[Sequence[str]]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each clip's words: [T] ids, and the [T] index of the word that each came from, or -1."""


@attrs.frozen(eq=False)
class PretrainedBase:
    """Weights that a backbone loads by name. While they stay frozen, a run saves only their fingerprint."""

    name: str
    fingerprint: str
    parameters: list[nn.Parameter]


class Backbone(Protocol):
    """A pretrained one also has `base`, a `PretrainedBase`, and a static `tokenizer(config) -> Tokenizer`."""

    embed_dim: int
    dim: int

    def embed(self, text: Stream) -> Tensor:
        """Vectors or ids -> [B, T, embed_dim]"""

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        """[B, T, embed_dim] -> [B, T, dim]. Style travels as an argument, never as state."""


@attrs.frozen
class FusionContext:
    data: DataSpec
    embed_dim: int  # of the text that `before` gets
    text_dim: int  # of the text that `after` gets
    pooled_dim: int


@attrs.frozen
class Tap:
    """What a fusion hands back to the model."""

    values: Tensor  # from `before`: [B, T, embed_dim]; from `after`: [B, out_dim]
    style: Tensor | None = None  # [B, style_dim], from `before`
    losses: Losses = attrs.field(factory=dict)  # already weighted


class Fusion(nn.Module):
    """Two taps on the text model: embed -> `before` -> backbone -> pool -> `after` -> head."""

    fallback: ClassVar[str | None] = None  # stands in if there is nothing to fuse, or style goes unused
    reads_pooled: ClassVar[bool] = True  # if not, the model builds no pooling and `pooled` is [B, 0]
    predicts_from_text: ClassVar[bool] = False  # if so, input for a trained model needs no other modality

    def __init__(self, config: Any, context: FusionContext) -> None:
        super().__init__()
        self.out_dim = context.pooled_dim
        self.notes: list[str] = []  # what the user should know of how this data was handled

    @staticmethod
    def style_dim(config: Any) -> int:
        """The width of the style that `before` emits. The backbone is built from it, so it comes first."""
        return 0

    def before(self, text: Stream, others: Streams) -> Tap:
        return Tap(text.values)

    def after(self, pooled: Tensor, text: Stream, others: Streams) -> Tap:
        return Tap(pooled)


@attrs.frozen
class ModelContext:
    data: DataSpec
    outputs: int  # the head's width, as the task wants it
    backbone: Callable[[], Any]  # builds the recipe's backbone, with its normalizer
    fusion: Callable[[FusionContext], Fusion]
    reads_pooled: bool  # as the fusion declares
    norm: NormFactory  # for sites of the model's own, outside the backbone


@attrs.frozen
class Output:
    values: Tensor  # [B, outputs]
    losses: Losses = attrs.field(factory=dict)


class Model(Protocol):
    """Built with a `ModelContext`.

    Optional: a static `style_dim(config)`, if the model makes a style of its own for its norms; and
    `measure(batches)`, which gets the training data before the first step and before each validation.
    """

    def forward(self, batch: Batch) -> Output: ...

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """Each parameter, under one of `backbone`, `norm`, `adapter`, `fusion`, `head` and `adversary`.

        `mmstyle.nn.grouped_parameters` lets a module claim its own with a `parameter_group` attribute.
        """


class Rewriter(Protocol):
    """A model that has these in place of `forward` serves a `RewritingTask`."""

    def rewrite(self, text: Stream, to: Tensor, strength: float = 1.0, beam: int | None = None) -> list[list[int]]:
        """Each sentence's ids in the style `to[b]`. Strength runs from its own style, at 0, to that one, at 1."""

    def latents(self, text: Stream) -> dict[str, Tensor]:
        """[B, D] each, by name, to be probed and plotted."""


class Task(Protocol):
    """Built with a `DataSpec`. In the numpy methods, `outputs` is [N, outputs] over a whole split.

    Optional attributes: `default`, true if this task serves its `label_kind` when a recipe names none;
    `label_range`, the lowest and highest number allowed; and `headline`, the metrics for a study's table.
    """

    label_kind: ClassVar[LabelKind]
    monitor: ClassVar[str]  # the metric that picks the epoch
    higher_is_better: ClassVar[bool]
    outputs: int

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One loss a clip: [B]."""

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]: ...

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """One score a clip, whose mean is the monitored metric. Studies resample these."""

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        """The columns of a predictions file, `prediction` first."""

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        """The [outputs] vector of a model that ignores its input, from the training labels."""


@attrs.frozen(eq=False)
class Rewrites:
    sources: Sequence[str]
    outputs: Sequence[str]
    targets: np.ndarray  # [N]: the style that each output should have
    references: Sequence[tuple[str, ...]]  # people's rewrites of each source, where the data has any


class RewritingTask(Protocol):
    """A task that judges sentences. It has a `Task`'s attributes, and `outputs` is the number of styles."""

    sample: int  # how many validation sentences to rewrite; 0: all

    @staticmethod
    def vocabulary(config: Any) -> int:
        """How many words the model may write. Having this method is what marks such a task."""

    def fit(self, sentences: Sequence[str], styles: np.ndarray) -> None:
        """Train the judges, on the training split."""

    def metrics(self, rewrites: Rewrites, final: bool) -> dict[str, float]:
        """Between epochs `final` is false, and only the monitored metric is needed."""

    def scores(self, rewrites: Rewrites) -> np.ndarray:
        """One score a sentence, whose mean is the monitored metric."""

    def probe(self, fitted: np.ndarray, fitted_styles: np.ndarray, latents: np.ndarray) -> np.ndarray:
        """The styles that a fresh classifier, fitted on other sentences' latents, reads from these."""


Step = list[tuple[Batch, Tensor]]  # one update's micro-batches, each with its clips' [B] weights


class Update(Protocol):
    def __call__(self, step: Step, weights: Mapping[str, float | Tensor] | None = None) -> dict[str, Tensor]:
        """Take an optimizer step on the terms' weighted sum, and return each term's unweighted mean."""


@attrs.frozen
class LoopContext:
    model: Any
    task: Any
    train: TrainConfig
    progress: Tensor  # the share of all steps that are done; a scalar that changes in place, as a CUDA graph needs
    # AdamW over these parameters, with the recipe's rates and weight decay.
    optimizer: Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]
    # Joins an optimizer to the losses that it minimises. Only that optimizer's parameters get gradients,
    # and the engine sees to accumulation, precision, clipping, the schedule, ranks and checkpoints.
    update: Callable[[torch.optim.Optimizer, Callable[[Batch], Losses]], Update]


class Loop(Protocol):
    """Built with a `LoopContext`. An optional `end_epoch(losses)` gets the epoch's mean of each logged scalar."""

    def step(self, step: Step) -> dict[str, Tensor]:
        """Run the updates in their order, and return the scalars to log. Their total is `loss`, or else their sum."""


class Reader(Protocol):
    """Built with a `Source`. One that generates its data sets `needs_path = False`, and gets None.

    An optional `recipe` names the recipe that `data inspect` suggests for this layout.
    """

    @staticmethod
    def recognises(source: "Source") -> bool: ...

    def read(self) -> "Corpus": ...
