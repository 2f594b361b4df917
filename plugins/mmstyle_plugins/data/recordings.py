import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import attrs

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Media, Source, split_named

_SIGNATURE = re.compile(rb"RIFF....(WAVE|AVI )|....ftyp|OggS\0|fLaC[\0\x80]|\x1a\x45\xdf\xa3|ID3[\2-\4]", re.DOTALL)
_TABLES = (".csv", ".tsv")


class Recordings(Reader):
    """One audio or video file; or a folder of them, with a folder for each class, and above those for each split."""

    recipe = "stt_recordings"

    @attrs.frozen
    class Config:
        # a regular expression whose first group finds the speaker in a file's path, such as "Actor_([0-9]+)"
        speaker: str = ""

    @staticmethod
    def recognises(source: Source) -> bool:
        if not source.path.is_dir():
            return source.path.suffix.lower() in Media.SUFFIXES or bool(_SIGNATURE.match(source.head))
        # A file for each split, such as train.csv, is the corpus, and the recordings are only what those name.
        beside = (
            path for path in source.path.iterdir() if path.is_file() and path.suffix.lower() not in Media.SUFFIXES
        )
        parts = {split_named(word) for path in beside for word in re.split(r"[\W_]+", path.stem)}
        return not parts - {None} and any(_recordings(source.path))

    def __init__(self, config: Config, source: Source) -> None:
        self.path = source.path
        try:
            self.speaker = re.compile(config.speaker)
        except re.error as error:
            raise ValueError(f"speaker is no regular expression: {error}") from None

    def read(self) -> Corpus:
        if not self.path.is_dir():
            return Corpus([Example(id=_printable(self.path.name), media={Media.MAIN: Media(self.path)})])
        paths = list(_recordings(self.path))
        stems = {path.stem for path in paths}  # a table that is named after a recording holds its frames
        if tables := sorted(p for p in self.path.iterdir() if p.suffix.lower() in _TABLES and p.stem not in stems):
            raise ValueError(
                f"it holds a table beside its recordings. If that is their manifest, pass it: {tables[0]}. "
                "If not, move it out of the folder"
            )
        spellings: dict[str, str] = {}  # "Happy" and "happy" are one class
        examples = []
        for path in paths:
            name = _printable(path.relative_to(self.path).as_posix())
            folders = name.split("/")[:-1]
            split = next(filter(None, map(split_named, folders[:2])), None)
            label = next((folder for folder in folders if not split_named(folder)), None)
            examples.append(
                Example(
                    id=name,
                    media={Media.MAIN: Media(path)},
                    label=label and spellings.setdefault(label.casefold(), label),
                    split=split,
                    speaker=self._speaker(name),
                )
            )
        return Corpus(examples)

    def _speaker(self, name: str) -> str | None:
        if not self.speaker.pattern:
            return None
        if not (found := self.speaker.search(name)):
            raise ValueError(f'data.recordings.speaker: "{self.speaker.pattern}" finds nothing in {name}')
        return found[min(1, self.speaker.groups)]


def _recordings(folder: Path) -> Iterator[Path]:
    """Walk a folder in order, through links but into no folder twice, and past hidden files such as ._clip.wav."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        named = (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        yield from (path for path in named if path.suffix.lower() in Media.SUFFIXES)


def _printable(name: str) -> str:
    """Spell a file's name alike on every system, and as text that can be written out."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
