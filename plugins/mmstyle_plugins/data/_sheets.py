"""From rows under column names to clips. Tables, JSON lines, Kaldi's folders and annotations all end here."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
from loguru import logger

from mmstyle.data import Corpus, Example, Media, Note, Source, column_key
from mmstyle_plugins.data._columns import (
    RECORDINGS,
    Named,
    Places,
    emotion_places,
    find_columns,
    modality_of,
    place_of,
)
from mmstyle_plugins.data._known_corpora import recognised
from mmstyle_plugins.data._labels import column_labels, number_in, one_speaker_each, require_plain_numbers, score_in
from mmstyle_plugins.data._paths import find_files
from mmstyle_plugins.data._rows import Place, Sheet
from mmstyle_plugins.data._stretches import Stretches, Unit

UNKNOWN = ("unknown", "unk", "n/a", "#n/a", "na", "nan", "null", "none", "?", "-", "-1")
FIELD = re.compile(r"\{([^{}]+)\}")  # of a path's pattern
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum):?")


@attrs.frozen
class Options:
    """How to read a sheet. `Table.Config` explains each."""

    table: str  # the recipe's table that holds the reader's keys, for messages
    named: Named = attrs.field(factory=dict)  # under "path", the columns of `path`
    path: str = ""
    time_unit: Unit | None = None
    unknown: tuple[str, ...] = UNKNOWN
    infer: bool = True


def named_columns(**columns: str | tuple[str, ...] | None) -> dict[str, list[str]]:
    """Return the columns that a reader's options name, by field. "" names none, and None leaves the choice open."""
    given = {field: [names] if isinstance(names, str) else names for field, names in columns.items()}
    return {field: list(filter(None, names)) for field, names in given.items() if names is not None}


def corpus_of(sheet: Sheet, options: Options, source: Source, notes: tuple[Note, ...] = ()) -> Corpus:
    """Make a clip of each row."""
    if not sheet.rows:
        raise ValueError("it holds no clips")
    header, places = sheet.header, find_columns(sheet, options.named, source, options.table)
    labels, classes = _labels(sheet, places["label"])
    media = _media(sheet, places, options, source)
    text, splits, ids, videos, clips, speakers, dialogues = (
        sheet.column(*places[field]) for field in ("text", "split", "id", "video", "clip", "speaker", "dialogue")
    )
    unknown = {"", *map(str.casefold, options.unknown)}
    speakers = one_speaker_each({place: name for place, name in speakers.items() if name.casefold() not in unknown})
    if options.infer:
        labels, speakers = _with_known_names(media, labels, speakers, places, options.named, source)
    turns = _turns(sheet, places, options) if dialogues else {}
    times = sheet.column(*places["start"], *places["end"]) if media else {}
    emotions = {} if "label" in options.named else emotion_places(header)
    read = {place for field in ("text", "label", "file", "start", "end", "split", "id") for place in places[field]}
    others = {key: place for place, key in enumerate(header.keys) if key and place not in read}
    examples = []
    for number, (place, cells) in enumerate(sheet.rows.items(), 1):
        if not text.get(place) and not media.get(place) and splits.get(place) == "":
            raise ValueError(f"{place} has no text and no split. If it is a total or a note, remove it")
        if not text.get(place) and not media.get(place) and times.get(place, "").strip("_"):
            raise ValueError(f"{place} has times and no recording. If it gives units or a note, remove it")
        # Where the table has a video and a clip, the id is spelt as in MMSA's pickles.
        name = ids.get(place) or "$_$".join(column[place] for column in (videos, clips) if column)
        intensities = {emotion: score_in(cells[column]) for emotion, column in emotions.items()}
        examples.append(
            Example(
                id=name or str(number),
                own_id=bool(name),
                fields={key: cells[column] for key, column in others.items()},
                words=text.get(place, "").split() or (None if media.get(place) else []),  # None: to be transcribed
                media=media.get(place, {}),
                label=labels.get(place),
                other_labels={emotion: math.nan if x is None else x for emotion, x in intensities.items()} or None,
                split=splits.get(place) or None,
                speaker=speakers.get(place) or videos.get(place) or None,
                dialogue=dialogues.get(place) or None,
                turn=turns.get(place),
                line=place.line,
                origin=place.file,
            )
        )
    _refuse_total(sheet, labels, media)
    return Corpus(examples, classes, notes=notes)


