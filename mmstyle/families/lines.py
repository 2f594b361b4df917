"""Passing lines of text through a model that rewrites sentences."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mmstyle.contracts import Batch
from mmstyle.devices import World
from mmstyle.features import sentences
from mmstyle.features.batches import Clips
from mmstyle.features.text import MAX_TOKENS, Writer
from mmstyle.notes import Note, collect
from mmstyle.recipe import TrainConfig
from mmstyle.training.evaluation import each_clip

MAX_CHARACTERS = 100_000  # in a line
_NAMED = 10  # lines that a warning names


def rewrite(
    model: Any,
    text: Writer,
    lines: Sequence[str],
    to: np.ndarray,
    train: TrainConfig,
    world: World,
    limit: int = MAX_TOKENS,
    **search: Any,
) -> list[str]:
    """Rewrite line i in the style `to[i]`, a sentence at a time: a model that learnt from sentences stops after one.

    A sentence of over `limit` tokens stays as it is. So does one with no letter, which has no style to change.
    """
    parts = [_parts(line, text) for line in lines]
    places = [
        (row, place)
        for row, line in enumerate(parts)
        for place in range(1, len(line), 2)
        if not _overlong(line[place], text, limit) and any(map(str.isalpha, line[place]))
    ]
    encoded = [text.encode_line(parts[row][place]) for row, place in places]
    clips = Clips(encoded, None, {}, to[[row for row, _ in places]])

    def write(batch: Batch) -> list[list[int]]:
        return model.rewrite(batch.text, batch.label, **search)

    for (row, place), ids in zip(places, each_clip(model, write, clips, train, world), strict=True):
        parts[row][place] = text.decode(ids, parts[row][place])
    return ["".join(line) for line in parts]


def warn_of_unfit(lines: Sequence[str], text: Writer, limit: int) -> None:
    """Name the lines that `rewrite` will leave, and those that it is likely to garble."""
    _warn(
        (any(_overlong(sentence, text, limit) for sentence in _parts(line, text)[1::2]) for line in lines),
        f"a sentence is too long and is left as it is. This run takes up to {limit} words and marks in one",
    )
    tokens = (sentences.tokens(line[:MAX_CHARACTERS], text.rules) for line in lines)
    known = ([text.knows(word) for word in line if word[0].isalpha()] for line in tokens)
    _warn(
        (sum(hits) < len(hits) / 2 for hits in known), "most words are new to this run, so the rewrite may be garbled"
    )


def _parts(line: str, text: Writer) -> list[str]:
    return ["", line, ""] if len(line) > MAX_CHARACTERS else sentences.parts(line, text.rules)


def _overlong(sentence: str, text: Writer, limit: int) -> bool:
    return len(sentence) > MAX_CHARACTERS or len(text.encode_line(sentence)) > limit


def _warn(at_fault: Iterable[bool], cause: str) -> None:
    if numbers := [str(number) for number, fault in enumerate(at_fault, 1) if fault]:
        more = f" and {len(numbers) - _NAMED:,} more" if len(numbers) > _NAMED else ""
        # Up through warn_of_unfit, Rewriting.transfer and Run.transfer, to the user's own line.
        warnings.warn(text := f"line {', '.join(numbers[:_NAMED])}{more}: {cause}", stacklevel=5)
        collect(Note("not rewritten well", text, tuple(numbers)))
