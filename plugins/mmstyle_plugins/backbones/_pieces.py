"""Words to word pieces, keeping track of the word that each piece came from."""

import copy
import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch

from mmstyle import hub
from mmstyle.contracts import Tokenizer
from mmstyle.data import cached
from mmstyle_plugins.backbones._loading import KEY, load_config, load_text_model, window_of

_Clip = tuple[Sequence[int], Sequence[int] | np.ndarray]  # the ids without special pieces, and the word of each
_BATCH = 2048  # word pieces that are embedded at once


class Pieces(Tokenizer):
    """A text that is longer than the model's window becomes several in a row, each with its special pieces."""

    window: int

    def __init__(self, name: str, max_pieces: int, lowercase: bool) -> None:
        self.name, self.lowercase, config = name, lowercase, load_config(name)
        with hub.loading(name, KEY):
            self.tokenizer, self.size = hub.load_tokenizer(name, KEY), config.get_text_config().vocab_size
            if len(self.tokenizer) > self.size:
                raise ValueError(f"its tokenizer has {len(self.tokenizer)} pieces, but it embeds {self.size}")
        self.max_length, self.window = max_pieces, window_of(name, config, max_pieces)
        self.fingerprint = hashlib.sha256(json.dumps(self.tokenizer.get_vocab(), sort_keys=True).encode()).hexdigest()
        self.special = set(self.tokenizer.all_special_ids)
        known = [number for number in range(min(len(self.tokenizer), 1000)) if number not in self.special][-9:]
        text = f"a {self.tokenizer.decode(known)}"
        sample = self.tokenizer(text, return_special_tokens_mask=True, split_special_tokens=True)
        own = np.flatnonzero(np.logical_not(sample["special_tokens_mask"]))
        self.opening, self.closing = sample["input_ids"][: own[0]], sample["input_ids"][own[-1] + 1 :]  # [CLS], [SEP]
        # A decoder has no separator, and knows a blank line as the end of a paragraph.
        ends = self.closing or self.tokenizer("\n", add_special_tokens=False)["input_ids"]
        self.separator = ends[-1] if ends else self.tokenizer.eos_token_id

    def __call__(self, clips: Sequence[Sequence[str]]) -> list[tuple[np.ndarray, np.ndarray]]:
        clips = [[word.lower() for word in words] for words in clips] if self.lowercase else clips
        # Either way the tokenizer gets whole sentences, as the model met them in pretraining.
        encoded = self._by_offsets(clips) if self.tokenizer.is_fast else self._by_matching(clips)
        return [
            (self._in_windows(ids, self.opening, self.closing), self._in_windows(words, *self._no_words))
            for ids, words in encoded
        ]

    @property
    def _no_words(self) -> tuple[list[int], list[int]]:
        return [-1] * len(self.opening), [-1] * len(self.closing)

    def _in_windows(self, values: Sequence[int] | np.ndarray, opening: list[int], closing: list[int]) -> np.ndarray:
        room = self.window - len(opening) - len(closing)
        windows = ([*opening, *values[start : start + room], *closing] for start in range(0, len(values) or 1, room))
        return np.array([value for window in windows for value in window], np.int64)

    def spelling(self, number: int) -> str | None:
        """Return a piece's text. A byte-level vocabulary has no unknown piece, and spells new text in bytes."""
        if number in self.special:
            return None if number == self.tokenizer.unk_token_id else ""
        text = self.tokenizer.decode([number], clean_up_tokenization_spaces=False)
        return None if "\N{REPLACEMENT CHARACTER}" in text else text

    def describe(self) -> tuple[dict[str, Any], str | None]:
        """Return an export its facts, and a fast tokenizer as the file that the tokenizers library reads."""
        vocabulary = self.tokenizer.convert_ids_to_tokens(list(range(len(self.tokenizer))))
        facts = {"name": self.name, "lowercase": self.lowercase, "max_pieces": self.window, "vocabulary": vocabulary}
        if not self.tokenizer.is_fast:
            return facts, None
        own = copy.deepcopy(self.tokenizer.backend_tokenizer)
        own.no_padding()
        own.enable_truncation(self.window)
        return facts, own.to_str()

    def embed(self, clips: Sequence[Sequence[str]]) -> np.ndarray:
        """Return the frozen model's last states for each clip, averaged over its first window: [N, dim]."""
        pieces = [ids[: self.window].tolist() or [0] for ids, _ in self(clips)]
        if len(pieces) < 1000:  # a corpus is worth keeping; what `predict` is asked is not
            return self._mean_states(pieces)
        key = hashlib.sha256(repr((self._frozen[1], pieces)).encode()).hexdigest()[:32]
        return cached(f"turns-{key}", [], lambda: {"states": self._mean_states(pieces)})["states"]

    @cached_property
    def _frozen(self) -> tuple[Any, str]:
        return (model := load_text_model(self.name)), hub.text_model_fingerprint(model)

    @torch.no_grad()
    def _mean_states(self, pieces: list[list[int]]) -> np.ndarray:
        states: dict[int, torch.Tensor] = {}
        for length in set(map(len, pieces)):  # clips of one length need no padding
            rows = torch.tensor([row for row, ids in enumerate(pieces) if len(ids) == length])
            for batch in rows.split(max(1, _BATCH // length)):
                ids = torch.tensor([pieces[row] for row in batch])
                states.update(zip(batch.tolist(), self._frozen[0](input_ids=ids)[0].mean(1), strict=True))
        return torch.stack([states[row] for row in range(len(pieces))]).numpy()

    def _by_offsets(self, clips: Sequence[Sequence[str]]) -> Iterator[_Clip]:
        """A fast tokenizer tells where each piece ends in the sentence, which leads back to its word."""
        sentences = [" ".join(words) for words in clips]
        encoded = self.tokenizer(sentences, add_special_tokens=False, split_special_tokens=True, verbose=False)
        for words, encoding in zip(clips, encoded.encodings, strict=True):
            ends = np.cumsum([len(word) + 1 for word in words])
            owners = np.searchsorted(ends, [end for _, end in encoding.offsets], side="right")
            yield encoding.ids, owners.clip(max=len(words) - 1)

    def _by_matching(self, clips: Sequence[Sequence[str]]) -> Iterator[_Clip]:
        """A slow tokenizer tells no such thing. So each word is also cut alone, and the two results are matched."""
        tokenize = partial(self.tokenizer.tokenize, split_special_tokens=True)
        cut_alone = cache(tokenize)
        for words in clips:
            pieces = tokenize(" ".join(words))
            alone = [(c, index) for index, word in enumerate(words) for p in cut_alone(word) for c in _letters(p)]
            spelt = list(map(_letters, pieces))
            owners = _matched("".join(spelt), alone)
            ends = itertools.accumulate(map(len, spelt))
            yield self.tokenizer.convert_tokens_to_ids(pieces), [owners[end - 1] for end in ends]


def _letters(piece: str) -> str:
    """Strip the marks that say where in its word a piece stands."""
    return re.sub("^##|^[▁Ġ]|@@$|</w>$", "", piece) or piece


def _matched(letters: str, alone: Sequence[tuple[str, int]]) -> list[int]:
    """Find each letter's word. Where the neighbours changed a word's letters, the new share out the old ones' words."""
    spelt, words = "".join(letter for letter, _ in alone), [index for _, index in alone] or [-1]
    if spelt == letters:
        return words
    owners = []
    for _, start, end, first, last in SequenceMatcher(None, spelt, letters, autojunk=len(letters) > 2000).get_opcodes():
        places = (start + (end - start) * step // (last - first) for step in range(last - first))
        owners += [words[min(place, len(words) - 1)] for place in places]
    return owners
