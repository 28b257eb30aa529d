"""FCRO's two losses, scaled as in the authors' code. Rows are samples."""

import torch
from torch import Tensor


def column_loss(target: Tensor, basis: Tensor, weight: Tensor) -> Tensor:
    """The mean share of a row's energy that lies in the sensitive subspace (eq. 5).

    The paper sums over the rows; the code averages, and the published weights assume that.
    """
    shares = (target @ basis).square().sum(1) / target.square().sum(1).clamp(min=1e-12)
    return (weight * shares).sum() / weight.sum().clamp(min=1e-12)


def row_loss(target: Tensor, sensitive: Tensor, weight: Tensor, *, noise_free: bool) -> Tensor:
    """The mean squared entry of the two branches' cross-product (eq. 7).

    Each feature is centred over the rows, as in the code. With `noise_free`, each row's product
    with itself is dropped: that part is positive even for independent branches.
    """
    share = weight / weight.sum().clamp(min=1e-12)
    target = (target - share @ target) * weight[:, None]
    sensitive = sensitive - share @ sensitive
    total = (target.T @ sensitive).square().sum()
    if noise_free:
        total = torch.relu(total - target.square().sum(1) @ sensitive.square().sum(1))
    return total / (target.shape[1] * sensitive.shape[1])
