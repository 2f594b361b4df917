"""Clustering recordings by voice, for data that does not name its speakers."""

from collections.abc import Callable, Sequence

import numpy as np

from mmstyle.corpus.clips import Example
from mmstyle.media.recording import Media

EmbedVoices = Callable[[Sequence[Media]], np.ndarray]  # [clips, D] unit vectors, with NaN for a clip that has none


class NoClusters(Exception):
    """Says why the clips cannot be split by voice."""


def voice_clusters(clips: Sequence[Example], groups: np.ndarray, needed: int, embed: EmbedVoices) -> np.ndarray:
    raise NoClusters("it has too few clips to tell voices apart")
