"""The trimming, levelling and averaging of `_voice.py` in torch alone, so that they can be exported as a graph."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmstyle_plugins.extractors._voice import _ALWAYS_KEPT, _HOP, _LEVEL, _MARGIN, _SMOOTHING


class VoiceGraph(nn.Module):
    """From a clip's samples to its frames.

    Args:
        encoder: turns [1, N] samples into [T, D] states.
        states_a_frame: how many of those are averaged.
        trim, level, above_noise: as for `voice`.
    """

    def __init__(
        self,
        encoder: Callable[[Tensor], Tensor],
        states_a_frame: float,
        trim: float,
        level: bool,
        above_noise: float = 0.0,
    ) -> None:
        super().__init__()
        self.encoder, self.states_a_frame = encoder, max(1, round(states_a_frame))
        self.trim, self.level, self.above_noise = trim, level, above_noise

    def forward(self, wave: Tensor) -> Tensor:  # [1, N] -> [F, D]
        states = self.encoder(self._voice(wave[0])[None])
        frame_of = torch.arange(states.shape[0]) // self.states_a_frame
        frames = (states.shape[0] + self.states_a_frame - 1) // self.states_a_frame
        members = (frame_of == torch.arange(frames)[:, None]).float()  # [F, T]
        return members @ states / members.sum(1, keepdim=True)

    def _voice(self, wave: Tensor) -> Tensor:
        length = torch.full((), wave.shape[0])
        padded = F.pad(wave, (0, _MARGIN))
        first, stop = self._audible(padded, length) if self.trim else (length * 0, length)
        count = (stop - first).clamp(min=_MARGIN).item()
        torch._check(count >= _MARGIN)
        wave = padded[first + torch.arange(count)]
        if self.level:
            wave = wave * _LEVEL / (wave.square().sum() / (stop - first)).sqrt().clamp(min=1e-4)
        return wave

    def _audible(self, padded: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first sample to keep, and the one after the last. Zeros follow the clip's `length` samples."""
        power = F.avg_pool1d(padded.square()[None, None], _HOP)[0, 0]
        hops = torch.arange(power.shape[0])
        real = hops < (length // _HOP).clamp(min=1)
        power = power * real
        loud = real & (power >= power.max() * 10 ** (-self.trim / 10))
        if self.above_noise:
            smooth = F.avg_pool1d(power[None, None], _SMOOTHING, 1, _SMOOTHING // 2)[0, 0] * real
            floor = smooth.masked_fill(~real, torch.inf).sort().values[real.sum(0, keepdim=True) // 10]
            over = torch.minimum(floor * 10 ** (self.above_noise / 10), smooth.max() * 10 ** (-_ALWAYS_KEPT / 10))
            loud = loud & (smooth >= over)
        first, last = torch.where(loud, hops, length).min(), (hops * loud).max()
        return (first * _HOP - _MARGIN).clamp(min=0), torch.minimum((last + 1) * _HOP + _MARGIN, length)


def power_spectrum(wave: Tensor, window: Tensor, hop: int, size: int) -> Tensor:
    """Compute the [1, size / 2 + 1, T] power of [1, N] samples' windows as a convolution, which every runtime has."""
    angles = (
        2 * torch.pi / size * torch.outer(torch.arange(size // 2 + 1), torch.arange(window.shape[0])).remainder(size)
    )
    basis = torch.cat([angles.cos(), angles.sin()]) * window
    real, imaginary = F.conv1d(wave[:, None], basis[:, None], stride=hop).chunk(2, dim=1)
    return real * real + imaginary * imaginary
