"""Gaussian noise on a modality's features, as from a poor sensor.

Liang et al. (2021), "MultiBench: Multiscale Benchmarks for Multimodal Representation Learning",
https://arxiv.org/abs/2107.07502
"""

import attrs
import numpy as np

from mmstyle.contracts import Perturbation, PerturbationContext


class Noise(Perturbation):
    """Adds independent Gaussian noise to every feature. The level is its size, in the feature's training deviations."""

    levels, unit = (0.25, 0.5, 1.0, 2.0), "noise, in standard deviations"

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config: Config, context: PerturbationContext) -> None:
        if context.form != "frames":
            raise ValueError("text has no features to add noise to; try drop_words")

    def __call__(self, steps: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        return steps + level * rng.standard_normal(steps.shape, np.float32)
