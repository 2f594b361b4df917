"""Beam search that writes only in the gaps. Every other piece is copied, so it comes out as it went in."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from mmstyle.contracts import Stream
from mmstyle_plugins.models.bart.network import Memory, Network

# From states [..., dim] and a wanted piece [...], to log p of each of the K choices [..., K] and of that piece [...].
Score = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Choices(NamedTuple):
    """What a gap may be filled with."""

    pieces: Tensor  # [K]: the shortlist
    opens: Tensor  # [K]: the piece can begin a word
    once: Tensor  # [K]: the piece may not be written a second time
    bonus: Tensor  # [N, K]: added to its log-probability in each of N sentences; −inf bars it


class Filling(NamedTuple):
    row: int  # of the gapped sentences
    ids: list[int]
    log_p: float


def fill(
    network: Network,
    score: Score,
    memory: Memory,
    gapped: Stream,
    gap: int,
    choices: Choices,
    beam: int,
    longest: int,
    margin: float = 6.0,
) -> list[Filling]:
    """Find up to `beam` ways to fill the gaps of each of N sentences, with up to `longest` pieces a gap.

    A hypothesis is pruned once it is `margin` nats behind its sentence's best.
    """
    frame, real = network.ended(gapped)  # [N, S]
    sentences, device = len(frame), frame.device
    last_gap = ((frame == gap) * real * torch.arange(frame.shape[1], device=device)).amax(1)
    frames = [ids[mask].tolist() for ids, mask in zip(*gapped, strict=True)]
    # The live hypotheses, a row each. Before its first gap a sentence has one, which saves most of the work.
    row = torch.arange(sentences, device=device)
    slot, place, filled = (torch.zeros_like(row) for _ in range(3))  # in the beam; in the frame; pieces in this gap
    log_p, written = torch.zeros(sentences, device=device), frame[:, :0]
    wanted, found = torch.full_like(row, beam), []  # a sentence's beam narrows as its fillings are found
    while len(row):
        states, memory = network(written[:, -1:], memory)
        in_gap = frame[row, place] == gap
        copied = frame[row, place + in_gap]  # the frame's next piece, which also closes a gap
        listed, of_copied = score(states[:, -1], copied)
        barred = (~in_gap | (filled >= longest))[:, None] | ((filled == 0)[:, None] & ~choices.opens)
        barred = barred | (choices.pieces == copied[:, None])
        free, index = (listed + choices.bonus[row]).masked_fill(barred, -torch.inf).topk(min(beam + 2, len(barred.T)))
        repeats = choices.once[index] & (choices.pieces[index][..., None] == written[:, None]).any(-1)
        free = free.masked_fill(repeats, -torch.inf)
        options = torch.cat([copied[:, None], choices.pieces[index]], dim=1)  # [R, 1 + beam + 2]

        table = log_p.new_full((sentences, beam, options.shape[1]), -torch.inf)
        table[row, slot] = log_p[:, None] + torch.cat([of_copied[:, None], free], dim=1)
        hypothesis = torch.zeros_like(table[..., 0], dtype=torch.long)
        hypothesis[row, slot] = torch.arange(len(row), device=device)
        best, chosen = rearrange(table, "n k o -> n (k o)").topk(beam)
        kept = (best > best[:, :1] - margin) & (torch.arange(beam, device=device) < wanted[:, None])
        row, slot = kept.nonzero().unbind(1)
        parent, option = hypothesis[row, chosen[kept] // options.shape[1]], chosen[kept] % options.shape[1]
        log_p, written = best[kept], torch.cat([written[parent], options[parent, option, None]], dim=1)
        place = place[parent] + (option == 0) * (1 + in_gap[parent])
        filled = (filled[parent] + 1) * (option > 0)

        done = place > last_gap[row]  # the rest is a copy
        for n, ids, at, total in zip(*(x[done].tolist() for x in (row, written, place, log_p)), strict=True):
            found.append(Filling(n, ids[:-1] + frames[n][at - 1 :], total))
        wanted = wanted - F.one_hot(row[done], sentences).sum(0)
        row, slot, place, filled, log_p, written, parent = (
            x[~done] for x in (row, slot, place, filled, log_p, written, parent)
        )
        memory = memory.select(parent)
    return [each for each in found if each.ids]
