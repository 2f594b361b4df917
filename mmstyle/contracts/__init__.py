"""What each kind of component receives and returns.

Every component has a nested frozen attrs `Config` and `__init__(config, context)`. Sequences are
`[B, T, D]` with a boolean `[B, T]` mask that is true at real steps. Real steps come first, T is at
least 1, a clip may have no real step at all, and padded steps may hold any finite value.

A base class's abstract methods, and its attributes without a value, are required. Its attributes with a value are
optional. Inheriting is optional too, except from `Fusion`. A torch module inherits as `class X(Model, nn.Module)`.
"""

from mmstyle.contracts.batches import FIRST_WORD, Batch, DataSpec, Losses, Stream, Streams, TrainingBatch
from mmstyle.contracts.embedders import Embedder
from mmstyle.contracts.extractors import Aligner, Extractor, MediaContext
from mmstyle.contracts.launchers import Job, Launcher, LauncherContext
from mmstyle.contracts.loops import Loop, LoopContext, Step, Update
from mmstyle.contracts.modules import (
    Backbone,
    BackboneContext,
    BaseNorm,
    EncoderContext,
    Fusion,
    FusionContext,
    Model,
    ModelContext,
    Normalizer,
    NormFactory,
    NormSite,
    Output,
    PretrainedBase,
    Rewriter,
    Tap,
    Tokenizer,
    VoiceEncoder,
)
from mmstyle.contracts.perturbations import Perturbation, PerturbationContext
from mmstyle.contracts.tasks import Rewrites, RewritingTask, Task
from mmstyle.contracts.traits import trait
from mmstyle.corpus.clips import LabelKind
from mmstyle.corpus.reader import Reader

__all__ = [
    "FIRST_WORD",
    "Aligner",
    "Backbone",
    "BackboneContext",
    "BaseNorm",
    "Batch",
    "DataSpec",
    "Embedder",
    "EncoderContext",
    "Extractor",
    "Fusion",
    "FusionContext",
    "Job",
    "LabelKind",
    "Launcher",
    "LauncherContext",
    "Loop",
    "LoopContext",
    "Losses",
    "MediaContext",
    "Model",
    "ModelContext",
    "NormFactory",
    "NormSite",
    "Normalizer",
    "Output",
    "Perturbation",
    "PerturbationContext",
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
    "TrainingBatch",
    "Update",
    "VoiceEncoder",
    "trait",
]
