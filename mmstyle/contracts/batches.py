"""The data as a model meets it: padded batches, and the facts that it is built from."""

from collections.abc import Mapping
from typing import NamedTuple

import attrs
from torch import Tensor

from mmstyle.corpus.clips import LabelKind

Losses = dict[str, Tensor]  # named terms, each [B]; the engine weighs clips and sums the terms

# For a task that rewrites, ids below this are the model's own, and the vocabulary follows, commonest first.
# A sentence's unknown words are numbered from `DataSpec.vocabulary` on, so that they can be copied.
FIRST_WORD = 8


class Stream(NamedTuple):
    """One modality of a batch, padded to its longest clip."""

    values: Tensor  # [B, T, D]; or [B, T] token ids, for text that a backbone has yet to embed
    mask: Tensor  # [B, T]


Streams = Mapping[str, Stream]  # the modalities besides text, by name


@attrs.frozen(eq=False)
class Batch:
    """Some clips, as a model gets them."""

    text: Stream
    others: Streams
    label: Tensor  # [B] or [B, K] numbers, [B] class indices or [B, K] of 0/1; zeros when predicting


@attrs.frozen(eq=False, kw_only=True)
class TrainingBatch(Batch):
    """The `Batch` that a loop gets, which also says where each clip comes from.

    Under `data.raters = "soft"`, its `label` is each class's share of the raters' votes: [B, K].
    """

    rows: Tensor  # [B]: each clip's place in the training split, for a table with an entry a clip
    speaker: Tensor  # [B]: an index into `LoopContext.speakers`, or -1 if the data does not name one
    corpus: Tensor  # [B]: an index into `LoopContext.corpora`
    originals: Tensor | None = None  # [B]: for an augmented copy, the row of its clip; for a clip, its own row
    target: Stream | None = None  # [B, T] ids of each sentence's rewrite, in parallel text; no steps where it has none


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
    has_text: bool = True  # false if no clip has any, and each is given the same token in its place
    # Over the training clips, for each number, class or label. So for a class or a label, the mean is its share.
    label_mean: tuple[float, ...] = attrs.field(default=(), converter=tuple)
    label_std: tuple[float, ...] = attrs.field(default=(), converter=tuple)
    label_span: tuple[float, ...] = attrs.field(default=(), converter=tuple)  # the data's lowest and highest number
    empty_steps: int = 0  # the text steps of a clip without words, such as [CLS] and [SEP]
    separator: int | None = None  # two of this id end the earlier turns, where they stand before a clip's words
    encoded: str = ""  # the modality whose frames go to the trainable encoder of the voice, and are not standardised
    one_new_speaker: bool = False  # true if all of validation is one speaker, whom training lacks
