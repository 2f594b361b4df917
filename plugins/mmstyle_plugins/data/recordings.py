"""A folder of recordings, whose labels, speakers and splits are in the names of its folders and files."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import attrs
from loguru import logger

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Media, Note, Source, split_named
from mmstyle.recipe import new_option
from mmstyle_plugins.data import _folders
from mmstyle_plugins.data._folders import Level, Tree, names_within, printable, recordings_in, tree_of
from mmstyle_plugins.data._known_corpora import KNOWN, Named, recognised
from mmstyle_plugins.data._labels import one_speaker_each, one_spelling

Values = Sequence[str | None]  # one for each file


class Recordings(Reader):
    """One audio or video file; or a folder of them, with a folder for each class or a well-known corpus's names."""

    recipe = "stt_recordings"
    defers = 4  # to any file that gives their labels

    @attrs.frozen
    class Config:
        # a regular expression whose first group finds the label in a file's path, such as "_([a-z]+)_"; "": no labels
        label: str | None = None
        # a regular expression whose first group finds the speaker in a file's path, such as "Actor_([0-9]+)"
        speaker: str = ""
        # whether to tell classes from speakers, and to know corpora by their names; false: the top folders are classes
        infer: bool = new_option(True, formerly=False)

    @staticmethod
    def recognises(source: Source) -> bool:
        if not source.path.is_dir():
            return source.path.suffix.lower() in Media.SUFFIXES or _folders.has_signature(source)
        return not _folders.has_split_files(source.path) and any(recordings_in(source))

    def __init__(self, config: Config, source: Source) -> None:
        self.config, self.source, self.path = config, source, source.path
        for key, pattern in {"label": config.label, "speaker": config.speaker}.items():
            try:
                re.compile(pattern or "")
            except re.error as error:
                raise ValueError(f"data.recordings.{key} is no regular expression: {error}") from None

    def read(self) -> Corpus:
        if not self.path.is_dir():
            return Corpus([Example(id=printable(self.path.name), media={Media.MAIN: Media(self.path)})])
        paths = list(recordings_in(self.source))
        names = names_within(self.path, paths)
        known, parsed = (recognised(paths) if self.config.infer else None) or (None, [None] * len(paths))
        if not known:
            self._check_tables(paths)
            if self.config.infer and self.config.label is None and not self.source.new_input:
                _refuse_several_corpora(paths, names)
        tree = tree_of(names, known.folders if known else "")
        speakers, speakers_from = self._speakers(names, tree, [x.speaker if x else None for x in parsed])
        labels, labels_from = self._labels(names, tree, speakers, [x.label if x else None for x in parsed])
        said = [f"is recognised as {known.name}"] if known else []
        said += [f"its classes are from {labels_from}"] if labels_from else []
        said += [f"its speakers are from {speakers_from}"] if speakers_from else []
        if said:
            logger.info(f"{self.path.name}: {'; '.join(said)}")
        spelt = one_spelling({row: label.strip() for row, label in enumerate(labels) if label and label.strip()})
        people = one_speaker_each({row: speaker for row, speaker in enumerate(speakers) if speaker})
        examples = [
            Example(
                id=name,
                media={Media.MAIN: Media(path)},
                label=spelt.get(row),
                split=tree.splits[row] or (named.split if named else None),
                speaker=people.get(row),
            )
            for row, (path, name, named) in enumerate(zip(paths, names, parsed, strict=True))
        ]
        examples, copies = _without_copies(examples, parsed)
        return Corpus(examples, notes=[*copies, *self._unread(set(paths))])

    def _check_tables(self, paths: list[Path]) -> None:
        stems = {path.stem for path in paths}  # a table that is named after a recording holds its frames
        tables = [path for path in self.source.files() if path.suffix.lower() in (".csv", ".tsv", ".jsonl")]
        if self.config.label is None and (tables := [path for path in tables if path.stem not in stems]):
            advice = f"a table beside its recordings. If that is their manifest, pass it: {tables[0]}"
            if tables[0].parent == self.path:
                raise ValueError(f"it holds {advice}. If not, move it out of the folder")
            logger.warning(f"{self.path.name}: is read without {advice}")

    def _speakers(self, names: list[str], tree: Tree, known: Values) -> tuple[Values, str]:
        """Return each file's speaker, and where they come from."""
        if found := self._search("speaker", self.config.speaker, names):
            if None in found and not self.source.new_input:
                missed = names[found.index(None)]
                raise ValueError(f'data.recordings.speaker: "{self.config.speaker}" finds nothing in {missed}')
            return found, "data.recordings.speaker"
        if any(known):
            return known, "the files' names"
        if tree.speakers and self.config.infer:
            return tree.speakers.folders, f"the folders {tree.speakers}"
        return [None] * len(names), ""

    def _labels(self, names: list[str], tree: Tree, speakers: Values, known: Values) -> tuple[Values, str]:
        """Return each file's class, and where they come from: the key, else the folders, else the files' names."""
        none: Values = [None] * len(names)
        if self.config.label == "":
            return none, ""
        if found := self._search("label", self.config.label, names):
            return found, "data.recordings.label"
        if not self.config.infer:
            top = [next((x for x in name.split("/")[:-1] if not split_named(x)), None) for name in names]
            return top, "the top folders" if any(top) else ""
        levels = [level for level in tree.classes if not _are_speakers(level, speakers)]
        levels = [level for level in levels if level.matches(known)][:1] or levels
        if len(levels) == 1:
            return levels[0].folders, f"the folders {levels[0]}"
        if not levels and any(known):
            return known, "the files' names"
        unsure = levels or [x for x in (tree.speakers, *tree.classes, *tree.others) if x and len(x.names) > 1]
        if unsure and not self.source.new_input:
            raise ValueError(_choice(unsure, names, ambiguous=bool(levels)))
        if not unsure and tree.others:  # one class, as in a folder to score
            return tree.others[-1].folders, f"the folder {tree.others[-1]}"
        if unsure:
            logger.info(f"{self.path.name}: is read without labels, since its folders do not say which are classes")
        elif not self.source.new_input:
            logger.warning(f"{self.path.name}: has no folder for each class. {_in_names(names)}")
        return none, ""

    def _search(self, key: str, pattern: str | None, names: list[str]) -> list[str | None]:
        """Return what a key's regular expression finds in each path. New input may have other names."""
        if not pattern:
            return []
        compiled = re.compile(pattern)
        found = [match[min(1, compiled.groups)] if (match := compiled.search(name)) else None for name in names]
        if names and not any(found) and not self.source.new_input:
            raise ValueError(f'data.recordings.{key}: "{pattern}" finds nothing in {names[0]}')
        return found if any(found) else []

    def _unread(self, read: set[Path]) -> list[Note]:
        """Count the files among the recordings that may be recordings too, in a format that has no signature."""
        folders = {path.parent for path in read}
        left = [p for p in self.source.files() if p.parent in folders and p.suffix.lower() not in _folders.DOCUMENTS]
        left = [path for path in left if path not in read and not path.name.upper().startswith(("README", "LICEN"))]
        if not left:
            return []
        first = names_within(self.path, left[:1])[0]
        return [Note("files left out", f"{len(left):,} files are left out as no audio or video, such as {first}")]


