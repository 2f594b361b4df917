"""Losing some frames, some words or a whole modality. What is lost keeps its place, so streams stay aligned.

Liang et al. (2021), "MultiBench: Multiscale Benchmarks for Multimodal Representation Learning",
https://arxiv.org/abs/2107.07502
"""

import attrs
import numpy as np

from mmstyle.contracts import Perturbation, PerturbationContext


class _Dropping(Perturbation):
    levels = (0.25, 0.5, 0.75, 1.0)
    max_level = 1.0

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config: Config, context: PerturbationContext) -> None:
        self.blank = "" if context.form == "words" else 0.0

    def __call__(self, steps: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        steps[rng.random(len(steps)) < level] = self.blank
        return steps


class DropFrames(_Dropping):
    """Replaces each frame by the training mean, with the level as its chance."""

    unit = "share of frames dropped"
    min_frames = 2  # a clip that is pooled to one frame would lose all of it, as under `missing`

    def __init__(self, config: _Dropping.Config, context: PerturbationContext) -> None:
        if context.form != "frames":
            raise ValueError("text has no frames; try drop_words")
        super().__init__(config, context)


class DropWords(_Dropping):
    """Blanks each word, with the level as its chance."""

    unit = "share of words dropped"

    def __init__(self, config: _Dropping.Config, context: PerturbationContext) -> None:
        if context.form == "frames":
            raise ValueError("only text has words; try drop_frames")
        super().__init__(config, context)


class Missing(_Dropping):
    """Blanks the whole modality in some clips, with the level as each clip's chance."""

    unit = "share of clips without it"

    def __call__(self, steps: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        if rng.random() < level:
            steps[:] = self.blank
        return steps
