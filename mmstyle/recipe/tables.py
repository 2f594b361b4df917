"""The tables that every recipe shares: [use], [train], [extract], [augment], [split], [data] and [corpus.NAME]."""

from pathlib import Path
from typing import Any, Literal

import attrs

from mmstyle.kinds import KINDS
from mmstyle.recipe.options import ClassName, new_option, option
from mmstyle.upgrade import EMPTY_TEXT, MMSA_SPECIAL_STEPS

AUTO = "auto"  # in [use]: the registry's default, or what the data calls for

UseConfig = attrs.make_class(
    "UseConfig",
    {kind.name: attrs.field(default=AUTO, type=str) for kind in KINDS.values() if kind.in_use},
    frozen=True,
)


def _not_negative(_: object, __: object, table: dict[Any, float]) -> None:
    if any(value < 0 for value in table.values()):
        raise ValueError("cannot hold a negative number")


@attrs.frozen(kw_only=True)
class TrainConfig:
    """The recipe's `[train]` table. docs/recipes.md explains each key."""

    epochs: int = option(20, 1, 1_000_000)
    max_steps: int = option(0, 0, 10**12)  # 0: no limit
    batch_size: int = option(32, 1, 1_000_000)  # clips an update, over all ranks
    micro_batch_size: int = option(0, 0, 1_000_000)  # accumulate over pieces this large; 0: one piece
    length_pool: int = option(16, 1, 1_000_000)  # batches sorted by length together; 1: plain shuffling
    lr: float = option(1e-3, 0, 1e30)
    group_lr: dict[str, float] = attrs.field(factory=dict, validator=_not_negative)  # in place of `lr`
    freeze: tuple[str, ...] = ()
    weight_decay: float = option(0.0, 0, 1000)
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup: float = option(0.0, 0, 1)  # as a share of all steps
    clip: float = option(1.0, 0, 1e30)  # the largest gradient norm; 0: no clipping
    average: float = option(0.0, 0, 0.99999)  # the decay a step of the weights' moving average; 0: no averaging
    patience: int = option(0, 0, 1_000_000)  # 0: never stop early
    monitor: str = ""  # the validation metric that picks the epoch; "": the task's own
    seed: int = option(0, 0, 2**32 - 1)
    evaluate_test: bool = True
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    cuda_graph: bool = False
    threads: int = option(0, 0, 1024)  # 0: as many as torch would use
    checkpoint_minutes: float = option(5.0, 0, 1e6)  # within an epoch; each epoch's end is saved anyway
    tensorboard: bool = False


def _modality_names(_: object, __: object, chosen: dict[str, str]) -> None:
    for name in chosen:
        if not name.isidentifier() or name != name.lower() or name in ("text", "file"):
            raise ValueError(f'a modality may not be called "{name:.40}": use a lower-case word but "text" and "file"')


@attrs.frozen
class ExtractConfig:
    """The recipe's `[extract]` table. docs/recordings.md explains each key."""

    modalities: dict[str, str] = attrs.field(factory=dict, validator=_modality_names)  # each one's extractor; "": none
    aligner: str = ""  # gives one frame a word, and transcribes clips that have no words; "": none
    embedder: str = ""  # tells voices apart, to split by voice and in a timeline; "": the default one
    skip_bad: bool = False  # leave out the clips whose files cannot be read, and list them
    # cache only the mean and standard deviation of a clip's frames, where the model reads no more
    summarise: bool = new_option(True, formerly=False)
    jobs: int = option(0, 0, 256)  # 0: one for each core, up to four

    @property
    def extractors(self) -> dict[str, str]:
        return {modality: name for modality, name in sorted(self.modalities.items()) if name}

    @property
    def reads_media(self) -> bool:
        return bool(self.extractors or self.aligner)


def _few_copies(_: object, __: object, copies: int) -> None:
    if not 0 <= copies <= 100:
        raise ValueError(f"must be from 0 to 100, not {copies}")


@attrs.frozen
class AugmentConfig:
    """The recipe's `[augment]` table: perturbed copies of the training clips' sound."""

    use: tuple[str, ...] | None = None  # the perturbations that a copy draws from; None: those that offer themselves
    copies: int = new_option(2, formerly=0, check=_few_copies)  # for each training clip; 0: no augmentation
    check: bool = True  # whether to drop the copies if a linear model is clearly worse for them on clean validation


def _distinct(_: object, __: object, names: tuple[str, ...] | None) -> None:
    if names and "text" in names:
        raise ValueError("lists the modalities besides text, which is always read")
    if names and len(set(names)) < len(names):
        raise ValueError("names a modality twice")


