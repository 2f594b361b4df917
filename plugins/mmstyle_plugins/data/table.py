"""Tables: a row for each clip, with its text or its recording, and its labels."""

import math
import re
from typing import Any

import attrs
from loguru import logger

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Media, Source, split_named
from mmstyle_plugins.data._labels import (
    EMOTIONS,
    column_labels,
    number_in,
    one_spelling,
    require_plain_numbers,
    score_in,
)
from mmstyle_plugins.data._manifest import media_in, modality_of
from mmstyle_plugins.data._rows import HEADER_WITHIN, SEPARATORS, Header, column_key, find_header, rows_under

_RECORDINGS = ("video_file", "video_path", "audio_file", "audio_path", "wav_file", "wav_path", "wav")
# Each field's usual column names, the preferred one first.
_COLUMNS = {
    "text": ("text", "raw_text", "sentence", "utterance", "transcript", "transcription"),
    "label": ("label", "labels", "style"),
    "split": ("split", "mode", "partition"),
    "id": ("id",),
    "video": ("video_id",),
    "clip": ("clip_id",),
    "speaker": ("speaker", "speaker_id", "actor"),
    "file": ("file", "path", "filename", "file_name", "filepath", "file_path", *_RECORDINGS),
    "start": ("start",),
    "end": ("end",),
    "dialogue": ("dialogue_id", "dialog_id", "conversation_id", "conv_id", "dialogue", "dialog"),
    "turn": ("turn", "turn_id", "turn_index", "utterance_id", "utterance_idx", "utt_id"),
}
# Columns that hold the label if there is only one of them, and none of the above.
_LIKELY_LABELS = {"emotion", "sentiment", "sarcasm", "polarity", "class", "category", "target", "rating", "score"}
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum):?")
_SAME_EMOTION = {"happiness": "happy", "sadness": "sad", "angry": "anger"}

Places = dict[str, list[int]]  # each field's columns


