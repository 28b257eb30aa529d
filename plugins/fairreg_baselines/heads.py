"""Linear heads that are fitted outside the training loop."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fairreg import Codes, Trainer
from fairreg.metrics.logistic import fit_logistic
from fairreg.nn import Head

Matrix = NDArray[np.float64]


def as_matrix(tensor: Tensor) -> Matrix:
    return tensor.cpu().double().numpy()


def write_head(head: nn.Linear, weight: Any, bias: Any, mean: Any = 0.0, scale: Any = 1.0) -> None:
    """Set a head to a model of standardised features. One row stands for two classes."""
    if len(weight) == 1:
        weight, bias = np.r_[-weight, weight] / 2, np.r_[-bias, bias] / 2
    weight = weight / scale
    with torch.no_grad():
        head.weight.copy_(torch.from_numpy(weight))
        head.bias.copy_(torch.from_numpy(bias - (weight * mean).sum(1)))


def mean_contrasts(features: Matrix, y: Codes, groups: Codes, weight: Matrix) -> Matrix:
    """Rows C such that |C w|^2 is the variance of the groups' mean scores, averaged over classes.

    Groups count by their weight within the class, so a tiny one cannot steer the fit.
    """
    rows = []
    for label in np.unique(y):
        in_class = weight * (y == label)
        members = (groups == np.unique(groups[y == label])[:, None]) * in_class
        sizes = members.sum(1, keepdims=True)
        means, shares = (members / sizes).astype(features.dtype) @ features, sizes / sizes.sum()
        rows.append(np.sqrt(shares) * (means - shares.T @ means))
    contrasts: Matrix = np.concatenate(rows) / len(rows) ** 0.5
    return contrasts


def refit_head(
    head: Head, embedded: Tensor, trainer: Trainer, prior_variance: float, strength: float = 0.0
) -> None:
    """Set a head to a logistic regression for each part of the target.

    `prior_variance` is that of the log-odds, and `strength` weighs the `mean_contrasts`.
    """
    features = embedded.cpu().float().numpy()  # A float64 copy would take as long as the fit.
    groups, weights = trainer.group.cpu().numpy(), as_matrix(trainer.weight)
    spread, fitted = max(float(features.var(0).sum()), 1e-6), []
    for part in trainer.task.target.parts(trainer.y.cpu().numpy()):
        if part.column is not None and len(set(part.y)) < 2:
            # A finding that is always or never there gets its smoothed prevalence.
            prior = head.prior[[part.column]].cpu().numpy()
            fitted.append((np.zeros((1, head.in_features)), prior))
            continue
        own = features if len(part.rows) == len(features) else features[part.rows]
        y, weight, contrasts = part.y, weights[part.rows], None
        if strength:
            contrasts = strength**0.5 * mean_contrasts(own, y, groups[part.rows], weight)
        ridge, n_classes = spread / (prior_variance * len(y)), part.target.n_outputs
        fitted.append(fit_logistic(own, y, weight, n_classes, ridge=ridge, contrasts=contrasts))
    write_head(head, *(np.concatenate(rows) for rows in zip(*fitted, strict=True)))
    with torch.no_grad():
        head.bias.sub_(head.prior)
