"""Clips as every reader yields them, whatever the layout."""

import copy
import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import attrs
import numpy as np

from mmstyle.errors import UserError
from mmstyle.media.recording import Media
from mmstyle.notes import Note
from mmstyle.storage.store import on_disk, summary_of

MAX_WORDS = 10_000
MAX_FRAMES = 1_000_000
MAX_WIDTH = 100_000

SPLITS = ("train", "valid", "test")
_SPLIT_NAMES = {name: name for name in SPLITS} | {"training": "train", "testing": "test"}
_SPLIT_NAMES |= dict.fromkeys(["dev", "devel", "val", "validation", "development"], "valid")

LabelKind = Literal["number", "numbers", "class", "multilabel"]
# A score, several scores by name, a class's name, or the names that apply.
Label = float | dict[str, float] | str | tuple[str, ...]


def split_named(name: object) -> str | None:
    """Return the split that a file means by a name, such as "valid" for "Dev"; None if it names no split.

    Args:
        name: as the file spells it, in any letter case.
    """
    return _SPLIT_NAMES.get(str(name).strip().lower())


def speaker_key(name: str) -> str:
    """Return the spelling by which speakers are compared: "05", "5" and "5.0" are one, and so are "Ann" and "ann".

    Args:
        name: as the file spells it.
    """
    name = unicodedata.normalize("NFC", " ".join(name.casefold().split()))
    # Only a name's last number loses its zeros: in an id such as "a05bX", they may tell two speakers apart.
    number = re.fullmatch(r"(\D*)0*(\d+)(?:[.,]0+)?", name[:200])
    return number[1] + number[2] if number else name


def column_key(name: str) -> str:
    """Return the spelling by which columns are compared, so that "Video ID" is "video_id".

    Args:
        name: as the file spells it.
    """
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFC", name).strip().lower())


def _frames(values: Any) -> np.ndarray:
    if on_disk(values):
        return values
    # A copy, so that a padded file can be freed. What float32 cannot hold becomes inf, and is counted.
    with np.errstate(over="ignore"):
        return np.array(values, dtype=np.float32, order="C")


def _modalities(arrays: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: _frames(arrays[name]) for name in sorted(arrays)}


