"""Perturbations: damage to one modality's features or to the sound itself, for scoring and for augmentation."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

import attrs
import numpy as np

from mmstyle.kinds import Component


@attrs.frozen
class PerturbationContext:
    """What a perturbation is built with. One that cannot work on this stream raises a ValueError."""

    modality: str
    # "frames": [T, D], standardised, so that 0 is the training mean. Text is "words": [T] Python strings, where ""
    # is a word that was lost; or, if the model reads the data's own word vectors, those [T, D] "vectors".
    # "sound": [T] mono float32 samples with full scale at 1, which only a perturbation `of_sound` gets.
    form: Literal["frames", "words", "vectors", "sound"]
    rate: int = 16_000  # samples a second, of sound


class Perturbation(Component):
    """Damages one clip's stream. Built with a `PerturbationContext`."""

    _kind = "perturbation"
    levels: ClassVar[Sequence[float]] = ()  # the levels at which a report scores it. With none, it has no curve
    min_frames: ClassVar[int] = 1  # a report draws its curve only where some clip has this many frames
    min_level: ClassVar[float] = 0.0  # the lowest level that it takes
    max_level: ClassVar[float] = math.inf  # the highest level that it takes
    neutral_level: ClassVar[float] = 0.0  # the level that changes nothing
    unit: ClassVar[str] = "level"  # what a level measures, for a plot's axis
    of_sound: ClassVar[bool] = False  # true if it changes a recording's samples, before an extractor reads them
    # The range from which a training copy draws its level. By default, that of `levels`.
    training_levels: ClassVar[tuple[float, float] | None] = None
    # If set, it is one of the default `augment.use`, which are applied from the lowest of these numbers up.
    default_order: ClassVar[int | None] = None
    fingerprint: str = ""  # changes whenever the sound that it returns would, since the features of that are cached

    @abstractmethod
    def __call__(self, steps: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        """Return the damaged steps, in the same shape, so that modalities stay aligned. Sound may change its length.

        Args:
            steps: a copy of the clip's real steps, which may be changed in place.
            level: how much damage to do. `neutral_level` is none.
            rng: the only source of randomness. A clip's generator is the same at every level.
        """
