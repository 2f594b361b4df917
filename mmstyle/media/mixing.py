"""From decoded channels to the mono samples that models hear: mixing down, removing a DC offset, and resampling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_OPPOSED = -0.25  # the correlation under which a channel counts as inverted. Unrelated channels stay near 0
_SURROUND = {"FC": 1, "FL": 0.5, "FR": 0.5, "LFE": 0}  # the centre holds the speech, so it enters whole
_REAR = 0.25


def full_scale(samples: np.ndarray) -> np.ndarray:
    """Return float32 samples with full scale at 1. Integers are scaled by their type."""
    if samples.dtype.kind != "f":
        samples = samples / 2.0 ** (8 * samples.dtype.itemsize - 1) - (samples.dtype.kind == "u")
    return samples.astype(np.float32, copy=False)


def channels_of(frame: Any) -> np.ndarray:
    """Return a PyAV frame's samples as [channels, samples]."""
    samples = frame.to_ndarray()
    return full_scale(samples if frame.format.is_planar else samples.reshape(-1, frame.layout.nb_channels).T)


def mixed(channels: np.ndarray, names: Sequence[str] = ()) -> np.ndarray:
    """Mix [channels, samples] down so that mono, stereo and 5.1 copies of a voice come out equally loud.

    A channel in opposite phase to the others is inverted first, or the voice would cancel.

    Args:
        channels: float32 samples.
        names: FFmpeg's name for each channel, where the file gives them.
    """
    count = len(channels)
    if count == 1:
        return channels[0]
    centred = channels - channels.mean(1, keepdims=True)
    covariance = (centred @ centred.T).astype(np.float64)
    energy = covariance.diagonal()
    reference = int((energy >= energy.max() / 2).argmax())  # the first of the loud channels
    signs = np.where(covariance[reference] < _OPPOSED * np.sqrt(energy * energy[reference]), -1, 1)
    if "FC" not in names and count not in (6, 8):  # stereo, or an array of microphones
        return (signs / count).astype(np.float32) @ channels
    names = names if "FC" in names else ["FL", "FR", "FC", "LFE", *[""] * (count - 4)]  # a WAV's order
    weights = signs * np.array([_SURROUND.get(name, _REAR) for name in names])
    if (total := weights @ covariance @ weights) > energy.max():  # as it is if all the channels hold the same
        weights = weights * math.sqrt(energy.max() / total)
    return weights.astype(np.float32) @ channels


def without_offset(wave: np.ndarray, length: int | None = None) -> np.ndarray:
    """Remove a DC offset: subtract the mean of the first `length` samples, or of all."""
    return wave - np.float32(wave[:length].mean(dtype=np.float64))


class Resampler:
    """Resamples [channels, samples] that come in pieces, as if they had come whole."""

    def __init__(self, own: int, rate: int, channels: int = 1) -> None:
        import av

        self.own = own
        self.each = [av.AudioResampler("flt", "mono", rate) for _ in range(channels * (own != rate))]

    def __call__(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        """Return the samples that are ready. With `last`, those that the filter still holds too."""
        import av

        resampled = []
        for resampler, row in zip(self.each, samples, strict=False):
            frames = []
            if len(row):
                frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(row)[None], format="flt", layout="mono")
                frame.sample_rate = self.own
                frames = resampler.resample(frame)
            frames += resampler.resample(None) if last else []
            resampled.append(np.concatenate([row[:0], *(frame.to_ndarray()[0] for frame in frames)]))
        return np.stack(resampled) if self.each else samples


def resampled(wave: np.ndarray, own: int, rate: int) -> np.ndarray:
    """Resample mono samples from the rate `own` to `rate`."""
    return Resampler(own, rate)(wave[None], last=True)[0]
