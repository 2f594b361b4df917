"""Giving each turn of a dialogue the turns before it."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

import attrs

from mmstyle.corpus.clips import Example, Turn


def with_earlier_turns(examples: Sequence[Example], turns: int) -> list[Example]:
    """Fill in `earlier`, with at most `turns` turns, for each clip of a dialogue that does not have it yet.

    A `Turn` holds words and a speaker, and so no label. Of two turns with one number, neither sees the other.
    A dialogue whose recordings have yet to be transcribed is left as it is.
    """
    dialogues: dict[str, list[int]] = defaultdict(list)
    for row, example in enumerate(examples):
        if example.dialogue is not None:
            dialogues[example.dialogue].append(row)
    filled = list(examples)
    for rows in dialogues.values():
        clips = [examples[row] for row in rows]
        if any(clip.words is None and clip.media for clip in clips):
            continue
        places = _places(clips)
        # A turn that stands in several rows, such as one for each rater, was said once.
        said = dict.fromkeys((at, Turn(clip.words or (), clip.speaker)) for at, clip in zip(places, clips, strict=True))
        ordered = sorted(said, key=lambda pair: pair[0])
        for row, place in zip(rows, places, strict=True):
            if examples[row].earlier is None:
                end = bisect.bisect_left(ordered, place, key=lambda pair: pair[0])
                earlier = tuple(turn for _, turn in ordered[max(0, end - turns) : end])
                filled[row] = attrs.evolve(examples[row], earlier=earlier)
    return filled


def _places(clips: Sequence[Example]) -> Sequence[float]:
    """Return what orders a dialogue's clips: their `turn`, or else their start in one recording, or else their rows."""
    if len(turns := [clip.turn for clip in clips if clip.turn is not None]) == len(clips):
        return turns
    recordings = [clip.recording for clip in clips if clip.recording]
    if len(recordings) == len(clips) and len({media.path for media in recordings}) == 1:
        return [media.start or 0.0 for media in recordings]
    first_rows: dict[tuple[str, tuple[str, ...] | None], int] = {}
    return [first_rows.setdefault((clip.id, clip.words), row) for row, clip in enumerate(clips)]
