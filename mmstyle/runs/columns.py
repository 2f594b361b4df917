"""The columns of a predictions file that follow the task's: what a clip holds, where it stands, and the note on it."""

import os
from collections.abc import Sequence

from mmstyle.data import Example
from mmstyle.families.base import Row


def recording_cells(example: Example, parts: Sequence[Example]) -> Row:
    """Return the words that the model read in a recording's parts, and its file. An array has none."""
    media = example.recording
    file = os.fsencode(media.path).decode(errors="replace") if media and not media.samples else ""
    return {"text": " ".join(word for part in parts for word in part.words or ()), "file": file}


def with_places(rows: Sequence[Row], examples: Sequence[Example], notes: Sequence[str]) -> list[Row]:
    """Add `start`, `end` and `speaker` if any clip has them, and `note`. All the rows get the same columns."""
    recordings = [example.recording for example in examples]
    added: dict[str, Sequence[object]] = {}
    if any(media and (media.start or media.end is not None) for media in recordings):
        added["start"] = [media and media.start for media in recordings]
        added["end"] = [media and media.end for media in recordings]
    if any(example.speaker is not None for example in examples):
        added["speaker"] = [example.speaker or "" for example in examples]
    # A rewriter's rows come with a note of their own.
    added["note"] = [note or row.get("note", "") for note, row in zip(notes, rows, strict=True)]
    blank = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    return [blank | row | {name: cells[n] for name, cells in added.items()} for n, row in enumerate(rows)]
