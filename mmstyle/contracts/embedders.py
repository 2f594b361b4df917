"""Embedders: from speech to a vector that says whose voice it is."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from mmstyle.kinds import Component


class Embedder(Component):
    """Turns speech into a speaker embedding. Built with a `MediaContext`.

    Splitting by voice clusters the embeddings of whole clips, and a timeline those of short windows.
    """

    _kind = "embedder"
    fingerprint: str  # changes whenever the embeddings would, as with other weights. The core adds the options
    window: ClassVar[float] = 1.6  # seconds of speech that are enough to tell a voice
    # Two groups of clips are one speaker if the cosine between their mean embeddings is above this.
    same_speaker: ClassVar[float] = 0.5
    # The same for the windows of one recording, whose speakers share a room and a microphone. None: `same_speaker`.
    same_speaker_in_recording: ClassVar[float | None] = None

    @abstractmethod
    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        """Return [N, D] embeddings, to be compared by cosine, for N mono float32 waves at 16 kHz of 0.1 s or more.

        A wave's embedding must depend on that wave alone.
        """
