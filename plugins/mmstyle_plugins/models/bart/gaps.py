"""Choosing the words to hide in a sentence that is to be rewritten. The narrow plans are tried first."""

from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from mmstyle_plugins.models.bart.lexicon import Sentence, Word

ROUNDS = 3


class Frame(NamedTuple):
    """A sentence with gaps."""

    ids: tuple[int, ...]
    hidden: tuple[Word, ...]


def frames(sentence: Sentence, gap: int, negate: bool) -> list[list[Frame]]:
    """Return the frames to fill in each round. `negate` says whether "not" belongs to the target style."""
    words, markers = sentence.words, sentence.markers()
    free = {place for place, word in enumerate(words) if word.free}
    small = {place for place in free if words[place].function}

    def widened(hidden: set[int], step: int, over: set[int]) -> set[int]:
        return hidden | ({place + step for place in hidden} & over)

    def frame(hidden: set[int], before: Collection[int] = ()) -> Frame:
        ids: list[int] = []
        for place, word in enumerate(words):
            if (place in hidden or place in before) and ids[-1:] != [gap]:
                ids.append(gap)
            if place not in hidden:
                ids += word.pieces
        return Frame(tuple(ids), tuple(words[place] for place in sorted(hidden)))

    left = widened(markers, -1, small)  # takes in "a", "very" and "did"
    negations = {place for place in markers if words[place].negates}
    left |= widened(negations, 1, small)  # and the "very" of "not very"
    left |= {place for place in small if words[place].needs_negation and place > min(negations, default=place)}
    both = widened(left, 1, free)  # and what a negation governs
    wide = widened(widened(both, -1, free), 1, small)
    # To make room for a negation, each clause's strongest marker stays, and gets a gap before it.
    kept = sentence.strongest()
    before = set(kept)
    for clause in sentence.clauses[1:]:  # in "and made sure" the gap must come before the verb
        if opening := kept.intersection(takewhile(lambda place: place not in small, clause)):
            before = before - opening | {clause[0]}
    negated = [frame((left - kept) & small, before)] if negate else []
    rounds = [[frame(left), *negated], [frame(markers), frame(both)], [frame(wide)]]
    # The later rounds search in another way, so the second may repeat a frame of the first.
    rounds[2] = [each for each in rounds[2] if each not in rounds[1]]
    return [[each for each in dict.fromkeys(listed) if gap in each.ids] for listed in rounds]
