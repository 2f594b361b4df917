"""A folder of recordings: which of its files are recordings, and what the levels of its subfolders stand for."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from mmstyle.data import Media, Source, split_named

TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
# Files that are plainly no recordings. Any other with an unknown ending is judged by its first bytes.
DOCUMENTS = {*TABLES, ".txt", ".md", ".pdf", ".html", ".xml", ".png", ".jpg", ".jpeg", ".npy", ".npz", ".py", ".db"}
DOCUMENTS |= {".textgrid", ".eaf", ".lab", ".srt", ".vtt", ".rttm", ".ini", ".toml", ".yaml", ".doc", ".docx"}
_SIGNATURE = re.compile(
    rb"(RIFF|RF64)....(WAVE|AVI )|....ftyp(?!hei|avif|mif1)|OggS\0|fLaC[\0\x80]|\x1a\x45\xdf\xa3|ID3[\2-\4]"
    rb"|FORM....AIF|NIST_1A|#!AMR|caff\0|\.snd\0|FLV\1|\xff[\xf1-\xf3\xf9-\xfb]",
    re.DOTALL,
)
_WRAPPER = re.compile(r"(?i)audios?|videos?|wavs?|mp3s?|flac|clips|data|files|recordings|sounds")
_PERSON = re.compile(
    r"(?i)(actor|actress|speaker|spkr?|talker|subject|subj|sub|participant|person|user|child|patient|id|[psfm])"
    r"[\W_]*\d+"
)
_NUMBERED = re.compile(r"(\D*)(\d+)[\W\d_]*")
_NUMBERED_CLASS = re.compile(r"(?i)(class|label|emotion|category|level|grade|score|rating|style)[\W_]*")
_SPLIT_NAME = re.compile(r"(?i)([a-z]+?)[\W_]*(set|data|split)?[\W_]*\d*")


def is_recording(path: Path) -> bool:
    """Say whether a file is audio or video, by its ending or else by its first bytes."""
    if (suffix := path.suffix.lower()) in Media.SUFFIXES or suffix in DOCUMENTS or not path.is_file():
        return suffix in Media.SUFFIXES
    return has_signature(Source(path))


def has_signature(source: Source) -> bool:
    return bool(_SIGNATURE.match(source.head))


def recordings_in(source: Source) -> Iterator[Path]:
    return filter(is_recording, source.files())


def top_files(folder: Path) -> list[Path]:
    """List a folder's own files, less the recordings and those named after one, which hold its frames or labels."""
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith((".", "~$")))
    stems = {path.stem for path in files if path.suffix.lower() in Media.SUFFIXES}
    return [path for path in files if path.stem not in stems]


def has_split_files(folder: Path) -> bool:
    """Say whether a folder has a file for a split, such as train.csv. The corpus is then what those files name."""
    return any(split_among_words(path.stem) for path in top_files(folder) if not is_recording(path))


def printable(name: str) -> str:
    """Spell a file's name alike on every system, and as text that can be written out."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def names_within(folder: Path, paths: Sequence[Path]) -> list[str]:
    return [printable(path.relative_to(folder).as_posix()) for path in paths]


def split_like(name: str) -> str | None:
    """Return the split that a name is little more than, as "train_set" and "Test1" are."""
    return split_named(found[1]) if (found := _SPLIT_NAME.fullmatch(name.strip()[:40])) else None


def split_among_words(name: str) -> str | None:
    """Return the split that a name has as a word, as "dev_sent_emo" has."""
    return next(filter(None, map(split_like, re.split(r"[\W_]+", name))), None)


@attrs.frozen
class Level:
    """One depth of subfolders."""

    folders: list[str | None]  # each file's folder there, if it has one
    depth: int  # in the path of the first such file

    @property
    def names(self) -> list[str]:
        return list({name.casefold(): name for name in filter(None, self.folders)}.values())

    @property
    def pattern(self) -> str:
        """The regular expression that finds this level in a path."""
        return f"^{'[^/]+/' * self.depth}([^/]+)/"

    def matches(self, values: Sequence[str | None]) -> bool:
        """Say whether the folders divide the files just as these values do."""
        pairs = {(name.casefold(), value) for name, value in zip(self.folders, values, strict=True) if name and value}
        return len(pairs) == len(self.names) == len({value for _, value in pairs}) > 1

    def __str__(self) -> str:
        names = self.names
        return ", ".join(f"{name:.40}" for name in names[:4]) + (f" and {len(names) - 4:,} more" * (len(names) > 4))


@attrs.frozen
class Tree:
    """The levels of a folder, by what they stand for."""

    splits: list[str | None]  # each file's
    speakers: Level | None  # numbered people, such as Actor_01
    classes: list[Level]  # those that could be the classes
    others: list[Level]  # those with one name, or with numbered ones such as session1


def tree_of(names: Sequence[str], skipped: str = "") -> Tree:
    """Sort the levels of these paths. Folders such as "audio", and those that match `skipped`, are no level."""
    paths = [[folder.strip() for folder in name.split("/")[:-1]] for name in names]
    idle = {x for x in set().union(*paths) if _WRAPPER.fullmatch(x) or re.fullmatch(skipped, x, re.IGNORECASE)}
    kept = [[(folder, depth) for depth, folder in enumerate(path) if folder not in idle] for path in paths]
    levels = []
    for place in range(max(map(len, kept), default=0)):
        depth = next(path[place][1] for path in kept if len(path) > place)
        levels.append(Level([path[place][0] if len(path) > place else None for path in kept], depth))

    splits: list[str | None] = [None] * len(names)
    if level := next((level for level in levels if _holds_splits(level, level is levels[-1])), None):
        levels.remove(level)
        splits = splits_of_folders(level.folders)
    # Below the first, a level that most files lack only tidies up a class.
    levels = levels[:1] + [level for level in levels[1:] if level.folders.count(None) < len(names) / 2]
    people = [level for level in levels if all(map(_PERSON.fullmatch, level.names))]
    classes = [level for level in levels if level not in people and len(level.names) > 1 and not _numbered(level.names)]
    return Tree(splits, next(iter(people), None), classes, [x for x in levels if x not in people and x not in classes])


def splits_of_folders(folders: Sequence[str | None]) -> list[str | None]:
    """Return the split that each folder stands for. Test1 beside Test2 keeps its name, for `split.names` to settle."""
    meant = {name: split_among_words(name) for name in {folder.casefold() for folder in folders if folder}}
    counts = Counter(meant.values())
    sure = {name: split for name, split in meant.items() if counts[split] == 1}
    return [name and (split_named(name) or sure.get(name.casefold()) or name) for name in folders]


def _holds_splits(level: Level, deepest: bool) -> bool:
    """Tell splits from classes that happen to include "train" the vehicle, or "stress_test"."""
    names = level.names
    found = list(filter(None, map(split_among_words, names)))
    if all(map(split_like, names)):
        return True
    return len(found) >= len(names) / 2 and (len(set(found)) > 1 or ("train" in found and not deepest))


def _numbered(names: list[str]) -> bool:
    """Say whether names only number sessions, parts or people. Classes may be class_1 and class_2, or 0 to 10."""
    found = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if len(found) < len(names) or len({match[1].casefold() for match in found}) > 1:
        return False
    if word := found[0][1]:
        return not _NUMBERED_CLASS.fullmatch(word)
    return all(map(str.isdecimal, names)) and not set(names) <= set(map(str, range(11)))
