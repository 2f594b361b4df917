"""Hiding words in a training sentence, so that the model must restore them from the style.

Hiding a style's own words follows Li et al. (2018), Delete, Retrieve, Generate: A Simple Approach to Sentiment and
Style Transfer. https://arxiv.org/abs/1804.06437
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle.contracts import Stream
from mmstyle_plugins.models.bart.denoiser import Denoiser
from mmstyle_plugins.models.vae.markers import neighbours, with_gaps

# The chances that...
_SHOWN = 0.15  # a marker stays, so that the model also learns to negate one
_SPREAD = 0.2  # a gap takes in the next word, such as "very" or "did". It is drawn twice on each side
_STRAY = 0.04  # any other word is hidden, which teaches it to write neutral words where those are called for
_EMPTY = 0.03  # a gap hides nothing, which teaches it to delete


def with_noise(model: Denoiser, text: Stream, evidence: Tensor, threshold: float, blank: float) -> Stream:
    """Replace each sentence's markers by gaps: the words whose `evidence` [B, T] is over a randomly drawn level.

    That level is at most `threshold`. The share `blank` of the sentences is hidden whole.
    """
    ids, opens = text.values, model.opens[text.values] & text.mask
    word = F.pad(opens[:, 1:], (1, 0)).cumsum(1)  # [B, T]: the word that each piece belongs to

    def by_word(x: Tensor) -> Tensor:  # [B, T] -> [B, W], with as many slots W as pieces
        return torch.zeros_like(evidence).scatter_add_(1, word, x.to(evidence.dtype) * text.mask)

    def chance(p: float) -> Tensor:
        return torch.rand_like(evidence) < p

    free = (by_word(model.letters[ids]) > 0) & (by_word(model.literal[ids]) == 0)
    strength = by_word(evidence).masked_fill(~free, -torch.inf)
    most = strength.amax(1, keepdim=True)
    level = most.clamp(max=threshold) * (1 - 0.75 * torch.rand_like(most))
    hidden = free & ((strength >= level) & ~chance(_SHOWN) | chance(_STRAY))
    for _ in range(2):
        hidden = hidden | (free & torch.logical_or(*neighbours(hidden)) & chance(_SPREAD))
    hidden = hidden.gather(1, word) | (torch.rand_like(most) < blank)

    # Each piece gets a slot before it, which holds an empty gap or else is dropped.
    used = torch.stack([opens & chance(_EMPTY), text.mask], dim=2).flatten(1)
    hidden = torch.stack([torch.ones_like(hidden), hidden], dim=2).flatten(1)
    order = (~used).byte().argsort(dim=1, stable=True)
    slots = Stream(ids.repeat_interleave(2, dim=1).gather(1, order), used.gather(1, order))
    return with_gaps(slots, hidden.gather(1, order), model.pieces.gap, spans=True)
