"""Metrics of real-valued predictions, shared by the tasks.

Lin (1989), A Concordance Correlation Coefficient to Evaluate Reproducibility.
https://doi.org/10.2307/2532051
"""

import numpy as np


def is_constant(x: np.ndarray) -> bool:
    """Say whether the values differ by float32's rounding at most, as one input's answers do from batch to batch."""
    return bool(np.ptp(x) <= 1e-6 * np.abs(x).max())


def agreement(y: np.ndarray, p: np.ndarray) -> dict[str, float]:
    """Score [N] predictions `p` of the labels `y`. Both correlations are 0 if either side is constant."""
    y, p = y.astype(np.float64), p.astype(np.float64)
    errors = {"mae": float(np.abs(p - y).mean()), "rmse": float(np.sqrt(np.square(p - y).mean()))}
    if is_constant(y) or is_constant(p):
        return errors | {"corr": 0.0, "ccc": 0.0}
    covariance = np.mean((y - y.mean()) * (p - p.mean()))
    concordance = 2 * covariance / (y.var() + p.var() + (y.mean() - p.mean()) ** 2)
    return errors | {"corr": float(np.corrcoef(p, y)[0, 1]), "ccc": float(concordance)}


def same_answer(y: np.ndarray, p: np.ndarray, of: str = "") -> list[str]:
    """Return a warning if the labels vary and the predictions, by comparison, do not."""
    if is_constant(y) or not (is_constant(p) or np.ptp(p) < 1e-3 * np.std(y, dtype=np.float64)):
        return []
    return [f"every clip gets the same answer{of}, {p[0]:.3g}"]