def _labels(sheet: Sheet, columns: list[int]) -> tuple[dict[Place, Any], list[str]]:
    """Parse the labels: one column of numbers or classes, or several of numbers."""
    if len(columns) < 2:
        return column_labels(sheet.column(*columns))
    labels: dict[Place, dict[str, float]] = {place: {} for place in sheet.rows}
    for column in columns:
        require_plain_numbers(cells := sheet.column(column))
        for place, cell in cells.items():
            if (score := score_in(cell)) is None:
                raise ValueError(
                    f'{place}: {sheet.header.names[column]} is "{cell:.40}", but several label columns must '
                    "hold numbers or booleans. For classes, name one column as the label"
                )
            labels[place][sheet.header.keys[column]] = score
    return labels, []


def _turns(sheet: Sheet, places: Places, options: Options) -> dict[Place, float | None]:
    cells = sheet.column(*places["turn"])
    turns = {place: number_in(cell) for place, cell in cells.items()}
    if "turn" in options.named and (odd := [place for place, cell in cells.items() if cell and turns[place] is None]):
        raise ValueError(f'{odd[0]}: its turn is "{cells[odd[0]]:.40}", but {options.table}.turn must hold numbers')
    return turns


def _media(sheet: Sheet, places: Places, options: Options, source: Source) -> dict[Place, dict[str, Media]]:
    """Return each row's recordings: that of its `file`, and that of each `MODALITY_file`."""
    columns = _file_columns(sheet, places, options, source)
    if not columns and not places["text"]:
        raise ValueError(f"name a column with data.table.text or data.table.file: {sheet.header}")
    try:
        media = _located(sheet, columns, places, options, source) if columns else {}
    except ValueError as error:
        if not places["text"] or source.wants_media:
            raise
        logger.info(f"{source.path.name}: is read as text alone, for its recordings are unclear: {error}")
        return {}
    if source.wants_media and not (places["start"] or places["end"]):
        _warn_of_repeats(sheet, media, places, source)
    return media


def _file_columns(
    sheet: Sheet, places: Places, options: Options, source: Source
) -> dict[str, tuple[str, dict[Place, str]]]:
    """Return the column's name and its cells, for the main recording and for each modality that has its own."""
    header, named = sheet.header, options.named
    found = {Media.MAIN: places["file"][0]} if places["file"] else {}
    if named.get("file") != []:
        others = {name: column for column, key in enumerate(header.keys) if (name := modality_of(key))}
        if "file" in named or options.path:  # the user's choice, which a column such as audio_file must not outrank
            others = {name: column for name, column in others.items() if header.keys[column] not in RECORDINGS}
        found |= others
    suggested = options.table == "data.table"
    columns = {name: (header.names[column] * suggested, sheet.column(column)) for name, column in found.items()}
    if absent := [name for name in FIELD.findall(options.path) if column_key(name) not in header.keys]:
        if not source.new_input:
            raise ValueError(f'data.table.path: it has no column "{absent[0]:.40}", only: {header}')
    elif options.path:
        fields = {name: place_of(header, name) for name in FIELD.findall(options.path)}
        built = {place: _filled(options.path, fields, cells) for place, cells in sheet.rows.items()}
        # New input may have the same columns, with whole paths in them.
        if not (source.new_input and columns and not (sheet.folder / next(iter(built.values()), "")).parent.is_dir()):
            columns[Media.MAIN] = ("", built)
    return columns


def _filled(pattern: str, fields: Mapping[str, int], cells: list[str]) -> str:
    whole = all(cells[column] for column in fields.values())
    return FIELD.sub(lambda field: cells[fields[field[1]]], pattern) if whole else ""


