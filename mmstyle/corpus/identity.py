"""A clip's key: its identity, which follows from its content and not from its row."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from mmstyle.corpus.clips import Corpus, Example
from mmstyle.media.survey import File, survey
from mmstyle.storage.store import frames_digest


def with_keys(corpus: Corpus) -> Corpus:
    """Set each clip's `key`. Clips with equal content get one digest, with "#2", "#3" and so on after the first."""
    examples = corpus.examples
    if all(example.key for example in examples):
        return corpus
    files = survey({clip.recording.path: False for clip in examples if clip.recording}, jobs=0)
    numbered = ids_are_row_numbers(corpus)
    keys, seen = [], Counter[str]()
    for example in examples:
        own_id = not numbered if example.own_id is None else example.own_id
        digest = hashlib.sha256(ascii(_content(example, files, own_id)).encode()).hexdigest()[:20]
        seen[digest] += 1
        keys.append(digest if seen[digest] == 1 else f"{digest}#{seen[digest]}")
    return corpus.with_values("key", keys)


def ids_are_row_numbers(corpus: Corpus) -> bool:
    """Say whether the ids only count the clips, from 0 or from 1."""
    return any(all(clip.id == str(row) for row, clip in enumerate(corpus.examples, first)) for first in (0, 1))


def _content(example: Example, files: Mapping[Path, File | str], own_id: bool) -> tuple[object, ...]:
    if (media := example.recording) and isinstance(file := files[media.path], File):
        return file.digest, media.start, media.end, media.channel
    if frames := example.arrays():
        return example.sentence, *((name, frames_digest(values)) for name, values in frames.items())
    # Words alone do not tell clips apart: two people who say "Yeah." are two clips.
    return example.sentence, example.speaker, example.dialogue, example.id if own_id else None
