"""Standardising a modality with the statistics of the training split."""

from collections.abc import Sequence

import attrs
import numpy as np

LIMIT = 10.0  # deviations: a column that barely moved in training must not explode on new input


@attrs.frozen(eq=False)
class Scaler:
    mean: np.ndarray  # [D]
    std: np.ndarray  # [D]

    @classmethod
    def fit(cls, clips: Sequence[np.ndarray], width: int) -> "Scaler":
        """Over all finite frames, in float64, one clip in memory at a time."""
        clips = [clip for clip in clips if clip.size]
        count, total, squares = np.zeros((3, width))
        for clip in clips:
            finite = np.isfinite(clip)
            count += finite.sum(0)
            total += clip.sum(0, dtype=np.float64, where=finite)
        mean = total / count.clip(min=1)
        for clip in clips:
            squares += np.square(clip - mean).sum(0, where=np.isfinite(clip))
        std = np.sqrt(squares / count.clip(min=1))
        constant = std <= 1e-7 * np.abs(mean)  # within float32's rounding
        return cls(mean, np.where(constant, 1.0, std))

    def __call__(self, clip: np.ndarray) -> np.ndarray:
        """[T, D] -> [T, D]. A non-finite value becomes the mean, which is 0."""
        scores = (clip.reshape(-1, len(self.mean)) - self.mean) / self.std
        return np.where(np.isfinite(scores), scores, 0).clip(-LIMIT, LIMIT).astype(np.float32)
