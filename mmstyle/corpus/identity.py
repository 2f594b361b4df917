"""A clip's key: its identity, which follows from its content and not from its row.

A key is `DIGEST[@START-END/CHANNEL][#COPY]`. The digest is of the clip's recording; without one, of its words and
frames. The second part is there for a stretch or a channel of a recording, and the third numbers equal clips from 2.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mmstyle.corpus.clips import Corpus, Example
from mmstyle.media.samples import Samples
from mmstyle.media.survey import File, survey
from mmstyle.storage.store import frames_digest

_DIGITS = 20


class Stretch(NamedTuple):
    """The part of its recording that a key stands for."""

    start: float
    end: float  # infinite if it ends with the file
    channel: str  # "" for all channels


def with_keys(corpus: Corpus) -> Corpus:
    """Set each clip's `key`."""
    examples = corpus.examples
    if all(example.key for example in examples):
        return corpus
    files = survey({clip.recording.source: False for clip in examples if clip.recording}, jobs=0)
    numbered = ids_are_row_numbers(corpus)
    keys = [_content(clip, files, not numbered if clip.own_id is None else clip.own_id) for clip in examples]
    copies, seen = Counter(keys), Counter[str]()
    # Equal clips are numbered in the order of their labels, so that reordering the rows changes no clip's key.
    for row in sorted((row for row, key in enumerate(keys) if copies[key] > 1), key=lambda r: str(examples[r].label)):
        seen[key := keys[row]] += 1
        keys[row] += f"#{seen[key]}" if seen[key] > 1 else ""
    return corpus.with_values("key", keys)


def content_of(key: str) -> str:
    """Return the part of a key that equal clips share."""
    return key.partition("#")[0]


def source_of(key: str) -> str:
    """Return the part of a key that all the stretches of one recording share."""
    return content_of(key).partition("@")[0]


def stretch_of(key: str) -> Stretch:
    """Return the stretch that a key names. A clip that is no stretch is all of its source."""
    times, _, channel = content_of(key).partition("@")[2].partition("/")
    start, _, end = times.partition("-")
    return Stretch(float(start or 0), float(end or math.inf), channel)


def ids_are_row_numbers(corpus: Corpus) -> bool:
    """Say whether the ids only count the clips, from 0 or from 1."""
    return any(all(clip.id == str(row) for row, clip in enumerate(corpus.examples, first)) for first in (0, 1))


def _content(example: Example, files: Mapping[Path | Samples, File | str], own_id: bool) -> str:
    if (media := example.recording) and isinstance(file := files[media.source], File):
        if not media.start and media.end is None and media.channel is None:
            return file.digest[:_DIGITS]
        end, channel = "" if media.end is None else f"{media.end:.3f}", "" if media.channel is None else media.channel
        return f"{file.digest[:_DIGITS]}@{abs(media.start):.3f}-{end}/{channel}"
    content: tuple[object, ...]
    if frames := example.arrays():
        content = example.sentence, *((name, frames_digest(values)) for name, values in frames.items())
    else:  # words alone do not tell clips apart: two people who say "Yeah." are two clips
        names = (example.speaker, example.dialogue, example.id if own_id else None)
        # A corpus's name stands before these only in a run on several, and the clip is the same without it.
        content = example.sentence, *(name and name.removeprefix(f"{example.corpus}/") for name in names)
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:_DIGITS]
