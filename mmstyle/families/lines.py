"""Passing lines of text through a model that rewrites sentences, and leaving alone those that it should."""

import warnings
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import attrs
import numpy as np
import regex as re
from loguru import logger

from mmstyle.contracts import Batch
from mmstyle.devices import World
from mmstyle.features import sentences
from mmstyle.features.batches import Clips
from mmstyle.features.text import MAX_TOKENS, Writer
from mmstyle.notes import Note, collect
from mmstyle.recipe import TrainConfig
from mmstyle.training.evaluation import each_clip

MAX_CHARACTERS = 100_000  # in a line
_AT_ONCE = 64  # sentences
_NAMED = 200  # lines that a note's text names; its `clips` has them all
_REASONS = {  # by the kind of note. A model may return any of these in place of a sentence's ids
    "in style": "has that style already",
    "no style": "has no style that this run knows",
    "unreadable": "is not in the language of the training text, or has too many new words",
    "no rewrite": "got no rewrite that has the new style throughout, makes sense and keeps its names and numbers",
    "too long": "is too long for this run",
}


class Rewritten(NamedTuple):
    lines: list[str]
    left: dict[str, list[int]]  # for each reason, the rows of the lines in which a sentence was left as it was


def rewrite(
    model: Any,
    text: Writer,
    lines: Sequence[str],
    to: np.ndarray,
    train: TrainConfig,
    world: World,
    limit: int = MAX_TOKENS,
    **search: Any,
) -> Rewritten:
    """Rewrite line i in the style `to[i]`, a sentence at a time: a model that learnt from sentences stops after one.

    A sentence of over `limit` tokens stays as it is. So does one whose rewrite would lose a name or a number.
    """
    parts = [["", line, ""] if len(line) > MAX_CHARACTERS else sentences.parts(line, text.rules) for line in lines]
    left: dict[str, set[int]] = {}
    asked: list[tuple[int, int, str, dict[str, str]]] = []  # a row, a place in its parts, and as `_without_addresses`
    for row, line in enumerate(parts):
        for place in range(1, len(line), 2):
            if not any(map(str.isalpha, line[place])):  # such as an empty line, or a rule of dashes
                continue
            sentence, addresses = _without_addresses(line[place])
            if reason := _unfit(sentence, text, limit):
                left.setdefault(reason, set()).add(row)
            else:
                asked.append((row, place, sentence, addresses))
    clips = Clips([text.encode_line(sentence) for _, _, sentence, _ in asked], None, {}, to[[row for row, *_ in asked]])

    def write(batch: Batch) -> list[list[int] | str]:
        return model.rewrite(batch.text, batch.label, **search)

    if not train.micro_batch_size:  # a search takes a step at a time, which wastes less on many sentences at once
        train = attrs.evolve(train, batch_size=max(train.batch_size, _AT_ONCE))
    answers = each_clip(model, write, clips, train, world)
    for (row, place, sentence, addresses), answer in zip(asked, answers, strict=True):
        written = "" if isinstance(answer, str) else text.decode(answer, sentence)
        if not written or sentences.lost_literals(sentence, written, text.rules):
            left.setdefault(answer if isinstance(answer, str) else "no rewrite", set()).add(row)
            continue
        for number, address in addresses.items():
            written = written.replace(number, address)
        parts[row][place] = written
    return Rewritten(["".join(line) for line in parts], {reason: sorted(rows) for reason, rows in left.items()})


def report(left: dict[str, list[int]], names: Sequence[str], noun: str = "line") -> None:
    """Tell the user which sentences were left as they were, with a `Note` for each reason."""
    for reason, rows in left.items():
        clips = tuple(names[row] for row in rows)
        more = f" and {len(clips) - _NAMED:,} more" if len(clips) > _NAMED else ""
        text = f"{noun} {', '.join(clips[:_NAMED])}{more}: a sentence {_REASONS.get(reason, reason)}, and is unchanged"
        collect(Note(reason, text, clips))
        if reason == "in style":  # nothing went wrong
            logger.info(text)
        else:  # up through Rewriting.transfer and Run.transfer, to the user's own line
            warnings.warn(text, stacklevel=4)


def _without_addresses(sentence: str) -> tuple[str, dict[str, str]]:
    """Put a number in place of each URL, e-mail address or handle, and return the addresses by their numbers.

    A model would read the words inside an address, and might change them. A number it only copies.
    """
    addresses: dict[str, str] = {}
    if len(sentence) > MAX_CHARACTERS:
        return sentence, addresses
    unused = (number for number in map(str, count(90_001)) if number not in sentence)

    def stand_in(match: re.Match[str]) -> str:
        addresses[number := next(unused)] = match[0]
        return number

    return sentences.ADDRESS.sub(stand_in, sentence), addresses


def _unfit(sentence: str, text: Writer, limit: int) -> str | None:
    """Return the reason not to show a sentence to the model, if there is one."""
    if len(sentence) > MAX_CHARACTERS or len(text.encode_line(sentence)) > limit:
        return "too long"
    names = {word.lower() for word in sentences.literals(sentence, text.rules)}
    words = [word for word in sentences.tokens(sentence, text.rules) if word[0].isalpha() and word not in names]
    unknown = sum(not text.knows(word) for word in words)
    return "unreadable" if unknown > 1 and unknown >= len(words) / 2 else None
