"""The low-rank sensitive subspace (section 2.2).

A basis is (d, d) with zeros in its unused columns, so that its shape never depends on the data.
"""

import math

import numpy as np
import torch
from torch import Tensor

from fairreg import InputError


def check_rank(rank: float, dim: float = math.inf) -> None:
    if not isinstance(rank, int | float | np.number) or not (
        0 < rank < 1 or (1 <= rank < dim and rank % 1 == 0)
    ):
        limit = f" below dim={dim}" if math.isfinite(dim) else ""
        raise InputError(f"rank must be a count{limit}, or a share such as 0.99, not {rank!r}.")


def leading_basis(gram: Tensor, rank: float) -> Tensor:
    """The top singular directions of uncentred rows, from their Gram matrix."""
    energies, directions = _eigen(gram)
    return _keep(directions, energies, gram.trace(), rank)


def updated_basis(basis: Tensor, rows: Tensor, rank: float) -> Tensor:
    """The best of the old directions, and of those that they leave over in a new batch."""
    along = rows @ basis
    residual = rows - along @ basis.T
    energies, directions = _eigen(residual.T @ residual)
    energies = torch.cat([along.square().sum(0), energies])
    candidates = torch.cat([basis, directions], dim=1)
    return _keep(candidates, energies, rows.square().sum(), rank)[:, : len(basis)]


def _eigen(gram: Tensor) -> tuple[Tensor, Tensor]:
    # On the CPU: the matrix is small, and MPS has no eigendecomposition.
    energies, directions = torch.linalg.eigh(gram.cpu().double())
    return energies.to(gram), directions.to(gram)


def _keep(directions: Tensor, energies: Tensor, total: Tensor, rank: float) -> Tensor:
    energies, order = energies.sort(descending=True)
    if rank < 1:
        wanted = energies.cumsum(0) - energies < rank * total
    else:
        wanted = torch.arange(len(energies), device=energies.device) < rank
    return directions[:, order] * (wanted & (energies > 1e-6 * total))