class Table(Reader):
    """A CSV or TSV table with the columns text or file, label and split, or MMSA's label.csv."""

    @attrs.frozen
    class Config:
        text: str | None = None  # the column with each clip's words. Here and below, "" reads no column
        label: str | tuple[str, ...] | None = None  # the column with the label, or a list of columns of numbers
        split: str | None = None  # the column that says train, valid or test
        speaker: str | None = None  # the column that says who speaks
        id: str | tuple[str, ...] | None = None  # the column, or the columns, that name a clip
        file: str | None = None  # the column with each clip's recording, as a path from the table's folder
        start: str | None = None  # the column that says where a clip starts in its recording
        end: str | None = None  # the column that says where it ends
        dialogue: str | None = None  # the column that names the conversation of which a clip is a turn
        turn: str | None = None  # the column of numbers that orders a dialogue's turns; without one, the rows' order

    @staticmethod
    def recognises(source: Source) -> bool:
        if source.fault or source.head.startswith((b"PK\x03", b"\x80", b"\x89HDF")) or not source.head:
            return False
        if source.path.suffix.lower() in (".csv", ".tsv"):
            return True
        header = find_header(source.head.decode(source.encoding, "replace"), lambda keys: _worth(keys, {}))
        return header is not None and _worth(header.keys, {}) > 1  # a lone "file" is no sign of a table

    def __init__(self, config: Config, source: Source) -> None:
        self.source = source
        given = {field: names for field, names in attrs.asdict(config).items() if names is not None}
        self.named = {f: list(filter(None, [n] if isinstance(n, str) else n)) for f, n in given.items()}

    def read(self) -> Corpus:
        content = self.source.text()
        header = self._header(content)
        places = self._places(header)
        rows = rows_under(header, content)
        places["split"] = places["split"] or self._likely_split(header, rows)
        emotions = {} if "label" in self.named else _emotion_places(header)
        places["label"] = places["label"] or self._likely_label(header, emotions)
        labels, classes = _labels(rows, header, places["label"])
        media = self._media(rows, header, places)
        speakers = one_spelling({line: cells[place] for line, cells in rows.items() for place in places["speaker"]})
        read = {place for found in places.values() for place in found}
        others = {key: place for place, key in enumerate(header.keys) if key and place not in read}
        examples = []
        for number, (line, cells) in enumerate(rows.items(), 1):
            row = {field: "_".join(cells[place] for place in found) for field, found in places.items() if found}
            if not row.get("text") and not media.get(line) and row.get("split") == "":
                raise ValueError(f"line {line} has no text and no split. If it is a total or a note, remove it")
            intensities = {name: score_in(cells[place]) for name, place in emotions.items()}
            examples.append(
                Example(
                    id=_clip_id(row) or str(number),
                    own_id=bool(_clip_id(row)),
                    fields={key: cells[place] for key, place in others.items()},
                    words=row.get("text", "").split() or (None if media.get(line) else []),  # None: to be transcribed
                    media=media.get(line, {}),
                    label=labels.get(line),
                    other_labels={name: math.nan if x is None else x for name, x in intensities.items()} or None,
                    split=row.get("split") or None,
                    speaker=speakers.get(line) or row.get("video") or None,
                    dialogue=row.get("dialogue") or None,
                    turn=number_in(row.get("turn", str(number))) if row.get("dialogue") else None,
                    line=line,
                )
            )
        _refuse_total(rows, labels)
        return Corpus(examples, classes)

    def _header(self, content: str) -> Header:
        separators = "\t,;|" if self.source.path.suffix.lower() == ".tsv" else SEPARATORS  # the first wins a tie
        if header := find_header(content, lambda keys: _worth(keys, self.named), separators):
            return header
        widest = find_header(content, lambda keys: len(list(filter(None, keys))), separators)
        wanted = next((names[0] for field, names in self.named.items() if field in ("text", "file") and names), "text")
        raise ValueError(
            f'no header with a "{wanted}" column is within its first {HEADER_WITHIN} lines. '
            + (f"Line {widest.line} has: {widest}. " if widest else "")
            + "Name the column of words with data.table.text, or that of recordings with data.table.file"
        )

    def _places(self, header: Header) -> Places:
        """Find each field's columns: those that the recipe names, or else the first with a usual name."""
        places: Places = {}
        taken = {column_key(name) for names in self.named.values() for name in names}
        for field, usual in _COLUMNS.items():
            default = [key for key in usual if key in header.keys and key not in taken][:1]
            names = self.named.get(field, default)
            if absent := [name for name in names if column_key(name) not in header.keys]:
                if not self.source.new_input:
                    raise ValueError(f'data.table.{field}: line {header.line} has no "{absent[0]}", only: {header}')
                if field == "label" and default:  # another column's labels must not be scored as these
                    logger.info(f'{self.source.path.name}: is read without labels, since it has no "{absent[0]}"')
                names = [] if field == "label" else default
            places[field] = [_place(header, name) for name in names]
            if len(set(places[field])) < len(names):
                raise ValueError(f"data.table.{field}: names a column twice")
        if not places["text"] and not places["file"] and not any(map(modality_of, header.keys)):
            raise ValueError(f"line {header.line}: name a column with data.table.text or data.table.file: {header}")
        return places

    def _media(self, rows: dict[int, list[str]], header: Header, places: Places) -> dict[int, dict[str, Media]]:
        """Give each line's recordings: that of its `file`, and that of each `MODALITY_file`."""
        files = {Media.MAIN: places["file"][0]} if places["file"] else {}
        if self.named.get("file") != []:
            others = {name: place for place, key in enumerate(header.keys) if (name := modality_of(key))}
            if "file" in self.named:  # the user's choice, which a column such as audio_file must not outrank
                others = {name: place for name, place in others.items() if header.keys[place] not in _RECORDINGS}
            files |= others
        media = {}
        for line, cells in rows.items() if files else ():
            start, end = ("".join(cells[place] for place in places[field]) for field in ("start", "end"))
            try:
                media[line] = media_in(
                    {n: cells[place] for n, place in files.items()}, start, end, self.source.path.parent
                )
            except ValueError as error:
                if places["text"] and not self.source.wants_media:  # these columns are then of no concern
                    logger.info(f"{self.source.path.name}: is read as text alone, since on line {line} {error}")
                    return {}
                raise ValueError(f"line {line}: {error}") from None
        if self.source.wants_media and not (places["start"] or places["end"]):
            paths = [found[Media.MAIN].path for found in media.values() if Media.MAIN in found]
            if repeats := len(paths) - len(set(paths)):
                logger.warning(
                    f"{self.source.path.name}: {repeats:,} rows repeat an earlier row's file, and each gets all of it. "
                    "If they are stretches of it, name the columns with data.table.start and data.table.end"
                )
        return media

    def _likely_split(self, header: Header, rows: dict[int, list[str]]) -> list[int]:
        """Find a column that holds only names of splits. Passed over, the table would be split anew."""
        if "split" in self.named or not rows:
            return []
        columns = enumerate(zip(header.names, *rows.values(), strict=False))
        places = [place for place, (_, *cells) in columns if all(map(split_named, cells))]
        names = [header.names[place] for place in places]
        if len(places) > 1 and not self.source.new_input:
            raise ValueError(
                f"line {header.line}: the split could be {' or '.join(names)}. Choose one with data.table.split"
            )
        if len(places) == 1:
            logger.info(f"{self.source.path.name}: the split is read from {names[0]}. To change that: data.table.split")
        return places if len(places) == 1 else []

    def _likely_label(self, header: Header, emotions: dict[str, int]) -> list[int]:
        """Find the label in a table that has no column of that name."""
        if "label" in self.named:
            return []
        taken = {column_key(name) for names in self.named.values() for name in names}
        likely = [name for name in header.names if column_key(name) in _LIKELY_LABELS - taken]
        if len(likely) > 1 and not self.source.new_input:
            raise ValueError(
                f"line {header.line}: the label could be {' or '.join(likely)}. "
                f"Choose one, as in --set data.table.label={likely[0]}"
            )
        places = [_place(header, likely[0])] if len(likely) == 1 else [] if likely else list(emotions.values())
        if places:
            names = ", ".join(header.names[place] for place in places)
            logger.info(f"{self.source.path.name}: the label is read from {names}. To change that: data.table.label")
        elif not self.source.new_input:
            logger.info(f'{self.source.path.name}: has no "label" column. Name one with data.table.label: {header}')
        return places


