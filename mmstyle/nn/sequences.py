"""Reading and reshaping masked sequences. No result depends on the other clips in the batch."""

from collections.abc import Collection
from functools import reduce

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor

from mmstyle.contracts import Stream, Streams

_MAX_WEIGHTS = 1 << 18  # in a clip's matrix from old steps to new ones, which one long clip makes its whole batch pay


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Average each clip's real steps, as [B, D]. A clip with no steps gets zeros.

    Args:
        x: [B, T, D].
        mask: [B, T], true at real steps.
    """
    real = mask[..., None]
    return (x * real).sum(1) / real.sum(1).clamp(min=1)


def last_step(x: Tensor, mask: Tensor) -> Tensor:
    """Take each clip's last real step, as [B, D]. A clip with no steps gets zeros.

    Args:
        x: [B, T, D].
        mask: [B, T], true at real steps. The padding may be on either side.
    """
    last = (torch.arange(mask.shape[1], device=mask.device) * mask).amax(1)
    return x.gather(1, repeat(last, "b -> b 1 d", d=x.shape[-1]))[:, 0] * (mask.sum(1) > 0)[:, None]


def without_context(text: Stream, separator: int | None) -> Tensor:
    """Return the [B, T] mask of each clip's own steps, without the dialogue's earlier turns that stand before them.

    Args:
        text: [B, T] token ids, and their mask.
        separator: `DataSpec.separator`. Two of them in a row end the earlier turns.
    """
    if separator is None:
        return text.mask
    found = (text.values == separator) & text.mask
    ends = found & F.pad(found, (1, 0))[:, :-1]  # the second of the two
    after = ends.cumsum(1) - ends.long() > 0
    return text.mask & (after | (ends.sum(1, keepdim=True) == 0))


def resample(stream: Stream, mask: Tensor) -> Tensor:
    """Stretch or shrink each clip to as many steps as `mask` gives it: [B, S, D] -> [B, T, D].

    A new step is the mean of the old ones that it covers, weighted by overlap. Equal lengths change nothing.
    """
    x = stream.values
    old = rearrange(stream.mask.sum(1), "b -> b 1 1")
    new = rearrange(mask.sum(1), "b -> b 1 1")
    if torch.compiler.is_exporting() or x.shape[1] * mask.shape[1] > _MAX_WEIGHTS:  # a graph serves any length
        return _resample_long(x, old, new, mask.shape[1])
    s = rearrange(torch.arange(x.shape[1], device=x.device), "s -> 1 1 s")
    t = rearrange(torch.arange(mask.shape[1], device=x.device), "t -> 1 t 1")
    # On a line of old·new units, old step s covers [s·new, (s+1)·new), and new step t likewise.
    overlap = torch.minimum((s + 1) * new, (t + 1) * old) - torch.maximum(s * new, t * old)
    weights = overlap.clamp(min=0) * mask[..., None] / old.clamp(min=1)  # [B, T, S]
    return weights.to(x.dtype) @ x


def _resample_long(x: Tensor, old: Tensor, new: Tensor, steps: int) -> Tensor:
    """Do as `resample` in memory of S + T, not S·T: each overlap starts where an old step or a new one starts."""
    s = rearrange(torch.arange(x.shape[1], device=x.device), "s -> 1 s 1")
    t = rearrange(torch.arange(steps, device=x.device), "t -> 1 t 1")
    values, length = x.to(torch.promote_types(x.dtype, torch.float32)), old.clamp(min=1)

    def overlap(s: Tensor, t: Tensor) -> Tensor:
        units = torch.minimum((s + 1) * new, (t + 1) * old) - torch.maximum(s * new, t * old)
        return (units * (s < old) * (t < new)).to(values.dtype) / length

    source = (t * old // new.clamp(min=1)).clamp(max=x.shape[1] - 1)  # the old step in which each new one starts
    target = (s * new // length).clamp(max=steps - 1)  # and the reverse
    first = values.gather(1, source.expand(-1, -1, x.shape[2])) * overlap(source, t)  # [B, T, D]
    later = values * (overlap(s, target) * (s * new > target * old))  # [B, S, D]
    return first.scatter_add(1, target.expand_as(later), later).to(x.dtype)


def to_words(others: Streams, mask: Tensor) -> list[Tensor]:
    """Resample each modality to one step a word, as [B, T, D] each.

    Args:
        others: the modalities besides text.
        mask: the text's [B, T] mask.
    """
    return [resample(stream, mask) for stream in others.values()]


def join(streams: Collection[Stream], max_steps: int) -> Stream:
    """Put streams side by side, each resampled to the length of its clip's longest.

    Args:
        streams: [B, T, D] each, of any lengths.
        max_steps: longer clips are averaged down to this many steps.
    """
    masks = [stream.mask for stream in streams]
    lengths = torch.stack([mask.sum(1) for mask in masks]).amax(0)
    steps = torch.sym_min(reduce(torch.sym_max, (mask.shape[1] for mask in masks)), max_steps)  # free, in an export
    mask = torch.arange(steps, device=lengths.device) < lengths[:, None]
    return Stream(torch.cat([resample(stream, mask) for stream in streams], dim=-1), mask)
