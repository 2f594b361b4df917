"""Finding a table's columns: by the names that the recipe gives, or else by their usual ones."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from loguru import logger

from mmstyle.data import Media, Source, column_key
from mmstyle_plugins.data._folders import split_like
from mmstyle_plugins.data._labels import EMOTIONS
from mmstyle_plugins.data._rows import Header, Sheet

Named = Mapping[str, Sequence[str]]  # the columns that the recipe names for a field; none to read no such column
Places = dict[str, list[int]]  # each field's columns

RECORDINGS = ("video_file", "video_path", "audio_file", "audio_path", "wav_file", "wav_path", "wav")
# Each field's usual column names, the preferred one first.
USUAL = {
    "text": ("text", "raw_text", "sentence", "utterance", "transcript", "transcription"),
    "label": ("label", "labels", "style"),
    "split": ("split", "mode", "partition"),
    "id": ("id",),
    "video": ("video_id",),
    "clip": ("clip_id",),
    "speaker": ("speaker", "speaker_id", "actor"),
    "file": ("file", "path", "filename", "file_name", "filepath", "file_path", *RECORDINGS),
    "start": ("start",),
    "end": ("end",),
    "duration": ("duration",),
    "channel": ("channel",),
    "dialogue": ("dialogue_id", "dialog_id", "conversation_id", "conv_id", "dialogue", "dialog"),
    "turn": ("turn", "turn_id", "turn_index", "utterance_id", "utterance_idx", "utt_id"),
}
# Columns that hold the label if there is only one of them, and none of the above. The first group is tried first.
LIKELY_LABELS = (
    {"emotion", "sentiment", "sarcasm", "polarity", "class", "category", "target", "rating", "score"},
    {"emo", "emoclass", "emo_class", "emotion_label", "emotion_class", "emotions", "class_label", "mood", "affect"},
)

_TIME = r"(?:(?:t|time|seg|segment|clip)_?)?(?:{})(?:_?time)?(?:_?[(\[]?(?:s|secs?|seconds|ms|msec|samples?)[)\]]?)?"
_PERSON = r"(?:{})(?:[_.]?(?:id|name|no|nr|num|number|code))?"
# Further names, for a table that has none of the usual ones.
_FURTHER = {
    "speaker": _PERSON.format("speaker|spkr?|actor|participant|talker") + "|client_id",
    "split": r"split_set|data_split|split_name",
    "start": _TIME.format("start|begin|onset") + "|[xt]min",
    "end": _TIME.format("end|stop") + "|[xt]max",
    "duration": _TIME.format("duration|dur"),
    "channel": r"chan|channel_(?:id|index|no|number)",
}
_FURTHER_FILES = re.compile(r"(audio|video|wav|sound|recording|clip)(_?file(_?(path|name))?)?|fname")
_RECORDED_PERSON = re.compile(_PERSON.format("subject|subj|person|user|patient|child"))  # in text, a subject is a topic
_SAME_EMOTION = {"happiness": "happy", "sadness": "sad", "angry": "anger"}


def modality_of(column: str) -> str | None:
    """Return the modality that a column such as `vision_file` has files for."""
    match = re.fullmatch(r"(.+?)_(file|path)", column)
    return match[1] if match and match[1] != Media.MAIN else None


def worth(keys: list[str], named: Named) -> float:
    """Rate a line as the header, by the fields that it has columns for. It needs one for the text or the file."""
    wanted = {field: {*USUAL.get(field, ()), *map(column_key, named.get(field, ()))} for field in (*USUAL, "path")}
    known = {field for field, names in wanted.items() if not names.isdisjoint(keys)}
    if any(map(modality_of, keys)) or "path" in known or (len(keys) > 1 and any(map(_FURTHER_FILES.fullmatch, keys))):
        known.add("file")
    return len(known) + ("text" in known) / 2 if {"text", "file"} & known else 0


def has_labels(keys: list[str], named: Named) -> bool:
    return not {*USUAL["label"], *map(column_key, named.get("label", ()))}.union(*LIKELY_LABELS).isdisjoint(keys)


def find_columns(sheet: Sheet, named: Named, source: Source, table: str) -> Places:
    """Find each field's columns.

    Args:
        table: the recipe's table whose keys name the columns, such as "data.table".
    """
    header, places = sheet.header, Places()
    taken = {column_key(name) for field, names in named.items() if field != "path" for name in names}
    free = [key for key in header.keys if key not in taken]
    for field in USUAL:
        default = _default(field, free, sheet, places)
        names = named.get(field, default)
        if absent := [name for name in names if column_key(name) not in header.keys]:
            if not source.new_input:
                where = f"line {header.line}" if header.separator else "it"
                raise ValueError(f'{table}.{field}: {where} has no "{absent[0]}", only: {header}')
            if field == "label" and default:  # another column's labels must not be scored as these
                logger.info(f'{source.path.name}: is read without labels, since it has no "{absent[0]}"')
            names = [] if field == "label" else default
        places[field] = [place_of(header, name) for name in names]
        if len(set(places[field])) < len(names):
            raise ValueError(f"{table}.{field}: names a column twice")
    if not places["speaker"] and "speaker" not in named and (places["file"] or "path" in named):
        places["speaker"] = [place_of(header, key) for key in free if _RECORDED_PERSON.fullmatch(key)][:1]
    if not places["split"] and "split" not in named:
        places["split"] = _likely_split(sheet, places, source, table)
    if not places["label"] and "label" not in named:
        places["label"] = _likely_label(header, free, source, table)
    return places


def _default(field: str, free: list[str], sheet: Sheet, places: Places) -> list[str]:
    found = [key for key in USUAL[field] if key in free]
    found += [key for key in free if field in _FURTHER and re.fullmatch(_FURTHER[field], key)]
    if field == "file":  # beside text, a column called "audio" may hold anything
        first = next(iter(sheet.rows.values()), [])
        recorded = {key for key, x in zip(sheet.header.keys, first, strict=False) if _ending(x) in Media.SUFFIXES}
        found += [key for key in free if _FURTHER_FILES.fullmatch(key) and (key in recorded or not places["text"])]
    # Beside an onset, an offset is the end. In NeMo's manifests it is the start.
    if not found and "offset" in free and field == ("end" if places.get("start") else "start"):
        found = ["offset"] if sheet.header.keys.index("offset") not in places.get("start", ()) else []
    return found[:1]


def _ending(cell: str) -> str:
    return PurePath(cell).suffix.lower()


def place_of(header: Header, name: str) -> int:
    if header.keys.count(key := column_key(name)) > 1:
        raise ValueError(f'line {header.line}: two columns are called "{key}"')
    return header.keys.index(key)


def _likely_split(sheet: Sheet, places: Places, source: Source, table: str) -> list[int]:
    """Find a column that holds mostly names of splits. Passed over, the table would be split anew."""
    read, header, found = {place for own in places.values() for place in own}, sheet.header, []
    sample = list(sheet.rows.values())[:: max(1, len(sheet.rows) // 1000)]
    for place in set(range(min(map(len, [header.names, *sample])))) - read:
        counts = Counter(cells[place] for cells in sample)
        if sum(count for cell, count in counts.items() if split_like(cell)) > len(sample) / 2:
            found.append(place)
    names = [header.names[place] for place in sorted(found)]
    if len(found) > 1 and not source.new_input:
        raise ValueError(f"line {header.line}: the split could be {' or '.join(names)}. Choose one with {table}.split")
    if len(found) == 1:
        logger.info(f"{source.path.name}: the split is read from {names[0]}. To change that: {table}.split")
    return found if len(found) == 1 else []


def _likely_label(header: Header, free: list[str], source: Source, table: str) -> list[int]:
    """Find the label in a table that has no column of that name."""
    likely, further = ([x for x in header.names if column_key(x) in group & set(free)] for group in LIKELY_LABELS)
    emotions = list(emotion_places(header).values())
    likely = likely or ([] if emotions else further)
    if len(likely) > 1 and not source.new_input:
        raise ValueError(
            f"line {header.line}: the label could be {' or '.join(likely)}. "
            f"Choose one, as in --set {table}.label={likely[0]}"
        )
    places = [place_of(header, likely[0])] if len(likely) == 1 else [] if likely else emotions
    if places:
        names = ", ".join(header.names[place] for place in places)
        logger.info(f"{source.path.name}: the label is read from {names}. To change that: {table}.label")
    elif not source.new_input:
        logger.info(f'{source.path.name}: has no "label" column. Name one with {table}.label: {header}')
    return places


def emotion_places(header: Header) -> dict[str, int]:
    """Find MOSEI's six emotions, if the table has a column for each."""
    keys = [_SAME_EMOTION.get(key, key) for key in header.keys]
    return {name: keys.index(name) for name in EMOTIONS} if all(keys.count(name) == 1 for name in EMOTIONS) else {}
