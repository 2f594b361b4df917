"""Making probabilities mean what they say, and measuring whether they do.

Guo et al. (2017), "On Calibration of Modern Neural Networks", https://arxiv.org/abs/1706.04599
Platt (1999), "Probabilistic Outputs for Support Vector Machines"
"""

import numpy as np

_BINS = 10
_LEAST_SCALE, _MOST_SCALE = 0.02, 100.0


def softmax(logits: np.ndarray) -> np.ndarray:
    """Turn [N, K] logits into probabilities, in float64."""
    powers = np.exp(logits.astype(np.float64) - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def inverse_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Find the factor on [N, K] logits that makes the [N] labels most likely (temperature scaling).

    As in Platt's method, N clips without an error count as (N + 1) / (N + 2) right, and not as certainty.
    """
    clips, classes = logits.shape
    logits = logits.astype(np.float64)
    own = logits[np.arange(clips), labels]
    wanted = (own + ((logits.sum(1) - own) / (classes - 1) - own) / (clips + 2)).mean()
    # The loss is convex in the factor. It is least where the model expects the logit that the labels have.
    low, high = np.log(_LEAST_SCALE), np.log(_MOST_SCALE)
    for _ in range(24):
        middle = (low + high) / 2
        expected = (softmax(logits * np.exp(middle)) * logits).sum(1).mean()
        low, high = (middle, high) if expected < wanted else (low, middle)
    return float(np.exp((low + high) / 2))


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Compute the expected calibration error (ECE): the mean gap between confidence and accuracy, over ten bins."""
    bins = np.minimum((confidence * _BINS).astype(np.int64), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))
