"""A timeline in the formats of other tools. In each, words and names stay text, and never become its markup."""

import html
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mmstyle._files import csv_text
from mmstyle.timelines.result import Timeline, in_brief

# SRT has no way to escape its tags, so their marks become the full-width ones that look the same.
_SRT_MARKS = str.maketrans("<>{}\\", "＜＞｛｝＼")

Interval = tuple[float, float, str]


def as_csv(timeline: Timeline) -> str:
    return csv_text(timeline, timeline.columns)


def as_json(timeline: Timeline) -> str:
    return json.dumps(timeline, indent=2, ensure_ascii=False) + "\n"


def as_srt(timeline: Timeline) -> str:
    cues = []
    for number, row in enumerate(timeline, 1):
        speaker = f"{row['speaker']}: " if row["speaker"] else ""
        text = _one_line(f"{speaker}[{in_brief(timeline.spec, row)}] {row['text']}").translate(_SRT_MARKS)
        cues.append(f"{number}\n{_stamp(row['start'], ',')} --> {_stamp(row['end'], ',')}\n{text}\n\n")
    return "".join(cues)


def as_vtt(timeline: Timeline) -> str:
    cues = ["WEBVTT\n\n"]
    for row in timeline:
        speaker = html.escape(_one_line(row["speaker"]), quote=False)
        text = html.escape(_one_line(f"[{in_brief(timeline.spec, row)}] {row['text']}"), quote=False)
        text = f"<v {speaker}>{speaker}: {text}" if speaker else text  # players do not show the voice tag
        cues.append(f"{_stamp(row['start'], '.')} --> {_stamp(row['end'], '.')}\n{text}\n\n")
    return "".join(cues)


def as_rttm(timeline: Timeline) -> str:
    """Write who spoke when, as the tools that score diarisation read it. Its names can hold no spaces."""
    return "".join(
        f"SPEAKER {'_'.join(Path(row['file']).stem.split())} 1 {row['start']:.3f} {row['end'] - row['start']:.3f} "
        f"<NA> <NA> {'_'.join(row['speaker'].split()) or 'speech'} <NA> <NA>\n"
        for row in timeline
    )


def as_textgrid(timeline: Timeline) -> str:
    """Write Praat's long text format, with two tiers for each speaker: the answers, and the words."""
    file, seconds = next(iter(timeline.seconds.items()), ("", 0.0))
    seconds = round(max(seconds, 0.001, *(row["end"] for row in timeline)), 3)
    tiers: dict[str, list[Interval]] = {}
    for speaker, rows in (timeline.lanes(file) or {"": []}).items():
        answers = [(row["start"], row["end"], in_brief(timeline.spec, row)) for row in rows]
        tiers[f"{speaker} prediction".lstrip()] = answers
        tiers[f"{speaker} text".lstrip()] = [(row["start"], row["end"], row["text"]) for row in rows]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", f"xmax = {seconds}"]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, spoken) in enumerate(tiers.items(), 1):
        intervals = list(_with_gaps(spoken, seconds))
        head = ['class = "IntervalTier"', f"name = {_quoted(name)}", "xmin = 0", f"xmax = {seconds}"]
        lines += [f"    item [{number}]:", *(f"        {line}" for line in head)]
        lines.append(f"        intervals: size = {len(intervals)}")
        for place, (start, end, text) in enumerate(intervals, 1):
            fields = [f"xmin = {start}", f"xmax = {end}", f"text = {_quoted(text)}"]
            lines += [f"        intervals [{place}]:", *(f"            {field}" for field in fields)]
    return "".join(f"{line}\n" for line in lines)


FORMATS: dict[str, Callable[[Timeline], str]] = {
    ".csv": as_csv,
    ".json": as_json,
    ".srt": as_srt,
    ".vtt": as_vtt,
    ".TextGrid": as_textgrid,
    ".rttm": as_rttm,
}
OF_ONE_RECORDING = (as_srt, as_vtt, as_textgrid)  # these have no place for a file's name


def _with_gaps(intervals: Sequence[Interval], seconds: float) -> Iterator[Interval]:
    """Fill the time between the intervals with empty ones, since a tier must cover the whole recording."""
    reached = 0.0
    for interval in intervals:
        if interval[0] > reached:
            yield reached, interval[0], ""
        yield interval
        reached = interval[1]
    if seconds > reached:
        yield reached, seconds, ""


def _stamp(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def _one_line(text: str) -> str:
    return " ".join(text.replace("\0", " ").split())


def _quoted(text: str) -> str:
    return '"' + _one_line(text).replace('"', '""') + '"'
