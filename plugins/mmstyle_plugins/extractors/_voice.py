"""What the extractors of sound do before and after their encoder."""

from itertools import pairwise

import numpy as np

from mmstyle.data import Media

RATE = 16_000
_HOP = RATE // 100
_MARGIN = RATE // 10  # kept on each side of the trimmed sound
_SMOOTHING = 9  # hops over which power is averaged, so that noise is steady
_ALWAYS_KEPT = 12  # dB under the loudest part
_LEVEL = 0.05  # the root mean square of a levelled clip: 26 dB under full scale


def voice(media: Media, trim: float, level: bool, above_noise: float = 0.0) -> tuple[float, np.ndarray]:
    """Decode a clip without its quiet ends. Return its start time, and 0.1 s of samples or more.

    Args:
        media: the clip.
        trim: the ends that are this many dB under the peak are dropped; 0 keeps them.
        level: whether to make all clips equally loud.
        above_noise: the ends that are not this many dB over the noise floor are dropped too; 0 keeps them.
    """
    wave, first = media.sound(RATE), 0
    if trim and len(wave) > _MARGIN:
        power = np.square(wave[: len(wave) // _HOP * _HOP]).reshape(-1, _HOP).mean(1)
        audible = power >= power.max() * 10 ** (-trim / 10)
        loud = np.flatnonzero(audible & _over_noise(power, above_noise) if above_noise else audible)
        first = max(0, loud[0] * _HOP - _MARGIN)
        wave = wave[first : (loud[-1] + 1) * _HOP + _MARGIN]
    if level:
        wave = wave * np.float32(_LEVEL / max(np.sqrt(np.square(wave).mean()), 1e-4))  # silence stays silent
    return first / RATE, np.pad(wave, (0, max(0, _MARGIN - len(wave))))


def _over_noise(power: np.ndarray, decibels: float) -> np.ndarray:
    """Say which hops lie clearly over the noise floor: the power that the quietest tenth of the clip stays under."""
    smooth = np.convolve(power, np.ones(_SMOOTHING) / _SMOOTHING, "same")
    floor = np.sort(smooth)[len(smooth) // 10]
    # A clip with no pause has no floor to find. Then only what lies well under its loudest part may go.
    return smooth >= min(floor * 10 ** (decibels / 10), smooth.max() * 10 ** (-_ALWAYS_KEPT / 10))


def averaged(states: np.ndarray, start: float, step: float, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """Average [T, D] states, one each `step` seconds from `start`, to about `rate` frames a second, with intervals."""
    edges = np.append(np.arange(0, len(states), max(1, round(1 / (rate * step)))), len(states))
    frames = np.stack([states[first:stop].sum(0) for first, stop in pairwise(edges)])  # reduceat is slow on wide rows
    frames = frames / np.diff(edges).astype(np.float32)[:, None]
    return frames, start + step * np.stack([edges[:-1], edges[1:]], axis=1)


def joined(pieces: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Put the frames and the intervals of a clip's pieces in a row."""
    return np.concatenate([frames for frames, _ in pieces]), np.concatenate([times for _, times in pieces])
