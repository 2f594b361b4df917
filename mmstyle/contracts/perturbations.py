"""Perturbations: damage that is done to one modality while a finished run is scored."""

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
    form: Literal["frames", "words", "vectors"]


class Perturbation(Component):
    """Damages one clip's stream. Built with a `PerturbationContext`."""

    _kind = "perturbation"
    levels: ClassVar[Sequence[float]] = ()  # the levels at which a report scores it. With none, it has no curve
    max_level: ClassVar[float] = math.inf  # the highest level that it takes

    @abstractmethod
    def __call__(self, steps: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        """Return the damaged steps, in the same shape, so that aligned modalities stay aligned.

        Args:
            steps: a copy of the clip's real steps, which may be changed in place.
            level: how much damage to do. 0 is none.
            rng: the only source of randomness. A clip's generator is the same at every level.
        """
