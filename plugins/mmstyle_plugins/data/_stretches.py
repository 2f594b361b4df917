"""The cells of a table that say which stretch and which channel of its recording a clip is."""

import re
import statistics
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from loguru import logger

from mmstyle.data import BadMedia, probe
from mmstyle_plugins.data._columns import Named, Places
from mmstyle_plugins.data._labels import is_missing, number_in
from mmstyle_plugins.data._rows import Place, Sheet

Unit = Literal["seconds", "ms", "samples"]
Times = dict[Place, tuple[float, float | None]]  # each row's start and end

_CLOCK = re.compile(r"(?:(\d+) days?,?\s*)?(?:(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?))?")  # with pandas' days
_SIDES = {"left": 0, "l": 0, "a": 0, "right": 1, "r": 1, "b": 1}
_RATES = ("sample_rate", "sampling_rate", "samplerate", "sr")
_LOOKED_AT = 5  # files that are opened to check what the times and the channels mean
_SLACK = 0.5  # seconds


class _Sound(NamedTuple):
    seconds: float
    channels: int
    rate: int


class Stretches:
    """Reads the times and the channels of a sheet's rows.

    Args:
        paths: the recording of each row that has one.
        name: the table's, for the log.
        keyed: whether it is a table, whose columns are open to doubt and are named by the keys of `data.table`.
    """

    def __init__(
        self, sheet: Sheet, places: Places, named: Named, paths: Mapping[Place, Path], name: str, keyed: bool
    ) -> None:
        self.sheet, self.places, self.named, self.paths, self.name = sheet, places, named, paths, name
        self.keyed, self.sound = keyed, cache(_sound)

    def times(self, unit: Unit | None) -> Times:
        """Return each row's times in seconds; none where they are not times within its file.

        Args:
            unit: of the plain numbers. By default as the column's name says, or else seconds.
        """
        fields = [field for field in ("start", "end") if self.places[field]]
        if self.places["duration"] and (fields == ["start"] or "duration" in self.named):
            fields.append("duration")
        if not fields or not self.keyed:
            return self._parsed(fields, unit) if fields else {}
        columns = [self.sheet.header.names[self.places[field][0]] for field in fields]
        # Many tables list clips that are already cut, with their times in a longer recording that is not there.
        maybe_cut = not self.named.keys() & fields and len(set(self.paths.values())) == self._count(fields)
        plain = {column.lower() for column in columns} <= {"start", "end"}
        try:
            times = self._parsed(fields, unit)
        except ValueError as error:
            if plain or not maybe_cut:
                raise
            logger.warning(f"{self.name}: each file is read whole, since on {error}")
            return {}
        if sum(own == (0, None) for own in times.values()) > len(times) / 2:  # too few to judge by
            return times
        late = self._late(times)
        cut = [place for place, sound in late.items() if _lasts(times[place], sound.seconds)]
        if not (maybe_cut and len(cut) > len(late) / 2):
            beyond = [place for place, sound in late.items() if _overruns(times[place], sound.seconds)]
            if len(beyond) <= len(late) / 2:
                return times
            self._refuse_other_unit(times, {place: late[place] for place in beyond})
            if plain or not maybe_cut:
                return times  # extraction names every clip that its file does not hold
        logger.info(f"{self.name}: each file is read whole, since {' and '.join(columns)} are not times within it")
        return {}

    def _count(self, fields: list[str]) -> int:
        """Count the distinct stretches."""
        cells = self.sheet.column(*(self.places[field][0] for field in fields))
        return len({(path, cells[place]) for place, path in self.paths.items()})

    def _parsed(self, fields: list[str], unit: Unit | None) -> Times:
        read = {field: self._seconds(field, unit) for field in fields}
        starts, ends, durations = (read.get(field, {}) for field in ("start", "end", "duration"))
        times: Times = {}
        for place in self.paths:
            start, end, duration = starts.get(place) or 0.0, ends.get(place), durations.get(place)
            unknown = starts.get(place, 0) is None and self.sheet.rows[place][self.places["start"][0]]
            if unknown and (end or duration):  # unlike a blank, NaN does not mean the file's start
                raise ValueError(f'{place}: its start is "{unknown}", but it has an end{self._see("start")}')
            times[place] = start, round(start + duration, 9) if end is None and duration is not None else end
        return times

    def _seconds(self, field: str, unit: Unit | None) -> dict[Place, float | None]:
        column = self.places[field][0]
        unit = unit or _unit_in(self.sheet.header.keys[column])
        seconds: dict[Place, float | None] = {}
        for place in self.paths:
            cell = self.sheet.rows[place][column]
            if (number := number_in(cell)) is not None:
                seconds[place] = number / (1 if unit == "seconds" else 1000 if unit == "ms" else self._rate(place))
            elif is_missing(cell) or cell == "NaT":
                seconds[place] = None
            elif clock := _CLOCK.fullmatch(cell[:50]):
                days, hours, minutes, rest = (float(part.replace(",", ".")) for part in clock.groups("0"))
                seconds[place] = 86400 * days + 3600 * hours + 60 * minutes + rest
            else:
                raise ValueError(f'{place}: its {field} is "{cell:.40}", not seconds or [H:]MM:SS{self._see(field)}')
        return seconds

    def _see(self, field: str) -> str:
        return f". See data.table.{field}" if self.keyed else ""

    def _rate(self, place: Place) -> float:
        """Return a row's samples a second: as the table states them, or else as its file has them."""
        keys = self.sheet.header.keys
        for key in _RATES:
            if key in keys and (rate := number_in(self.sheet.rows[place][keys.index(key)])):
                return rate
        if not (sound := self.sound(self.paths[place])) or not sound.rate:
            raise ValueError(f"{place}: its times count samples, but {self.paths[place]} has no sound that can be read")
        return sound.rate

    def _late(self, times: Times) -> dict[Place, _Sound]:
        """Open a few of the files, and return the row that starts last in each."""
        last: dict[Path, Place] = {}
        for place, path in self.paths.items():
            if times[place] != (0, None) and times[place][0] >= times[last.get(path, place)][0]:
                last[path] = place
        chosen = list(last.items())[:: max(1, len(last) // _LOOKED_AT)][:_LOOKED_AT]
        return {place: sound for path, place in chosen if (sound := self.sound(path))}

    def _refuse_other_unit(self, times: Times, beyond: dict[Place, _Sound]) -> None:
        place, sound = next(iter(beyond.items()))
        for unit, rate in (("ms", 1000), ("samples", sound.rate or 16_000)):
            scaled = {at: (times[at][0] / rate, (times[at][1] or 0) / rate) for at in beyond}
            long_enough = statistics.median(abs(end - start) for start, end in scaled.values()) > 0.05
            if long_enough and not any(_overruns(scaled[at], beyond[at].seconds) for at in beyond):
                raise ValueError(
                    f"{place}: its time {times[place][1] or times[place][0]:.10g} is past the end of "
                    f"{self.paths[place].name}, which is {sound.seconds:.1f} s long. If the times are not seconds, "
                    f"name their unit, as in --set data.table.time_unit={unit}"
                )

    def channels(self) -> dict[Place, int | None]:
        """Return each row's channel. Unless the recipe names the column, it may hold a count, or "phone"."""
        cells = {place: x for place, x in self.sheet.column(*self.places["channel"]).items() if place in self.paths}
        numbers = {cell: _channel_in(cell) for cell in set(cells.values()) if not is_missing(cell)}
        if "channel" not in self.named:
            by_file = defaultdict(set)
            for place, cell in cells.items():
                by_file[self.paths[place]].add(numbers.get(cell))
            differing = islice((path for path, own in by_file.items() if len(own - {None}) > 1), _LOOKED_AT)
            if not any(sound is None or sound.channels > 1 for sound in map(self.sound, differing)):
                return {}
            logger.info(f"{self.name}: its column of channels picks each clip's. To change that: data.table.channel")
        for place, cell in cells.items():
            if numbers.get(cell, 0) is None:
                raise ValueError(f'{place}: its channel is "{cell:.40}", not a number from 0{self._see("channel")}')
        return {place: numbers.get(cell) for place, cell in cells.items()}


def _sound(path: Path) -> _Sound | None:
    try:
        header = probe(path) if path.is_file() else None
    except (BadMedia, OSError):
        return None
    return _Sound(header.seconds, header.channels, header.rate) if header else None


def _unit_in(key: str) -> Unit:
    name = key.rstrip(")]")
    return "ms" if name.endswith(("ms", "msec")) else "samples" if name.endswith(("sample", "samples")) else "seconds"


def _lasts(times: tuple[float, float | None], seconds: float) -> bool:
    """Say whether a stretch is as long as its file, and yet does not fit into it."""
    start, end = times
    return end is not None and abs(end - start - seconds) < _SLACK and _overruns(times, seconds)


def _overruns(times: tuple[float, float | None], seconds: float) -> bool:
    return max(times[0], times[1] or 0) > seconds + _SLACK


def _channel_in(cell: str) -> int | None:
    number = number_in(cell)
    return int(number) if number is not None and number.is_integer() and number >= 0 else _SIDES.get(cell.lower())