def _text_encoding(_: object, __: object, name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f'"{name:.40}" is no text encoding; try utf-8, cp1252, gb18030 or utf-16') from None


def _named(_: object, __: object, rename: dict[str, str]) -> None:
    if blank := [old for old, new in rename.items() if not new.strip()]:
        raise ValueError(f'gives "{blank[0]:.40}" no new name; to leave its clips out, list it in `drop`')


@attrs.frozen
class ClassesConfig:
    """The recipe's `[data.classes]` table. Names match in any letter case, and `rename` acts first."""

    rename: dict[str, ClassName] = attrs.field(factory=dict, validator=_named)  # old = new, which may merge classes
    keep: tuple[ClassName, ...] = ()  # only the clips of these classes are used; empty: all
    drop: tuple[ClassName, ...] = ()  # the clips of these classes are left out


@attrs.frozen
class ContextConfig:
    """The recipe's `[data.context]` table: what a clip sees of its dialogue."""

    turns: int = option(0, 0, 100)  # how many earlier turns
    use: Literal["text", "style"] = "text"  # before the clip's words, or through the norms


@attrs.frozen
class DataConfig:
    path: Path | None = None
    modalities: tuple[str, ...] | None = attrs.field(default=None, validator=_distinct)  # None: all
    # For a modality: cut each clip into this many stretches, and keep the mean and standard deviation of each.
    windows: dict[str, int] = attrs.field(factory=dict, validator=_not_negative)
    by_speaker: tuple[str, ...] = ()  # modalities to standardise within each speaker too; no label is used
    vectors: Path | None = None
    origin: str = ""  # where to get the file; shown when it is missing
    # "unicode" parts marks and emoji from words, and cuts scripts without spaces; "spaces" keeps the data's words
    tokens: Literal["unicode", "spaces"] = new_option("unicode", formerly="spaces")
    encoding: str = attrs.field(default="utf-8", validator=_text_encoding)  # of tables and other text files
    classes: ClassesConfig = attrs.field(factory=ClassesConfig)
    # Several rows for one clip give the raters' "vote", or the shares of their votes ("soft"), or stay apart ("rows").
    raters: Literal["vote", "soft", "rows"] = new_option("vote", formerly="rows")
    context: ContextConfig = attrs.field(factory=ContextConfig)
    legacy: tuple[str, ...] = new_option((), formerly=(EMPTY_TEXT, MMSA_SPECIAL_STEPS))  # set by `mmstyle.upgrade`


@attrs.frozen
class CorpusConfig:
    """A `[corpus.NAME]` table, which may also hold a reader's table. A key that it lacks is that of `[data]`."""

    path: Path
    reader: str | None = None  # as `use.data`, for this corpus alone
    origin: str | None = None
    encoding: str | None = attrs.field(default=None, validator=attrs.validators.optional(_text_encoding))
    raters: Literal["vote", "soft", "rows"] | None = None
    classes: ClassesConfig = attrs.field(factory=ClassesConfig)  # acts before `data.classes`, which applies too


def _our_splits(_: object, __: object, names: dict[str, str]) -> None:
    for name, split in names.items():
        if split not in ("train", "valid", "test", ""):
            raise ValueError(f'"{name:.40}" must be "train", "valid", "test", or "" to leave its clips out')


def _a_fold(config: Any, _: object, fold: int) -> None:
    if fold >= max(1, config.folds) and not config.fold_column:  # a column's folds are counted once it is read
        raise ValueError(f"counts from 0, so must be below split.folds, which is {config.folds}")


def _not_one(_: object, __: object, folds: int) -> None:
    if folds == 1:
        raise ValueError("must be 2 or more, or 0 for the data's own splits")


@attrs.frozen
class SplitConfig:
    """The recipe's `[split]` table. docs/data.md explains it."""

    folds: int = option(0, 0, 1000, _not_one)  # split all clips into this many folds; 0: keep the data's own splits
    fold: int = option(0, 0, 999, _a_fold)  # the fold that is test
    by: str = "auto"  # what stays in one split: "speaker", "voice", "file", "corpus", "clip", or a column's name
    fold_column: str = ""  # the column that gives each clip's fold; its values, in order, are the folds from 0
    train_on: tuple[str, ...] = ()  # the corpora that train, if not all; every clip of the others is test
    # "content" assigns clips by what they hold; "rows" goes by their ids and speakers alone, as mmstyle 0.1 did
    assign: Literal["content", "rows"] = new_option("content", formerly="rows")
    # The data's own names for splits, each with the split that it means; "" leaves its clips out.
    names: dict[str, str] = attrs.field(factory=dict, validator=_our_splits)
