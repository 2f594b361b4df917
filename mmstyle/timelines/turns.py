"""Who speaks when: turns from an RTTM file or from clustering, and the time that they leave to each speaker."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from mmstyle._files import absolute, reading
from mmstyle.errors import UserError, suggest
from mmstyle.media.stretches import FRAME, OTHERS, Stretch

MAX_SPEAKERS = 100  # of one recording
MAX_RTTM_BYTES = 100 << 20

Turns = Mapping[str, Sequence[Stretch]]  # by speaker
Speakers = int | Literal["auto", "channels"] | None  # their number, how to find them, or None not to tell them apart


def parse_speakers(given: object) -> Speakers | Path:
    """Read the value of `--speakers`. A path is that of an RTTM file."""
    text = str(given).strip().lower()
    if given is None or text in ("auto", "channels"):
        return None if given is None else "auto" if text == "auto" else "channels"
    if text.isdecimal() and len(text) < 20:
        if not 1 <= int(text) <= MAX_SPEAKERS:
            raise UserError(f"--speakers: must be from 1 to {MAX_SPEAKERS}, not {text}")
        return int(text)
    if isinstance(given, os.PathLike) or (isinstance(given, str) and text.endswith(".rttm")):
        return absolute(given)
    raise UserError(
        f'--speakers: is their number, "auto", "channels" or a file that ends in .rttm; not "{given!s:.60}"'
    )


def read_rttm(path: Path, recordings: Sequence[Path]) -> list[Turns]:
    """Return the turns of each recording, which the file knows by its name, with or without the ending.

    If there is one recording on each side, their names need not agree.
    """
    files: dict[str, dict[str, list[Stretch]]] = defaultdict(lambda: defaultdict(list))
    with reading(path, "RTTM"):
        if path.stat().st_size > MAX_RTTM_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_RTTM_BYTES >> 20} MB")
        for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
            if (fields := line.split()) and fields[0].upper() == "SPEAKER":
                name, speaker, turn = _turn(fields, f"{path}, line {number}")
                files[name][speaker].append(turn)
    if not files:
        raise UserError(f"{path}: has no line like: SPEAKER call 1 6.690 0.430 <NA> <NA> ann <NA> <NA>")
    if (most := max(map(len, files.values()))) > MAX_SPEAKERS:
        raise UserError(f"{path}: gives a recording {most:,} speakers, and the limit is {MAX_SPEAKERS}")
    if len(files) == len(recordings) == 1:
        return list(files.values())
    found: dict[str, Turns] = {}
    for recording in recordings:
        names = ["_".join(name.split()) for name in (recording.name, recording.stem)]
        if not (name := next((name for name in names if name in files), "")):
            raise UserError(f'{path}: has no turns for "{names[1]}"; {suggest(names[1], files):.300}')
        if name in found:
            raise UserError(f'{path}: two of the recordings are called "{name}", so it cannot tell them apart')
        found[name] = files[name]
    return list(found.values())


def _turn(fields: list[str], place: str) -> tuple[str, str, Stretch]:
    """Read a line's recording, speaker and times. A name with spaces runs on to the last two fields."""
    if len(fields) < 8:
        raise UserError(f"{place}: has {len(fields)} fields, but the speaker's name is the eighth")
    try:
        start, duration = float(fields[3]), float(fields[4])
    except ValueError:
        start = duration = math.nan
    if not (0 <= start < math.inf and 0 <= duration < math.inf):
        times = f'"{fields[3]:.20}" and "{fields[4]:.20}"'
        raise UserError(f"{place}: its fourth and fifth fields must be a start and a duration in seconds, not {times}")
    name = [fields[7], *(field for field in fields[8 : max(9, len(fields) - 2)] if not _is_filler(field))]
    return fields[1], " ".join(name), (start, start + duration)


def _is_filler(field: str) -> bool:
    """Say whether a field is what may follow a name: no value, or a confidence."""
    return field.upper() == "<NA>" or (field.replace(".", "", 1).isdecimal() and "." in field)


class Floor:
    """One speaker's turns, as a mask on the probabilities of speech."""

    def __init__(self, turns: Sequence[Stretch]) -> None:
        frames = np.round(np.reshape(turns, (-1, 2)) / FRAME)
        self.starts, self.ends = np.sort(frames[:, 0]), np.sort(frames[:, 1])

    def masked(self, probabilities: np.ndarray, first: int) -> np.ndarray:
        """Mark the frames outside the turns as others'. `first` is the number of the first frame."""
        frames = np.arange(first, first + len(probabilities))
        inside = np.searchsorted(self.starts, frames, side="right") > np.searchsorted(self.ends, frames, side="right")
        return np.where(inside, probabilities, OTHERS)