def _located(
    sheet: Sheet, columns: dict[str, tuple[str, dict[Place, str]]], places: Places, options: Options, source: Source
) -> dict[Place, dict[str, Media]]:
    paths: dict[str, dict[Place, Path]] = {}
    for name, (column, cells) in columns.items():
        files = find_files(cells, sheet.folder, source, column if name == Media.MAIN else "")
        paths[name] = {place: files[cell] for place, cell in cells.items() if cell}
    main = {place: path for own in reversed(paths.values()) for place, path in own.items()}
    stretches = Stretches(sheet, places, options.named, main, source.path.name, options.table == "data.table")
    times, channels = stretches.times(options.time_unit), stretches.channels()
    media: dict[Place, dict[str, Media]] = {}
    for name, own in paths.items():
        for place, path in own.items():
            try:
                media.setdefault(place, {})[name] = Media(path, *times.get(place, (0, None)), channels.get(place))
            except ValueError as error:
                raise ValueError(f"{place}: {error}") from None
    return media


def _warn_of_repeats(sheet: Sheet, media: Mapping[Place, dict[str, Media]], places: Places, source: Source) -> None:
    """Point out rows of one file that look like its stretches, under times whose columns were not found."""
    first_rows: dict[Media, list[str]] = {}
    differing: set[int] = set()
    for place, own in media.items():
        cells = sheet.rows[place]
        if Media.MAIN in own and (first := first_rows.setdefault(own[Media.MAIN], cells)) is not cells:
            differing |= {column for column, pair in enumerate(zip(first, cells, strict=False)) if pair[0] != pair[1]}
    differing -= {*places["label"], *places["id"]}
    names = [name for column, name in enumerate(sheet.header.names) if column in differing]
    if names := [name for name in names if not re.search(r"(?i)rater|annotator|worker|judge|listener|coder", name)]:
        logger.warning(
            f"{source.path.name}: rows of one file differ in {', '.join(names):.200}, and each gets all of the file. "
            "If they are stretches of it, name the columns with data.table.start and data.table.end"
        )


def _with_known_names(
    media: Mapping[Place, dict[str, Media]],
    labels: dict[Place, Any],
    speakers: dict[Place, str],
    places: Places,
    named: Named,
    source: Source,
) -> tuple[dict[Place, Any], dict[Place, str]]:
    """Take the labels and the speakers from a well-known corpus's file names, where the table has no such column."""
    lacking = [field for field in ("label", "speaker") if not places[field] and field not in named]
    paths = {place: next(iter(own.values())).path for place, own in media.items()} if lacking else {}
    if not (found := recognised(list(paths.values()))):
        return labels, speakers
    corpus, parsed = found
    names = {place: name for place, name in zip(paths, parsed, strict=True) if name}
    if lacking := [field for field in lacking if field == "speaker" or corpus.classes]:
        fields = " and ".join(f"the {field}s" for field in lacking)
        logger.info(f"{source.path.name}: its files are recognised as {corpus.name}'s, and their names give {fields}")
    if "label" in lacking:
        labels = {place: name.label for place, name in names.items()}
    if "speaker" in lacking:
        speakers = one_speaker_each({place: name.speaker for place, name in names.items() if name.speaker})
    return labels, speakers


def _refuse_total(sheet: Sheet, labels: dict[Place, Any], media: Mapping[Place, dict[str, Media]]) -> None:
    """Refuse a spreadsheet's last row of sums, which could otherwise pass for a clip."""
    last = next(reversed(sheet.rows))
    if any(_TOTAL.fullmatch(own.path.name) and not own.path.exists() for own in media.get(last, {}).values()):
        raise ValueError(f"{last} is the total of the others; remove it")
    if len(labels) < 3 or last not in labels or not any(map(_TOTAL.fullmatch, sheet.rows[last])):
        return
    *others, total = (next(iter(x.values())) if isinstance(x, dict) else x for x in labels.values())
    if isinstance(total, float) and math.isclose(total, sum(others), rel_tol=1e-3, abs_tol=0.01):
        raise ValueError(f"{last} is the total of the others; remove it")
