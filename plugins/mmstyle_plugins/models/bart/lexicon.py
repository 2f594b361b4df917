"""What the training text and BART's embeddings say of each word, and so of a sentence's style, clause by clause."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby, takewhile
from typing import NamedTuple

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle_plugins.models.bart.denoiser import Denoiser
from mmstyle_plugins.models.bart.pieces import NEGATED_VERB, POLARITY_ITEM

RELATED = 0.45  # the cosine of two embeddings from which they are forms of one word, synonyms or opposites
_COMMON = 20  # occurrences, from which a word's own evidence is trusted
_ENOUGH = 3000  # training sentences, from which the threshold holds in full
_RARE = 20_000  # a word that is rarer than one piece in this many may be of another language
_EVERYDAY = 1500  # BART numbers its pieces by frequency, and the short words of English come before this one


class Word(NamedTuple):
    """A word or a mark. Its figures are logits, positive for the style to leave and negative for the target."""

    pieces: tuple[int, ...]
    evidence: float  # by the n-grams that it is part of
    connotation: float  # by its embedding
    surprisal: float  # −log of its pieces' shares of the training text
    clause: int  # its clause's number
    lettered: bool  # it is no mark
    joins: bool  # it stands between two clauses, as "and" and a comma do
    negates: bool
    function: bool  # it is a function word
    literal: bool  # it is a name, a number, or unknown
    needs_negation: bool  # as "anything" and "either" do
    foreign: float | None  # 0 for English or a common training word, ½ for a rare one, else 1. None for names and marks

    @property
    def free(self) -> bool:
        """Whether a rewrite may hide it."""
        return self.lettered and not self.joins and not self.literal

    @property
    def against(self) -> float:
        """How far it speaks for the style to leave. Counts alone miss a rare word, and embeddings alone a phrase."""
        return 0.0 if self.literal else self.evidence / 2 + self.connotation


@attrs.frozen
class Sentence:
    words: list[Word]
    threshold: float  # the logits from which a word has a style

    @property
    def ids(self) -> tuple[int, ...]:
        return tuple(piece for word in self.words for piece in word.pieces)

    @property
    def logit(self) -> float:
        """The log odds of the style to leave, against the target."""
        return sum(word.evidence for word in self.words)

    @cached_property
    def clauses(self) -> list[list[int]]:
        """The places of each clause's free words. A lone word, as in "friends and family", joins the clause before."""
        clauses: list[list[int]] = []
        free = (place for place, word in enumerate(self.words) if word.free)
        for _, group in groupby(free, lambda place: self.words[place].clause):
            places = list(group)
            if clauses and len(places) == 1:
                clauses[-1] += places
            else:
                clauses.append(places)
        return clauses

    def is_marker(self, place: int) -> bool:
        """Say whether a word carries the style to leave. Where it may be a topic, it must be twice as strong.

        Before another word it is often part of what a thing is called, as in "sweet tea". After a strong word of its
        clause it is often the thing itself, as in "the best lunch specials".
        """
        word, before = self.words[place], self.words[:place]
        strong = [abs(each.against) > 2 * self.threshold and not each.function for each in before]
        paired = place >= 2 and strong[-2] and before[-1].joins  # as in "comfortable and safe"
        last = place + 1 == len(self.words) or self.words[place + 1].joins
        alone = last and not any(it and each.clause == word.clause for it, each in zip(strong, before, strict=True))
        return word.free and word.against > self.threshold * (1 if word.function or paired or alone else 2)

    def old_clauses(self) -> list[list[int]]:
        """Return the clauses that have the style to leave, as a whole or by a marker, and that no negation turns."""
        old = []
        for clause in self.clauses:
            plain = list(takewhile(lambda p: not (self.words[p].negates and self.words[p].against < 0), clause))
            if len(plain) < len(clause):  # a negation also turns the "will" of "we will not"
                plain = [place for place in plain if not self.words[place].function]
            if any(map(self.is_marker, plain)) or self._logit(plain) > 1.5 * self.threshold:
                old.append(clause)
        return old

    def double_negations(self) -> set[int]:
        """Return the places of the negations that turn a marker of the target style round, as in "not too bad"."""

        def is_new(word: Word) -> bool:
            return word.connotation < -self.threshold and not word.function

        return {
            place
            for clause in self.clauses
            for number, place in enumerate(clause)
            if self.words[place].negates and any(is_new(self.words[p]) for p in clause[number + 1 : number + 4])
        }

    def strongest(self) -> set[int]:
        """Return the place of the strongest word in each clause that has the style to leave, or else in all."""
        clauses = self.old_clauses() or [[place for clause in self.clauses for place in clause]]
        return {max(clause, key=lambda place: self.words[place].against) for clause in clauses if clause}

    def markers(self) -> set[int]:
        """Return the places of the words that carry the style to leave."""
        strong = self.strongest().union(filter(self.is_marker, range(len(self.words))))
        # In "polite and helpful" the stronger word has taken the weight, and vouches for the other.
        paired = (place - 2 for place in strong if place >= 2 and self.words[place - 1].joins)
        weak = (p for p in paired if self.words[p].free and self.words[p].against > self.threshold / 2)
        return strong.union(weak, self.double_negations())

    def _logit(self, clause: list[int]) -> float:
        return sum(self.words[place].evidence for place in clause)

    def has_marker(self) -> bool:
        """Say whether a word marks either style."""
        # "Asked" and "minutes" are common in complaints, and are none. A marker's embedding must agree with its counts.
        marks = [min(abs(word.against), 1.5 * abs(word.connotation)) for word in self.words if word.free]
        return max(marks, default=0) >= self.threshold

    def has_style(self) -> bool:
        """Say whether it has a marker of either style, or else many words that lean one way."""
        return self.has_marker() or abs(sum(map(self._logit, self.clauses))) >= 2 * self.threshold

    def is_clear(self) -> bool:
        """Say whether it has the style to leave beyond doubt: as a whole, and by a marker."""
        return self.logit > self.threshold and any(w.free and w.against > 1.5 * self.threshold for w in self.words)

    def reason_to_leave(self) -> str | None:
        """Say why this source needs no rewrite or can have none, as `Rewriter.rewrite` names it."""
        foreign = [word.foreign for word in self.words if word.foreign is not None]
        if 1 in foreign and sum(foreign) >= max(min(1.5, len(foreign)), len(foreign) / 3):
            return "unreadable"
        if not self.has_style():
            return "no style"
        # "The food was great, but the waiter was rude" has both styles, whichever wins.
        mixed = any(
            min(self._logit(clause), max(self.words[place].against for place in clause)) > 2 * self.threshold
            for clause in self.clauses
        )
        return "in style" if self.logit < 0 and not mixed else None


