"""What the text encoders share: from a corpus's words to numbered tokens, with the word that each came from."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from mmstyle.contracts import Tokenizer
from mmstyle.corpus.clips import MAX_WORDS, Corpus, Example
from mmstyle.errors import UserError
from mmstyle.features.context import after_context, context_words
from mmstyle.features.words import Rules, candidates, for_tokenizer
from mmstyle.notes import Note, warn

# [T] ids or [T, dim] vectors; and, if words were cut, the [T] index of each token's word.
Encoded = tuple[np.ndarray, np.ndarray | None]


def what_text(corpus: Corpus) -> str:
    return "are only raw words" if corpus.has_words else "are only word vectors" if corpus.has_text else "is no text"


def raw_words(corpus: Corpus, rows: Sequence[int]) -> list[tuple[str, ...]]:
    if not corpus.has_words:
        raise UserError(
            f"text: this model needs raw words, but here there {what_text(corpus)}. Raw words are in npz "
            "files, tables, .csd folders, and the pickles of MMSA, MAG-BERT and MISA"
        )
    return [corpus.examples[row].words or () for row in rows]


def token_ids(
    corpus: Corpus,
    rows: Sequence[int],
    tokens_of: Callable[[str], list[str]],
    ids: Mapping[str, int],
    separator: int | None = None,
) -> list[Encoded]:
    """Cut each word into tokens and number them, with 0 for an unknown one. Any context stands first."""
    numbered = cache(lambda word: [ids.get(token, 0) for token in tokens_of(word)])
    encoded: list[Encoded] = []
    for row, words in zip(rows, raw_words(corpus, rows), strict=True):
        by_word = [numbered(word) for word in words]
        numbers = np.array([number for word in by_word for number in word], np.int64)
        if len(numbers) > MAX_WORDS:
            raise UserError(f"{corpus.name(row)}: has {len(numbers):,} tokens; the limit is {MAX_WORDS:,}")
        context = np.array([n for word in context_words(corpus.examples[row]) for n in numbered(word)], np.int64)
        numbers, owners = after_context(numbers, word_of_each(by_word), context, 0, separator, MAX_WORDS)
        encoded.append((numbers, owners if len(numbers) > len(words) else None))
    return encoded


def word_of_each(by_word: Sequence[Sequence[object]]) -> np.ndarray:
    """Return the [T] index of each token's word."""
    return np.array([index for index, tokens in enumerate(by_word) for _ in tokens], np.int64)


def distinct_words(examples: Sequence[Example]) -> set[str]:
    return {word for example in examples for word in (*(example.words or ()), *context_words(example))}


def wanted_tokens(examples: Sequence[Example], rules: Rules) -> set[str]:
    return {token for word in distinct_words(examples) for token in candidates(word, rules) if token}


def word_pieces(
    tokenizer: Tokenizer, corpus: Corpus, rows: Sequence[int], rules: Rules, max_length: int | None
) -> list[Encoded]:
    """Cut each clip into a tokenizer's pieces, to at most `max_length`, after as much of its context as fits."""
    pieces = _pieces(tokenizer, raw_words(corpus, rows), rules)
    contexts = [context_words(corpus.examples[row]) for row in rows]
    truncated = sum(len(ids) > max_length for ids, _ in pieces) if max_length else 0
    if not truncated and not any(contexts):
        return list(pieces)
    earlier = _pieces(tokenizer, contexts, rules)
    special = next((owners < 0 for _, owners in (*pieces, *earlier) if (owners >= 0).any()), np.zeros(1, bool))
    opening, closing = int(special.argmin()), int(special[::-1].argmin())  # how many, such as [CLS] and [SEP]
    if max_length and truncated:
        counted = f"{truncated:,} of {len(rows):,} training clips were truncated to {max_length} word pieces"
        warn(Note("truncated", f"{counted}. Scoring and prediction read all of a text"))
        pieces = [_truncated(ids, owners, max_length, closing) for ids, owners in pieces]
    limit = min(tokenizer.max_length or MAX_WORDS, tokenizer.window or MAX_WORDS)
    return [
        after_context(ids, owners, context[words >= 0], opening, tokenizer.separator, limit)
        for (ids, owners), (context, words) in zip(pieces, earlier, strict=True)
    ]


def _pieces(tokenizer: Tokenizer, texts: Sequence[Sequence[str]], rules: Rules) -> list[tuple[np.ndarray, np.ndarray]]:
    clips = [[for_tokenizer(word, rules) for word in words] for words in texts]
    encoded = tokenizer([[part for parts in clip for part in parts] for clip in clips])
    # From each piece to its part of a word, and on to the word. A special piece's -1 finds the appended one.
    owners = (np.append(word_of_each(clip), -1) for clip in clips)
    return [(ids, word[np.asarray(part, np.int64)]) for word, (ids, part) in zip(owners, encoded, strict=True)]


def _truncated(ids: np.ndarray, owners: np.ndarray, length: int, closing: int) -> tuple[np.ndarray, np.ndarray]:
    """Keep a clip's first pieces, up to a word's piece, and its `closing` special ones."""
    if len(ids) <= length:
        return ids, owners
    end = 1 + np.flatnonzero(owners[: length - closing] >= 0).max(initial=0)
    kept = np.r_[:end, len(ids) - closing : len(ids)]
    return ids[kept], owners[kept]
