"""Our additions to the poster's decoding: hide few words, let the style head choose in the beam, and try again.

With none of their options set, this is one pass of `VAE.write`, and a check of what it wrote. Only the model's own
parts judge a rewrite.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle.contracts import Stream
from mmstyle_plugins.models.vae.markers import Markers

_SURE = math.log(2)  # the most style loss that needs no retry
_EVEN = math.log(10)  # the style loss at even odds
_LOST_WORD = 0.1  # the cost of dropping a word of the source, as style loss
# How many times commoner a word is in one style than in another.
_HINT = 3.0  # a sentence with no such word has no style
_MARKER = 4.0  # a rewrite keeps no such word of the old style
_STRONG = 16.0  # such a word overrules the style head

Write = Callable[[Stream, Tensor, Tensor], tuple[Stream, Tensor]]  # as `VAE.candidates`, with its beam given


class Judge(NamedTuple):
    """What the VAE knows of a sentence's style."""

    logits: Callable[[Stream], Tensor]  # the style head's: [B, styles]
    markers: Markers
    known: Callable[[Tensor], Tensor]  # maps the ids of rare words to one id

    def against(self, text: Stream, goal: Tensor) -> Tensor:
        """Return how many times commoner each word is in another style than in `goal[b]`: [B, T]."""
        return self.markers.against()[goal].gather(1, self.known(text.values)) * text.mask

    def style_loss(self, text: Stream, goal: Tensor) -> Tensor:
        """Compute −log p(goal) by the style head, with its odds cut to a ninth: it should be sure, not just lean."""
        logits = self.logits(text)
        return F.cross_entropy(logits - math.log(9) * F.one_hot(goal, logits.shape[1]), goal, reduction="none")

    def keeps_old_style(self, text: Stream, goal: Tensor, style_loss: Tensor) -> Tensor:
        """Say of each rewrite whether it has a marker of another style, or both the head and its words doubt it."""
        against = self.against(text, goal)
        log_odds = against.masked_fill(~text.mask, 1).log().sum(1)
        return (against > _MARKER).any(1) | ((style_loss > _EVEN) & (log_odds >= 0))

    def reasons_to_leave(self, text: Stream, goal: Tensor) -> list[str | None]:
        """Say of each source why it needs no rewrite, or None if it needs one."""
        styled = ((self.markers.ratios()[self.known(text.values)] > _HINT) & text.mask).any(1)
        against = self.against(text, goal).amax(1)
        # Where words of both styles meet, as in "not bad", the head decides: it reads the whole sentence.
        there = (against <= _HINT) | ((self.logits(text).argmax(1) == goal) & (against <= _STRONG))
        return [
            "no style" if not has_style else "in style" if has_goal else None
            for has_style, has_goal in zip(styled.tolist(), there.tolist(), strict=True)
        ]


def search(write: Write, judge: Judge, text: Stream, style: Tensor, goal: Tensor, config: Any) -> list[list[int] | str]:
    """Write each sentence under the latent `style[b]`, so that it reads as the class `goal[b]`.

    A sentence whose candidates all keep the old style gets "no rewrite". `config` is the VAE's.
    """
    against = judge.against(text, goal)
    hidden = against > (config.first_ratio or config.marker_ratio or torch.inf)
    if config.marker_ratio:  # a sentence that must change gives up at least its most telling word
        hidden = hidden | (_largest(against) & (judge.style_loss(text, goal) > _SURE)[:, None])

    rewrites: list[list[int] | str] = ["no rewrite" for _ in goal]
    best, rows = torch.full_like(style[:, 0], -torch.inf), torch.arange(len(goal), device=goal.device)
    for _ in range(1 + config.retries):
        source = Stream(text.values[rows], text.mask[rows])
        written, score = write(source, hidden[rows], style[rows])  # [R·beam, T], [R, beam]
        beam = score.shape[1]
        ids, goals = written.values.unflatten(0, score.shape), goal[rows].repeat_interleave(beam)
        loss = judge.style_loss(written, goals).view_as(score)
        kept = (source.values[:, None, :, None] == ids[:, :, None]).any(-1)  # [R, beam, S]
        score = score - config.rerank * (loss + _LOST_WORD * (source.mask[:, None] & ~kept).sum(-1))
        failed = judge.keeps_old_style(written, goals, loss.flatten()).view_as(score)
        score, choice = score.masked_fill(failed, -torch.inf).max(1)
        chosen = torch.arange(len(rows), device=rows.device) * beam + choice
        for i in (score > best[rows]).nonzero()[:, 0].tolist():
            rewrites[rows[i]] = written.values[chosen[i]][written.mask[chosen[i]]].tolist()
        best[rows] = best[rows].maximum(score)
        rows = rows[(loss.flatten()[chosen] > _SURE) | failed.flatten()[chosen]]
        if not len(rows):
            break
        hidden = hidden | _largest(against * ~hidden)
    return rewrites


def _largest(x: Tensor) -> Tensor:
    """Mark each row's largest entry: [B, T]."""
    return F.one_hot(x.argmax(1), x.shape[1]).bool()
