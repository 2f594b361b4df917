"""The ways from a clip's text to a backbone's input."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import attrs
import numpy as np
from loguru import logger

from mmstyle._files import sha256
from mmstyle.data.corpus import Corpus, Example
from mmstyle.data.words import key, read_vectors
from mmstyle.errors import UserError


@attrs.frozen(eq=False)
class Text:
    """`file`: the data's own word vectors. `vectors`: a frozen table. `learned`: ids for an embedding.

    Id 0 is any word that is not in `words`. Its vector is zero.
    """

    source: Literal["file", "vectors", "learned"]
    dim: int = 0
    words: tuple[str, ...] = ()
    table: np.ndarray | None = None  # [1 + len(words), dim]
    fingerprint: str = ""  # of the vectors file

    @classmethod
    def fit(cls, corpus: Corpus, vectors: Path | None) -> "Text":
        if vectors and corpus.has_words:
            # Every split's words: the table is frozen, so nothing is learned from them.
            words = sorted(_count(corpus.examples))
            table = _look_up(vectors, words)
            if not table.any():
                raise UserError(f"data.vectors: {vectors} has none of the data's words")
            logger.info(f"{vectors.name} has vectors for {table.any(1).sum():,} of {len(words):,} words")
            return cls(
                "vectors", table.shape[1], tuple(words), np.pad(table, [(1, 0), (0, 0)]), sha256(vectors)
            )
        if "text" in corpus.widths:
            if vectors:
                logger.warning("data.vectors is not used: the data has word vectors but no raw words")
            return cls("file", corpus.widths["text"])
        return cls("learned", words=tuple(sorted(_count([corpus.examples[i] for i in corpus.rows("train")]))))

    @property
    def vocabulary(self) -> int:
        return 1 + len(self.words) if self.source == "learned" else 0

    def length(self, example: Example) -> int:
        return example.length if self.source == "file" else len(example.words or ())

    def knowing(self, corpus: Corpus, vectors: Path | None) -> "Text":
        """With rows for the words of new input too. Only then is the vectors file needed again."""
        unseen = sorted(_count(corpus.examples).keys() - set(self.words)) if self.source == "vectors" else []
        if not unseen or self.table is None:
            return self
        if not vectors or not vectors.is_file() or sha256(vectors) != self.fingerprint:
            raise UserError(
                f'{len(unseen):,} words, such as "{unseen[0]:.40}", are new to this run, and its vectors file '
                f"{vectors} is missing or has changed. Put it back, or correct data.vectors in the run's recipe.toml"
            )
        table = np.concatenate([self.table, _look_up(vectors, unseen)])
        return attrs.evolve(self, words=(*self.words, *unseen), table=table)

    def encode(self, corpus: Corpus) -> list[np.ndarray]:
        """For each clip, [T] ids or [T, dim] vectors."""
        # Vectors in the file also serve a run that looked its own up, if there are no words to look up.
        if self.source == "file" or (self.source == "vectors" and not corpus.has_words):
            if (width := corpus.widths.get("text")) != self.dim:
                has = f"they are {width} wide here" if width else "here there are only raw words"
                raise UserError(f"text: the run reads word vectors that are {self.dim} wide, but {has}")
            return [_finite(example.arrays()["text"]).reshape(-1, self.dim) for example in corpus.examples]
        if not corpus.has_words:
            raise UserError("text: the run reads raw words, but here there are only word vectors")
        ids = {word: number for number, word in enumerate(self.words, 1)}
        return [np.array([ids.get(key(w), 0) for w in e.words or ()], np.int64) for e in corpus.examples]


def _count(examples: Sequence[Example]) -> Counter[str]:
    return Counter(key(word) for example in examples for word in example.words or ())


def _look_up(path: Path, words: Sequence[str]) -> np.ndarray:
    found, width = read_vectors(path, set(words))
    unknown = np.zeros(width, np.float32)
    return np.array([found.get(word, unknown) for word in words], np.float32).reshape(-1, width)


def _finite(x: np.ndarray) -> np.ndarray:
    return x if np.isfinite(x).all() else np.nan_to_num(x, nan=0, posinf=0, neginf=0)
