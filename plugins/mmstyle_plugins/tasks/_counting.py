"""Metrics of discrete decisions, shared by the tasks."""

import numpy as np


def class_counts(truth: np.ndarray, decided: np.ndarray, classes: int = 2) -> list[np.ndarray]:
    """Count, for each class, the clips rightly given it, those that have it, and all that are given it."""
    return [np.bincount(x.astype(np.int64), minlength=classes) for x in (truth[truth == decided], truth, decided)]


def f1(hits: np.ndarray, support: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Compute F1 from the counts of `class_counts`. It is 0 for a class that neither occurs nor is predicted."""
    return 2 * hits / np.maximum(support + predicted, 1)


def decision_metrics(truth: np.ndarray, decided: np.ndarray, classes: int = 2) -> dict[str, float]:
    """Score decisions over the classes that occur in `truth`. F1 is weighted by their support. All 0 for no rows."""
    if not len(truth):
        return {"accuracy": 0.0, "balanced_accuracy": 0.0, "f1": 0.0}
    hits, support, predicted = class_counts(truth, decided, classes)
    return {
        "accuracy": float(hits.sum() / len(truth)),
        "balanced_accuracy": float(np.mean(hits[support > 0] / support[support > 0])),
        "f1": float(np.average(f1(hits, support, predicted), weights=support)),
    }


def balanced_scores(truth: np.ndarray, decided: np.ndarray, classes: int = 2) -> np.ndarray:
    """Give each clip's influence on the balanced accuracy: numbers that have its mean and its variance."""
    hits, support, _ = class_counts(truth, decided, classes)
    recall, own = hits / np.maximum(support, 1), truth.astype(np.int64)
    weight = len(truth) / (np.count_nonzero(support) * support[own])
    return recall[support > 0].mean() + weight * ((truth == decided) - recall[own])