class Lexicon:
    """Derived from a model's counts, evidence and embeddings. A run stores none of it."""

    def __init__(self, model: Denoiser, threshold: float) -> None:
        self.model, counts = model, model.counts
        self.centre = model.network.words.mean(0)
        self.surprisal = -((counts + 1) / (counts.sum() + 1)).log()  # [V]: −log of a piece's share of the text
        # Counts give "thoughtful" little weight, since it is rare and stands beside words that say the same. Ridge
        # regression from the common words' embeddings to their evidence knows better.
        words, evidence = model.opens & model.letters, model.evidence.of_pieces()
        common = words & (counts >= min(_COMMON, float((counts * words).max()) / _COMMON)) & (counts > 0)
        x, y = self.directions(common).cpu(), evidence[common].cpu()
        weights = torch.linalg.solve(x.T @ x + torch.eye(x.shape[1]), x.T @ y)
        self.connotations = self.directions(slice(None)) @ weights.to(counts.device)  # [V, styles]
        self.of_pieces = evidence / 2 + self.connotations  # as `Word.against`, with no context
        # Logits grow with the corpus. So the threshold is at most half the strength of a typical sentence's
        # strongest word: of the word that has one stronger than itself in every second sentence.
        strength, order = (self.of_pieces.amax(1) - self.of_pieces.amin(1)).sort(descending=True)
        stronger = ((counts * words)[order].cumsum(0) < counts[model.network.end] / 2).sum()
        # On few sentences the regression's penalty shrinks the weights too, most where several markers stand together.
        threshold *= min(1, max(1 / 6, float(counts[model.network.end]) / _ENOUGH))
        self.threshold = min(threshold, float(strength[stronger.clamp(max=len(order) - 1)]) / 2)

    def directions(self, pieces: Tensor | list[int] | slice) -> Tensor:
        """Return the pieces' embeddings as unit vectors around the vocabulary's mean. Opposites lie close."""
        return F.normalize(self.model.network.words[pieces] - self.centre, dim=-1)

    def likeness(self, some: Sequence[Word], others: Sequence[Word]) -> Tensor:
        """Return the cosine of each pair of words: [len(some), len(others)]. A word is the sum of its pieces."""
        vectors = [self.directions(list(word.pieces)).sum(0) for word in (*some, *others)]
        unit = F.normalize(torch.stack(vectors), dim=-1) if vectors else self.directions([])
        return unit[: len(some)] @ unit[len(some) :].T

    def negation_serves(self, direction: Tensor) -> bool:
        """Say whether negations are markers of the target style. `direction` is [styles], as for `read`."""
        negates, counts = self.model.negates, self.model.counts
        return bool(counts[negates] @ self.of_pieces[negates] @ direction < -self.threshold * counts[negates].sum())

    def read(self, sentences: Sequence[Sequence[int]], direction: Tensor) -> list[Sentence]:
        """Group each sentence's pieces into words. `direction` [B, styles] is 1 at its own style, −1 at the target."""
        model = self.model
        text = model.stream(sentences)
        ids, joins = text.values, model.joins[text.values]
        columns = (
            (model.opens[ids] | joins).cumsum(1),
            (model.evidence(text) * direction[:, None]).sum(-1),
            (self.connotations[ids] * direction[:, None]).sum(-1),
            self.surprisal[ids],
            joins.cumsum(1),
            joins,
            model.negates[ids],
            model.function[ids],
            model.literal[ids],
            model.counts[ids] > model.counts.sum() / _RARE,
            model.evidence.look_up(text)[1][1],  # training has this piece and the next in a row
        )
        rows = zip(sentences, *(column.tolist() for column in columns), strict=True)
        by_word = (groupby(zip(*row, strict=False), lambda piece: piece[1]) for row in rows)  # padding is dropped
        return [Sentence([self._word(list(word)) for _, word in words], self.threshold) for words in by_word]

    def _word(self, rows: list[tuple]) -> Word:
        pieces, _, evidence, connotation, surprisal, clause, *kinds = zip(*rows, strict=True)
        joins, negates, function, literal, common, pair_seen = kinds
        text = self.model.pieces.decode(pieces)
        stem, lettered = text.partition("'")[0].strip('"'), any(map(str.isalpha, text))
        if len(pieces) == 1 or self.model.pieces.decode(pieces[:1]) == stem:
            foreign = 0 if len(stem) > 3 or pieces[0] < _EVERYDAY or common[0] else 0.5
        else:
            foreign = 1 if not all(pair_seen[:-1]) else 0 if all(common) else 0.5
        # A name may lack its capital. A word that the training text uses as a marker, such as "meh", is none.
        name = (stem in self.model.pieces.names or foreign == 1) and abs(sum(evidence)) < self.threshold
        negated_verb, needs_negation = bool(NEGATED_VERB.fullmatch(text)), bool(POLARITY_ITEM.fullmatch(text))
        return Word(
            pieces,
            sum(evidence),
            sum(connotation),
            sum(surprisal),
            clause[0],
            lettered,
            joins[0],
            any(negates) or negated_verb,
            all(function) or negated_verb or needs_negation,
            any(literal) or name,
            needs_negation,
            foreign if lettered and not any(literal) else None,
        )
