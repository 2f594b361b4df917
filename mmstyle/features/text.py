"""The ways from a clip's text to a backbone's input: one class for each `source` that features.json may name."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import ClassVar, Self

import attrs
import numpy as np
from loguru import logger

from mmstyle._files import sha256
from mmstyle.contracts import FIRST_WORD, Tokenizer
from mmstyle.corpus.clips import MAX_WORDS, Corpus, Example
from mmstyle.errors import UserError
from mmstyle.features import sentences
from mmstyle.features.vectors import read_vectors
from mmstyle.features.words import Rules, candidates, cut, cut_to_fit, for_tokenizer, is_word

# [T] ids or [T, dim] vectors; and, if words were cut, the [T] index of each token's word.
Encoded = tuple[np.ndarray, np.ndarray | None]

MAX_TOKENS = 512  # in a sentence to rewrite


@attrs.frozen(eq=False, kw_only=True)
class TextEncoder:
    """What every encoder has. A run saves these fields, but for the tokenizer, which is loaded again by name."""

    source: ClassVar[str]
    reads_text: ClassVar[bool] = True
    # For the warning of unknown text: the share past which it is given, what is counted, and the way on.
    tolerated: ClassVar[float] = 0.25
    unknowns: ClassVar[str] = "words are not in the vocabulary that was learned from the training text"
    advice: ClassVar[str] = "Is it the same language? If so, more training text or a pretrained backbone would help"

    dim: int = 0  # the width of the vectors that it gives; 0 if it gives ids
    words: tuple[str, ...] = ()
    table: np.ndarray | None = None  # [ids, dim]: frozen vectors, for id 0 and the first words
    fingerprint: str = ""  # of the vectors file, or of the tokenizer
    tokenizer: Tokenizer | None = None
    rules: Rules = "spaces"

    @property
    def vocabulary(self) -> int:
        """The number of ids that the model must embed; 0 if it gets vectors."""
        return 0

    def with_new_words(self, examples: Sequence[Example], vectors: Path | None) -> Self:
        """Extend the encoder to words that training never saw, where that needs no learning."""
        return self

    def encode(self, corpus: Corpus, rows: Sequence[int]) -> Sequence[Encoded]:
        raise NotImplementedError

    def constant(self) -> np.ndarray:
        """Return the ids that every clip gets, if this encoder reads no text."""
        raise NotImplementedError

    def spelling(self, number: int) -> str | None:
        """Return the text of an id: "" if it stands for no text, and None if it stands for unknown text."""
        return ""


class Writer(TextEncoder):
    """An encoder that can also turn a model's ids back into text."""

    least_limit: ClassVar[int] = 0  # it rewrites sentences of this many tokens, though training had none so long

    def encode_line(self, line: str) -> np.ndarray:
        raise NotImplementedError

    def encode_target(self, target: str, line: str) -> np.ndarray:
        """Encode a rewrite of `line`, as the ids that a model would write for it."""
        return self.encode_line(target)

    def decode(self, written: Sequence[int], line: str) -> str:
        """Spell out the ids that a model wrote as its rewrite of `line`."""
        raise NotImplementedError

    def knows(self, word: str) -> bool:
        return True


class NoText(TextEncoder):
    """One constant token for each clip, so that a style has a step to modulate in a corpus without text."""

    source = "none"
    reads_text = False

    @property
    def vocabulary(self) -> int:
        return 2  # 0 is padding

    def encode(self, corpus: Corpus, rows: Sequence[int]) -> Sequence[Encoded]:
        return [(self.constant(), None)] * len(rows)

    def constant(self) -> np.ndarray:
        return np.ones(1, np.int64)


class FileVectors(TextEncoder):
    """The word vectors that the data file holds."""

    source = "file"

    def encode(self, corpus: Corpus, rows: Sequence[int]) -> Sequence[Encoded]:
        if (width := corpus.widths.get("text")) != self.dim:
            has = f"they are {width} wide here" if width else f"here there {_what_text(corpus)}"
            raise UserError(f"text: the run reads word vectors that are {self.dim} wide, but {has}")
        return [(_finite(corpus.examples[row].arrays()["text"]).reshape(-1, self.dim), None) for row in rows]


class LearnedWords(TextEncoder):
    """Ids of the training words, for an embedding that the model learns. Id 0 is any other word."""

    source = "learned"

    @classmethod
    def fit(cls, train: Sequence[Example], rules: Rules = "spaces") -> Self:
        tokens = {token for word in _distinct_words(train) for token in cut(word, rules)}
        return cls(words=tuple(sorted(tokens)), rules=rules)

    @property
    def vocabulary(self) -> int:
        return 1 + len(self.words)

    def encode(self, corpus: Corpus, rows: Sequence[int]) -> Sequence[Encoded]:
        ids = {word: number for number, word in enumerate(self.words, 1)}
        return _token_ids(corpus, rows, partial(cut, rules=self.rules), ids)

    def spelling(self, number: int) -> str | None:
        return self.words[number - 1] if number else None


