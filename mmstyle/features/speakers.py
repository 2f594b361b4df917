"""Standardising a modality within each speaker, so that a model sees how a clip departs from that person's usual."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mmstyle.data import Example
from mmstyle.features.batches import OnDemand
from mmstyle.features.scaler import LIMIT
from mmstyle.notes import Note, warn

_PRIOR = 2  # the corpus counts as this many clips of each speaker, which keeps one or two from being scaled to nothing
_FEW = 8


def by_speaker(name: str, clips: Sequence[np.ndarray], examples: Sequence[Example]) -> Sequence[np.ndarray]:
    """Standardise [T, D] clips again within each speaker. A clip with no speaker stands alone."""
    rows: dict[object, list[int]] = defaultdict(list)
    for row, example in enumerate(examples):
        rows[example.speaker or row].append(row)
    if few := sum(len(own) for own in rows.values() if len(own) < _FEW):
        warn(
            Note(
                "few clips a speaker",
                f"{name}: {few:,} of {len(examples):,} clips have a speaker with under {_FEW} clips here, or none. "
                "data.by_speaker can then hardly tell what is usual for that person",
            )
        )
    statistics: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    for own in rows.values():
        count, total, squares = _PRIOR, 0.0, float(_PRIOR)  # each clip weighs the same, however long
        for frames in (frames.astype(np.float64) for frames in map(clips.__getitem__, own) if len(frames)):
            count, total, squares = count + 1, total + frames.mean(0), squares + np.square(frames).mean(0)
        mean = total / count
        statistics |= dict.fromkeys(own, (np.asarray(mean), np.sqrt(squares / count - np.square(mean))))

    def scaled(row: int) -> np.ndarray:
        mean, std = statistics[row]
        return ((clips[row] - mean) / std).clip(-LIMIT, LIMIT).astype(np.float32)

    lazy = OnDemand(scaled, range(len(examples)))
    return lazy if isinstance(clips, OnDemand) else list(lazy)
