"""Frames that another tool has extracted, from a CSV file for each recording."""

import csv
import re
from collections import Counter
from pathlib import Path

import attrs
import numpy as np

from mmstyle.contracts import Extractor, MediaContext
from mmstyle.data import BadMedia, Media, column_key
from mmstyle.recipe import option

MAX_BYTES = 1 << 30

_TIMES = ("timestamp", "frametime", "start", "time")  # OpenFace, openSMILE, its Python package, and others
_TIMEDELTA = re.compile(r"(\d+) days?(?: (\d+):(\d+):([\d.]+))?")  # pandas drops the clock if all are whole days
_BOOKKEEPING = {*_TIMES, "end", "", "frame", "frameindex", "face_id", "confidence", "success", "name", "file", "class"}


class Table(Extractor):
    """Frames from a CSV for each recording, as OpenFace and openSMILE write them. Failed frames are left out."""

    fingerprint = "1"
    width = 0

    @attrs.frozen
    class Config:
        # the CSV's path from the recording's folder, unless the manifest has a column MODALITY_file. {stem} is the
        # recording's name without its ending, and {modality} the modality's
        beside: str = "{stem}.csv"
        columns: str = ".*"  # a regular expression that the whole name of each wanted column fits, such as "AU.*_r"
        confidence: float = option(0.75, 0, 1)  # frames under this in a column `confidence` count as failed
        rate: float = option(0.0, 0, 1e6)  # frames a second, for files whose times are missing or all 0

    def __init__(self, config: Config, context: MediaContext) -> None:
        self.config = config
        try:
            self.wanted = re.compile(config.columns)
        except re.error as error:
            raise ValueError(f"columns is no regular expression: {error}") from None

    @staticmethod
    def locate(config: Config, modality: str, path: Path) -> Path:
        if path.suffix.lower() in (".csv", ".tsv"):
            return path
        return path.parent / config.beside.replace("{modality}", modality).replace("{stem}", path.stem)

    def feature_names(self, media: Media) -> list[str]:
        return self._features(_read(media.path, header_only=True)[0])

    def _features(self, header: list[str]) -> list[str]:
        """Name the wanted columns, sorted, so that their order in a file does not matter."""
        names = sorted(name for name in header if column_key(name) not in _BOOKKEEPING and self.wanted.fullmatch(name))
        if not names:
            raise BadMedia(f'has no column of features that fits "{self.config.columns}"')
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise BadMedia(f'has two columns called "{twice[0]:.40}"')
        return names

    def extract(self, media: Media) -> tuple[np.ndarray, np.ndarray]:
        header, rows = _read(media.path)
        places = {column_key(name): place for place, name in enumerate(header)}

        def column(place: int) -> np.ndarray:
            return np.array([_number(row[place], line, header[place]) for line, row in rows.items()])

        exact = {name: place for place, name in enumerate(header)}
        frames = np.stack([column(exact[name]) for name in self._features(header)], axis=1)
        time = next((name for name in _TIMES if name in places), None)
        starts = column(places[time]) if time else np.zeros(len(rows))
        # OpenFace gives every image of a folder the time 0. The faces of one picture share its frame's number too.
        one_picture = "frame" in places and len(set(column(places["frame"]))) < len(rows)
        if len(rows) > 1 and not starts.any() and not one_picture:
            if not self.config.rate:
                lack = "its times are all 0" if time else f"has no column of times ({', '.join(_TIMES)})"
                raise BadMedia(f"{lack}; set extractor.table.rate, the frames a second")
            starts = np.arange(len(rows)) / self.config.rate
        if not (timed := np.isfinite(starts)).all():
            raise BadMedia(f"line {list(rows)[timed.argmin()]} has no time")
        if not ((steps := np.diff(starts)) > 0).all():
            raise BadMedia("its times do not rise from row to row. If it follows several faces, keep one")
        # A frame lasts until the next, but not across a gap. A single row sums up the whole recording.
        usual = np.median(steps) if len(steps) else 1e6
        ends = starts + np.minimum(np.append(steps, usual), usual)[: len(starts)]
        kept = (ends > media.start + 1e-6) & (starts < (np.inf if media.end is None else media.end))
        if "success" in places:
            kept &= column(places["success"]) > 0
        if "confidence" in places:
            kept &= column(places["confidence"]) >= self.config.confidence
        return frames[kept], np.stack([starts, ends], axis=1)[kept] - media.start


def _read(path: Path, header_only: bool = False) -> tuple[list[str], dict[int, list[str]]]:
    """Return a file's header, and its rows by line."""
    if path.stat().st_size > MAX_BYTES:
        raise BadMedia(f"is larger than the limit of {MAX_BYTES >> 30} GiB")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator = max(",;\t", key=file.readline().count)
            file.seek(0)
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
            header = [name.strip() for name in next(reader, [])]
            rows = {} if header_only else {line: row for line, row in enumerate(reader, 2) if any(row)}
    except (UnicodeDecodeError, csv.Error) as error:
        raise BadMedia(f"cannot be read as a CSV file in UTF-8: {error}") from None
    if all(re.fullmatch(r"[-+\d.,eE]*", name) for name in header):
        raise BadMedia("has no header: its first line must name the columns")
    for line, row in rows.items():
        if len(row) != len(header):
            cause = "It may be cut short" if len(row) < len(header) else "Its first line must name the columns"
            raise BadMedia(f"line {line} has {len(row)} cells, but the header has {len(header)}. {cause}")
    return header, rows


def _number(cell: str, line: int, column: str) -> float:
    try:
        if "day" in cell and (clock := _TIMEDELTA.fullmatch(cell.strip())):
            days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        return float(cell.replace(",", ".").strip() or "nan")
    except ValueError:
        raise BadMedia(
            f'line {line}: "{cell:.40}" in the column "{column:.40}" is not a number. '
            "The header must be the first line alone, and extractor.table.columns picks the columns to read"
        ) from None
