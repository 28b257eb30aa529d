"""Convex multinomial regression, with an optional penalty on unequal mean scores."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from fairreg.data.groups import Codes, Floats

TYPICAL_CURVATURE = 0.1  # Of the cross-entropy in a row's score, which is p(1 - p).
LEAST_CURVATURE = 1e-9
# The preconditioner's rank is the square root of the number of rows, within these limits.
LOWEST_RANK, HIGHEST_RANK = 32, 128


def fit_logistic(
    features: Floats,
    y: Codes,
    weight: Floats,
    n_classes: int,
    *,
    ridge: float,
    contrasts: Floats | None = None,
    offset: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """Minimise mean cross-entropy + ridge |W|^2 / 2 + |contrasts W|^2; return W and the bias.

    Two classes share one row of weights, as in scikit-learn. Time and memory grow linearly with
    the columns. A fixed `offset` is added to each row's score.
    """
    features, share = np.asarray(features), weight / weight.sum()
    dim, n_scores = features.shape[1], 1 if n_classes == 2 else n_classes
    # In the features' own precision, which spares a float64 copy of a float32 matrix.
    mean = share.astype(np.result_type(features, np.float32)) @ features
    design = np.subtract(features, mean, out=np.empty(features.shape, np.float32))
    penalised = np.empty((0, dim)) if contrasts is None else contrasts
    whiten = _preconditioner(design, share, ridge, penalised)
    truth = y == np.arange(n_classes)[-n_scores:, None]

    def unpack(flat: Floats) -> tuple[Floats, Floats]:
        point = flat.reshape(n_scores, dim + 1)
        return whiten(point[:, :dim]), point[:, dim] / TYPICAL_CURVATURE**0.5

    def objective(flat: Floats) -> tuple[float, Floats]:
        weights, bias = unpack(flat)
        scores = weights.astype(np.float32) @ design.T + (bias[:, None] + offset)
        log_total = np.logaddexp(0, scores[0]) if n_scores == 1 else np.logaddexp.reduce(scores)
        residuals = (np.exp(scores - log_total) - truth) * share
        pull = ridge * weights + 2 * (weights @ penalised.T) @ penalised
        value = share @ (log_total - (scores * truth).sum(0)) + (pull * weights).sum() / 2
        by_weight = whiten(residuals.astype(np.float32) @ design + pull)
        return float(value), np.c_[by_weight, residuals.sum(1) / TYPICAL_CURVATURE**0.5].ravel()

    start = np.zeros(n_scores * (dim + 1))
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-8})
    weights, bias = unpack(found.x)
    return weights, bias - weights @ mean


def _preconditioner(
    design: NDArray[np.float32], share: Floats, ridge: float, contrasts: Floats
) -> Callable[[Floats], Floats]:
    """Multiply by the inverse square root of an estimate of the Hessian.

    In those coordinates L-BFGS needs few iterations. For wide features, the estimate is of low rank
    plus a multiple of the identity: beside the ridge, all but their strongest directions are alike.
    """
    roots = np.sqrt(TYPICAL_CURVATURE * share).astype(np.float32)[:, None]
    rank = int(np.clip(len(design) ** 0.5, LOWEST_RANK, HIGHEST_RANK))
    if design.shape[1] <= 4 * rank + len(contrasts):  # The whole matrix then costs no more.
        weighted = roots * design
        energies, directions = np.linalg.eigh(weighted.T @ weighted + 2 * contrasts.T @ contrasts)
        exact = directions / np.sqrt(np.maximum(energies + ridge, LEAST_CURVATURE)) @ directions.T
        return lambda rows: rows @ exact
    # A Nyström approximation, which starts from evenly spaced rows.
    sketch = roots * (design @ design[:: -(-len(design) // rank)].T)
    leading = (principal_directions(sketch.T)[1].astype(np.float32) * roots.T) @ design
    weakest = principal_directions(leading)[0].min() if len(leading) == sketch.shape[1] else 0.0
    rest = max(ridge + weakest, LEAST_CURVATURE)
    energies, directions = principal_directions(np.vstack([leading, 2**0.5 * contrasts]))
    changes = np.maximum(energies + ridge, rest) ** -0.5 - rest**-0.5
    return lambda rows: rows * rest**-0.5 + (rows @ directions.T * changes) @ directions


def principal_directions(rows: NDArray[np.floating]) -> tuple[Floats, Floats]:
    """The squared singular values of a few long rows, and an orthonormal basis of them.

    This is many times quicker than an SVD. Directions that only rounding makes are left out.
    """
    rows = rows.astype(np.float64)
    energies, mixtures = np.linalg.eigh(rows @ rows.T)
    kept = energies > 1e-12 * energies.max(initial=0)
    return energies[kept], (mixtures[:, kept] / np.sqrt(energies[kept])).T @ rows


def softmax(logits: Floats) -> Floats:
    """Along each row, in plain NumPy, which `export` can trace."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))
