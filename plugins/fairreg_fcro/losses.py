"""FCRO's two losses, scaled as in the authors' code. Rows are samples."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from fairreg import Batch

DECISION_TEMPERATURE = 0.5
DECISION_SCALE = 0.3  # Beside a representation of length 1.
# No batch can balance all findings, so weights do. Larger ones would let one case steer a batch.
LARGEST_CLASS_WEIGHT = 4.0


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


def soft_decisions(logits: Tensor) -> Tensor:
    """Sharpened class probabilities, for the row loss. They are not in the paper.

    The row loss matches the groups' means. Given enough steps, a network meets it by moving a few
    rows far from the threshold, and leaves the error rates unequal. Bounded values prevent that.
    """
    return DECISION_SCALE * (logits / DECISION_TEMPERATURE).softmax(dim=-1)


class FindingPenalties:
    """Both losses for several findings: within each finding's classes in turn, and averaged.

    A finding's row loss covers only the direction that its head reads. The other directions hold
    other findings, which may go with an attribute even within this one's classes.
    """

    def __init__(
        self, counts: Tensor, *, conditional: bool, noise_free: bool, decisions: bool
    ) -> None:
        weights = (counts.sum(1, keepdim=True) / counts / 2).clamp(max=LARGEST_CLASS_WEIGHT)
        self.class_weights = weights if conditional else torch.ones_like(weights[:, :1])
        self.log_counts, self.noise_free, self.decisions = counts.log(), noise_free, decisions

    def __call__(
        self,
        target: Tensor,
        sensitive: Tensor,
        logits: Tensor,
        head: Tensor,
        bases: Tensor,
        members: Tensor,
        batch: Batch,
    ) -> tuple[Tensor, Tensor]:
        """`bases` and `members` have an entry for each finding's classes, or for each finding."""
        enough = members.sum(1) >= 2
        inside = batch.weight * members * (enough * self.class_weights.flatten())[:, None]
        read = (target @ F.normalize(head.detach(), dim=1).T)[:, :, None]
        if self.decisions:
            # As if the classes were equally common, or a rare finding's would all be near 0.
            even = batch.target.part_logits(logits) - self.log_counts
            read = torch.cat([read, soft_decisions(even)], dim=2)
        read = read.transpose(0, 1).repeat_interleave(self.class_weights.shape[1], dim=0)
        columns = torch.vmap(column_loss, (None, 0, 0))(target, bases, inside)
        rows = torch.vmap(partial(row_loss, noise_free=self.noise_free), (0, None, 0))(
            read, sensitive, inside
        )
        # On the scale of a whole representation's loss, so that `lambda_row` means the same.
        rows = rows * read.shape[2] / (target.shape[1] + read.shape[2] - 1)
        usable = enough.sum().clamp(min=1)
        return columns.sum() / usable, rows.sum() / usable
