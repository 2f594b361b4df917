"""Paired differences between cells, with intervals for the luck of the speakers, the seeds and the number of cells."""

from collections.abc import Hashable, Mapping, Sequence

import attrs
import numpy as np
from scipy.special import stdtrit

LEVEL = 0.05  # the chance that a study of equal cells calls any of them different
MIN_UNITS = 4  # speakers, or clips where those are unknown
_ENOUGH_DEGREES = 12  # a variance with fewer degrees of freedom borrows from the other cells'


@attrs.frozen
class Estimate:
    """A difference and its variance, before the study's other cells are allowed for."""

    mean: float
    variance: float = 0.0
    degrees_of_freedom: float = 0.0  # the degrees of freedom of `variance`
    reason: str = ""  # why there can be no verdict


@attrs.frozen
class Difference:
    mean: float
    interval: tuple[float, float] | None = None
    reason: str = ""  # why there is no interval, and so no verdict

    @property
    def different(self) -> bool | None:
        return None if self.interval is None else not self.interval[0] <= 0 <= self.interval[1]


def paired(cell: np.ndarray, reference: np.ndarray, units: Sequence[Hashable], exact: bool = False) -> Estimate:
    """Estimate mean(cell) − mean(reference), and how much it would vary with other units and other seeds.

    Args:
        cell, reference: scores as [seeds, clips], on the same clips.
        units: for each clip, what was sampled: its speaker, or else the clip itself.
        exact: whether `cell` owes nothing to a seed, so that one run of it is enough.
    """
    mean = float(cell.mean() - reference.mean())
    numbers: dict[Hashable, int] = {}
    index = np.array([numbers.setdefault(unit, len(numbers)) for unit in units])
    if len(reference) < 2 or (len(cell) < 2 and not exact):
        return Estimate(mean, reason="one seed cannot show how much runs vary; use --seeds 3 or more")
    if len(numbers) < MIN_UNITS:
        what = "clips" if len(numbers) == len(index) else "speakers"
        reason = f"it takes {MIN_UNITS} {what} to show how much they vary, and this split has {len(numbers)}"
        reason += "; try --folds, with a new --out"
        return Estimate(mean, reason=reason)

    sizes, pair = np.bincount(index), [_pseudo_values(scores, index) for scores in (cell, reference)]
    variance = (pair[0].mean(0) - pair[1].mean(0)).var(ddof=1) / len(sizes)
    effective = sizes.sum() ** 2 / np.square(sizes).sum()  # Kish's count: unequal speakers tell less
    satterthwaite = variance**2 / max(1, effective - 1)  # Satterthwaite's sum: how unsure the variance itself is
    for scores, values in zip((cell, reference), pair, strict=True):
        if (seeds := len(scores)) > 1:
            # The noise of one seed on one unit shows between units and between seeds, and must count once.
            residual = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
            counted = np.square(residual).sum() / ((seeds - 1) * (len(sizes) - 1)) / values.size
            between_seeds = max(0.0, scores.mean(1).var(ddof=1) / seeds - counted)
            variance += between_seeds
            satterthwaite += between_seeds**2 / (seeds - 1)
    # Units that agree by chance would otherwise pass the seeds' many degrees of freedom for the whole variance's.
    return Estimate(
        mean, float(variance), float(min(variance**2 / satterthwaite, effective) if satterthwaite else effective)
    )


def over_units(values: np.ndarray, units: Sequence[Hashable]) -> Difference:
    """Return the mean of one run's [clips] gains, with a 95% interval for other units and the same weights."""
    same_seeds = np.tile(values, (2, 1))
    return judge({"": paired(same_seeds, np.zeros_like(same_seeds), units)})[""]


def _pseudo_values(scores: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Turn [seeds, clips] into [seeds, units] by the jackknife. For units of equal size, these are their means."""
    sizes, sums = np.bincount(index), np.array([np.bincount(index, seed) for seed in scores])
    total = sums.sum(1, keepdims=True)
    return len(sizes) * total / len(index) - (len(sizes) - 1) * (total - sums) / (len(index) - sizes)


def judge(estimates: Mapping[str, Estimate], comparisons: int | None = None) -> dict[str, Difference]:
    """Return intervals that all hold together 95% of the time, by Bonferroni's correction.

    With a handful of speakers, one cell's variance is so unsure that a corrected interval would hide any difference.
    It then borrows degrees of freedom from the other cells', whose mean may raise it and never lowers it.

    Args:
        estimates: each cell's difference from the one reference.
        comparisons: how many to correct for, if that is not the number of `estimates`.
    """
    known = [estimate.variance for estimate in estimates.values() if not estimate.reason]
    quantile = 1 - LEVEL / 2 / max(1, comparisons or len(estimates))
    differences = {}
    for name, own in estimates.items():
        if own.reason:
            differences[name] = Difference(own.mean, reason=own.reason)
            continue
        # Sharing a reference, k differences correlate by 1/2, and their variances are worth 4k / (k + 3) of one.
        degrees_of_freedom = max(
            own.degrees_of_freedom, min(_ENOUGH_DEGREES, own.degrees_of_freedom * 4 * len(known) / (len(known) + 3))
        )
        borrowed = (1 - own.degrees_of_freedom / degrees_of_freedom) * max(0.0, float(np.mean(known)) - own.variance)
        half = float(stdtrit(degrees_of_freedom, quantile) * np.sqrt(own.variance + borrowed))
        differences[name] = Difference(own.mean, (own.mean - half, own.mean + half))
    return differences