class WordVectors(TextEncoder):
    """Ids into a frozen table, read from `data.vectors`. Id 0 is an unknown word, and its vector is zero.

    `words` ends with those that the file was found to lack. They have no row, and need no second search.
    """

    source = "vectors"
    unknowns = "words have no vector in data.vectors"
    advice = "Is that file for this language?"
    table: np.ndarray

    @classmethod
    def fit(cls, corpus: Corpus, vectors: Path, rules: Rules = "spaces") -> Self:
        wanted = _candidates(corpus.examples, rules)  # of every split: the table is frozen, so it learns nothing
        found, width = read_vectors(vectors, wanted, rules)
        empty = cls(dim=width, table=np.zeros((1, width), np.float32), fingerprint=sha256(vectors), rules=rules)
        fitted = empty._with(wanted, found)
        if not any(map(is_word, fitted.ids)):
            raise UserError(f"data.vectors: {vectors} has none of the data's words")
        used = {token for word in _distinct_words(corpus.examples) for token in cut_to_fit(word, rules, fitted.ids)}
        logger.info(f"{vectors.name} has vectors for {len(used & fitted.ids.keys()):,} of {len(used):,} words")
        return fitted

    @cached_property
    def ids(self) -> dict[str, int]:
        return {self.words[row - 1]: row for row in np.flatnonzero(self.table.any(1)).tolist()}

    def with_new_words(self, examples: Sequence[Example], vectors: Path | None) -> Self:
        """Add rows for the words of new input. Only then is the vectors file needed again."""
        if not (unseen := _candidates(examples, self.rules) - set(self.words)):
            return self
        if not vectors or not vectors.is_file() or sha256(vectors) != self.fingerprint:
            raise UserError(
                f'{len(unseen):,} words, such as "{min(unseen):.40}", are new to this run, and its vectors file '
                f"{vectors} is missing or has changed. Put it back, or correct data.vectors in the run's recipe.toml"
            )
        return self._with(unseen, read_vectors(vectors, unseen, self.rules)[0])

    def _with(self, sought: set[str], found: Mapping[str, np.ndarray]) -> Self:
        new, rows = sorted(word for word in found if found[word].any()), len(self.table) - 1
        words = (*self.words[:rows], *new, *self.words[rows:], *sorted(sought - set(new)))
        return attrs.evolve(self, words=words, table=np.vstack([self.table, *(found[word] for word in new)]))

    def encode(self, corpus: Corpus, rows: Sequence[int]) -> Sequence[Encoded]:
        if not corpus.has_words:  # the file's own vectors serve too
            return FileVectors(dim=self.dim).encode(corpus, rows)
        return _token_ids(corpus, rows, partial(cut_to_fit, rules=self.rules, known=self.ids), self.ids)

    def spelling(self, number: int) -> str | None:
        # A row past the table's end was added for new input.
        return None if not number else self.words[number - 1] if number < len(self.table) else "new"


class Pieces(Writer):
    """The word pieces of a pretrained model's own tokenizer."""

    source = "pieces"
    tolerated = 0.1  # in its own language a tokenizer spells almost any word
    unknowns = "word pieces are unknown to the pretrained model, or are only bytes of a character"
    advice = "Is that model for this language?"
    tokenizer: Tokenizer

    @classmethod
    def fit(cls, tokenizer: Tokenizer, rules: Rules = "spaces") -> Self:
        return cls(fingerprint=tokenizer.fingerprint, tokenizer=tokenizer, rules=rules)

    @property
    def vocabulary(self) -> int:
        return self.tokenizer.size

    def encode(self, corpus: Corpus, rows: Sequence[int]) -> Sequence[Encoded]:
        clips = [[for_tokenizer(word, self.rules) for word in words] for words in _raw_words(corpus, rows)]
        encoded = self.tokenizer([[part for parts in clip for part in parts] for clip in clips])
        # From each piece to its part of a word, and on to the word. A special piece's -1 finds the appended one.
        owners = (np.append(_owners(clip), -1) for clip in clips)
        return [(ids, word[np.asarray(part, np.int64)]) for word, (ids, part) in zip(owners, encoded, strict=True)]

    def spelling(self, number: int) -> str | None:
        spell = self.tokenizer.spelling
        return spell(number) if spell else ""

    def encode_line(self, line: str) -> np.ndarray:
        return self.tokenizer([line.split()])[0][0]

    def decode(self, written: Sequence[int], line: str) -> str:
        assert self.tokenizer.decode  # the family has checked
        return self.tokenizer.decode(written)


class EmptyPieces(Pieces):
    """A tokenizer's special pieces alone, such as [CLS] and [SEP]: a pretrained model's form of `NoText`."""

    source = "no pieces"
    reads_text = False

    def encode(self, corpus: Corpus, rows: Sequence[int]) -> Sequence[Encoded]:
        return [(self.constant(), None)] * len(rows)

    def constant(self) -> np.ndarray:
        ids = self.encode_line("")
        return ids if len(ids) else self.encode_line(".")


