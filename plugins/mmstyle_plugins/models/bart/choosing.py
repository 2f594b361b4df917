"""Choosing among a sentence's candidates, by a noisy channel.

score = log p(rewrite | style) + log p(source | rewrite) + log p(style | rewrite)

The terms are in nats and are simply added, so there are no weights to tune for a new style. The first is the model's
own, since with the whole source hidden it is a language model of each style. All else that is asked of a rewrite is a
condition, which it meets or fails.

Yee et al. (2019), Simple and Effective Noisy Channel Modeling for Neural Machine Translation.
https://arxiv.org/abs/1908.05731
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mmstyle_plugins.models.bart.lexicon import RELATED, Lexicon, Sentence, Word


def is_turned(source: Sentence, rewrite: Sentence) -> bool:
    """Say whether a rewrite has left its source's style, and in full."""
    return has_new_style(rewrite) or is_opposite(source, rewrite)


def has_new_style(rewrite: Sentence) -> bool:
    """Say whether the target style wins, and no clause has the old one, whether in its words or as in "not bad"."""
    wins = rewrite.logit < 0 and rewrite.has_style()
    return wins and not rewrite.old_clauses() and not rewrite.double_negations()


def is_opposite(source: Sentence, rewrite: Sentence) -> bool:
    """Say whether the style lay in negations alone, and they are gone: "no refills were offered".

    The other words then lean to the old style only by their topic.
    """
    plain = not any(word.negates or rewrite.is_marker(place) for place, word in enumerate(rewrite.words))
    return plain and all(source.words[place].negates for place in source.markers())


def is_forced(source: Sentence, rewrite: Sentence) -> bool:
    """Say whether a plain word gave way to a marker, as in "I love by card" for "I paid by card".

    A source with no marker has no word with an opposite. Only a negation turns it: "we will not return".
    """
    before, after = (sum(word.negates for word in each.words) for each in (source, rewrite))
    return before == after and not (source.has_marker() or source.is_clear())


def is_small_edit(source: Sentence, rewrite: Sentence) -> bool:
    """Say whether at most one word is lost besides the markers."""
    markers = {source.words[place].pieces for place in source.markers()}
    return sum(word.pieces not in markers for word in _missing(source.words, rewrite.words)) <= 1


def style(rewrite: Sentence) -> float:
    """Return log p(target style | rewrite), by its n-grams."""
    return -float(np.logaddexp(0, rewrite.logit))


def content(lexicon: Lexicon, source: Sentence, rewrite: Sentence) -> float | None:
    """Estimate log p(source | rewrite). Return None if a fact is lost: a word that is no marker, with no relative.

    A lost word costs its surprisal, less as far as a new word is related to it. Opposites are related.
    """
    lost, added = _missing(source.words, rewrite.words), _missing(rewrite.words, source.words)
    markers = {source.words[place].pieces for place in source.markers()}
    replaced = len({word.pieces for word in lost if word.pieces in markers and not word.function})
    new = sum(word.lettered and not word.function for word in added)
    if replaced > 2 * new:
        return None  # markers need counterparts: "no pizza" is no rewrite of "great pizza"
    if new > max(1, sum(w.negates or w.pieces in markers or (w.lettered and not w.function) for w in lost)):
        return None  # and no more than one each: "great family atmosphere" is no rewrite of "not"
    likeness, log_p = lexicon.likeness(lost, added), 0.0
    # "No" is no counterpart of "great", however close their embeddings; nor is "is" one of "was".
    fit = [[a.function == b.function and (not a.function or a.pieces in markers) for b in added] for a in lost]
    likeness = likeness * likeness.new_tensor(fit).view_as(likeness)
    for row, word in sorted(enumerate(lost), key=lambda each: -each[1].surprisal):
        alike, partner = max(zip(likeness[row].tolist(), range(len(added)), strict=True), default=(0, 0))
        alike = max(alike, 0)
        if alike < RELATED and not word.function and word.pieces not in markers:
            return None
        # A language model prefers common words. One that answers a marker gets that handicap back.
        answered = alike * added[partner].surprisal if alike and word.pieces in markers else 0
        log_p += min(0, answered - (1 - alike) * word.surprisal)
        likeness[:, partner : partner + 1] = 0  # it answers one word only
    return log_p


def _missing(words: Sequence[Word], others: Sequence[Word]) -> list[Word]:
    """Return the words that the others lack, with their repeats."""
    by_pieces = {word.pieces: word for word in words}
    counts = Counter(word.pieces for word in words) - Counter(word.pieces for word in others)
    return [by_pieces[pieces] for pieces in counts.elements()]
