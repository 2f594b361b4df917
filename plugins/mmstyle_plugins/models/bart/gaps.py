"""Choosing the words to hide. Training and rewriting use the same few plans, from the narrowest to the widest.

Hiding a style's own words follows Li et al. (2018), Delete, Retrieve, Generate: A Simple Approach to Sentiment and
Style Transfer. https://arxiv.org/abs/1804.06437
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Words(NamedTuple):
    """A batch by its words and marks. There are as many slots W as pieces T, and the last stay empty."""

    of_piece: Tensor  # [B, T]: the word that each piece belongs to
    against: Tensor  # [B, W]: the logits by which the word speaks for the style to leave
    lettered: Tensor  # [B, W]: it is no mark
    literal: Tensor  # [B, W]: it is a name, a number, or new to the model

    def by_piece(self, chosen: Tensor) -> Tensor:  # [B, W] -> [B, T]
        return chosen.gather(1, self.of_piece)


def plans(words: Words, threshold: float) -> Tensor:
    """Return the words that each plan hides: [plans, B, W]."""
    # A name or a number stays, unless it is a marker in its own right.
    free = words.lettered & (~words.literal | (words.against > 2 * threshold))
    against = words.against.masked_fill(~free, -torch.inf)
    most = against.amax(1, keepdim=True)
    top = free & (against == most)
    markers = top | (against >= (most / 2).clamp(0.1, threshold))
    hints = top | (against >= (most / 5).clamp(0.1, threshold / 2.5))

    def left(hidden: Tensor) -> Tensor:  # takes in "a", "very" and "did"
        return hidden | (free & F.pad(hidden[:, 1:], (0, 1)))

    def right(hidden: Tensor) -> Tensor:  # takes in what a negation governs
        return hidden | (free & F.pad(hidden[:, :-1], (1, 0)))

    return torch.stack(
        [
            markers,
            left(markers),
            right(markers),
            hints,
            left(right(markers)),
            left(left(hints)),
            left(right(right(right(markers)))),
        ]
    )