def _worth(keys: list[str], named: dict[str, list[str]]) -> float:
    """Rate a line as the header, by the fields that it has columns for. It needs one for the text or the file."""
    wanted = {field: {*usual, *map(column_key, named.get(field, ()))} for field, usual in _COLUMNS.items()}
    known = [field for field, names in wanted.items() if not names.isdisjoint(keys)]
    if "file" not in known and any(map(modality_of, keys)):
        known.append("file")
    return len(known) + ("text" in known) / 2 if {"text", "file"} & set(known) else 0


def _place(header: Header, name: str) -> int:
    if header.keys.count(key := column_key(name)) > 1:
        raise ValueError(f'line {header.line}: two columns are called "{key}"')
    return header.keys.index(key)


def _emotion_places(header: Header) -> dict[str, int]:
    """Find MOSEI's six emotions, if the table has a column for each."""
    keys = [_SAME_EMOTION.get(key, key) for key in header.keys]
    return {name: keys.index(name) for name in EMOTIONS} if all(keys.count(name) == 1 for name in EMOTIONS) else {}


def _labels(rows: dict[int, list[str]], header: Header, places: list[int]) -> tuple[dict[int, Any], list[str]]:
    """Parse the labels by line: one column of numbers or classes, or several of numbers."""
    if len(places) < 2:
        return column_labels({line: cells[place] for line, cells in rows.items() for place in places})
    labels: dict[int, dict[str, float]] = {line: {} for line in rows}
    for place in places:
        require_plain_numbers({line: cells[place] for line, cells in rows.items()})
        for line, cells in rows.items():
            if (score := score_in(cells[place])) is None:
                raise ValueError(
                    f'line {line}: {header.names[place]} is "{cells[place]:.40}", but several label columns must '
                    "hold numbers or booleans. For classes, name one column in data.table.label"
                )
            labels[line][header.keys[place]] = score
    return labels, []


def _refuse_total(rows: dict[int, list[str]], labels: dict[int, Any]) -> None:
    """Refuse a spreadsheet's last row of sums, which could otherwise pass for a clip."""
    last = max(rows, default=0)
    if len(labels) < 3 or last not in labels or not any(map(_TOTAL.fullmatch, rows[last])):
        return
    *others, total = (next(iter(x.values())) if isinstance(x, dict) else x for x in labels.values())
    if isinstance(total, float) and math.isclose(total, sum(others), rel_tol=1e-3, abs_tol=0.01):
        raise ValueError(f"line {last} is the total of the others; remove it")


def _clip_id(row: dict[str, str]) -> str:
    """Return a row's id. Where the table has a video and a clip, spell it as MMSA's pickles do."""
    return row.get("id") or "$_$".join(row[field] for field in ("video", "clip") if field in row)
