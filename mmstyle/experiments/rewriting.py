"""Sentences through a model that rewrites them, from text to text."""

import warnings
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from mmstyle.contracts import Batch
from mmstyle.data import sentences
from mmstyle.data.clips import Clips
from mmstyle.data.text import Text
from mmstyle.engine.evaluation import each_clip
from mmstyle.engine.world import World
from mmstyle.recipe import TrainConfig

MAX_CHARACTERS = 100_000  # in a line
_NAMED = 10  # overlong lines that the warning names


def rewrite(
    model: Any, text: Text, lines: Sequence[str], to: np.ndarray, train: TrainConfig, world: World, **search: Any
) -> list[str]:
    """Line i in the style `to[i]`. A line with no tokens stays as it is."""
    encoded = [sentences.encode(line, text.ids) for line in lines]
    rows = [row for row, ids in enumerate(encoded) if len(ids)]
    clips = Clips([encoded[row] for row in rows], None, {}, to[rows])

    def write(batch: Batch) -> list[list[int]]:
        return model.rewrite(batch.text, batch.label, **search)

    outputs = list(lines)
    for row, ids in zip(rows, each_clip(model, write, clips, train, world), strict=True):
        outputs[row] = sentences.decode(ids, lines[row], text.words, text.ids)
    return outputs


@attrs.frozen
class Typed:
    """Lines as a user gave them, cut into what a model can take."""

    parts: list[list[str]]
    places: list[tuple[int, int]]  # of the parts to rewrite

    @classmethod
    def cut(cls, lines: Sequence[str], limit: int) -> "Typed":
        parts = [["", line, ""] if len(line) > MAX_CHARACTERS else sentences.parts(line, limit) for line in lines]
        places = []
        overlong: dict[str, None] = {}  # line numbers, in order and each once
        for row, line in enumerate(parts):
            for place in range(1, len(line), 2):
                if len(line[place]) > MAX_CHARACTERS or len(sentences.tokens(line[place])) > limit:
                    overlong[str(row + 1)] = None
                elif any(map(str.isalpha, line[place])):  # a rule or a number has no style to change
                    places.append((row, place))
        if overlong:
            more = f" and {len(overlong) - _NAMED:,} more" if len(overlong) > _NAMED else ""
            warnings.warn(
                f"line {', '.join(list(overlong)[:_NAMED])}{more}: a sentence is too long and is left as it is. "
                f"This run takes up to {limit} words and marks in one",
                stacklevel=3,
            )
        return cls(parts, places)

    @property
    def sentences(self) -> list[str]:
        return [self.parts[row][place] for row, place in self.places]

    def joined(self, rewrites: Sequence[str]) -> list[str]:
        new = dict(zip(self.places, rewrites, strict=True))
        return ["".join(new.get((row, i), part) for i, part in enumerate(line)) for row, line in enumerate(self.parts)]
