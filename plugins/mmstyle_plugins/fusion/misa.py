"""Modality-invariant and modality-specific representations (MISA).

Hazarika, Zimmermann and Poria (2020), MISA: Modality-Invariant and -Specific Representations for Multimodal Sentiment
Analysis.
https://arxiv.org/abs/2005.03545
https://github.com/declare-lab/MISA
"""

from itertools import combinations

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmstyle.contracts import Fusion, FusionContext, Losses, Stream, Streams, Tap
from mmstyle.nn import Encoder, Recurrent, join, last_step
from mmstyle.recipe import divides, option


class MISA(Fusion):
    """MISA (Hazarika et al., 2020): each modality is split into a part that all share and a part of its own.

    One vector u_m sums up each modality. A common encoder gives its invariant part c_m, and a private encoder its
    specific part p_m. All the parts attend to each other, and the head reads them side by side.
    """

    fallback = "none"
    batch_losses = True  # similarity and difference are statistics of the batch

    @attrs.frozen
    class Config:
        dim: int = option(128, 1, 8192)  # the width of u, c and p
        heads: int = option(2, 1, 256, divides("dim"))  # the number of attention heads over the parts
        lstm_dim: int = option(32, 1, 8192)  # the width of each direction of a modality's LSTMs
        similarity: float = option(1.0, 0, 1000)  # α, the weight of the discrepancy between invariant parts
        difference: float = option(0.3, 0, 1e9)  # β, the weight of the overlap between parts; it is divided by dim²
        reconstruction: float = option(1.0, 0, 1000)  # γ, the weight of the error in rebuilding u from c + p
        moments: int = option(5, 1, 20)  # K, the highest moment that the discrepancy compares
        # the dropout rate in the attention block. The parts vary little around 0.5, so its noise would swamp them
        dropout: float = option(0.0, 0, 0.99)
        max_steps: int = option(512, 1, 100_000)  # longer clips are averaged down to this many steps

    def __init__(self, config: Config, context: FusionContext) -> None:
        super().__init__(config, context)
        self.config, dim = config, config.dim
        self.lstms = nn.ModuleList(_StackedLSTM(width, config.lstm_dim) for width in context.data.modalities.values())
        widths = [context.pooled_dim] + [4 * config.lstm_dim] * len(self.lstms)
        self.projections = nn.ModuleList(nn.Sequential(nn.Linear(w, dim), nn.ReLU(), nn.LayerNorm(dim)) for w in widths)
        # The sigmoid keeps the parts within [0, 1], which the discrepancy assumes.
        self.common = nn.Sequential(nn.Linear(dim, dim), nn.Sigmoid())
        self.private = nn.ModuleList(nn.Sequential(nn.Linear(dim, dim), nn.Sigmoid()) for _ in widths)
        self.decoders = nn.ModuleList(nn.Linear(dim, dim) for _ in widths)
        self.attention = Encoder(dim, 1, config.heads, config.dropout)
        self.out_dim = 2 * len(widths) * dim

    def after(self, pooled: Tensor, text: Stream, others: Streams) -> Tap:
        streams = (join([stream], self.config.max_steps) for stream in others.values())
        summaries = [pooled, *(lstm(*stream) for lstm, stream in zip(self.lstms, streams, strict=True))]
        u = [project(x) for project, x in zip(self.projections, summaries, strict=True)]  # each [B, dim]
        c = [self.common(x) for x in u]
        p = [encode(x) for encode, x in zip(self.private, u, strict=True)]
        parts = torch.stack(c + p, dim=1)  # [B, 2·modalities, dim]
        fused = self.attention(parts, None, torch.ones_like(parts[..., 0], dtype=torch.bool)).flatten(1)
        return Tap(fused, losses=self._losses(u, c, p) if self.training else {})

    def _losses(self, u: list[Tensor], c: list[Tensor], p: list[Tensor]) -> Losses:
        config, clips = self.config, len(u[0])
        rebuilt = [decode(c_m + p_m) for decode, c_m, p_m in zip(self.decoders, c, p, strict=True)]
        with torch.autocast(u[0].device.type, enabled=False):  # a fifth moment is lost in half precision
            full = next(self.parameters()).dtype
            u, c, p, rebuilt = ([x.to(full) for x in group] for group in (u, c, p, rebuilt))
            similarity = torch.stack([discrepancy(x, y, config.moments) for x, y in combinations(c, 2)]).mean()
            difference = torch.stack([overlap(x, y) for x, y in [*zip(c, p, strict=True), *combinations(p, 2)]]).sum()
            reconstruction = (torch.stack(u) - torch.stack(rebuilt)).square().mean((0, 2))  # [B]
        return {
            "similarity": (config.similarity * similarity).expand(clips),
            # The paper prints a sum over dim² entries. Its weights go with the authors' code, which takes their mean.
            "difference": (config.difference / config.dim**2 * difference).expand(clips),
            "reconstruction": config.reconstruction * reconstruction,
        }


def discrepancy(x: Tensor, y: Tensor, moments: int) -> Tensor:
    """Compute the central moment discrepancy of two [B, D] samples in [0, 1] (Zellinger et al., 2017).

    It is the distance between their means, plus the distance between each of their central moments from 2 to `moments`.
    """
    gaps = [x.mean(0) - y.mean(0)]
    x, y = x - x.mean(0), y - y.mean(0)
    gaps += [(x**k).mean(0) - (y**k).mean(0) for k in range(2, moments + 1)]
    return torch.stack(gaps).norm(dim=-1).sum()


def overlap(x: Tensor, y: Tensor) -> Tensor:
    """Compute ‖XᵀY‖², the squared Frobenius norm, once both [B, D] samples are centred and each row has length 1."""
    x, y = (F.normalize(h - h.mean(0), dim=-1, eps=1e-6) for h in (x, y))
    return (x.T @ y).square().sum()


class _StackedLSTM(nn.Module):
    """Two bidirectional LSTMs with a norm between them. It gives the final state of all four directions."""

    def __init__(self, width: int, dim: int) -> None:
        super().__init__()
        self.lower, self.norm, self.upper = (
            _Bidirectional(width, dim),
            nn.LayerNorm(2 * dim),
            _Bidirectional(2 * dim, dim),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # [B, T, width] -> [B, 4·dim]
        states, lower = self.lower(x, mask)
        return torch.cat([lower, self.upper(self.norm(states), mask)[1]], dim=-1)


class _Bidirectional(nn.Module):
    def __init__(self, width: int, dim: int) -> None:
        super().__init__()
        self.forwards, self.backwards = Recurrent(width, dim), Recurrent(width, dim)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the [B, T, 2·dim] states, and the [B, 2·dim] final state of both directions."""
        ahead, behind = self.forwards(x), self.backwards(_reversed(x, mask))
        final = last_step(torch.cat([ahead, behind], dim=-1), mask)
        return torch.cat([ahead, _reversed(behind, mask)], dim=-1), final


def _reversed(x: Tensor, mask: Tensor) -> Tensor:
    """Reverse each clip's real steps, so that its padding still comes last and never reaches them."""
    index = mask.sum(1, keepdim=True) - 1 - torch.arange(x.shape[1], device=x.device)  # [B, T]
    return x.gather(1, index.clamp(min=0)[..., None].expand_as(x))
