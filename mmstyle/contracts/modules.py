"""The components that are torch modules: normalizers, backbones, fusions, and the models that join them."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from mmstyle.contracts.batches import Batch, DataSpec, Losses, Stream, Streams, TrainingBatch
from mmstyle.kinds import KINDS, Component

if TYPE_CHECKING:

    class _Module(Component, nn.Module): ...

else:  # so that a plugin may name nn.Module before or after its base class
    _Module = Component


class BaseNorm(nn.LayerNorm):
    """The LayerNorm that would stand at a site. Its γ and β belong to the backbone."""

    parameter_group = KINDS["backbone"].group


class _BaseRMSNorm(BaseNorm):
    """Zhang and Sennrich's (2019) RMSNorm: a LayerNorm that subtracts no mean, and whose `bias` is None."""

    def __init__(self, dim: int, eps: float) -> None:
        super().__init__(dim, eps, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.to(self.weight.dtype), self.normalized_shape, self.weight, self.eps)


@attrs.frozen
class NormSite:
    """One norm inside a backbone's block."""

    dim: int
    style_dim: int
    layer: int  # from 0
    layers: int
    eps: float = 1e-5
    causal: bool = False  # if so, a step's output must not depend on later steps
    # The pretrained γ and β. An RMSNorm has no β.
    loaded: tuple[Tensor, Tensor | None] | None = attrs.field(default=None, eq=False, repr=False)
    rms: bool = False  # true if the backbone has an RMSNorm here, and false if a LayerNorm

    def base_norm(self) -> nn.LayerNorm:
        """Build the norm that the backbone itself would have here, with any pretrained γ and β."""
        norm = (_BaseRMSNorm if self.rms else BaseNorm)(self.dim, self.eps)
        for name, tensor in zip(("weight", "bias"), self.loaded or (), strict=False):
            if tensor is not None:
                setattr(norm, name, nn.Parameter(tensor.detach().clone()))
        return norm


class Normalizer(_Module):
    """A norm inside a backbone, through which style may enter. Built with a `NormSite`."""

    _kind = "normalizer"
    needs_style: bool = False  # true on the class if it reads the style. An instance that ignores it may set false
    fallback: ClassVar[str | None] = None  # the normalizer that stands in when there is no style

    @abstractmethod
    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        """Normalise x [B, T, D] under a style [B, style_dim], with the mask [B, T] -> [B, T, D]."""


NormFactory = Callable[[NormSite], nn.Module]


@attrs.frozen
class BackboneContext:
    """What a backbone is built with."""

    data: DataSpec
    style_dim: int  # 0 if there is no style
    norm: NormFactory  # builds the recipe's normalizer for a site


