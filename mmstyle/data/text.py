"""The ways from a clip's text to a backbone's input."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import attrs
import numpy as np
from loguru import logger

from mmstyle._files import sha256
from mmstyle.contracts import FIRST_WORD, Tokenizer
from mmstyle.data import sentences
from mmstyle.data.corpus import Corpus, Example
from mmstyle.data.words import key, read_vectors
from mmstyle.errors import UserError

# [T] ids or [T, dim] vectors; and, if words were cut into pieces, the [T] index of each piece's word.
Encoded = tuple[np.ndarray, np.ndarray | None]

MAX_TOKENS = 512  # in a sentence to rewrite


@attrs.frozen(eq=False)
class Text:
    """`pieces`: the backbone's own tokenizer. `vectors`: a frozen table. `file`: the data's own word vectors.
    `learned`: ids for an embedding. Id 0 is any word that is not in `words`, and its vector is zero.
    `tokens`: for a model that writes text, ids of words and marks alike.
    """

    source: Literal["pieces", "vectors", "file", "learned", "tokens"]
    dim: int = 0
    words: tuple[str, ...] = ()
    table: np.ndarray | None = None  # [1 + len(words), dim]
    fingerprint: str = ""  # of the vectors file, or of the tokenizer
    tokenizer: Tokenizer | None = None

    @classmethod
    def fit(cls, corpus: Corpus, vectors: Path | None, tokenizer: Tokenizer | None, writes: int) -> "Text":
        """`writes` is the size of the vocabulary for a model that writes text, and otherwise 0."""
        if writes:
            train = (corpus.examples[row].sentence for row in corpus.rows("train"))
            return cls("tokens", words=sentences.commonest(train, writes))
        if vectors and (tokenizer or not corpus.has_words):
            cause = "the backbone embeds its own word pieces" if tokenizer else "the data has no raw words"
            logger.warning(f"data.vectors is not used: {cause}")
        if tokenizer:
            return cls("pieces", fingerprint=tokenizer.fingerprint, tokenizer=tokenizer)
        if vectors and corpus.has_words:
            words = _words(corpus.examples)  # of every split: the table is frozen, so nothing is learned from them
            table = _look_up(vectors, words)
            if not table.any():
                raise UserError(f"data.vectors: {vectors} has none of the data's words")
            logger.info(f"{vectors.name} has vectors for {table.any(1).sum():,} of {len(words):,} words")
            return cls("vectors", table.shape[1], words, np.pad(table, [(1, 0), (0, 0)]), sha256(vectors))
        if "text" in corpus.widths:
            return cls("file", corpus.widths["text"])
        return cls("learned", words=_words([corpus.examples[row] for row in corpus.rows("train")]))

    @property
    def vocabulary(self) -> int:
        if self.tokenizer:
            return self.tokenizer.size
        return self._first_id + len(self.words) if self.source in ("learned", "tokens") else 0

    @property
    def _first_id(self) -> int:
        return FIRST_WORD if self.source == "tokens" else 1

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words, self._first_id)}

    def knowing(self, corpus: Corpus, vectors: Path | None) -> "Text":
        """With rows for the words of new input too. Only then is the vectors file needed again."""
        if self.table is None or not (unseen := sorted(set(_words(corpus.examples)) - set(self.words))):
            return self
        if not vectors or not vectors.is_file() or sha256(vectors) != self.fingerprint:
            raise UserError(
                f'{len(unseen):,} words, such as "{unseen[0]:.40}", are new to this run, and its vectors file '
                f"{vectors} is missing or has changed. Put it back, or correct data.vectors in the run's recipe.toml"
            )
        table = np.concatenate([self.table, _look_up(vectors, unseen)])
        return attrs.evolve(self, words=(*self.words, *unseen), table=table)

    def encode(self, corpus: Corpus) -> Sequence[Encoded]:
        # Vectors in the file also serve a run that looked its own up, if there are no words to look up.
        if self.source == "file" or (self.source == "vectors" and not corpus.has_words):
            if (width := corpus.widths.get("text")) != self.dim:
                has = f"they are {width} wide here" if width else "here there are only raw words"
                raise UserError(f"text: the run reads word vectors that are {self.dim} wide, but {has}")
            return [(_finite(e.arrays()["text"]).reshape(-1, self.dim), None) for e in corpus.examples]
        if not corpus.has_words:
            raise UserError(
                "text: this model needs raw words, but here there are only word vectors. Raw words are in npz "
                "files, tables, .csd folders, and the pickles of MMSA, MAG-BERT and MISA"
            )
        if self.source == "tokens":
            encoded = [sentences.encode(example.sentence, self.ids) for example in corpus.examples]
            for row in (row for row, ids in enumerate(encoded) if len(ids) > MAX_TOKENS):
                raise UserError(f"{corpus.name(row)}: has {len(encoded[row]):,} tokens; the limit is {MAX_TOKENS}")
            return [(ids, None) for ids in encoded]
        clips = [example.words or () for example in corpus.examples]
        if self.tokenizer:
            return self.tokenizer(clips)
        return [(np.array([self.ids.get(key(word), 0) for word in words], np.int64), None) for words in clips]


def _words(examples: Sequence[Example]) -> tuple[str, ...]:
    return tuple(sorted(set(map(key, {word for example in examples for word in example.words or ()}))))


def _look_up(path: Path, words: Sequence[str]) -> np.ndarray:
    found, width = read_vectors(path, set(words))
    unknown = np.zeros(width, np.float32)
    return np.array([found.get(word, unknown) for word in words], np.float32).reshape(-1, width)


def _finite(x: np.ndarray) -> np.ndarray:
    return x if np.isfinite(x).all() else np.nan_to_num(x, nan=0, posinf=0, neginf=0)
