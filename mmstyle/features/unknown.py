"""Warnings for text that the model cannot read. It would answer all the same, and at chance."""

from collections.abc import Mapping

import numpy as np

from mmstyle.features.batches import Split
from mmstyle.features.text import TextEncoder
from mmstyle.features.words import is_word
from mmstyle.notes import Note

_NAMED = 5  # clips that a warning names


def unknown_text(text: TextEncoder, splits: Mapping[str, Split]) -> list[Note]:
    """Return one warning if too much of the text is unknown in any of the splits, with the share in each such."""
    counts = {name: _counts(text, split).sum(0) for name, split in splits.items()}
    shares = [
        f"{unknown / (unknown + known):.0%} in {name}"
        for name, (unknown, known) in counts.items()
        if unknown > text.tolerated * (unknown + known)
    ]
    return [Note("unknown words", f"many {text.unknowns} ({', '.join(shares)}). {text.advice}")] if shares else []


def unknown_input(text: TextEncoder, split: Split) -> list[Note]:
    """Warn of new input as `unknown_text` does, and name the clips in which no word at all is known."""
    warnings, counts = unknown_text(text, {"the input": split}), _counts(text, split)
    if len(rows := np.flatnonzero((counts[:, 0] > 0) & (counts[:, 1] == 0)).tolist()):
        named = ", ".join(f"{split.examples[row].id!r:.40}" for row in rows[:_NAMED])
        more = f" and {len(rows) - _NAMED:,} more" if len(rows) > _NAMED else ""
        message = f"no word is known to the model in {len(rows):,} of {len(split):,} clips: {named}{more}"
        warnings.append(Note("no known word", message, tuple(split.examples[row].id for row in rows)))
    return warnings


def _counts(text: TextEncoder, split: Split) -> np.ndarray:
    """Count each clip's unknown tokens and its known words: [N, 2]. A known mark is neither, as any language has it."""
    clips = split.clips.text
    if not clips or clips[0].ndim != 1 or not text.reads_text:  # vectors from the data file name no words
        return np.zeros((len(clips), 2), np.int64)
    ids, places = np.unique(np.concatenate(clips), return_inverse=True)
    spellings = map(text.spelling, ids.tolist())
    kinds = np.array([(s is None, s is not None and is_word(s)) for s in spellings], np.int64).reshape(-1, 2)
    counts = np.zeros((len(clips), 2), np.int64)
    np.add.at(counts, np.repeat(np.arange(len(clips)), split.clips.lengths()), kinds[places])
    return counts
