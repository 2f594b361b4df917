"""What a run stores besides its weights and its recipe. docs/runs.md describes the files."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict

import attrs

from mmstyle.notes import Note

Metrics = dict[str, float]  # by name


@attrs.frozen
class PretrainedModel:
    """A pretrained model that a run depends on and does not hold, with the fingerprints of its parts."""

    name: str
    weights: str
    tokenizer: str = ""


@attrs.frozen
class SkippedClip:
    id: str
    file: str
    fault: str
    place: str  # in the data, for messages


@attrs.frozen
class TrainingSound:
    """What a run's training recordings were like."""

    speech: bool  # whether people speak in them. Then input without speech gets no answer
    median_seconds: float
    longest_seconds: float
    language: str = ""  # its code, if an aligner found one


@attrs.frozen
class DataInfo:
    fingerprint: str
    vectors: str | None  # the fingerprint of the file of word vectors
    clips: dict[str, int]  # by split
    warnings: list[str]
    extracted_by: dict[str, str] = attrs.field(factory=dict)  # the fingerprint of each extractor and aligner
    skipped: list[SkippedClip] = attrs.field(factory=list)
    sound: TrainingSound | None = None  # None if the run reads no sound, or did not record this


@attrs.frozen
class Inputs:
    """All that a run needs and that stays outside its folder."""

    data: DataInfo
    bases: dict[str, PretrainedModel]  # by role, such as "backbone"


@attrs.frozen
class Change:
    """Settings that a resume changed."""

    step: int
    settings: dict[str, tuple[str, str]]  # each key's value before and after


@attrs.frozen(kw_only=True)
class RunInfo(Inputs):
    """run.json."""

    versions: dict[str, str]  # of Python and the main packages
    plugins: dict[str, str]  # the version of each package or file that provides a component
    components: dict[str, str]  # the provider of each "kind.name"
    sources: dict[str, str]  # a hash of the code of each "kind.name"
    settings: dict[str, str]
    choice: str  # one line on the task, and why it is that one
    notes: list[Note]
    hardware: dict[str, Any]
    changes: list[Change] = attrs.field(factory=list)
    split_by: str = ""  # what test shares none of with training, such as "voice"; "" if test is the data's own
    caveat: str = ""  # what must be said beside its scores, such as that they are for voices that it has heard
    revisions: dict[str, str] = attrs.field(factory=dict)  # the commit of each model from the hub, by its name

    @property
    def fingerprints(self) -> list[str]:
        """Those of all the pretrained models that the run depends on."""
        return [*self.data.extracted_by.values(), *(base.weights for base in self.bases.values())]


class EpochLine(TypedDict):
    """A line of history.jsonl."""

    epoch: int
    step: int
    train_seconds: float
    loss: float
    losses: dict[str, float]
    valid: Metrics


@attrs.frozen
class RunMetrics:
    """metrics.json."""

    valid: Metrics
    parameters: dict[str, int]  # "total" and "trainable"
    baseline: dict[str, Metrics]  # by split: those of a model that ignores its input
    best_epoch: int = 0  # 0 over pooled folds
    test: Metrics | None = None
    by_corpus: dict[str, dict[str, Metrics]] = attrs.field(factory=dict)  # by split and corpus, in a run on several
    caveat: str = ""  # as in `RunInfo`

    @property
    def splits(self) -> dict[str, Metrics]:
        """The metrics of each split that was scored, test last."""
        return {"valid": self.valid} | ({} if self.test is None else {"test": self.test})

    def as_dict(self) -> dict[str, Any]:
        always = {"best_epoch": self.best_epoch, "parameters": self.parameters, "baseline": self.baseline}
        if_any = {"by_corpus": self.by_corpus, "caveat": self.caveat}
        return self.splits | always | {name: value for name, value in if_any.items() if value}


@attrs.frozen
class ScoredSplit:
    """Columns with an entry for each scored clip. Labels and predictions are cells of a predictions file."""

    id: list[str]
    label: list[Any]
    prediction: list[Any]
    words: list[str]
    score: list[float]  # their mean is the monitored metric
    speaker: list[str | None] | None = None  # None if they were not recorded
    outputs: list[Any] | None = None  # with `targets`, what the task's metrics were given: folds are pooled by these
    targets: list[Any] | None = None
    corpus: list[str] | None = None  # None in a run on one corpus
    group: list[str | None] | None = None  # as in `SavedSplits`

    @classmethod
    def joined(cls, parts: Sequence["ScoredSplit"]) -> "ScoredSplit":
        """Join the clips of several folds in the order of their ids, so that any two assignments to folds pair."""
        ids = [name for part in parts for name in part.id]
        order, columns = sorted(range(len(ids)), key=ids.__getitem__), {}
        for field in attrs.fields(cls):
            if None not in (pieces := [getattr(part, field.name) for part in parts]):
                cells = [cell for piece in pieces for cell in piece]
                columns[field.name] = [cells[row] for row in order]
        return cls(**columns)


@attrs.frozen(kw_only=True)
class ScoredClips:
    """clips.json."""

    monitor: str
    higher_is_better: bool
    label_names: list[str]
    label_kind: Literal["number", "numbers", "class", "multilabel"]
    warnings: list[Note]  # what is suspect in the answers
    headline: list[str] | None
    baseline: str  # what the model that ignores its input answers, such as "majority"
    splits: dict[str, ScoredSplit]


@attrs.frozen
class SavedSplits:
    """splits.json: columns with an entry for each clip."""

    id: list[str]
    speaker: list[str | None]
    split: list[Literal["train", "valid", "test"]]
    key: list[str] | None = None  # see `corpus.identity`. None if the clips are known by their rows alone
    group: list[str | None] | None = None  # what a clip was kept with if not with its speaker, such as "voice 3"


@attrs.frozen(eq=False)
class FinishedRun:
    """A finished run's figures, or those of one seed's pooled folds. Reading them builds no model."""

    metrics: RunMetrics
    clips: ScoredClips
    seconds: float = 0.0  # of training