def _refuse_several_corpora(paths: list[Path], names: list[str]) -> None:
    """Refuse a folder for each well-known corpus, whose names would pass for the classes."""
    by_folder = defaultdict(list)
    for path, name in zip(paths, names, strict=True):
        by_folder[name.partition("/")[0] if "/" in name else ""].append(path)
    corpora = {
        found[0].name: folder for folder, own in by_folder.items() if (found := recognised(own[:: len(own) // 10 + 1]))
    }
    if len(corpora) > 1:
        listed = ", ".join(f"{name} in {folder or 'its top'}" for name, folder in corpora.items())
        raise ValueError(f"it holds several corpora: {listed}. Pass each folder with a --data of its own")


def _are_speakers(level: Level, speakers: Values) -> bool:
    return level.matches(speakers) and all(
        speaker.casefold() in folder.casefold()
        for folder, speaker in zip(level.folders, speakers, strict=True)
        if folder and speaker
    )


def _without_copies(examples: list[Example], parsed: Sequence[Named | None]) -> tuple[list[Example], list[Note]]:
    """Keep one file of each clip of a known corpus, since CREMA-D and RAVDESS come in three formats side by side."""

    def rank(row: int) -> tuple[str, bool]:
        path = Path(examples[row].id)
        return path.stem, path.suffix.lower() != ".wav"  # RAVDESS's video with sound has the lowest number

    kept: dict[object, int] = {}
    for row in sorted(range(len(examples)), key=rank):
        named, example = parsed[row], examples[row]
        kept.setdefault((named.clip, example.label, example.split) if named else row, row)
    if not (copies := sorted(set(range(len(examples))) - set(kept.values()))):
        return examples, []
    text = f"{len(copies):,} files are left out as further copies of a clip, such as {examples[copies[0]].id}"
    return [examples[row] for row in sorted(kept.values())], [Note("copies", text)]


def _flag(key: str, pattern: str) -> str:
    return f"--set {shlex.quote(f'data.recordings.{key}={pattern}')}"


def _choice(levels: list[Level], names: list[str], ambiguous: bool) -> str:
    """Show the levels that could be the classes, each with the key that chooses it."""
    choices = "".join(f"\n  {level}: {_flag('label', level.pattern)}" for level in levels)
    if ambiguous:
        return (
            f"several levels of its folders could be the classes. Choose one:{choices}\n"
            "If another level is the speakers, give its pattern as data.recordings.speaker"
        )
    return (
        f"its folders look like people or parts of a corpus, and not like classes. {_in_names(names)}\n"
        f"If the folders are the classes, say so:{choices}\nTo read it without labels: {_flag('label', '')}"
    )


def _in_names(names: list[str]) -> str:
    """Say how to read labels from the files' names, with the words that vary at one place in them."""
    words = [re.findall(r"[^\W\d_]+", name.rpartition("/")[2].rpartition(".")[0]) for name in names]
    columns = [set(column) for column in zip(*words, strict=False)]
    few = [column for column in columns if 1 < len(column) <= min(12, len(names) / 2) and min(map(len, column)) > 2]
    pattern = f"({'|'.join(sorted(few[-1], reverse=True))})[^/]*$" if few else "_([a-z]+)_"
    return (
        f"If the label is in the files' names, find it with a regular expression, as in {_flag('label', pattern)}. "
        f"The names of {', '.join(corpus.name for corpus in KNOWN if corpus.classes)} need none."
    )