class Tokenizer(Component):
    """Cuts words into a pretrained model's pieces."""

    size: int  # the number of ids
    fingerprint: str
    decode: Callable[[Sequence[int]], str] | None = None  # ids to text, which a model that writes word pieces needs
    # A piece's text, "" for a special one and None for an unknown one. With it, unknown pieces draw a warning.
    spelling: Callable[[int], str | None] | None = None
    # Returns an export's entries for inputs.json, and the text of a tokenizer.json or None.
    describe: Callable[[], tuple[dict[str, Any], str | None]] | None = None
    max_length: int | None = None  # training cuts a clip to this many pieces. Scoring and prediction read all of it
    window: int | None = None  # the most pieces that the model reads at once
    separator: int | None = None  # the id that ends a dialogue's earlier turns, when they stand before a clip
    # Returns [N, D] vectors of N clips' words, from the frozen pretrained model. They make dialogue context a style.
    embed: Callable[[Sequence[Sequence[str]]], np.ndarray] | None = None
    plain: bool = False  # true if a rewriter reads lower-case prose. Each rewrite then gets its source's case back

    @abstractmethod
    def __call__(self, clips: Sequence[Sequence[str]]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Encode each clip's words as [T] ids, with the [T] index of the word that each came from, or -1."""


@attrs.frozen(eq=False)
class PretrainedBase:
    """Pretrained weights that are loaded by name. While they stay frozen, a run saves only their fingerprint.

    Any module of a model declares one as its attribute `base`.
    """

    name: str
    fingerprint: str
    parameters: list[nn.Parameter]


class Backbone(_Module):
    """The text encoder. Built with a `BackboneContext`."""

    _kind = "backbone"
    embed_dim: int
    dim: int
    decoder: bool = False  # true for a pretrained decoder, in which only the last step has seen the whole clip
    # A static `tokenizer(config)`, if it embeds word pieces of its own.
    tokenizer: Callable[[Any], Tokenizer] | None = None
    # The parameter groups that it may create. A recipe that names an absent one only warns.
    group_names: ClassVar[Sequence[str]] = ()

    @abstractmethod
    def embed(self, text: Stream) -> Tensor:
        """Embed word vectors or ids as [B, T, embed_dim]."""

    @abstractmethod
    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        """Encode [B, T, embed_dim] as [B, T, dim]. Style travels as an argument, never as state."""


@attrs.frozen
class FusionContext:
    """What a fusion is built with."""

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
    extras: dict[str, Tensor] = attrs.field(factory=dict)  # passed on to `Output.extras`


class Fusion(Component, nn.Module):
    """Two taps on the text model: embed -> `before` -> backbone -> pool -> `after` -> head."""

    _kind = "fusion"
    fallback: ClassVar[str | None] = None  # the fusion that stands in if there is nothing to fuse, or style goes unused
    reads_pooled: ClassVar[bool] = True  # if false, the model builds no pooling and `pooled` is [B, 0]
    predicts_from_text: ClassVar[bool] = False  # true if a trained model needs no other modality
    averages_frames: bool = False  # true if it sees only each clip's mean frame, which may be zero
    # True if a clip's loss depends on the other clips of its batch. Cutting the batch then draws a warning.
    batch_losses: bool = False
    # The parameter groups that it may create. A recipe that names an absent one only warns.
    group_names: ClassVar[Sequence[str]] = ()

    def __init__(self, config: Any, context: FusionContext) -> None:
        super().__init__()
        self.out_dim = context.pooled_dim  # the width that `after` returns
        self.notes: list[str] = []  # what the user should know of how this data was handled

    @staticmethod
    def style_dim(config: Any) -> int:
        """Return the width of the style that `before` emits. The backbone is built from it, so it comes first."""
        return 0

    def before(self, text: Stream, others: Streams) -> Tap:
        return Tap(text.values)

    def after(self, pooled: Tensor, text: Stream, others: Streams) -> Tap:
        return Tap(pooled)


@attrs.frozen
class EncoderContext:
    """What a trainable encoder of the voice is built with."""

    modality: str  # the one that it encodes, whose frames are not standardised
    width: int  # of those frames
    extractor: Any  # the `Config` of the extractor that made them
    style_dim: int  # 0 if there is no style
    norm: NormFactory  # builds the recipe's normalizer for a site


class VoiceEncoder(_Module):
    """A trainable encoder of the voice, over an extractor's cached frames. Built with an `EncoderContext`."""

    _kind = "encoder"
    dim: int

    @abstractmethod
    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        """Encode frames [B, T, width] under a style [B, style_dim] as [B, T, dim]."""


@attrs.frozen
class ModelContext:
    """What a model is built with: the data's facts, and builders for the recipe's other components."""

    data: DataSpec
    outputs: int  # the head's width, as the task wants it
    backbone: Callable[[], Backbone]  # builds the recipe's backbone, with its normalizer
    fusion: Callable[[FusionContext], Fusion]
    reads_pooled: bool  # as the fusion declares
    norm: NormFactory  # for sites of the model's own, outside the backbone
    loss: Callable[[Tensor, Tensor], Tensor] | None = None  # the task's, for a part that is fitted in `measure`
    # Builds the recipe's encoder of the voice for a style of this width, and names its modality. None if it has none.
    encoder: Callable[[int], tuple[str, VoiceEncoder]] | None = None


@attrs.frozen
class Output:
    """What a model gives for a batch."""

    values: Tensor  # [B, outputs]
    losses: Losses = attrs.field(factory=dict)  # beside the task's, already weighted
    extras: dict[str, Tensor] = attrs.field(factory=dict)  # [B, ...] each, for a loop that needs more than `values`


class Model(_Module):
    """Joins a backbone, a fusion and a head. Built with a `ModelContext`. Its `forward(batch)` returns an `Output`."""

    _kind = "model"
    # A static `style_dim(config)`, if the model makes a style for its own norms.
    style_dim: Callable[[Any], int] | None = None
    # `measure(batches)` gets the training data before training, and before each validation.
    measure: Callable[[Iterable[Batch]], None] | None = None
    rewrite: Callable[..., Sequence[list[int] | str]] | None = None  # having it makes the model a `Rewriter`
    reads_modalities: ClassVar[bool] = False  # true if it reads the other modalities without a fusion
    reads_moments: ClassVar[bool] = False  # true if it reads only the mean and standard deviation of a clip's frames
    subtasks: Sequence[str] = ()  # the names of its unimodal heads, for the `self_mm` loop
    # A recipe that every study of predictions trains once, as a row of its table.
    baseline_recipe: ClassVar[str | None] = None
    recipe: ClassVar[str | None] = None  # the recipe that `data inspect` suggests
    # A static `tokenizer(config)`, if it embeds word pieces of its own.
    tokenizer: Callable[[Any], Tokenizer] | None = None
    # The options that training does not read, and so may be edited in a finished run's recipe.
    editable: ClassVar[Sequence[str]] = ()
    # True if a clip's loss depends on the other clips of its batch. Cutting the batch then draws a warning.
    batch_losses: bool = False
    # The parameter groups that it may create. A recipe that names an absent one only warns.
    group_names: ClassVar[Sequence[str]] = ()

    @abstractmethod
    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """Sort the parameters into named groups, which `train.freeze` and `train.group_lr` refer to.

        Each belongs to one group, of any name. `mmstyle.nn.grouped_parameters` does the sorting.
        """


class Rewriter(Model):
    """A model that has `rewrite` in place of `forward`, and serves a `RewritingTask`."""

    losses: Callable[[TrainingBatch], Losses] | None = None  # its named terms, [B] each, for the `denoising` loop
    own_pair_losses: Callable[[TrainingBatch], Losses] | None = None  # more of them, on rewrites that it makes itself
    latents: Callable[[Stream], dict[str, Tensor]] | None = None  # [B, D] vectors by name, to be probed and plotted

    @abstractmethod
    def rewrite(
        self, text: Stream, to: Tensor, strength: float = 1.0, beam: int | None = None
    ) -> Sequence[list[int] | str]:
        """Write each sentence's ids in the style `to[b]`. Strength runs from its own style, at 0, to that one, at 1.

        To leave a sentence as it is, return the reason in place of its ids: "in style", "no style", "unreadable" or
        "no rewrite". The user gets a note of that kind.
        """
