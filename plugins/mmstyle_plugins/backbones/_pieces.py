"""Words to word pieces, keeping track of the word that each piece came from."""

import copy
import hashlib
import json
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache, partial
from typing import Any

import numpy as np

from mmstyle import hub
from mmstyle.contracts import Tokenizer
from mmstyle.data import Note, warn
from mmstyle_plugins.backbones._bert import first_position
from mmstyle_plugins.backbones._checkpoint import KEY
from mmstyle_plugins.backbones._families import read_config

_Clip = tuple[Sequence[int], np.ndarray, bool]  # the ids, the word of each or -1, and whether it was truncated


class Pieces(Tokenizer):
    def __init__(self, name: str, max_pieces: int, lowercase: bool) -> None:
        self.name, config = name, read_config(name)
        with hub.loading(name, KEY):
            self.tokenizer = hub.load_tokenizer(name, KEY)
            if len(self.tokenizer) > config.vocab_size:
                raise ValueError(f"its tokenizer has {len(self.tokenizer)} pieces, but it embeds {config.vocab_size}")
        self.size, self.lowercase, self.special = config.vocab_size, lowercase, set(self.tokenizer.all_special_ids)
        self.limit = min(max_pieces, config.max_position_embeddings - first_position(config))
        self.fingerprint = hashlib.sha256(json.dumps(self.tokenizer.get_vocab(), sort_keys=True).encode()).hexdigest()

    def __call__(self, clips: Sequence[Sequence[str]]) -> list[tuple[np.ndarray, np.ndarray]]:
        clips = [[word.lower() for word in words] for words in clips] if self.lowercase else clips
        # Either way the tokenizer gets whole sentences, as the model met them in pretraining.
        encoded = list(self._by_offsets(clips) if self.tokenizer.is_fast else self._by_matching(clips))
        if truncated := sum(cut for _, _, cut in encoded):
            warn(Note("truncated", f"{truncated:,} of {len(clips):,} clips were truncated to {self.limit} word pieces"))
        return [(np.array(ids, np.int64), owners) for ids, owners, _ in encoded]

    def spelling(self, number: int) -> str | None:
        """Return a piece's text. A byte-level vocabulary has no unknown piece, and spells new text in bytes."""
        if number in self.special:
            return None if number == self.tokenizer.unk_token_id else ""
        text = self.tokenizer.decode([number], clean_up_tokenization_spaces=False)
        return None if "\N{REPLACEMENT CHARACTER}" in text else text

    def describe(self) -> tuple[dict[str, Any], str | None]:
        """Return an export its facts, and a fast tokenizer as the file that the tokenizers library reads."""
        vocabulary = self.tokenizer.convert_ids_to_tokens(list(range(len(self.tokenizer))))
        facts = {"name": self.name, "lowercase": self.lowercase, "max_pieces": self.limit, "vocabulary": vocabulary}
        if not self.tokenizer.is_fast:
            return facts, None
        own = copy.deepcopy(self.tokenizer.backend_tokenizer)
        own.no_padding()
        own.enable_truncation(self.limit)
        return facts, own.to_str()

    def _by_offsets(self, clips: Sequence[Sequence[str]]) -> Iterator[_Clip]:
        """A fast tokenizer tells where each piece ends in the sentence, which leads back to its word."""
        encoded = self.tokenizer(
            [" ".join(words) for words in clips], truncation=True, max_length=self.limit, split_special_tokens=True
        )
        for words, encoding in zip(clips, encoded.encodings, strict=True):
            ends = np.cumsum([len(word) + 1 for word in words])
            owners = np.searchsorted(ends, [end for _, end in encoding.offsets], side="right").clip(max=len(words) - 1)
            yield encoding.ids, np.where(encoding.special_tokens_mask, -1, owners), bool(encoding.overflowing)

    def _by_matching(self, clips: Sequence[Sequence[str]]) -> Iterator[_Clip]:
        """A slow tokenizer tells no such thing. So each word is also cut alone, and the two results are matched."""
        tokenize = partial(self.tokenizer.tokenize, split_special_tokens=True)
        cut_alone, room = cache(tokenize), self.limit - self.tokenizer.num_special_tokens_to_add()
        for words in clips:
            pieces = tokenize(" ".join(words))
            alone = [(piece, index) for index, word in enumerate(words) for piece in cut_alone(word)]
            content = self.tokenizer.convert_tokens_to_ids(pieces[:room])
            ids = self.tokenizer.build_inputs_with_special_tokens(content)
            owners = np.full(len(ids), -1)
            places = np.logical_not(self.tokenizer.get_special_tokens_mask(content))
            owners[places] = _matched(pieces[:room], alone[: 2 * room])
            yield ids, owners, len(pieces) > room


def _matched(pieces: Sequence[str], alone: Sequence[tuple[str, int]]) -> list[int]:
    """Find each piece's word. Where the neighbours changed a word's pieces, the new share out the old ones' words."""
    spelt, words = [piece for piece, _ in alone], [index for _, index in alone] or [-1]
    if spelt[: len(pieces)] == pieces:
        return words[: len(pieces)]
    owners = []
    for _, start, end, first, last in SequenceMatcher(None, spelt, pieces, autojunk=False).get_opcodes():
        if last == len(pieces):  # the sentence may have been truncated here
            end = min(end, start + last - first)
        places = (start + (end - start) * step // (last - first) for step in range(last - first))
        owners += [words[min(place, len(words) - 1)] for place in places]
    return owners
