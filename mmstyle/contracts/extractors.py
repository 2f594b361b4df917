"""Extractors and aligners: from a recording to frames, and to its words' times."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import attrs
import numpy as np
import torch

from mmstyle.kinds import Component
from mmstyle.media.recording import Media


@attrs.frozen
class MediaContext:
    """What an extractor or an aligner is built with. Each parallel job builds its own."""

    device: torch.device


class Extractor(Component):
    """Turns a recording into frames. Built with a `MediaContext`.

    A clip's frames must depend on that clip alone. Raise `mmstyle.data.BadMedia` for a fault of the file.
    """

    _kind = "extractor"
    fingerprint: str  # changes whenever the frames would, as with other weights. The core adds the options
    width: int  # D; 0 if the files decide it
    # What it reads of a recording, so that files are checked for that before any model loads.
    takes: ClassVar[Literal["sound", "pictures"] | None] = None
    modality: ClassVar[str | None] = None  # the modality to suggest it for, when a corpus's video goes unused
    recipe: ClassVar[str | None] = None  # the recipe that `data inspect` suggests
    # `extract` for a list of clips of similar length.
    extract_batch: Callable[[list[Media]], Iterable[tuple[np.ndarray, np.ndarray]]] | None = None
    # A static `locate(config, modality, path)`: the file that it reads in place of a clip's recording.
    locate: Callable[[Any, str, Path], Path] | None = None
    feature_names: Callable[[Media], Sequence[str]] | None = None  # names the D features. All clips must agree
    # Builds `extract` in torch alone, for sound.onnx: from [1, N] samples at 16 kHz to [F, D] frames.
    graph: Callable[[], torch.nn.Module] | None = None
    longest: float = math.inf  # the seconds of sound that `graph` takes

    @abstractmethod
    def extract(self, media: Media) -> tuple[np.ndarray, np.ndarray]:
        """Return [F, D] frames, and their [F, 2] starts and ends in seconds, in order. Leave failed frames out."""


class Aligner(Component):
    """Finds when each word is spoken. Built with a `MediaContext`."""

    _kind = "aligner"
    fingerprint: str  # as an extractor's
    mismatch: bool = False  # true after an `align` whose words did not fit the sound. Many draw a warning
    language: str = ""  # the code of the one that it listens for. If it is empty, the core may set it for a call
    # Returns the code of the one language of some clips, or "". The core asks once for a corpus or a long recording.
    detect_language: Callable[[list[Media]], str] | None = None

    @abstractmethod
    def align(self, media: Media, words: Sequence[str] | None) -> tuple[Sequence[str], np.ndarray]:
        """Return the words, and their [W, 2] starts and ends in seconds. If `words` is None, transcribe them first."""
