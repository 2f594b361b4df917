"""A BART's word pieces: text to ids and back, and what each piece means for a word's bounds."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import regex as re
import torch
from torch import Tensor

from mmstyle import UserError, hub
from mmstyle.contracts import Tokenizer

KEY = "model.bart.name"

_FUNCTION_WORDS = """
    a an the this that some any all no every each it there I we they you me us my our
    am is are was were be been being do does did has have had will would can could should may might must get got
    isn aren wasn weren don doesn didn hasn haven hadn won wouldn couldn shouldn cannot
    not never ever always often very so too really quite pretty just only even still also again more much most way
    definitely certainly probably highly totally absolutely extremely super
    of to in on at for with as and but or anything either
"""
# Whole words. People leave out the apostrophe of "didn't", and a search may leave out its end.
NEGATED_VERB = re.compile(r"(?:did|does|is|was|were|are|has|have|had|could|would|should)nt?|dont|cant|wont|aint")
POLARITY_ITEM = re.compile(r"any(?:thing|one|body|where|more)?|either|ever|even")  # these need a negation before them
_KINDS = {
    "opens": r" |[.,!?;:)%…]",  # a new word or mark begins with this piece
    "letters": r" ?\p{L}",
    "literal": r"(?! I$).*[\p{Lu}\p{N}]",  # part of a name or a number: plain text has no other capitals
    "stops": r".*[.!?;:…()\"\n]",  # a gap in a sentence is filled with none of these
    "joins": r"[,;:.!?…]| (?:[-–—(]+|and|but|because|though|although|while)$",  # a clause ends before this piece
    "negates": r"(?:'t| not| no| never| nothing| none| nobody| without| hardly| cannot)$",
    "function": rf"(?: (?:{'|'.join(_FUNCTION_WORDS.split())})|'(?:t|s|m|d|re|ve|ll))$",  # it states no fact
}


class Pieces(Tokenizer):
    plain = True  # mmstyle hands it plain prose, and gives a rewrite its source's case and spacing

    def __init__(self, name: str) -> None:
        config = hub.load_config(name, KEY)
        if config.model_type != "bart":
            raise UserError(f'{KEY}: "{name}" is a {config.model_type}, and this model needs a BART')
        self.tokenizer = hub.load_tokenizer(name, KEY)
        if self.tokenizer.mask_token_id is None or self.tokenizer.mask_token_id >= config.vocab_size:
            raise UserError(f'{KEY}: "{name}" has no <mask> piece to stand for a gap; try facebook/bart-base')
        self.size, self.gap = config.vocab_size, self.tokenizer.mask_token_id
        self.full_stop = self.tokenizer.convert_tokens_to_ids(".")
        self.special = set(self.tokenizer.all_special_ids)
        self.fingerprint = hashlib.sha256(json.dumps(self.tokenizer.get_vocab(), sort_keys=True).encode()).hexdigest()

    def __call__(self, clips: Sequence[Sequence[str]]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Encode each clip with no special pieces. A space leads, so a word has the same pieces wherever it stands."""
        texts = ["".join(f" {word}" for word in words) for words in clips]
        encoded = self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return [(np.array(ids, np.int64), np.cumsum(self._spaced[ids]) - 1) for ids in encoded]

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False).strip()

    def spelling(self, number: int) -> str | None:
        text = self._texts[number]
        return None if "\N{REPLACEMENT CHARACTER}" in text else text  # it is only some bytes of a character

    def kinds(self) -> dict[str, Tensor]:
        """Say of each piece whether it is of each kind: [V] by the kind's name."""
        patterns = {name: re.compile(pattern) for name, pattern in _KINDS.items()}
        return {name: torch.tensor([bool(p.match(text)) for text in self._texts]) for name, p in patterns.items()}

    @cached_property
    def names(self) -> frozenset[str]:
        """The words, in lower case, that have a piece of their own only with a capital, as "Maria" has."""
        texts = set(self._texts)
        return frozenset(
            text.lower().strip() for text in texts if text.istitle() and text[0] == " " and text.lower() not in texts
        )

    @cached_property
    def _texts(self) -> list[str]:
        known = self.tokenizer.backend_tokenizer.decode_batch([[number] for number in range(self.size)])
        return ["" if number in self.special else text for number, text in enumerate(known)]

    @cached_property
    def _spaced(self) -> np.ndarray:
        return np.array([text.startswith(" ") for text in self._texts])