class PlainPieces(Pieces):
    """Pieces of plain prose, for a pretrained model that rewrites. A rewrite gets its source's case and spacing."""

    source = "plain pieces"
    least_limit = 128  # the model met longer sentences in pretraining

    def encode(self, corpus: Corpus, rows: Sequence[int]) -> Sequence[Encoded]:
        encoded = self.tokenizer([sentences.plain(" ".join(words)) for words in _raw_words(corpus, rows)])
        return _within_limit(corpus, rows, [ids for ids, _ in encoded])

    def encode_line(self, line: str) -> np.ndarray:
        return self.tokenizer([sentences.plain(line)])[0][0]

    def decode(self, written: Sequence[int], line: str) -> str:
        return sentences.from_plain(super().decode(written, line), line)


class Tokens(Writer):
    """Ids of words and marks alike, for a model that writes text. Unknown words are numbered so as to be copied."""

    source = "tokens"
    advice = "They can only be copied. More training text helps, and so may a larger vocabulary"

    @classmethod
    def fit(cls, train: Sequence[Example], size: int, rules: Rules = "spaces") -> Self:
        return cls(words=sentences.commonest((example.sentence for example in train), size, rules), rules=rules)

    @property
    def vocabulary(self) -> int:
        return FIRST_WORD + len(self.words)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words, FIRST_WORD)}

    def encode(self, corpus: Corpus, rows: Sequence[int]) -> Sequence[Encoded]:
        return _within_limit(corpus, rows, [self.encode_line(" ".join(words)) for words in _raw_words(corpus, rows)])

    def spelling(self, number: int) -> str | None:
        return self.words[number - FIRST_WORD] if number < self.vocabulary else None

    def encode_line(self, line: str) -> np.ndarray:
        return sentences.encode(line, self.ids, self.rules)

    def encode_target(self, target: str, line: str) -> np.ndarray:
        # Encoded after its source, so that an unknown word has the same number in both.
        return self.encode_line(f"{line} {target}")[len(self.encode_line(line)) :]

    def decode(self, written: Sequence[int], line: str) -> str:
        return sentences.decode(written, line, self.words, self.ids, self.rules)

    def knows(self, word: str) -> bool:
        return word in self.ids


ENCODERS = {
    encoder.source: encoder
    for encoder in (NoText, FileVectors, LearnedWords, WordVectors, Pieces, EmptyPieces, PlainPieces, Tokens)
}


def _what_text(corpus: Corpus) -> str:
    return "are only raw words" if corpus.has_words else "are only word vectors" if corpus.has_text else "is no text"


def _raw_words(corpus: Corpus, rows: Sequence[int]) -> list[tuple[str, ...]]:
    if not corpus.has_words:
        raise UserError(
            f"text: this model needs raw words, but here there {_what_text(corpus)}. Raw words are in npz "
            "files, tables, .csd folders, and the pickles of MMSA, MAG-BERT and MISA"
        )
    return [corpus.examples[row].words or () for row in rows]


def _within_limit(corpus: Corpus, rows: Sequence[int], encoded: list[np.ndarray]) -> list[Encoded]:
    for row, ids in zip(rows, encoded, strict=True):
        if len(ids) > MAX_TOKENS:
            raise UserError(f"{corpus.name(row)}: has {len(ids):,} tokens; the limit is {MAX_TOKENS}")
    return [(ids, None) for ids in encoded]


def _token_ids(
    corpus: Corpus, rows: Sequence[int], tokens_of: Callable[[str], list[str]], ids: Mapping[str, int]
) -> list[Encoded]:
    """Cut each word into tokens and number them, with 0 for an unknown one."""
    numbered = cache(lambda word: [ids.get(token, 0) for token in tokens_of(word)])
    encoded: list[Encoded] = []
    for row, words in zip(rows, _raw_words(corpus, rows), strict=True):
        by_word = [numbered(word) for word in words]
        numbers = np.array([number for word in by_word for number in word], np.int64)
        if len(numbers) > MAX_WORDS:
            raise UserError(f"{corpus.name(row)}: has {len(numbers):,} tokens; the limit is {MAX_WORDS:,}")
        encoded.append((numbers, _owners(by_word) if len(numbers) > len(words) else None))
    return encoded


def _owners(by_word: Sequence[Sequence[object]]) -> np.ndarray:
    """Return the [T] index of each token's word."""
    return np.array([index for index, tokens in enumerate(by_word) for _ in tokens], np.int64)


def _distinct_words(examples: Sequence[Example]) -> set[str]:
    return {word for example in examples for word in example.words or ()}


def _candidates(examples: Sequence[Example], rules: Rules) -> set[str]:
    return {token for word in _distinct_words(examples) for token in candidates(word, rules) if token}


def _finite(x: np.ndarray) -> np.ndarray:
    return x if np.isfinite(x).all() else np.nan_to_num(x, nan=0, posinf=0, neginf=0)
