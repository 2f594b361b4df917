"""Kaldi's data folders: https://kaldi-asr.org/doc/data_prep.html"""

import re
from pathlib import Path

import attrs

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Note, Source
from mmstyle_plugins.data._folders import split_among_words, splits_of_folders
from mmstyle_plugins.data._paths import find_files
from mmstyle_plugins.data._rows import Place, Sheet
from mmstyle_plugins.data._sheets import Options, corpus_of, named_columns

_INDEX = "wav.scp"
_COLUMNS = {"file", "start", "end", "channel", "id", "split"}  # which no utt2NAME may replace


class Kaldi(Reader):
    """A Kaldi folder with wav.scp, and perhaps segments, text, utt2spk and utt2emo; or such a folder for each split."""

    recipe = "stt_recordings"
    defers = 1

    @attrs.frozen
    class Config:
        label: str | None = None  # the NAME of the file utt2NAME that holds the labels, where it has no usual one

    @staticmethod
    def recognises(source: Source) -> bool:
        return bool(_data_folders(source.path))

    def __init__(self, config: Config, source: Source) -> None:
        self.source, self.label = source, config.label and config.label.removeprefix("utt2")

    def read(self) -> Corpus:
        if not (folders := _data_folders(self.source.path)):
            raise ValueError(f"it holds no {_INDEX}")
        records: dict[Place, dict[str, str]] = {}
        notes: list[Note] = []
        own = folders[0] in (self.source.path, self.source.path.parent)
        splits = [""] if own else splits_of_folders([folder.name for folder in folders])
        for folder, split in zip(folders, splits, strict=True):
            records |= self._utterances(folder, split or "", "" if own else f"{folder.name}/", notes)
        sheet = Sheet.of(records, folders[0])
        named = named_columns(label=self.label) | ({"channel": ["channel"]} if "channel" in sheet.header.keys else {})
        return corpus_of(sheet, Options("data.kaldi", named), self.source, tuple(notes))

    def _utterances(self, folder: Path, split: str, prefix: str, notes: list[Note]) -> dict[Place, dict[str, str]]:
        """Return a row for each utterance of one folder."""
        recordings = self._entries(folder / _INDEX, prefix)
        for place, value in recordings.values():
            if not value or value.endswith("|") or re.search(r":\d+$", value):
                raise ValueError(
                    f'{place}: "{value:.80}" is not the path of a file, and a command is never run. '
                    f"Write its sound to a file, and name that in {_INDEX}"
                )
        files = find_files(dict(recordings.values()), folder, self.source, "")
        recordings = {name: (place, str(files[path].absolute())) for name, (place, path) in recordings.items()}
        rows: dict[str, tuple[Place, dict[str, str]]] = {}
        if (folder / "segments").is_file():
            for name, (place, value) in self._entries(folder / "segments", prefix).items():
                if len(fields := value.split()) not in (3, 4):
                    raise ValueError(f"{place}: expected an utterance, its recording, its start and its end")
                if fields[0] not in recordings:
                    raise ValueError(f'{place}: {_INDEX} has no recording "{fields[0]:.80}"')
                row = dict(zip(("file", "start", "end", "channel"), fields, strict=False))
                whole = re.fullmatch(r"-1([.,]0*)?", row["end"])  # to the recording's end
                rows[name] = place, row | {"file": recordings[fields[0]][1], "end": "" if whole else row["end"]}
        else:
            rows = {name: (place, {"file": path}) for name, (place, path) in recordings.items()}
        for path in (folder / "text", *sorted(folder.glob("utt2*"))):
            if not path.is_file() or path.suffix or (column := path.name.removeprefix("utt2")) in _COLUMNS:
                continue
            entries = self._entries(path, prefix)
            if stray := [place for name, (place, _) in entries.items() if name not in rows]:
                text = f"{len(stray):,} entries of {prefix}{path.name} name no utterance, such as {stray[0]}"
                notes.append(Note("entries left out", text))
            # Kaldi needs speakers, so where they are not known each utterance is its own.
            if column != "spk" or any(name != value for name, (_, value) in entries.items()):
                for name in entries.keys() & rows.keys():
                    rows[name][1][column] = entries[name][1]
        return {
            place: {"id": name, **row, **({"split": split} if split else {})} for name, (place, row) in rows.items()
        }

    def _entries(self, path: Path, prefix: str) -> dict[str, tuple[Place, str]]:
        """Read a file whose lines are a name and its value."""
        entries: dict[str, tuple[Place, str]] = {}
        for number, line in enumerate(self.source.at(path).text().split("\n"), 1):
            if fields := line.split(maxsplit=1):
                place, value = Place(number, prefix + path.name), "".join(fields[1:]).strip()
                if (first := entries.setdefault(fields[0], (place, value)))[1] != value:
                    raise ValueError(f'{place}: "{fields[0]:.80}" has another value on {first[0]}')
        return entries


def _data_folders(path: Path) -> list[Path]:
    if path.name == _INDEX and path.is_file():
        return [path.parent]
    if (path / _INDEX).is_file():
        return [path]
    inner = sorted(found.parent for found in path.glob(f"[!.]*/{_INDEX}"))
    return inner if any(split_among_words(folder.name) for folder in inner) else []