def _words(words: Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(words, str):
        raise ValueError("`words` must be a list of words, not one string: split it")
    return None if words is None else tuple(words)


def _label(label: Any) -> Label | None:
    if label is None or isinstance(label, str | tuple):
        return label
    if isinstance(label, dict):
        scores = {str(name): float(value) for name, value in label.items()}
        return None if np.isnan(list(scores.values())).any() else scores
    return None if np.isnan(label) else float(label)


@attrs.frozen
class Turn:
    """An earlier turn of a dialogue, as a later clip sees it."""

    words: tuple[str, ...]
    speaker: str | None = None


@attrs.frozen(eq=False, kw_only=True)
class Example:
    """One clip, without padding. It needs `words`, word `vectors`, another modality or `media`."""

    id: str
    words: tuple[str, ...] | None = attrs.field(default=None, converter=_words)
    vectors: np.ndarray | None = attrs.field(default=None, converter=attrs.converters.optional(_frames))
    modalities: dict[str, np.ndarray] = attrs.field(factory=dict, converter=_modalities)  # each [T, D]
    label: Label | None = attrs.field(default=None, converter=_label)
    votes: dict[str, float] | None = None  # how many raters chose each class. Only `data.raters = "soft"` keeps them
    tied: bool = False  # true if the raters tie, so that `label` is only one of their choices and is never scored
    other_labels: dict[str, float] | None = None  # further scores, for a task that cannot take `label`
    split: str | None = None
    split_name: str | None = None  # the data's own spelling of its split, such as "Dev". Readers leave it empty
    speaker: str | None = None
    corpus: str = ""  # the name of its corpus, in a run on several
    dialogue: str | None = None  # the conversation that it is a turn of
    turn: float | None = None  # its place in that dialogue, by which the turns are sorted
    earlier: tuple[Turn, ...] | None = None  # the turns before it, oldest first. Readers leave it empty
    fields: Mapping[str, str] = attrs.field(factory=dict)  # the other columns of its table, by lower-case name
    key: str = ""  # its identity, from its content. Readers leave it empty; see `corpus.identity`
    own_id: bool | None = None  # false if `id` only numbers the rows. None: false if all the ids are row numbers
    references: tuple[str, ...] = ()  # people's rewrites of the sentence in another style
    media: dict[str, Media] = attrs.field(factory=dict)  # under `Media.MAIN`, or under the modality that it is for
    times: np.ndarray | None = None  # [W, 2]: each word's start and end, in seconds from the clip's start
    # If it has a frame for each word piece but [CLS] and [SEP]: the number of pieces at which its file cuts a clip.
    piece_limit: int = 0
    line: int | None = None  # in a text file, for messages
    origin: str = ""  # which file of a folder it came from, for messages

    def arrays(self) -> dict[str, np.ndarray]:
        return self.modalities if self.vectors is None else {"text": self.vectors, **self.modalities}

    @property
    def recording(self) -> Media | None:
        """The clip's main recording, with its path, start, end and channel."""
        return self.media.get(Media.MAIN) or next(iter(self.media.values()), None)

    @property
    def sentence(self) -> str:
        return " ".join(self.words or ())

    @property
    def length(self) -> int:
        return len(self.words or ()) if self.vectors is None else len(self.vectors)


class Corpus:
    """Checked examples, and the facts that follow from them.

    A ValueError says which clip is at fault; the caller adds the file's name.

    Args:
        examples: the clips, which must all have the same modalities at the same widths.
        label_names: the classes in their order. By default alphabetical.
        columns: the names of each modality's features, where the file has them.
        notes: what the user should know of how the data was read, such as which clips were left out.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        label_names: Sequence[str] = (),
        columns: dict[str, list[str]] | None = None,
        notes: Iterable[Note] = (),
    ) -> None:
        if not examples:
            raise ValueError("it holds no clips")
        if len(set(label_names)) < len(label_names):
            raise ValueError(f"two classes share a name in {list(label_names)}")
        self.examples, self.label_names, self.columns = list(examples), tuple(label_names), columns or {}
        self.notes = tuple(notes)
        if scores := next((e.label for e in self.examples if isinstance(e.label, dict)), None):
            self.label_names = self.label_names or tuple(scores)
        if not self.label_names:
            labels = ([e.label] if isinstance(e.label, str) else e.label for e in self.examples)
            self.label_names = tuple(sorted({name for x in labels if isinstance(x, list | tuple) for name in x}))
        self.widths: dict[str, int] = {}  # "text" is among them if the file has word vectors
        for row, example in enumerate(self.examples):
            try:
                self.examples[row] = self._checked(example)
            except ValueError as error:
                raise ValueError(f"{self.name(row)}: {error}") from None
        if widthless := [name for name in examples[0].arrays() if name not in self.widths]:
            raise ValueError(f"{widthless[0]} has no features in any clip")

    def _checked(self, example: Example) -> Example:
        first = self.examples[0]
        if example.words is None and not example.arrays() and not example.media:
            raise ValueError("has no words, no word vectors and no other modality")
        if example.arrays().keys() != first.arrays().keys():
            raise ValueError(f"has {list(example.arrays())}, but the first clip has {list(first.arrays())}")
        if isinstance(example.label, dict) and example.label.keys() != set(self.label_names):
            raise ValueError(f"has the labels {list(example.label)}, but the data has {list(self.label_names)}")
        if "text" in example.modalities:
            raise ValueError('a modality may not be called "text"')
        if example.times is not None and np.shape(example.times) != (len(example.words or ()), 2):
            raise ValueError(f"its times have shape {np.shape(example.times)}, not a start and an end for each word")
        if example.length > MAX_WORDS:
            raise ValueError(f"has {example.length:,} words; the limit is {MAX_WORDS:,}")
        for name, frames in example.arrays().items():
            if frames.ndim != 2 and frames.size:
                raise ValueError(f"{name} has shape {frames.shape}, not (steps, width)")
            if frames.ndim != 2 or not frames.shape[1] or (not len(frames) and name in self.widths):
                continue
            steps, width = frames.shape
            if steps > MAX_FRAMES or width > MAX_WIDTH:
                raise ValueError(f"{name} is {steps:,} × {width:,}; the limit is {MAX_FRAMES:,} × {MAX_WIDTH:,}")
            if self.widths.setdefault(name, width) != width:
                raise ValueError(f"{name} is {width} wide, but {self.widths[name]} in earlier clips")
        if example.split is None or example.split in SPLITS:
            return example
        split = split_named(example.split)  # any other name is left for `split.names`
        return attrs.evolve(example, split=split, split_name=str(example.split)) if split else example

    def name(self, row: int) -> str:
        example = self.examples[row]
        place = f"row {row + 1}" if example.line is None else f"line {example.line}"
        if example.origin:  # rows of the whole folder would mislead
            place = example.origin if example.line is None else f"{place} of {example.origin}"
        return f'{place} (clip "{example.id:.80}")'

    def with_examples(
        self, examples: Sequence[Example], label_names: Sequence[str] | None = None, notes: Iterable[Note] = ()
    ) -> "Corpus":
        """Return a corpus of other clips, with this one's columns and notes.

        Args:
            examples: the clips.
            label_names: their classes; by default this corpus's.
            notes: further notes.
        """
        names = self.label_names if label_names is None else label_names
        return Corpus(examples, names, self.columns, (*self.notes, *notes))

    def with_splits(self, splits: Sequence[str | None]) -> "Corpus":
        """Put each clip into another split."""
        return self.with_values("split", splits)

    def with_values(self, field: str, values: Sequence[object]) -> "Corpus":
        """Set one field of each clip. No frame is copied, and the fingerprint stays that of the data as read."""
        corpus = copy.copy(self)
        vars(corpus).update(examples=list(map(copy.copy, self.examples)), fingerprint=self.fingerprint)
        vars(corpus).pop("_warnings", None)  # some of them depend on the splits
        for example, value in zip(corpus.examples, values, strict=True):
            object.__setattr__(example, field, value)
        return corpus

    def rows(self, split: str) -> list[int]:
        """Return the rows of one split. A clip on which the raters tie can train, but has no class to score."""
        return [row for row, e in enumerate(self.examples) if e.split == split and (split == "train" or not e.tied)]

    @property
    def modalities(self) -> dict[str, int]:
        return {name: self.widths[name] for name in self.examples[0].modalities}

    @property
    def has_words(self) -> bool:
        """Whether the text can be read as raw words. Beside word vectors, that takes words in every clip."""
        return (all if "text" in self.widths else any)(example.words is not None for example in self.examples)

    @property
    def has_media(self) -> bool:
        """Whether any clip names a recording."""
        return any(example.media for example in self.examples)

    @property
    def has_text(self) -> bool:
        """Whether any clip has a word, raw or as a vector."""
        return any(example.length for example in self.examples)

    @property
    def label_kind(self) -> LabelKind | None:
        label = next((example.label for example in self.examples if example.label is not None), None)
        if label is None:
            return None
        if isinstance(label, dict):
            return "numbers"
        return "class" if isinstance(label, str) else "multilabel" if isinstance(label, tuple) else "number"

    def as_classes(self) -> "Corpus":
        """Read whole-number labels as the names of classes."""
        examples, values = [], set()
        for row, example in enumerate(self.examples):
            if isinstance(example.label, float):
                if not example.label.is_integer():
                    raise UserError(f"{self.name(row)}: the label {example.label:g} is a score, not a class")
                values.add(int(example.label))
                example = attrs.evolve(example, label=str(int(example.label)))
            examples.append(example)
        return self.with_examples(examples, [str(value) for value in sorted(values)])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, so that a copy or a moved file matches and an edited one does not."""
        digest = hashlib.sha256(repr(list(map(str, self.label_names))).encode())
        for example in self.examples:
            shapes = {name: len(frames) for name, frames in example.arrays().items()}
            words = "|".join([example.sentence, *example.references])
            digest.update(ascii(f"{example.id}|{example.split}|{example.label}|{words}|{shapes}").encode())
            if example.earlier:
                digest.update(ascii(example.earlier).encode())
            if example.votes:
                digest.update(ascii(sorted(example.votes.items())).encode())
            for frames in example.arrays().values():
                stored = summary_of(frames)
                digest.update(stored.digest.encode() if stored else frames.tobytes())
        return digest.hexdigest()

    def non_finite(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for example in self.examples:
            for name, frames in example.arrays().items():
                stored = summary_of(frames)
                counts[name] += stored.non_finite if stored else int(np.count_nonzero(~np.isfinite(frames)))
        return +counts

    def empty(self) -> Counter[str]:
        counts = Counter(name for e in self.examples for name, x in e.modalities.items() if not x.size)
        counts["text"] = sum(example.length == 0 for example in self.examples)
        return +counts

    def shared(self, field: str) -> int:
        """Count the ids, or the speakers, that stand in more than one split."""
        splits = defaultdict(set)
        for example in self.examples:
            splits[getattr(example, field)].add(example.split)
        return sum(len(seen) > 1 for value, seen in splits.items() if value is not None)

    def warnings(self) -> list[str]:
        """Describe what is odd about the data, and how it is handled."""
        return list(self._warnings)

    @cached_property
    def _warnings(self) -> list[str]:
        zeros = Counter(name for e in self.examples for name, x in e.modalities.items() if x.size and _all_zero(x))
        empty = {name: count for name, count in self.empty().items() if name != "text" or self.has_text}
        shared = {field: count for field in ("id", "speaker") if (count := self.shared(field))}
        return [
            *map(str, self.notes),
            *(
                f"{name} has {count:,} non-finite values (NaN or inf): left out of the statistics, and replaced"
                for name, count in self.non_finite().items()
            ),
            *(f"{count:,} clips have empty {name}: kept, and masked" for name, count in empty.items()),
            *(f"{count:,} clips have all-zero {name}: read as values, not as missing" for name, count in zeros.items()),
            *(f"{n:,} {field}s are shared between splits, so scores may be too good" for field, n in shared.items()),
        ]


def _all_zero(frames: np.ndarray) -> bool:
    stored = summary_of(frames)
    return stored.zero_frames == len(frames) if stored else not frames.any()
