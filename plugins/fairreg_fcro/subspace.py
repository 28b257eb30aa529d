"""The low-rank sensitive subspace (section 2.2).

A basis is (d, d) with zeros in its unused columns, so that its shape never depends on the data.
"""

import torch
from torch import Tensor, nn

from fairreg import InputError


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


class Subspaces(nn.Module):
    """One basis for each class, or a single one."""

    bases: Tensor

    def __init__(self, count: int, dim: int, rank: float) -> None:
        super().__init__()
        if not (0 < rank < 1 or (1 <= rank < dim and float(rank).is_integer())):
            raise InputError(
                f"rank must be a count below dim={dim}, or a share such as 0.99, not {rank}."
            )
        self.rank = rank
        self.register_buffer("bases", torch.zeros(count, dim, dim))

    def fit(self, rows: Tensor, members: Tensor) -> None:
        """`members` flags the rows of each basis."""
        for basis, member in zip(self.bases, members, strict=True):
            own = rows[member]
            basis.copy_(leading_basis(own.T @ own, self.rank))

    def update(self, rows: Tensor, members: Tensor) -> None:
        for basis, member in zip(self.bases, members, strict=True):
            if member.any():
                basis.copy_(updated_basis(basis, rows[member], self.rank))

    @property
    def in_use(self) -> Tensor:
        return self.bases if self.rank < 1 else self.bases[:, :, : int(self.rank)]
