"""Faults of a corpus that leave training to run well, and its scores to mislead."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mmstyle.corpus.clips import Corpus, Example
from mmstyle.corpus.identity import content_of, with_keys
from mmstyle.notes import Note
from mmstyle.storage.store import summary_of

_SHORT = 3  # words. Anyone may say fewer, so their recurring is no leak
_SAMPLE = 200  # clips. A way of making features shows in any few, and the others' frames need not be read


def sample(examples: Sequence[Example]) -> Sequence[Example]:
    """Take evenly spaced clips, and no more than a check needs."""
    return examples[:: max(1, -(-len(examples) // _SAMPLE))]


def repeats(corpus: Corpus, rows: Mapping[str, Sequence[int]]) -> list[Note]:
    """Return a warning for each split that has clips that repeat a training clip, whatever their ids.

    A clip repeats another if it has its recording or, without one, its words and frames. A remark as short as "Yeah."
    is no repeat.
    """
    corpus = with_keys(corpus) if corpus.has_media else corpus
    trained = {_content(corpus.examples[row]) for row in rows.get("train", ())} - {None}
    warnings = []
    for split in (name for name in rows if name != "train"):
        if copies := [row for row in rows[split] if _content(corpus.examples[row]) in trained]:
            message = (
                f"{len(copies):,} {split} clips repeat training clips, of {len(rows[split]):,} in all, so scores may "
                f"be too good. The first is {corpus.name(copies[0])}"
            )
            warnings.append(Note("repeated clips", message, tuple(corpus.examples[row].id for row in copies)))
    return warnings


def _content(example: Example) -> bytes | None:
    if example.recording:
        return content_of(example.key).encode()
    if not example.arrays() and example.length < _SHORT:
        return None
    digest = hashlib.sha256(ascii(example.sentence.casefold()).encode())
    for frames in example.arrays().values():
        stored = summary_of(frames)
        digest.update(b"%d|" % len(frames) + (stored.digest.encode() if stored else frames.tobytes()))
    return digest.digest()


def centred(examples: Sequence[Example], modalities: Iterable[str]) -> list[str]:
    """Name the modalities whose frames average to zero within each clip, as after z-scoring clip by clip."""
    names = []
    for name in modalities:
        clips = [np.asarray(example.modalities[name], np.float64) for example in sample(examples)]
        clips = [np.where(np.isfinite(clip), clip, 0) for clip in clips if len(clip) > 1]
        # Noise alone leaves a mean of about 1/√frames of its size.
        zero = [np.abs(x.mean(0)).sum() < 0.03 * np.abs(x).mean(0).sum() / len(x) ** 0.5 for x in clips if x.any()]
        if zero and np.mean(zero) > 0.9:
            names.append(name)
    return names
