"""The ways from a clip's text to a backbone's input: one class for each `source` that features.json may name."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar, Self

import attrs
import numpy as np
from loguru import logger

from mmstyle._files import sha256
from mmstyle.contracts import FIRST_WORD, Tokenizer
from mmstyle.corpus.clips import Corpus, Example
from mmstyle.errors import UserError
from mmstyle.features import sentences
from mmstyle.features.tokens import (
    Encoded,
    distinct_words,
    raw_words,
    token_ids,
    wanted_tokens,
    what_text,
    word_pieces,
)
from mmstyle.features.vectors import read_vectors
from mmstyle.features.words import Rules, cut, cut_to_fit, is_word

MAX_TOKENS = 512  # in a sentence to rewrite
_SEPARATOR = "<end of context>"  # no word has a space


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
    training: bool = False  # true while it encodes the training clips, which alone may be truncated

    @property
    def separator(self) -> int | None:
        """The id that, twice in a row, ends the earlier turns before a clip."""
        return self.tokenizer.separator if self.tokenizer else None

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
            has = f"they are {width} wide here" if width else f"here there {what_text(corpus)}"
            raise UserError(f"text: the run reads word vectors that are {self.dim} wide, but {has}")
        return [(_finite(corpus.examples[row].arrays()["text"]).reshape(-1, self.dim), None) for row in rows]


class LearnedWords(TextEncoder):
    """Ids of the training words, for an embedding that the model learns. Id 0 is any other word."""

    source = "learned"

    @classmethod
    def fit(cls, train: Sequence[Example], rules: Rules = "spaces") -> Self:
        tokens = {token for word in distinct_words(train) for token in cut(word, rules)}
        tokens |= {_SEPARATOR for example in train if example.earlier}
        return cls(words=tuple(sorted(tokens)), rules=rules)

    @property
    def separator(self) -> int | None:
        return 1 + self.words.index(_SEPARATOR) if _SEPARATOR in self.words else None

    @property
    def vocabulary(self) -> int:
        return 1 + len(self.words)

    def encode(self, corpus: Corpus, rows: Sequence[int]) -> Sequence[Encoded]:
        ids = {word: number for number, word in enumerate(self.words, 1)}
        return token_ids(corpus, rows, partial(cut, rules=self.rules), ids, self.separator)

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
        wanted = wanted_tokens(corpus.examples, rules)  # of every split: the table is frozen, so it learns nothing
        found, width = read_vectors(vectors, wanted, rules)
        empty = cls(dim=width, table=np.zeros((1, width), np.float32), fingerprint=sha256(vectors), rules=rules)
        fitted = empty._with(wanted, found)
        if not any(map(is_word, fitted.ids)):
            raise UserError(f"data.vectors: {vectors} has none of the data's words")
        used = {token for word in distinct_words(corpus.examples) for token in cut_to_fit(word, rules, fitted.ids)}
        logger.info(f"{vectors.name} has vectors for {len(used & fitted.ids.keys()):,} of {len(used):,} words")
        return fitted

    @cached_property
    def ids(self) -> dict[str, int]:
        return {self.words[row - 1]: row for row in np.flatnonzero(self.table.any(1)).tolist()}

    def with_new_words(self, examples: Sequence[Example], vectors: Path | None) -> Self:
        """Add rows for the words of new input. Only then is the vectors file needed again."""
        if not (unseen := wanted_tokens(examples, self.rules) - set(self.words)):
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
        return token_ids(corpus, rows, partial(cut_to_fit, rules=self.rules, known=self.ids), self.ids)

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
        max_length = self.tokenizer.max_length if self.training else None
        return word_pieces(self.tokenizer, corpus, rows, self.rules, max_length)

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
        encoded = self.tokenizer([sentences.plain(" ".join(words)) for words in raw_words(corpus, rows)])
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
        return _within_limit(corpus, rows, [self.encode_line(" ".join(words)) for words in raw_words(corpus, rows)])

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


def _within_limit(corpus: Corpus, rows: Sequence[int], encoded: list[np.ndarray]) -> list[Encoded]:
    for row, ids in zip(rows, encoded, strict=True):
        if len(ids) > MAX_TOKENS:
            raise UserError(f"{corpus.name(row)}: has {len(ids):,} tokens; the limit is {MAX_TOKENS}")
    return [(ids, None) for ids in encoded]


def _finite(x: np.ndarray) -> np.ndarray:
    return x if np.isfinite(x).all() else np.nan_to_num(x, nan=0, posinf=0, neginf=0)
