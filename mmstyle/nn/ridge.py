"""Ridge regression, with its penalty chosen by cross-validation over groups of clips."""

from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

FOLDS = 6
_STEP, _MIN_STEPS, _MAX_STEPS = 3.0, -3, 6  # the penalties that may be tried are 3^k, for k from -3 to 6


class Ridge(NamedTuple):
    weight: Tensor  # [D, K]
    bias: Tensor  # [K]
    held_out: Tensor  # [N, K]: each row's prediction by the fit that left out its fold


def fit_ridge(x: Tensor, y: Tensor, groups: Tensor) -> Ridge:
    """Fit y ≈ x @ weight + bias, under the penalty whose held-out predictions correlate best with y.

    Args:
        x: [N, D] centred features, whose rows have about unit length.
        y: [N, K] centred targets.
        groups: [N] numbers. Rows with the same one are held out together.
    """
    x = torch.cat([x, torch.ones(len(x), 1)], 1)
    fold_of = groups.unique(return_inverse=True)[1] % FOLDS
    folds = [(fold_of == fold).nonzero()[:, 0] for fold in fold_of.unique()]
    # The system of equations has a row for each clip, or else for each feature: whichever are fewer.
    solve = partial(_dual, x @ x.T) if len(x) <= x.shape[1] else partial(_primal, x.T @ x)
    fit = cache(lambda step: solve(x, y, folds, _STEP**step))

    def score(step: int) -> float:
        return float(torch.cosine_similarity(fit(step)[1].flatten(), y.flatten(), dim=0))

    best, direction = 0, 1 if score(1) > score(0) else -1
    while _MIN_STEPS <= best + direction <= _MAX_STEPS and score(best + direction) > score(best):
        best += direction
    weight, held_out = fit(best)
    return Ridge(weight[:-1], weight[-1], held_out)


def _cholesky(gram: Tensor, penalty: float) -> Tensor:
    penalised = gram.clone()
    # The least that float32 can tell from rounding, which with many rows may be more than the penalty.
    penalised.diagonal().add_(max(penalty, 1e-6 * float(gram.trace())))
    return torch.linalg.cholesky(penalised)


def _dual(gram: Tensor, x: Tensor, y: Tensor, folds: list[Tensor], penalty: float) -> tuple[Tensor, Tensor]:
    """Solve by the [N, N] Gram matrix. A fold's held-out residuals follow from its block of the inverse."""
    inverse = torch.cholesky_inverse(_cholesky(gram, penalty))
    coefficients, held_out = inverse @ y, y.clone()
    for rows in folds:
        held_out[rows] -= torch.linalg.solve(inverse[rows[:, None], rows], coefficients[rows])
    return x.T @ coefficients, held_out


def _primal(gram: Tensor, x: Tensor, y: Tensor, folds: list[Tensor], penalty: float) -> tuple[Tensor, Tensor]:
    """Solve by the [D, D] covariance, and again without each fold's share of it."""
    products, held_out = x.T @ y, torch.empty_like(y)
    for rows in folds:
        own = x[rows]
        factor = _cholesky(torch.addmm(gram, own.T, own, alpha=-1), penalty)
        held_out[rows] = own @ torch.cholesky_solve(products - own.T @ y[rows], factor)
    return torch.cholesky_solve(products, _cholesky(gram, penalty)), held_out
