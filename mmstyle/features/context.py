"""A dialogue's earlier turns as a model's input: as words before a clip's own, or as frames that make a style."""

import zlib
from collections.abc import Sequence
from string import ascii_uppercase

import numpy as np

from mmstyle.contracts import Tokenizer
from mmstyle.corpus.clips import Corpus, Example, Turn
from mmstyle.corpus.dialogue import with_earlier_turns
from mmstyle.errors import UserError
from mmstyle.features.words import Rules, cut, for_tokenizer
from mmstyle.notes import Note, warn
from mmstyle.recipe.tables import DataConfig

CONTEXT = "context"  # the modality that holds the earlier turns, where they are a style
_HASHED_DIM = 128


def with_context(data: DataConfig, corpus: Corpus, tokenizer: Tokenizer | None, training: bool = False) -> Corpus:
    """Apply `data.context`. As text, each clip keeps its `earlier` turns; as style, they become a modality."""
    turns, examples = data.context.turns, corpus.examples
    if not turns:
        return corpus.with_values("earlier", [None] * len(examples)) if any(e.earlier for e in examples) else corpus
    if training and not corpus.has_words:
        raise UserError("data.context.turns: the earlier turns are read from raw words, and this data has none")
    if all(example.dialogue is None and example.earlier is None for example in examples):
        if training:
            raise UserError("data.context.turns: the data names no dialogues; name their column in data.table.dialogue")
        warn(Note("no dialogue", "the run reads earlier turns, but the input names no dialogue: each clip opens one"))
    earlier = [(example.earlier or ())[-turns:] for example in with_earlier_turns(examples, turns)]
    if data.context.use == "text":
        return corpus.with_values("earlier", earlier)
    if CONTEXT in corpus.modalities:
        raise UserError(f'data.context.use: "style" adds the modality "{CONTEXT}", which the data has already')
    frames = _frames(examples, earlier, tokenizer, data.tokens)
    modalities = [dict(sorted((e.modalities | {CONTEXT: x}).items())) for e, x in zip(examples, frames, strict=True)]
    styled = corpus.with_values("earlier", [None] * len(examples)).with_values("modalities", modalities)
    styled.widths = corpus.widths | {CONTEXT: frames[0].shape[1]}
    return styled


def context_words(example: Example) -> list[str]:
    """Write out a clip's earlier turns, oldest first, as "B: Are you well? A: No."

    A is whoever says the clip, and the others are lettered as they last spoke. With names, a model would learn each
    person's usual label, and a name that it has not met would mean nothing.
    """
    turns = example.earlier or ()
    speakers = list(dict.fromkeys([example.speaker, *(turn.speaker for turn in reversed(turns) if turn.speaker)]))
    letters = {name: f"{ascii_uppercase[min(place, 25)]}:" for place, name in enumerate(speakers) if name}
    return [word for turn in turns for word in (letters.get(turn.speaker or "", "-"), *turn.words)]


def after_context(
    ids: np.ndarray, owners: np.ndarray, context: np.ndarray, at: int, separator: int | None, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Insert the ids of the earlier turns and two separators at `at`. Past `limit`, the oldest ids are left out."""
    ending = [] if separator is None else [separator] * 2
    if (kept := min(len(context), limit - len(ids) - len(ending))) <= 0:
        return ids, owners
    added = [*context[-kept:], *ending]
    return np.insert(ids, at, added), np.insert(owners, at, [-1] * len(added))


def _frames(
    examples: Sequence[Example], earlier: Sequence[Sequence[Turn]], tokenizer: Tokenizer | None, rules: Rules
) -> list[np.ndarray]:
    """Return [turns, D + 2] for each clip: a turn's vector, whether the same speaker said it, and 1 / its distance."""
    rows = {words: row for row, words in enumerate(dict.fromkeys([(), *(t.words for ts in earlier for t in ts)]))}
    if tokenizer and tokenizer.embed:
        vectors = tokenizer.embed([[part for word in words for part in for_tokenizer(word, rules)] for words in rows])
    else:
        vectors = np.stack([_hashed(words, rules) for words in rows])

    def frame(turn: Turn, speaker: str | None, distance: int) -> np.ndarray:
        same = 0 if None in (turn.speaker, speaker) else 1 if turn.speaker == speaker else -1
        return np.append(vectors[rows[turn.words]], [same, 1 / distance])

    nothing = [np.append(vectors[rows[()]], [0, 0])]  # an empty turn stands before a dialogue's first
    return [
        np.array([frame(turn, example.speaker, len(turns) - i) for i, turn in enumerate(turns)] or nothing, np.float32)
        for example, turns in zip(examples, earlier, strict=True)
    ]


def _hashed(words: Sequence[str], rules: Rules) -> np.ndarray:
    """Return a bag of words by the hashing trick, for a backbone that has no pretrained model to embed a turn."""
    vector = np.zeros(_HASHED_DIM)
    for code in (zlib.crc32(ascii(token).encode()) for word in words for token in cut(word, rules)):
        vector[code % _HASHED_DIM] += 1 if code >> 31 else -1
    return vector / max(1, float(np.linalg.norm(vector)))
