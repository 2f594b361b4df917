"""Standardising a modality with the statistics of the training split, after windowing it if asked."""

from collections.abc import Sequence

import attrs
import numpy as np

LIMIT = 10.0  # deviations: a column that barely moved in training must not explode on new input
_MARGIN = 2.0  # deviations beyond the training range, from which a value is far outside it


def moments(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation over its finite values, in float64; NaN if it has none."""
    if len(parts) == 1 and len(parts[0]) and np.isfinite(parts[0]).all():  # the usual case, three times as fast
        values = parts[0].astype(np.float64)
        return values.mean(0), values.std(0)
    with np.errstate(invalid="ignore"):
        count = sum(np.isfinite(part).sum(0) for part in parts)
        mean = sum(part.sum(0, dtype=np.float64, where=np.isfinite(part)) for part in parts) / np.asarray(count)
        squares = sum(np.square(part - mean).sum(0, where=np.isfinite(part)) for part in parts)
        return mean, np.sqrt(squares / np.asarray(count))


def windowed(clip: np.ndarray, windows: int) -> np.ndarray:
    """Cut [T, D] into equal stretches, and return their means and standard deviations as [min(T, windows), 2·D]."""
    if not windows:
        return clip
    parts = np.array_split(np.asarray(clip), min(windows, len(clip))) if len(clip) else []
    return np.array([np.concatenate(moments([part])) for part in parts]).reshape(-1, 2 * clip.shape[1])


def moment_frames(clip: np.ndarray, windows: int) -> np.ndarray:
    """Shrink [T, D] to two frames a window, its mean ∓ its standard deviation. `windowed` gives the same for both."""
    if len(clip) <= 2 * windows:
        return clip
    mean, std = np.split(windowed(clip, windows), 2, axis=1)
    return np.stack([mean - std, mean + std], axis=1).reshape(-1, clip.shape[1])


@attrs.frozen(eq=False)
class Scaler:
    mean: np.ndarray
    std: np.ndarray
    windows: int
    span: np.ndarray  # [2, D]: the least and the greatest training value
    limit: float = LIMIT

    @classmethod
    def fit(cls, clips: Sequence[np.ndarray], width: int, windows: int) -> "Scaler":
        parts = [windowed(clip.reshape(-1, width), windows) for clip in clips]
        mean, std = moments(parts)
        varies = std > 1e-7 * np.abs(mean)  # by more than float32's rounding
        mean = np.nan_to_num(mean)
        span = np.stack([mean, mean])
        for part in parts:
            finite = np.isfinite(part)
            span[0] = np.minimum(span[0], part.min(0, where=finite, initial=np.inf))
            span[1] = np.maximum(span[1], part.max(0, where=finite, initial=-np.inf))
        return cls(mean, np.where(varies, std, 1.0), windows, span)

    def as_identity(self) -> "Scaler":
        """Return the scaler that leaves frames as they are, for a pretrained encoder that goes on from them."""
        margin = _MARGIN * self.std  # so that the same values count as far outside the training range
        span = self.span + np.stack([-margin, margin])
        return Scaler(np.zeros_like(self.mean), np.ones_like(self.std), self.windows, span, limit=1e9)

    def covering(self, clips: Sequence[np.ndarray]) -> "Scaler":
        """Widen the training range to take in these clips too. The mean and standard deviation stay."""
        low, high = self.span
        for clip in clips:
            x = windowed(clip.reshape(-1, self.input_width), self.windows)
            x = np.where(np.isfinite(x), x, self.mean)
            low, high = np.minimum(low, x.min(0, initial=np.inf)), np.maximum(high, x.max(0, initial=-np.inf))
        return attrs.evolve(self, span=np.stack([low, high]))

    @property
    def input_width(self) -> int:
        return len(self.mean) // (2 if self.windows else 1)

    def __call__(self, clip: np.ndarray) -> np.ndarray:
        """Standardise one clip's frames. A non-finite value becomes the mean, which is 0."""
        scores = (windowed(clip.reshape(-1, self.input_width), self.windows) - self.mean) / self.std
        return np.where(np.isfinite(scores), scores, 0).clip(-self.limit, self.limit).astype(np.float32)

    def far_outside(self, clips: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Count, for each column, the values that lie far outside the training range, and all finite values."""
        low, high = self.span[0] - _MARGIN * self.std, self.span[1] + _MARGIN * self.std
        far, finite = np.zeros((2, len(self.mean)), np.int64)
        for clip in clips:
            x = windowed(clip.reshape(-1, self.input_width), self.windows)
            far += (np.isfinite(x) & ((x < low) | (x > high))).sum(0)
            finite += np.isfinite(x).sum(0)
        return far, finite
